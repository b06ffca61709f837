package ratelimit_test

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestUpdate_KeepsUsage(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 10, time.Minute, func(t *testing.T, f limiterFixture) {
		setLimit := func(count int, window time.Duration) {
			requireNoError(t, f.lim.Update(newSinglePolicy(f.newLimit(count, window))))
		}
		assertAllowN(t, f.lim, 8, true, 2)
		setLimit(5, time.Minute)
		assertAllowN(t, f.lim, 1, false, 0)
		setLimit(20, time.Minute)
		assertAllowN(t, f.lim, 1, true, 11)
		setLimit(20, time.Hour) // a different window has a separate counter
		assertAllowN(t, f.lim, 1, true, 19)
	})
}

func TestUpdate_AppliesToMountedHandlersOnlyOnSuccess(t *testing.T) {
	t.Parallel()
	newAutomaticPolicy := func(count int) ratelimit.Policy {
		return ratelimit.Policy{Name: "all", Limits: limittest.PerHour(count)}
	}
	newManualPolicy := func(count int) ratelimit.Policy {
		return ratelimit.Policy{Name: "export", Limits: limittest.PerHour(count), Manual: true}
	}
	lim := newLimiter(t, nil, newAutomaticPolicy(0), newManualPolicy(0))
	automatic, manual := lim.Handler(limittest.OKHandler), lim.Middleware("export")(limittest.OKHandler)
	for expected, policies := range map[string][]ratelimit.Policy{
		"no policies":         nil,
		"-1":                  {newAutomaticPolicy(9), newManualPolicy(-1)},
		`"export" is mounted`: {newAutomaticPolicy(9)},
		"stay Manual":         {newAutomaticPolicy(9), {Name: "export", Limits: limittest.PerHour(9)}},
	} {
		assertErrorContains(t, lim.Update(policies), expected)
		assertStatuses(t, automatic, "GET / 429")
		assertStatuses(t, manual, "GET / 429")
	}
	requireNoError(t, lim.Update([]ratelimit.Policy{newAutomaticPolicy(1), newManualPolicy(1)}))
	assertStatuses(t, automatic, "GET / 200", "GET / 429")
	assertStatuses(t, manual, "GET / 200", "GET / 429")
}

func TestUpdate_AtomicUnderLoad(t *testing.T) {
	t.Parallel()
	// Exactly one policy of each set applies, so a mix of the two sets would
	// charge a request twice or not at all.
	skipAll := func(*http.Request) bool { return true }
	policySets := [2][]ratelimit.Policy{
		{{Name: "a", Limits: limittest.PerHour(1000)}, {Name: "b", Limits: limittest.PerHour(2000), Skip: skipAll}},
		{{Name: "a", Limits: limittest.PerHour(2000), Skip: skipAll}, {Name: "b", Limits: limittest.PerHour(1000)}},
	}
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, policySets[0]...)
		handler := lim.Handler(limittest.OKHandler)
		var updateCount atomic.Int32
		var clients sync.WaitGroup
		for range 8 {
			clients.Go(func() {
				for range 50 {
					policies := policySets[updateCount.Add(1)%2]
					if err := lim.Update(policies); err != nil {
						t.Error(err)
					}
					assertStatuses(t, handler, "GET / 200")
				}
			})
		}
		clients.Wait()
		totalUsage := 0
		for _, policy := range []string{"a", "b"} {
			decision, err := lim.Peek(t.Context(), policy, testClientIP)
			requireNoError(t, err)
			totalUsage += decision.Limit - decision.Remaining
		}
		if totalUsage != 400 {
			t.Errorf("400 requests consumed %d units", totalUsage)
		}
	})
}
