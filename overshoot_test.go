package ratelimit_test

import (
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func newOvershootPolicy(maxOvershoot float64, limits ...algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: "api", Limits: limits, MaxOvershoot: maxOvershoot}
}

func (f *outageFixture) countWriteBehindDecisions() (count int) {
	for _, event := range f.observer.GetEvents() {
		if event.Source == ratelimit.SourceWriteBehind {
			count++
		}
	}
	return count
}

type admittedCost struct {
	start, end time.Time // of the call
	units      int
}

// assertOvershootBound checks every interval in which limit bounds the usage. A
// request counts if its whole call is inside the interval.
func assertOvershootBound(t *testing.T, limit algorithms.Limit, maxOvershoot float64, admitted []admittedCost) {
	t.Helper()
	capacity := float64(limit.Capacity())
	slices.SortFunc(admitted, func(a, b admittedCost) int { return a.start.Compare(b.start) })
	for i, first := range admitted {
		intervalEnd := first.start.Add(limit.Window())
		if !limit.IsSliding() && !limit.IsTokenBucket() {
			intervalEnd = first.start.Truncate(limit.Window()).Add(limit.Window())
		}
		units := 0
		lastEnd := first.end
		for _, request := range admitted[i:] {
			if !request.start.Before(intervalEnd) {
				break
			}
			if request.end.Before(intervalEnd) {
				units += request.units
			}
			if request.end.After(lastEnd) {
				lastEnd = request.end
			}
			bound := capacity * (1 + maxOvershoot)
			if limit.IsTokenBucket() {
				bound += capacity * float64(lastEnd.Sub(first.start)) / float64(limit.Window())
			}
			if float64(units) > bound {
				t.Fatalf("%d units were admitted in %v, expected at most %v", units, lastEnd.Sub(first.start), bound)
			}
		}
	}
}

func runOvershootProperty(f *outageFixture, seed uint64, newLimit limitFactory) {
	const window = 2 * time.Second
	random := rand.New(rand.NewPCG(seed, 14))
	instanceCount := []int{1, 2, 4, 9, 50}[seed%5]
	maxOvershoot := []float64{0.05, 0.2, 1}[random.IntN(3)]
	maxCost := 1 + random.IntN(8)
	limit := newLimit(max(100*maxCost, int(float64(instanceCount*maxCost)/maxOvershoot)), window)
	instances := f.startInstances(instanceCount, newOvershootPolicy(maxOvershoot, limit, auditLimit))

	var mu sync.Mutex
	var admitted []admittedCost
	var requests sync.WaitGroup
	var totalUnits int64
	for range 6 {
		// Each burst alone can exceed the limit, before any write has arrived.
		f.backend.SetLatency(time.Duration(random.IntN(15_000)) * time.Microsecond)
		interval := time.Duration(random.IntN(3)) * 500 * time.Microsecond
		for range min(600, 3*int(limit.Capacity())/maxCost) / (1 + random.IntN(4)) {
			lim, cost := instances[random.IntN(instanceCount)], 1+random.IntN(maxCost)
			requests.Go(func() {
				start := time.Now()
				d := lim.takeUnits("a", cost)
				mu.Lock()
				defer mu.Unlock()
				if d.Allowed {
					admitted = append(admitted, admittedCost{start, time.Now(), cost})
					totalUnits += int64(cost)
				}
			})
			time.Sleep(interval)
		}
		time.Sleep(time.Duration(random.Int64N(int64(window / 2))))
	}
	requests.Wait()
	synctest.Sleep(time.Second)

	assertOvershootBound(f.T, limit, maxOvershoot, admitted)
	f.assertStored(auditLimit, "a", totalUnits)
	if f.countWriteBehindDecisions() == 0 || totalUnits < limit.Capacity() {
		f.Errorf("%d decisions were written behind and %d units admitted: the scenario does not test the bound", f.countWriteBehindDecisions(), totalUnits)
	}
}

func TestMaxOvershoot_BoundHoldsForRandomTraffic(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
		for seed := range uint64(5) {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				runOutageTest(t, func(f *outageFixture) { runOvershootProperty(f, seed, newLimit) })
			})
		}
	})
}

func TestMaxOvershoot_FourInstancesOnRedis(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) {
		prefix := cryptorand.Text()
		var observer limittest.Observer
		instances := make([]*ratelimit.Limiter, 4)
		for i := range instances {
			instances[i] = limittest.NewLimiter(t, ratelimit.Config{
				Backend: goredis.New(rdb, prefix), Observer: &observer,
				Policies: []ratelimit.Policy{newOvershootPolicy(0.05, algorithms.SlidingWindow(100, time.Minute))},
			})
		}
		keyCount := 0
		redistest.WaitUntil(t, "every instance writes behind", func() bool {
			readyCount := 0
			for _, lim := range instances {
				keyCount++
				_, err := lim.Allow(t.Context(), "api", strconv.Itoa(keyCount))
				requireNoError(t, err)
				if events := observer.GetEvents(); events[len(events)-1].Source == ratelimit.SourceWriteBehind {
					readyCount++
				}
			}
			return readyCount == len(instances)
		})

		var admittedCount atomic.Int64
		var callers sync.WaitGroup
		for i := range 16 {
			callers.Go(func() {
				for range 50 {
					d, _ := instances[i%4].Allow(t.Context(), "api", "a")
					if d.Allowed {
						admittedCount.Add(1)
					}
				}
			})
		}
		callers.Wait()
		if count := admittedCount.Load(); count < 100 || count > 105 {
			t.Errorf("%d requests were admitted, expected 100 to 105", count)
		}
		reader := newLimiter(t, goredis.New(rdb, prefix), newAPIPolicy(algorithms.SlidingWindow(1000, time.Minute)))
		redistest.WaitUntil(t, "Redis holds exactly the admitted units", func() bool {
			d, err := reader.Peek(t.Context(), "api", "a")
			return err == nil && int64(1000-d.Remaining) == admittedCount.Load()
		})
	})
}

func TestMaxOvershoot_DoesNotWaitForBackend(t *testing.T) {
	runOutageTests(t, 100_000, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.startInstances(2, newOvershootPolicy(0.05, limit))[0]
		f.backend.SetLatency(10 * time.Millisecond)
		callCount := f.backend.GetStats().CallCount
		start := time.Now()
		for i := range 1000 {
			d := lim.takeUnits("a", 1)
			if !d.Allowed || d.Degraded || d.Remaining != 99_999-i || d.ResetAfter <= 0 {
				f.Fatalf("request %d: decision %+v", i, d)
			}
		}
		if elapsed := time.Since(start); elapsed != 0 {
			f.Errorf("the requests took %v", elapsed)
		}
		lim.Close()
		f.assertStored(limit, "a", 1000)
		f.assertBetween("calls", f.backend.GetStats().CallCount-callCount, 1, 1)
	})
}

func TestMaxOvershoot_ExactWithoutBudgetOrInstanceCount(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		undiscovered := f.newPolicyLimiter(0, newOvershootPolicy(0.05, algorithms.FixedWindow(100, time.Hour)))
		undiscovered.assertAdmitted("a", 200, 100)
		smallLimit := f.startInstances(4, newOvershootPolicy(0.05, algorithms.SlidingLog(50, time.Hour)))
		f.assertBetween("admitted", sendRoundRobin(smallLimit, "a", 200, 0), 50, 50)
		f.assertBetween("write-behind decisions", f.countWriteBehindDecisions(), 0, 0)
	})
}

func TestMaxOvershoot_RefundsAndCorrectionsReachBackend(t *testing.T) {
	for _, handlerTime := range []time.Duration{0, 105 * time.Millisecond, time.Second} { // before, during and after the write
		runOutageTests(t, 10_000, 366*24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
			policy := newOvershootPolicy(0.1, limit)
			policy.Cost = parseCostHeader
			handler := f.newPolicyLimiter(1, policy, ratelimit.Policy{Name: "strict", Limits: limittest.PerHour(2)}).Handler
			f.backend.SetLatency(10 * time.Millisecond)
			for _, cost := range []int{3, 40, 5} { // "strict" refuses the third
				sendRequest(handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(max(0, handlerTime-10*time.Millisecond))
					newCostHandler(f.T, cost)(w, r)
				})), "Cost", "10")
			}
			synctest.Sleep(time.Second)
			f.assertStored(limit, testClientIP, 43)
		})
	}
}

func TestMaxOvershoot_UnwrittenUnitsCountInOutage(t *testing.T) {
	runOutageTests(t, 100, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newPolicyLimiter(1, newOvershootPolicy(0.5, limit))
		lim.assertAdmitted("a", 20, 20)
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 200, 80)
		f.recoverBackend()
		f.assertStored(limit, "a", 100)
	})
}
