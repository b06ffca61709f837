package ratelimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// newLoginPolicy locks an address out for an hour after five 401s in a minute.
func newLoginPolicy() ratelimit.Policy {
	return ratelimit.Policy{
		Name:    "login",
		Key:     ratelimit.ByIP,
		Limits:  []algorithms.Limit{algorithms.SlidingLog(5, time.Minute)},
		CountIf: func(status int) bool { return status == http.StatusUnauthorized },
		Lockout: time.Hour,
	}
}

func sendFailedLogins(t *testing.T, lim *ratelimit.Limiter, loginCount int, headerPairs ...string) {
	t.Helper()
	for range loginCount {
		assertResponse(t, sendRequest(lim.Handler(newStatusHandler(401)), headerPairs...), 401, "")
	}
}

func TestLockout_ConcurrentFailuresStayWithinLimit(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend := fixture.NewBackend()
		first, second := newFixtureLimiter(t, fixture, backend, newLoginPolicy()), newFixtureLimiter(t, fixture, backend, newLoginPolicy())
		admittedCount := sendConcurrentRequests(401, first, second)
		if admittedCount != 5 {
			t.Errorf("%d logins reached the handler, expected 5", admittedCount)
		}
		fixture.Clock.Advance(time.Second)
		assertResponse(t, sendRequest(first.Handler(limittest.OKHandler)), 429, "3599")
		assertResponse(t, sendRequest(second.Handler(limittest.OKHandler)), 429, "3599")
	})
}

func TestLockout_NotStartedByReservedUnits(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newLoginPolicy())
		admittedCount := sendConcurrentRequests(200, lim)
		if admittedCount != 5 {
			t.Errorf("%d logins reached the handler, expected 5", admittedCount)
		}
		fixture.Clock.Advance(time.Second)
		assertRemaining(t, lim, "login", 5)

		// One failure while the other four units are reserved starts no lockout either.
		for range 4 {
			startBlockedRequest(t, lim)
		}
		sendFailedLogins(t, lim, 1)
		fixture.Clock.Advance(time.Minute)
		assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 200, "")
	})
}

func TestLockout_NotExtendedByRetries(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newLoginPolicy())
		for range 2 {
			sendFailedLogins(t, lim, 5)
			for remainingSeconds := 3600; remainingSeconds > 0; remainingSeconds -= 600 {
				assertResponse(t, sendRequest(lim.Handler(newStatusHandler(401))), 429, strconv.Itoa(remainingSeconds))
				fixture.Clock.Advance(10 * time.Minute)
			}
		}
		assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 200, "")
	})
}

func TestLockout_RetryAfterCoversLongerWindow(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		policy := newLoginPolicy()
		policy.Lockout = time.Second
		lim := newFixtureLimiter(t, fixture, nil, policy)
		sendFailedLogins(t, lim, 5)
		assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 429, "60")
	})
}

func TestLockout_ResetAppliesToEveryInstance(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend := fixture.NewBackend()
		first, second := newFixtureLimiter(t, fixture, backend, newLoginPolicy()), newFixtureLimiter(t, fixture, backend, newLoginPolicy())
		sendFailedLogins(t, first, 5)
		assertResponse(t, sendRequest(second.Handler(limittest.OKHandler)), 429, "3600")
		requireNoError(t, first.Reset(t.Context(), "login", testClientIP))
		sendFailedLogins(t, first, 2)
		fixture.Clock.Advance(time.Second)
		sendFailedLogins(t, second, 3)
		assertResponse(t, sendRequest(second.Handler(limittest.OKHandler)), 429, "3600")
	})
}

func TestLockout_StartedByAllowAndWithoutCountIf(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		withoutCountIf := newLoginPolicy()
		withoutCountIf.CountIf = nil
		for _, policy := range []ratelimit.Policy{newLoginPolicy(), withoutCountIf} {
			lim := newFixtureLimiter(t, fixture, nil, policy)
			sendFailedLogins(t, lim, 4)
			decision, err := lim.Allow(t.Context(), policy.Name, testClientIP)
			if err != nil || !decision.Allowed {
				t.Errorf("fifth request: Allow = %+v, %v; expected Allowed", decision, err)
			}
			assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 429, "3600")
		}
	})
}

func TestLockout_UsesLimitsOfKeyWhenRequestsInterleave(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		policy := newLoginPolicy()
		policy.LimitsFor = func(_ context.Context, key string) []algorithms.Limit {
			return []algorithms.Limit{algorithms.SlidingLog(map[string]int{testClientIP: 2, "other": 9}[key], time.Minute)}
		}
		backend := limittest.NewFakeBackend(nil)
		lim := newLimiter(t, backend, policy)
		backend.SetBeforeApply(func(ops []backends.Op) {
			if ops[0].Action != algorithms.ForceTake { // only a commit starts with ForceTake
				return
			}
			if _, err := lim.Peek(t.Context(), "login", "other"); err != nil {
				t.Error(err)
			}
		})
		sendFailedLogins(t, lim, 2)
		assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 429, "3600")
	})
}

func TestLockout_CountsFailuresBeforeAndDuringOutage(t *testing.T) {
	t.Parallel()
	for countBeforeOutage := range 6 {
		synctest.Test(t, func(t *testing.T) {
			backend := limittest.NewFakeBackend(nil)
			lim := newLimiter(t, backend, newLoginPolicy())
			sendFailedLogins(t, lim, countBeforeOutage)
			backend.SetFault(limittest.FaultRejected)
			sendFailedLogins(t, lim, 5-countBeforeOutage)
			assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 429, "3600")

			restoreBackend(backend)
			decision, err := newLimiter(t, backend, newLoginPolicy()).Peek(t.Context(), "login", testClientIP)
			if err != nil || decision.RetryAfter < 59*time.Minute {
				t.Errorf("%d failures before the outage: Peek on another instance = %+v, %v", countBeforeOutage, decision, err)
			}
		})
	}
}

func TestResetIf_ClearsOnlyItsPolicy(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		accountPolicy, addressPolicy := newLoginPolicy(), newLoginPolicy()
		accountPolicy.Name, accountPolicy.Key = "account", ratelimit.ByHeader("Account")
		accountPolicy.ResetIf = func(status int) bool { return status == http.StatusOK }
		addressPolicy.Limits = []algorithms.Limit{algorithms.SlidingLog(10, time.Minute)}
		lim := newFixtureLimiter(t, fixture, nil, accountPolicy, addressPolicy)
		successHandler := lim.Handler(limittest.OKHandler)

		sendFailedLogins(t, lim, 4, "Account", "a")
		assertResponse(t, sendRequest(successHandler, "Account", "a"), 200, "")
		assertRemaining(t, lim, "login", 6)
		sendFailedLogins(t, lim, 5, "Account", "a")
		assertResponse(t, limittest.ServeRequest(successHandler, "GET /", "198.51.100.1", "Account", "a"), 429, "3600")

		sendFailedLogins(t, lim, 1, "Account", "b")
		assertResponse(t, sendRequest(successHandler, "Account", "c"), 429, "3600")
		assertResponse(t, limittest.ServeRequest(successHandler, "GET /", "198.51.100.1", "Account", "b"), 200, "")
	})
}

func TestCountIf_ClientDisconnectKeepsCharge(t *testing.T) {
	t.Parallel()
	policy := newLoginPolicy()
	policy.Key = ratelimit.ByUser(func(*http.Request) string { return "42" }) // ResetIf does not reset an IP address
	policy.ResetIf = func(status int) bool { return status == http.StatusOK }
	lim := newLimiter(t, nil, policy)
	sendFailedLogins(t, lim, 3)

	ctx, disconnect := context.WithCancel(t.Context())
	handler := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { disconnect() }))
	handler.ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /", testClientIP).WithContext(ctx))
	assertKeyRemaining(t, lim, "login", "user:42", 1)

	sendRequest(lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	assertKeyRemaining(t, lim, "login", "user:42", 5)
}
