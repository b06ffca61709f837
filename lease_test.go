package ratelimit_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

const leasePeriod = 100 * time.Millisecond

func newLeasedPolicy(limits ...algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: "hot", Limits: limits, Lease: leasePeriod}
}

func sendLeasedRequests(t *testing.T, lim *ratelimit.Limiter, requestCount int) (admittedCount int) {
	t.Helper()
	for range requestCount {
		d, err := lim.Allow(t.Context(), "hot", testClientIP)
		if err != nil {
			t.Error(err)
		}
		if d.Allowed {
			admittedCount++
		}
	}
	return admittedCount
}

// getLeasedUsage returns the lowest and highest usage that the backend holds in the
// limits of testClientIP.
func getLeasedUsage(t *testing.T, lim *ratelimit.Limiter) (lowest, highest int) {
	t.Helper()
	d, err := lim.Peek(t.Context(), "hot", testClientIP)
	if err != nil {
		t.Fatal(err)
	}
	lowest = int(d.Limits[0].Limit.Capacity())
	for _, status := range d.Limits {
		counted := int(status.Limit.Capacity()) - status.Remaining
		lowest, highest = min(lowest, counted), max(highest, counted)
	}
	return lowest, highest
}

func assertLeasedUsage(t *testing.T, lim *ratelimit.Limiter, expected int) {
	t.Helper()
	if lowest, highest := getLeasedUsage(t, lim); lowest != expected || highest != expected {
		t.Errorf("the backend has counted %d to %d, expected %d", lowest, highest, expected)
	}
}

// acquireLease consumes 100 units, which leaves further units in a lease.
func acquireLease(t *testing.T, lim *ratelimit.Limiter) {
	t.Helper()
	sendLeasedRequests(t, lim, 100)
	if lowest, _ := getLeasedUsage(t, lim); lowest <= 100 {
		t.Fatalf("the backend has counted %d, so nothing is leased", lowest)
	}
}

func waitForLeaseExpiry() {
	synctest.Sleep(leasePeriod)
}

func TestLease_ConsumesOnlyChargedUnits(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			backend, random := limittest.NewFakeBackend(nil), rand.New(rand.NewPCG(seed, 0))
			policy := newLeasedPolicy(algorithms.SlidingWindow(5000, time.Hour), algorithms.FixedWindow(3000, time.Hour), algorithms.SlidingLog(4000, time.Hour))
			instances := []*ratelimit.Limiter{newLimiter(t, backend, policy), newLimiter(t, backend, policy), newLimiter(t, backend, policy)}
			reader, consumedUnits := newLimiter(t, backend, policy), 0
			for range 2000 {
				cost := 1 + random.IntN(3)
				d, _ := instances[random.IntN(3)].AllowN(t.Context(), "hot", testClientIP, cost)
				if d.Allowed {
					consumedUnits += cost
				}
				if lowest, _ := getLeasedUsage(t, reader); consumedUnits > lowest {
					t.Fatalf("seed %d: %d consumed, %d counted", seed, consumedUnits, lowest)
				}
				time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			}
			waitForLeaseExpiry()
			assertLeasedUsage(t, reader, consumedUnits)
		})
	}
}

func TestLease_ConcurrentInstancesAdmitExactlyTheLimit(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend, policy := fixture.NewBackend(), newLeasedPolicy(algorithms.SlidingWindow(1000, time.Hour), algorithms.TokenBucket(600, time.Hour))
		instances := []*ratelimit.Limiter{newFixtureLimiter(t, fixture, backend, policy), newFixtureLimiter(t, fixture, backend, policy)}
		var allowed atomic.Int64
		var callers sync.WaitGroup
		for i := range 8 {
			callers.Go(func() { allowed.Add(int64(sendLeasedRequests(t, instances[i%2], 100))) })
		}
		callers.Wait()
		instances[0].Close()
		instances[1].Close()
		total := int(allowed.Load()) + sendLeasedRequests(t, newFixtureLimiter(t, fixture, backend, ratelimit.Policy{Name: "hot", Limits: policy.Limits}), 600)
		if total != 600 {
			t.Errorf("%d requests were admitted at a limit of 600", total)
		}
	})
}

func TestLease_RefundsUnusedUnits(t *testing.T) {
	for name, releaseLease := range map[string]func(*ratelimit.Limiter, *limittest.FakeBackend){
		"when the lease ends": func(*ratelimit.Limiter, *limittest.FakeBackend) { waitForLeaseExpiry() },
		"on Close":            func(lim *ratelimit.Limiter, _ *limittest.FakeBackend) { lim.Close() },
		"after an outage": func(_ *ratelimit.Limiter, b *limittest.FakeBackend) {
			b.SetFault(limittest.FaultRejected)
			waitForLeaseExpiry()
			restoreBackend(b)
		},
	} {
		t.Run(name, func(t *testing.T) {
			forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
				limit := newLimit(1000, time.Hour)
				synctest.Test(t, func(t *testing.T) {
					backend := limittest.NewFakeBackend(nil)
					lim := newLimiter(t, backend, newLeasedPolicy(limit))
					acquireLease(t, lim)
					releaseLease(lim, backend)
					assertLeasedUsage(t, newLimiter(t, backend, newLeasedPolicy(limit)), 100)
				})
			})
		})
	}
}

func TestLease_NotTakenAtLowRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := newLimiter(t, limittest.NewFakeBackend(nil), newLeasedPolicy(algorithms.SlidingWindow(1000, time.Hour)))
		for consumedUnits := 1; consumedUnits <= 100; consumedUnits++ {
			sendLeasedRequests(t, lim, 1)
			assertLeasedUsage(t, lim, consumedUnits)
			time.Sleep(leasePeriod / 5)
		}
	})
}

func TestLease_HotKeyMakesFewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		lim := newLimiter(t, backend, newLeasedPolicy(algorithms.TokenBucket(100_000, time.Second)))
		allowed := 0
		for range 2000 {
			allowed += sendLeasedRequests(t, lim, 10)
			time.Sleep(time.Millisecond)
		}
		if calls := backend.GetStats().CallCount; allowed != 20_000 || calls > 100 {
			t.Errorf("%d of 20,000 requests were admitted, with %d calls", allowed, calls)
		}
	})
}

func TestLease_InvalidatedByReset(t *testing.T) {
	forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
		limit := newLimit(1000, time.Hour)
		synctest.Test(t, func(t *testing.T) {
			lim := newLimiter(t, limittest.NewFakeBackend(nil), newLeasedPolicy(limit))
			acquireLease(t, lim)
			if err := lim.Reset(t.Context(), "hot", testClientIP); err != nil {
				t.Fatal(err)
			}
			sendLeasedRequests(t, lim, 50)
			waitForLeaseExpiry()
			assertLeasedUsage(t, lim, 50)
		})
	})
}

func TestLease_ReleasedByLoweredLimit(t *testing.T) {
	for _, remaining := range []int{0, 3} {
		synctest.Test(t, func(t *testing.T) {
			lim := newLimiter(t, limittest.NewFakeBackend(nil), newLeasedPolicy(algorithms.SlidingWindow(1000, time.Hour)))
			acquireLease(t, lim)
			if err := lim.Update([]ratelimit.Policy{newLeasedPolicy(algorithms.SlidingWindow(100+remaining, time.Hour))}); err != nil {
				t.Fatal(err)
			}
			admittedCount := sendLeasedRequests(t, lim, 50)
			if admittedCount != remaining {
				t.Errorf("%d requests were admitted with a remaining quota of %d", admittedCount, remaining)
			}
		})
	}
}

func TestLease_RefusalByAnotherPolicyConsumesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := newLimiter(t, limittest.NewFakeBackend(nil), newLeasedPolicy(algorithms.SlidingWindow(1000, time.Hour)),
			ratelimit.Policy{Name: "strict", Limits: []algorithms.Limit{algorithms.SlidingWindow(50, time.Hour)}})
		for range 200 {
			sendRequest(lim.Handler(limittest.OKHandler))
		}
		waitForLeaseExpiry()
		assertLeasedUsage(t, lim, 50)
	})
}

func TestLease_CostIsCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := newLeasedPolicy(algorithms.SlidingLog(10_000, time.Hour))
		policy.Cost = parseCostHeader
		lim := newLimiter(t, limittest.NewFakeBackend(nil), policy)
		for range 50 {
			sendRequest(lim.Handler(newCostHandler(t, 2)), "Cost", "10")
			sendRequest(lim.Handler(newCostHandler(t, 13)), "Cost", "10")
			time.Sleep(time.Millisecond)
		}
		waitForLeaseExpiry()
		assertLeasedUsage(t, lim, 50*15)
	})
}

func TestLease_ResetAfterIsNotNegativeBeyondWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := newLimiter(t, limittest.NewFakeBackend(nil), newLeasedPolicy(algorithms.FixedWindow(1000, leasePeriod/4)))
		acquireLease(t, lim)
		time.Sleep(leasePeriod / 2)
		d, err := lim.Allow(t.Context(), "hot", testClientIP)
		if err != nil || !d.Allowed || d.ResetAfter < 0 {
			t.Errorf("Allow = %+v, %v", d, err)
		}
	})
}

func TestLease_FailedBlockIsNotChargedTwice(t *testing.T) {
	// A block whose reply is lost stays charged, and a late one is reduced to its one request.
	for fault, expected := range map[limittest.Fault]int64{limittest.FaultLostReply: 8 + 10, limittest.FaultPaused: 9, limittest.FaultRejected: 9} {
		runOutageTest(t, func(f *outageFixture) {
			limit := algorithms.SlidingWindow(1000, time.Hour)
			lim := f.newPolicyLimiter(1, ratelimit.Policy{Name: "api", Limits: []algorithms.Limit{limit}, Lease: leasePeriod})
			lim.assertAdmitted("a", 8, 8)
			f.setFault(fault)
			lim.assertAdmitted("a", 1, 1)
			f.recoverBackend()
			f.assertStored(limit, "a", expected)
		})
	}
}
