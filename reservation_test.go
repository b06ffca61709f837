package ratelimit_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func newCharge(policy string, cost int) ratelimit.Charge {
	return ratelimit.Charge{Policy: policy, Key: testClientIP, Cost: cost}
}

func assertReserve(t *testing.T, lim *ratelimit.Limiter, isAllowed bool, charges ...ratelimit.Charge) *ratelimit.Reservation {
	t.Helper()
	res, err := lim.Reserve(t.Context(), charges...)
	requireNoError(t, err)
	if decision := res.Decision(); decision.Allowed != isAllowed {
		t.Fatalf("Reserve(%v) = %+v, expected Allowed = %t", charges, decision, isAllowed)
	}
	return res
}

func TestReserve_ChargesAllPoliciesOrNone(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil,
			ratelimit.Policy{Name: "requests", Limits: limittest.PerHour(10)},
			ratelimit.Policy{Name: "input", Limits: limittest.PerHour(1000), Unit: "input_tokens"})
		assertReserve(t, lim, true, newCharge("requests", 0), newCharge("input", 900)).Commit(http.StatusOK)

		refused := assertReserve(t, lim, false, newCharge("requests", 0), newCharge("input", 101))
		if decision := refused.Decision(); decision.Policy != "input" || decision.RetryAfter != time.Hour {
			t.Errorf("Decision = %+v, expected a refusal by input for 1h", decision)
		}
		refused.Cancel()
		assertRemaining(t, lim, "requests", 9)
		assertRemaining(t, lim, "input", 100)
	})
}

func TestReservation_OnlyFirstCommitOrCancelApplies(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(100), MaxInFlight: 2})
		held := assertReserve(t, lim, true, newCharge("p", 10))

		committed := assertReserve(t, lim, true, newCharge("p", 30))
		requireNoError(t, committed.SetUnitCost("", 20))
		committed.Commit(http.StatusOK)
		committed.Commit(http.StatusOK)
		committed.Cancel()
		assertErrorContains(t, committed.SetUnitCost("", 1), "already committed")
		assertRemaining(t, lim, "p", 70)

		canceled := assertReserve(t, lim, true, newCharge("p", 5))
		canceled.Cancel()
		canceled.Cancel()
		canceled.Commit(http.StatusOK)
		assertRemaining(t, lim, "p", 70)

		second := assertReserve(t, lim, true, newCharge("p", 0))
		assertReserve(t, lim, false, newCharge("p", 0))
		if remaining := committed.Decision().Remaining; remaining != 60 {
			t.Errorf("Decision after Commit has Remaining = %d, expected 60", remaining)
		}
		held.Cancel()
		second.Cancel()
	})
}

func TestReservation_CommitAppliesCountIfResetIfAndLockout(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{
			Name: "login", Key: ratelimit.ByHeader("Account"), Lockout: time.Hour,
			Limits:  []algorithms.Limit{algorithms.SlidingLog(2, time.Minute)},
			CountIf: func(status int) bool { return status == http.StatusUnauthorized },
			ResetIf: func(status int) bool { return status == http.StatusOK },
		})
		for _, status := range []int{401, 500, 200, 401, 500, 401} {
			assertReserve(t, lim, true, newCharge("login", 0)).Commit(status)
		}
		fixture.Clock.Advance(time.Minute)
		if delay := assertReserve(t, lim, false, newCharge("login", 0)).Decision().RetryAfter; delay != 59*time.Minute {
			t.Errorf("RetryAfter = %v, expected the 59m that remain of the lockout", delay)
		}
	})
}

func TestReservation_LockoutStartsOnlyOnCommit(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		limits := []algorithms.Limit{algorithms.SlidingLog(10, time.Minute)}
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", Limits: limits, Lockout: time.Hour})
		assertReserve(t, lim, true, newCharge("p", 10)).Cancel()
		corrected := assertReserve(t, lim, true, newCharge("p", 10))
		requireNoError(t, corrected.SetUnitCost("", 1))
		corrected.Commit(http.StatusOK)
		assertReserve(t, lim, true, newCharge("p", 9)).Commit(http.StatusOK)
		fixture.Clock.Advance(time.Minute)
		assertReserve(t, lim, false, newCharge("p", 1))
	})
}

func TestReserve_WaitsWithinMaxWait(t *testing.T) {
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		limits := []algorithms.Limit{algorithms.TokenBucket(1, time.Second)}
		lim := newLimiter(t, backend, ratelimit.Policy{Name: "p", Limits: limits, MaxWait: 2 * time.Second})
		start := time.Now()
		for range 3 {
			assertReserve(t, lim, true, newCharge("p", 0)).Commit(http.StatusOK)
		}
		if elapsed := time.Since(start); elapsed != 2*time.Second {
			t.Errorf("three reservations took %v, expected 2s", elapsed)
		}
	})
}

func TestReservation_PermitIsRenewedOnlyWhileReachable(t *testing.T) {
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		lim := newLimiter(t, backend, ratelimit.Policy{Name: "jobs", MaxInFlight: 1})
		res := assertReserve(t, lim, true, newCharge("jobs", 0))
		runtime.GC()
		synctest.Sleep(time.Minute)
		assertReserve(t, lim, false, newCharge("jobs", 0))
		runtime.KeepAlive(res)

		runtime.GC()
		synctest.Sleep(10 * time.Second)
		assertReserve(t, lim, true, newCharge("jobs", 0)).Cancel()
	})
}

func TestReserve_InvalidInputChargesNothing(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newSinglePolicy(limittest.PerHour(5)...)...)
		for expected, invalid := range map[string]ratelimit.Charge{
			`no policy is named "typo"`: newCharge("typo", 1),
			"negative cost (-2)":        {Policy: "p", Key: "other", Cost: -2},
			"add their costs":           newCharge("p", 2),
		} {
			_, err := lim.Reserve(t.Context(), newCharge("p", 1), invalid)
			assertErrorContains(t, err, expected)
		}

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, reserveErr := lim.Reserve(ctx, newCharge("p", 1))
		_, allowErr := lim.Allow(ctx, "p", testClientIP)
		if !errors.Is(reserveErr, context.Canceled) || !errors.Is(allowErr, context.Canceled) {
			t.Errorf("with a canceled context: Reserve error = %v, Allow error = %v", reserveErr, allowErr)
		}
		assertRemaining(t, lim, "p", 5)
	})
}

func TestReserveRequest_MatchesHandler(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		config := ratelimit.Config{Headers: ratelimit.BothHeaders, Policies: []ratelimit.Policy{
			{Name: "all", Limits: limittest.PerHour(3), Except: []string{"/health"}},
			{Name: "search", Limits: limittest.PerHour(1), Routes: []string{"/search"}, MaxInFlight: 2},
			{Name: "manual", Limits: limittest.PerHour(0), Manual: true},
		}}
		handler := fixture.NewLimiter(t, config).Handler(limittest.OKHandler)
		lim := fixture.NewLimiter(t, config)
		for _, requestLine := range []string{"GET /search", "GET /search", "GET /health", "GET /", "GET /", "GET /"} {
			res, err := lim.ReserveRequest(limittest.NewRequest(requestLine, testClientIP))
			requireNoError(t, err)
			res.Commit(http.StatusOK)
			actual := http.Header{}
			res.WriteHeaders(actual)

			expected := limittest.ServeRequest(handler, requestLine, testClientIP)
			expected.Header().Del("Content-Type")
			expected.Header().Del("Cache-Control")
			if res.Decision().Allowed != (expected.Code == http.StatusOK) || !maps.EqualFunc(actual, expected.Header(), slices.Equal) {
				t.Errorf("%s: %+v with %v, expected status %d with %v", requestLine, res.Decision(), actual, expected.Code, expected.Header())
			}
		}
	})
}

func TestReserveRequest_DisconnectKeepsCharge(t *testing.T) {
	lim := newLimiter(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(5), CountIf: func(status int) bool { return status < 500 }})
	ctx, disconnect := context.WithCancel(t.Context())
	res, err := lim.ReserveRequest(limittest.NewRequest("GET /", testClientIP).WithContext(ctx))
	requireNoError(t, err)
	disconnect()
	res.Commit(http.StatusBadGateway)
	assertRemaining(t, lim, "p", 4)
}
