package ratelimit_test

import (
	"errors"
	"log"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// While Redis is down, "api" is limited in process and "pay" fails closed.
func ExampleOutageMode() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	lim, err := ratelimit.New(ratelimit.Config{
		Backend: goredis.New(rdb, "shop"),
		Timeout: 50 * time.Millisecond,
		Policies: []ratelimit.Policy{{
			Name:   "api",
			Limits: []algorithms.Limit{algorithms.SlidingWindow(100, time.Minute)},
		}, {
			Name:     "pay",
			Routes:   []string{"POST /pay"},
			Limits:   []algorithms.Limit{algorithms.SlidingLog(5, time.Hour)},
			OnOutage: ratelimit.RefuseAll,
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
}

func TestFallback_RefusalAcrossShardsChargesNothing(t *testing.T) {
	for name, limits := range map[string][2]int{"the healthy shard refuses": {3, 10}, "the fallback refuses": {10, 3}} {
		t.Run(name, func(t *testing.T) {
			runOutageTest(t, func(f *outageFixture) {
				limit := algorithms.SlidingWindow(limits[0], time.Hour)
				lim := f.newPolicyLimiter(1, ratelimit.Policy{Name: "api", Limits: []algorithms.Limit{limit}},
					ratelimit.Policy{Name: "all", Key: ratelimit.Global, Limits: []algorithms.Limit{algorithms.SlidingWindow(limits[1], time.Hour)}})
				f.backend.AssignShard("global", "transient")
				f.backend.SetShardFault("transient", limittest.FaultRejected)
				for i := range 8 {
					code := limittest.ServeRequest(lim.Handler(limittest.OKHandler), "GET /", "192.0.2.1").Code
					if (code == http.StatusOK) != (i < 3) {
						f.Errorf("request %d has status %d", i, code)
					}
				}
				f.backend.SetShardFault("transient", limittest.NoFault)
				f.recoverBackend()
				f.assertStored(limit, "192.0.2.1", 3)
				if d, err := lim.Peek(f.Context(), "all", "global"); err != nil || d.Remaining != limits[1]-3 {
					f.Errorf("result %+v and %v for the failed shard's key, expected 3 used", d, err)
				}
			})
		})
	}
}

func TestFallback_StartsFromLastKnownState(t *testing.T) {
	runOutageTests(t, 10, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		lim.assertAdmitted("exhausted", 10, 10)
		lim.assertAdmitted("partial", 4, 4)
		time.Sleep(time.Minute)
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("exhausted", 20, 0)
		d := lim.takeUnits("partial", 1)
		if d.Limit != 10 || d.Remaining != 5 {
			f.Errorf("result %+v, expected 5 of 10 to remain", d)
		}
		lim.assertAdmitted("partial", 20, 5)
		lim.assertAdmitted("unseen", 20, 10)
	})
}

func TestFallback_RetryAfterIsExact(t *testing.T) {
	runOutageTests(t, 10, time.Minute, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		lim.takeUnits("a", 1)
		time.Sleep(4 * time.Second)
		lim.assertAdmitted("a", 10, 9)
		healthy := lim.takeUnits("a", 1).RetryAfter
		f.setFault(limittest.FaultRejected)
		time.Sleep(time.Second)
		d := lim.takeUnits("a", 1)
		if !d.Degraded || d.RetryAfter != healthy-time.Second {
			f.Errorf("result %+v, one second after the backend returned a RetryAfter of %v", d, healthy)
		}
		time.Sleep(d.RetryAfter - time.Millisecond)
		lim.assertAdmitted("a", 1, 0)
		time.Sleep(time.Millisecond)
		lim.assertAdmitted("a", 1, 1)
	})
}

func TestAllowAll_AdmitsUncountedInOutage(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.FixedWindow(2, time.Hour)
		lim := f.newPolicyLimiter(1, ratelimit.Policy{Name: "api", Limits: []algorithms.Limit{limit}, OnOutage: ratelimit.AllowAll})
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 10, 10)
		w := limittest.ServeRequest(lim.Handler(limittest.OKHandler), "GET /", "192.0.2.1")
		d := lim.takeUnits("a", 1)
		if w.Code != http.StatusOK || len(w.Header()) > 0 || !d.Degraded {
			f.Errorf("result %d with %v, expected a degraded 200 without rate-limit headers", w.Code, w.Header())
		}
		f.recoverBackend()
		lim.assertAdmitted("a", 10, 2)
	})
}

func TestRefuseAll_Returns503AndChargesNoOtherPolicy(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.FixedWindow(10, time.Hour)
		lim := f.newPolicyLimiter(1, ratelimit.Policy{Name: "api", Limits: []algorithms.Limit{limit}},
			ratelimit.Policy{Name: "pay", Key: ratelimit.Global, Limits: []algorithms.Limit{limit}, OnOutage: ratelimit.RefuseAll})
		f.backend.AssignShard("global", "transient")
		f.backend.SetShardFault("transient", limittest.FaultRejected)
		for _, otherShard := range []limittest.Fault{limittest.NoFault, limittest.FaultRejected, limittest.FaultRejected} {
			f.setFault(otherShard)
			w := limittest.ServeRequest(lim.Handler(limittest.OKHandler), "GET /", "192.0.2.1")
			if w.Code != http.StatusServiceUnavailable || strings.TrimSpace(w.Body.String()) != `{"error":"service_unavailable"}` {
				f.Errorf("result %d %s", w.Code, w.Body)
			}
		}
		d, err := lim.Allow(f.Context(), "pay", "global")
		if d.Allowed || !d.Degraded || !errors.Is(err, ratelimit.ErrUnavailable) {
			f.Errorf("result %+v and %v, expected ErrUnavailable", d, err)
		}
		f.recoverBackend()
		f.assertStored(limit, "192.0.2.1", 0)
	})
}

func TestPeekAndReset_ReturnBackendErrorAndKeepUsage(t *testing.T) {
	for _, fault := range []limittest.Fault{limittest.FaultRejected, limittest.FaultUnreachable} {
		runOutageTest(t, func(f *outageFixture) {
			limit := algorithms.FixedWindow(3, time.Hour)
			lim := f.newLimiter(1, limit)
			f.setFault(fault)
			lim.takeUnits("first", 1)
			synctest.Sleep(outageTimeout)
			lim.assertAdmitted("a", 3, 3)
			for _, key := range []string{"a", "unseen"} {
				if _, err := lim.Peek(f.Context(), "api", key); !errors.Is(err, limittest.ErrInjected) {
					f.Errorf("Peek returned %v", err)
				}
				if err := lim.Reset(f.Context(), "api", key); !errors.Is(err, limittest.ErrInjected) {
					f.Errorf("Reset returned %v", err)
				}
			}
			lim.assertAdmitted("a", 1, 0)
			f.recoverBackend()
			f.assertStored(limit, "a", 3)
		})
	}
}

func TestCachedRefusal_CallsBackendOncePerSecond(t *testing.T) {
	runOutageTests(t, 5, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		lim.assertAdmitted("a", 5, 5)
		retryTime := time.Now().Add(lim.takeUnits("a", 1).RetryAfter)
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			d := lim.takeUnits("a", 1)
			if d.Allowed || d.Degraded || d.Remaining != 0 || d.RetryAfter != time.Until(retryTime) {
				f.Fatalf("result %+v, expected a delay of %v", d, time.Until(retryTime))
			}
		}
		if callCount := f.backend.GetStats().TakeCallCount; callCount != 5+10 {
			f.Errorf("ten seconds of refusals made %d calls", callCount-5)
		}
		if event := f.observer.GetEvents()[5]; event.Source != ratelimit.SourceLocalRefusal {
			f.Errorf("the first refusal was %+v", event)
		}
		time.Sleep(time.Until(retryTime))
		lim.assertAdmitted("a", 1, 1)
	})
}

func TestCachedRefusal_SkippedForSmallerCostRaisedLimitAndReset(t *testing.T) {
	runOutageTests(t, 10, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim, other := f.newLimiter(1, limit), f.newLimiter(1, limit)
		lim.takeUnits("a", 8)
		larger, smaller := lim.takeUnits("a", 3), lim.takeUnits("a", 2)
		if larger.Allowed || !smaller.Allowed {
			f.Error("with 2 remaining, expected a cost of 3 refused and then a cost of 2 allowed")
		}
		if err := lim.Reset(f.Context(), "api", "a"); err != nil {
			f.Fatal(err)
		}
		lim.assertAdmitted("a", 20, 10)

		if err := other.Reset(f.Context(), "api", "a"); err != nil {
			f.Fatal(err)
		}
		time.Sleep(time.Second)
		lim.assertAdmitted("a", 20, 10)

		half := f.newLimiter(1, limit.DivideByInstances(2))
		half.assertAdmitted("b", 20, 5)
		if err := half.Update([]ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{limit}}}); err != nil {
			f.Fatal(err)
		}
		half.assertAdmitted("b", 20, 5)
	})
}

func TestCachedRefusal_ChangesNoDecision(t *testing.T) {
	runOutageTests(t, 6, 3*time.Second, func(f *outageFixture, limit algorithms.Limit) {
		limits := []algorithms.Limit{limit, algorithms.TokenBucket(3, 700*time.Millisecond)}
		lim := f.newLimiter(1, limits...)
		model := outageLimiter{limittest.NewLimiter(f.T, ratelimit.Config{Policies: []ratelimit.Policy{{Name: "api", Limits: limits}}}), f}
		const requestCount = 3000
		random := rand.New(rand.NewPCG(1, 2))
		for range requestCount {
			time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
			cost := []int{1, 1, 1, 1, 1, 1, 2, 2, 0, 4}[random.IntN(10)]
			actual, expected := lim.takeUnits("a", cost), model.takeUnits("a", cost)
			if actual.Allowed != expected.Allowed || actual.RetryAfter != expected.RetryAfter {
				f.Fatalf("cost %d: result %+v, expected %+v", cost, actual, expected)
			}
		}
		if callCount := f.backend.GetStats().TakeCallCount; callCount > requestCount*9/10 {
			f.Errorf("only %d requests were refused locally", requestCount-callCount)
		}
	})
}

func TestFallback_SteadyClientWithinSlidingLimitIsNotRefused(t *testing.T) {
	for _, limit := range []algorithms.Limit{algorithms.SlidingLog(100, time.Minute), algorithms.SlidingWindow(100, time.Minute), algorithms.SlidingWindow(100, time.Minute).Slices(600)} {
		for _, requestsBeforeOutage := range []int{0, 200} {
			runOutageTest(t, func(f *outageFixture) {
				instances := []outageLimiter{f.newLimiter(0, limit)}
				assertSteadyRate := func(phase string, requestCount int) {
					f.assertBetween(limit.ID()+" admitted "+phase, sendRoundRobin(instances, "a", requestCount, time.Minute/80), requestCount, requestCount)
				}
				assertSteadyRate("before the outage", requestsBeforeOutage)
				f.setFault(limittest.FaultRejected)
				assertSteadyRate("in the outage", 80)
				f.setFault(limittest.NoFault)
				assertSteadyRate("after the outage", 160)
			})
		}
	}
}

func TestFallback_PermitsAreExactAcrossOutage(t *testing.T) {
	startRequests := func(f *outageFixture, lim outageLimiter, count int) (reservations []*ratelimit.Reservation) {
		for range count {
			reservation, err := lim.Reserve(f.Context(), ratelimit.Charge{Policy: "api", Key: "a"})
			requireNoError(f.T, err)
			if reservation.Decision().Allowed {
				reservations = append(reservations, reservation)
			}
		}
		return reservations
	}
	finishRequests := func(reservations []*ratelimit.Reservation) {
		for _, reservation := range reservations {
			reservation.Commit(http.StatusOK)
		}
	}
	for _, duration := range []time.Duration{0, 5 * time.Second, time.Minute} {
		t.Run("admitted in the outage/"+duration.String(), func(t *testing.T) {
			runOutageTest(t, func(f *outageFixture) {
				policy := ratelimit.Policy{Name: "api", MaxInFlight: 10}
				lim, other := f.newPolicyLimiter(1, policy), f.newPolicyLimiter(1, policy)
				f.setFault(limittest.FaultRejected)
				running := startRequests(f, lim, 20)
				time.Sleep(duration)
				f.recoverBackend()
				f.assertBetween("in flight after recovery", len(running)+len(startRequests(f, other, 20)), 10, 10)
				finishRequests(running)
				f.assertBetween("free permits", len(startRequests(f, other, 20)), 10, 10)
			})
		})
		t.Run("finished in the outage/"+duration.String(), func(t *testing.T) {
			runOutageTest(t, func(f *outageFixture) {
				policy := ratelimit.Policy{Name: "api", MaxInFlight: 200}
				lim, other := f.newPolicyLimiter(1, policy), f.newPolicyLimiter(1, policy)
				var running []*ratelimit.Reservation
				for range 200 {
					running = append(running, startRequests(f, lim, 1)...)
					time.Sleep(10 * time.Millisecond)
				}
				f.setFault(limittest.FaultRejected)
				time.Sleep(duration)
				f.assertBetween("admitted beyond the cap", len(startRequests(f, lim, 5)), 0, 0)
				finishRequests(running)
				f.recoverBackend()
				f.assertBetween("free permits", len(startRequests(f, other, 300)), 200, 200)
			})
		})
	}
}

func TestFallback_InstanceClockDoesNotMatter(t *testing.T) {
	for _, offset := range []time.Duration{-3 * time.Hour, 3 * time.Hour} {
		runOutageTest(t, func(f *outageFixture) {
			limit := algorithms.SlidingLog(10, time.Minute)
			lim := outageLimiter{limittest.NewLimiter(f.T, ratelimit.Config{
				Backend: f.backend, Logger: discardLogger, Policies: []ratelimit.Policy{newAPIPolicy(limit)}, Clock: func() time.Time { return time.Now().Add(offset) },
			}), f}
			f.setFault(limittest.FaultRejected)
			lim.assertAdmitted("a", 20, 10)
			expected := time.Now().Add(time.Minute).UnixMicro()
			f.recoverBackend()
			if stored := f.readStored(limit, "a"); stored.Used != 10 || stored.ResetAt != expected {
				f.Errorf("offset %v: the backend holds %+v, expected 10 units until %d", offset, stored, expected)
			}
		})
	}
}
