package ratelimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestPeek_ReportsConcurrencyCap(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "exports", MaxInFlight: 5})
		startBlockedRequest(t, lim)
		decision, err := lim.Peek(t.Context(), "exports", testClientIP)
		if err != nil || !decision.Allowed || decision.Policy != "exports" || decision.Limit != 5 || decision.Remaining != 4 || len(decision.Limits) != 0 {
			t.Errorf("Peek = %+v, %v; expected 4 of 5 remaining under exports", decision, err)
		}
	})
}

func TestRefusalLog_DescribesConcurrencyCap(t *testing.T) {
	var log limittest.Log
	lim := limittest.NewLimiter(t, ratelimit.Config{Logger: log.NewLogger(), Policies: []ratelimit.Policy{{Name: "exports", MaxInFlight: 1}}})
	startBlockedRequest(t, lim)
	sendRequest(lim.Handler(limittest.OKHandler))
	if len(log.FindLines(`limit="1 in flight"`)) != 1 {
		t.Errorf("log = %q", log.FindLines(""))
	}
}

func TestReset_ClearsPlanFromRequestContext(t *testing.T) {
	type planKey struct{}
	policy := ratelimit.Policy{Name: "api", Limits: limittest.PerHour(1), LimitsFor: func(ctx context.Context, _ string) []algorithms.Limit {
		limits, _ := ctx.Value(planKey{}).([]algorithms.Limit)
		return limits
	}}
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, policy)
		limited := lim.Handler(limittest.OKHandler)
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			plan := []algorithms.Limit{algorithms.FixedWindow(1, 24*time.Hour)}
			limited.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), planKey{}, plan)))
		})
		assertStatuses(t, handler, "GET / 200", "GET / 429")
		requireNoError(t, lim.Update([]ratelimit.Policy{policy}))
		requireNoError(t, lim.Reset(t.Context(), "api", testClientIP))
		assertStatuses(t, handler, "GET / 200", "GET / 429")
	})
}

func TestLockout_StartsWhenLessThanCostRemains(t *testing.T) {
	limits := []algorithms.Limit{algorithms.SlidingLog(10, time.Minute)}
	for _, policy := range []ratelimit.Policy{
		{Name: "estimated", Limits: limits, Lockout: time.Hour, Cost: func(*http.Request) int { return 3 }},
		{Name: "fixed", Limits: limits, Lockout: time.Hour, FixedCost: 3},
	} {
		forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
			handler := newFixtureLimiter(t, fixture, nil, policy).Handler(limittest.OKHandler)
			assertStatuses(t, handler, "GET / 200", "GET / 200", "GET / 200")
			assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "3600")
		})
	}
}

func TestAllowAll_DecisionNamesPolicy(t *testing.T) {
	lim := newLimiter(t, newUnavailableBackend(nil), ratelimit.Policy{Name: "p", Limits: limittest.PerHour(1), OnOutage: ratelimit.AllowAll})
	allowed, err := lim.Allow(t.Context(), "p", "k")
	requireNoError(t, err)
	for _, decision := range []ratelimit.Decision{allowed, assertReserve(t, lim, true, newCharge("p", 0)).Decision()} {
		if decision.Policy != "p" || !decision.Allowed || !decision.Degraded {
			t.Errorf("Decision = %+v, expected a degraded admission under p", decision)
		}
	}
}

func TestBackendContext_HasRequestValuesButNoCancellation(t *testing.T) {
	backend := &contextRecorder{FakeBackend: limittest.NewFakeBackend(nil)}
	lim := limittest.NewLimiter(t, ratelimit.Config{Backend: backend, Instances: 1, Policies: []ratelimit.Policy{newEstimatePolicy("tokens", "", 10)}})
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), spanKey{}, "span"))
	cancel()
	lim.Handler(newCostHandler(t, 1)).ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /", testClientIP).WithContext(ctx))
	if actual := backend.tracedCallCount.Load(); actual != 2 {
		t.Errorf("%d calls had the span and no cancellation, expected the admission and the commit", actual)
	}
}

type spanKey struct{}

type contextRecorder struct {
	*limittest.FakeBackend
	tracedCallCount atomic.Int32
}

func (b *contextRecorder) Apply(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	if ctx.Value(spanKey{}) == "span" && ctx.Err() == nil {
		b.tracedCallCount.Add(1)
	}
	return b.FakeBackend.Apply(ctx, deadline, ops)
}
