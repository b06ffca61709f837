package ratelimit_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func newConcurrencyPolicy(maxInFlight int) ratelimit.Policy {
	return ratelimit.Policy{Name: "exports", MaxInFlight: maxInFlight}
}

func assertFreePermits(t *testing.T, expected int, instances ...*ratelimit.Limiter) {
	t.Helper()
	admittedCount := sendConcurrentRequests(http.StatusOK, instances...)
	if admittedCount != expected {
		t.Fatalf("%d concurrent requests were admitted, expected %d", admittedCount, expected)
	}
}

func TestMaxInFlight_ExactAcrossInstances(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend, policy := fixture.NewBackend(), newConcurrencyPolicy(3)
		first, second := newFixtureLimiter(t, fixture, backend, policy), newFixtureLimiter(t, fixture, backend, policy)
		for range 10 {
			assertFreePermits(t, 3, first, second)
		}
	})
}

func TestMaxInFlight_ReleasesPermitOnReturnAndPanic(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newConcurrencyPolicy(1))
		handler := lim.Handler(limittest.OKHandler)
		finishRequest := startBlockedRequest(t, lim)
		assertResponse(t, sendRequest(handler), 429, "1")
		assertResponse(t, limittest.ServeRequest(handler, "GET /", "198.51.100.1"), 200, "")
		finishRequest(limittest.OKHandler)
		assertPanics(t, func() {
			sendRequest(lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("handler") })))
		})
		assertResponse(t, sendRequest(handler), 200, "")
	})
}

func TestMaxInFlight_RefusalConsumesNoPermitOrUnit(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		policy := newConcurrencyPolicy(1)
		policy.Limits = []algorithms.Limit{algorithms.SlidingLog(2, 5*time.Second)}
		lim := newFixtureLimiter(t, fixture, nil, policy)
		handler := lim.Handler(limittest.OKHandler)
		finishRequest := startBlockedRequest(t, lim)
		assertResponse(t, sendRequest(handler), 429, "1")
		finishRequest(limittest.OKHandler)
		assertResponse(t, sendRequest(handler), 200, "")
		assertResponse(t, sendRequest(handler), 429, "5")
		fixture.Clock.Advance(5 * time.Second)
		assertResponse(t, sendRequest(handler), 200, "")
	})
}

func TestMaxInFlight_PermitOfStoppedInstanceExpires(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		store, policy := fixture.NewBackend(), newConcurrencyPolicy(1)
		running, stopped := limittest.NewFakeBackend(store), limittest.NewFakeBackend(store)
		startBlockedRequest(t, newFixtureLimiter(t, fixture, stopped, policy))
		stopped.SetFault(limittest.FaultRejected)

		handler := newFixtureLimiter(t, fixture, running, policy).Handler(limittest.OKHandler)
		assertResponse(t, sendRequest(handler), 429, "1")
		fixture.Clock.Advance(30 * time.Second)
		assertResponse(t, sendRequest(handler), 200, "")
	})
}

func TestMaxInFlight_LongRequestHoldsExactlyOnePermit(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		lim := newLimiter(t, backend, newConcurrencyPolicy(2))
		finishRequest := startBlockedRequest(t, lim)
		for range 100 {
			synctest.Sleep(3 * time.Second)
			assertFreePermits(t, 1, lim)
		}
		finishRequest(limittest.OKHandler)
		assertFreePermits(t, 2, lim)
	})
}

func TestMaxInFlight_ReleasesPermitDuringOutage(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ requestInterval, outageDuration time.Duration }{{0, 0}, {3 * time.Second, 0}, {3 * time.Second, time.Minute}} {
		t.Run(fmt.Sprint(test.requestInterval, ",", test.outageDuration), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backend := limittest.NewFakeBackend(nil)
				lim := newLimiter(t, backend, newConcurrencyPolicy(2))
				finishFirst := startBlockedRequest(t, lim)
				time.Sleep(test.requestInterval)
				finishSecond := startBlockedRequest(t, lim)
				backend.SetFault(limittest.FaultRejected)
				time.Sleep(test.outageDuration)
				assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 429, "1")
				finishFirst(limittest.OKHandler)
				finishSecond(limittest.OKHandler)
				assertFreePermits(t, 2, lim)
				restoreBackend(backend)
				assertFreePermits(t, 2, newLimiter(t, backend, newConcurrencyPolicy(2)))
			})
		})
	}
}

func TestMaxInFlight_PermitAcquiredDuringOutageReachesBackend(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := newUnavailableBackend(nil)
		finishRequest := startBlockedRequest(t, newLimiter(t, backend, newConcurrencyPolicy(1)))
		restoreBackend(backend)
		time.Sleep(8 * time.Second)
		otherInstance := newLimiter(t, backend, newConcurrencyPolicy(1)).Handler(limittest.OKHandler)
		assertResponse(t, sendRequest(otherInstance), 429, "1")
		finishRequest(limittest.OKHandler)
		assertResponse(t, sendRequest(otherInstance), 200, "")
	})
}
