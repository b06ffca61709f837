package ratelimit_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestRefund_FreesUnitsOnEveryAlgorithm(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
			fixture.Clock.Set(limittest.StartTime)
			// The bucket refills no unit during the test.
			policies := newSinglePolicy(newLimit(15, 24*time.Hour), algorithms.SlidingWindow(20, 2*time.Hour))
			lim := newFixtureLimiter(t, fixture, nil, policies...)
			for _, cost := range []int{1, 5, 2, 3, 4} {
				fixture.Clock.Advance(10 * time.Minute)
				_, err := lim.AllowN(t.Context(), "p", testClientIP, cost)
				requireNoError(t, err)
			}
			assertStatuses(t, lim.Handler(limittest.OKHandler), "GET / 429") // a refusal is now cached

			for _, step := range []struct{ units, expected int }{{0, 0}, {1, 1}, {9, 10}, {4, 14}, {7, 15}, {1, 15}} {
				requireNoError(t, lim.Refund(t.Context(), "p", testClientIP, step.units))
				assertRemaining(t, lim, "p", step.expected)
				decision, err := lim.Peek(t.Context(), "p", testClientIP)
				if err != nil || decision.Limits[1].Remaining != step.expected+5 {
					t.Errorf("after a refund of %d: %+v (error %v), expected %d in the second limit", step.units, decision, err, step.expected+5)
				}
			}
		})
	})
}

func TestRefund_FreesNewestUnits(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		lim := newLimiter(t, nil, newPerMinutePolicy(3))
		for range 3 {
			assertRetryAfter(t, lim, testClientIP, 0)
			synctest.Sleep(10 * time.Second)
		}
		requireNoError(t, lim.Refund(t.Context(), "p", testClientIP, 2))
		assertRetryAfter(t, lim, testClientIP, 0)
		assertRetryAfter(t, lim, testClientIP, 0)
		assertRetryAfter(t, lim, testClientIP, 30*time.Second)
	})
}

func TestRefund_FreesOverage(t *testing.T) {
	t.Parallel()
	forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
		synctest.Test(t, func(t *testing.T) {
			lim := newLimiter(t, nil, newCostPolicy(newLimit(10, 24*time.Hour)))
			sendRequest(lim.Handler(newCostHandler(t, 2)), "Cost", "1")
			synctest.Sleep(time.Minute)
			sendRequest(lim.Handler(newCostHandler(t, 33)), "Cost", "1")
			requireNoError(t, lim.Refund(t.Context(), "tokens", testClientIP, 34))
			assertRemaining(t, lim, "tokens", 9)
		})
	})
}

func TestRefund_NeverFreesMoreUnderTraffic(t *testing.T) {
	t.Parallel()
	forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
		fixture := limittest.NewFixture(nil)
		store := limittest.NewFakeBackend(memory.New(memory.Clock(fixture.Clock.Now)))
		policies := newSinglePolicy(newLimit(20, 24*time.Hour))
		client := newFixtureLimiter(t, fixture, store, policies...)
		allowedCount := 0
		sendAll := func() {
			for {
				fixture.Clock.Advance(2 * time.Second) // beyond a cached refusal
				if decision, _ := client.Allow(t.Context(), "p", testClientIP); !decision.Allowed {
					return
				}
				allowedCount++
			}
		}
		sendAll()

		// The client takes each unit as soon as it is free.
		intercepted := limittest.NewFakeBackend(store)
		intercepted.SetBeforeApply(func([]backends.Op) { sendAll() })
		requireNoError(t, newFixtureLimiter(t, fixture, intercepted, policies...).Refund(t.Context(), "p", testClientIP, 7))
		sendAll()
		if allowedCount != 27 {
			t.Errorf("%d requests were allowed, expected the limit (20) plus the refund (7)", allowedCount)
		}
	})
}

func TestRefund_DelaysLockoutButLiftsNone(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		policy := newPerMinutePolicy(3)
		policy.Lockout = time.Hour
		policy.CountIf = func(status int) bool { return status == http.StatusUnauthorized }
		lim := newFixtureLimiter(t, fixture, nil, policy)
		handler := lim.Handler(newStatusHandler(http.StatusUnauthorized))
		assertStatuses(t, handler, "GET / 401", "GET / 401")
		requireNoError(t, lim.Refund(t.Context(), "p", testClientIP, 1))
		assertStatuses(t, handler, "GET / 401", "GET / 401")
		requireNoError(t, lim.Refund(t.Context(), "p", testClientIP, 3))
		assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "3600")
	})
}

func TestRefund_ReturnsErrors(t *testing.T) {
	t.Parallel()
	lim := newLimiter(t, newUnavailableBackend(nil), ratelimit.Policy{Name: "p", Limits: limittest.PerHour(1)})
	assertErrorContains(t, lim.Refund(t.Context(), "missing", testClientIP, 1), `no policy is named "missing"`)
	assertErrorContains(t, lim.Refund(t.Context(), "p", testClientIP, -1), "(-1) must not be negative")
	assertErrorContains(t, lim.Refund(t.Context(), "p", testClientIP, 1), limittest.ErrInjected.Error())
}
