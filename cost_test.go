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
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestSetCost_CorrectsReservedCost(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
			backend, limit := fixture.NewBackend(), newLimit(1000, time.Hour)
			skipIfUnsupported(t, backend, limit)
			lim, remaining := newFixtureLimiter(t, fixture, backend, newCostPolicy(limit)), 1000
			for _, step := range []struct {
				handler   http.HandlerFunc
				finalCost int
			}{{limittest.OKHandler, 100}, {newCostHandler(t, 30), 30}, {newCostHandler(t, 250), 250}, {newCostHandler(t, 0), 0}} {
				finishRequest := startBlockedRequest(t, lim, "Cost", "100")
				assertRemaining(t, lim, "tokens", remaining-100)
				finishRequest(step.handler)
				remaining -= step.finalCost
				assertRemaining(t, lim, "tokens", remaining)
			}
		})
	})
}

func TestSetCost_AppliesAfterPanicOrDisconnect(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newCostPolicy(limittest.PerHour(1000)...))
		assertPanics(t, func() {
			sendRequest(lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				newCostHandler(t, 300)(w, r)
				panic("handler")
			})), "Cost", "100")
		})
		assertRemaining(t, lim, "tokens", 700)

		ctx, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			disconnect()
			newCostHandler(t, 20)(w, r)
		})).ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /", testClientIP, "Cost", "100").WithContext(ctx))
		assertRemaining(t, lim, "tokens", 680)
	})
}

func TestSetCost_OverageDelaysLaterRequests(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newCostPolicy(algorithms.TokenBucket(1000, 1000*time.Second)))
		handler := lim.Handler(limittest.OKHandler)
		sendRequest(handler, "Cost", "900")
		sendRequest(lim.Handler(newCostHandler(t, 500)), "Cost", "50")

		assertRemaining(t, lim, "tokens", 0)
		assertResponse(t, sendRequest(handler, "Cost", "1"), 429, "401")
		fixture.Clock.Advance(400 * time.Second)
		assertResponse(t, sendRequest(handler, "Cost", "1"), 429, "1")
		fixture.Clock.Advance(time.Second)
		assertResponse(t, sendRequest(handler, "Cost", "1"), 200, "")
	})
}

func TestSetCost_RefundOfExpiredChargeFreesNoUnits(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
			backend, limit := fixture.NewBackend(), newLimit(1000, time.Hour)
			skipIfUnsupported(t, backend, limit)
			lim := newFixtureLimiter(t, fixture, backend, newCostPolicy(limit))
			finishFirst, finishSecond := startBlockedRequest(t, lim, "Cost", "400"), startBlockedRequest(t, lim, "Cost", "400")
			fixture.Clock.Advance(time.Hour)
			finishFirst(newCostHandler(t, 0))
			assertRemaining(t, lim, "tokens", 1000)
			sendRequest(lim.Handler(limittest.OKHandler), "Cost", "70")
			finishSecond(newCostHandler(t, 0))
			assertRemaining(t, lim, "tokens", 930)
		})
	})
}

func TestSetCost_AppliesOnlyToPoliciesWithCost(t *testing.T) {
	t.Parallel()
	limits := limittest.PerHour(1000)
	lim := newLimiter(t, nil, newCostPolicy(limits...),
		ratelimit.Policy{Name: "inner", Limits: limits, Cost: parseCostHeader, Manual: true},
		ratelimit.Policy{Name: "requests", Limits: limits, CountIf: func(int) bool { return true }})
	sendRequest(lim.Handler(lim.Middleware("inner")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		newCostHandler(t, 5)(w, r)
		newCostHandler(t, 40)(w, r)
		assertErrorContains(t, ratelimit.SetCost(r.Context(), -5), "negative")
	}))), "Cost", "100")
	assertRemaining(t, lim, "tokens", 960)
	assertRemaining(t, lim, "inner", 960)
	assertRemaining(t, lim, "requests", 999)
}

func TestSetCost_FailsOutsideRequest(t *testing.T) {
	t.Parallel()
	if err := ratelimit.SetCost(t.Context(), 1); err == nil {
		t.Error("SetCost returned no error")
	}
}

func TestSetCost_ChargedOnceAcrossOutage(t *testing.T) {
	t.Parallel()
	const window = 30 * 24 * time.Hour // long enough that a bucket refills no token during the test
	for name, test := range map[string]struct{ reservedInOutage, recoversBeforeCommit, committedInOutage bool }{
		"reserved before outage":           {false, false, true},
		"reserved and committed in outage": {true, false, true},
		"committed after outage":           {true, true, false},
		"committed in second outage":       {true, true, true},
	} {
		for _, cost := range []int{0, 30, 250} {
			t.Run(name+"/"+strconv.Itoa(cost), func(t *testing.T) {
				forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
					synctest.Test(t, func(t *testing.T) {
						backend, policy := limittest.NewFakeBackend(nil), newCostPolicy(newLimit(1000, window))
						lim, otherInstance := newLimiter(t, backend, policy), newLimiter(t, backend, policy)
						sendRequest(lim.Handler(limittest.OKHandler), "Cost", "200")
						time.Sleep(time.Second)

						if test.reservedInOutage {
							backend.SetFault(limittest.FaultRejected)
						}
						finishRequest := startBlockedRequest(t, lim, "Cost", "100")
						if test.recoversBeforeCommit {
							restoreBackend(backend)
						}
						if test.committedInOutage {
							backend.SetFault(limittest.FaultRejected)
						}
						finishRequest(newCostHandler(t, cost))
						assertRemaining(t, lim, "tokens", 800-cost)
						restoreBackend(backend)
						assertRemaining(t, otherInstance, "tokens", 800-cost)
					})
				})
			})
		}
	}
}
