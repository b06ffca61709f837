package ratelimit_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// newPlanPolicy applies the current value of *plan to testClientIP, and 5 per
// hour to other keys.
func newPlanPolicy(plan *[]algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{
		Name:   "api",
		Limits: limittest.PerHour(5),
		LimitsFor: func(_ context.Context, key string) []algorithms.Limit {
			return map[string][]algorithms.Limit{testClientIP: *plan}[key]
		},
	}
}

func TestLimitsFor_ChangeAppliesImmediatelyAndKeepsUsage(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		var plan []algorithms.Limit
		handler := newFixtureLimiter(t, fixture, nil, newPlanPolicy(&plan)).Handler(limittest.OKHandler)
		assertNextResponse := func(status int, limit, remaining string) {
			t.Helper()
			response := sendRequest(handler)
			header := response.Header()
			if response.Code != status || header.Get("X-RateLimit-Limit") != limit || header.Get("X-RateLimit-Remaining") != remaining {
				t.Errorf("response %d %v, expected %d with %s of %s remaining", response.Code, header, status, remaining, limit)
			}
		}
		for range 5 {
			sendRequest(handler)
		}
		assertNextResponse(429, "5", "0")
		plan = limittest.PerHour(1000)
		assertNextResponse(200, "1000", "994")
		plan = nil
		assertNextResponse(429, "5", "0")
	})
}

func TestLimitsFor_PeekReturnsEveryLimitOfKey(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		plan := []algorithms.Limit{algorithms.SlidingWindow(1000, time.Hour), algorithms.TokenBucket(10, time.Second)}
		lim := newFixtureLimiter(t, fixture, nil, newPlanPolicy(&plan))
		sendRequest(lim.Handler(limittest.OKHandler))
		for key, expected := range map[string][]ratelimit.LimitStatus{
			testClientIP: {
				{Policy: "api", Limit: plan[0], Remaining: 999, ResetAfter: time.Hour},
				{Policy: "api", Limit: plan[1], Remaining: 9, ResetAfter: time.Second / 10},
			},
			"other": {{Policy: "api", Limit: algorithms.SlidingWindow(5, time.Hour), Remaining: 5}},
		} {
			if decision, err := lim.Peek(t.Context(), "api", key); err != nil || !slices.Equal(decision.Limits, expected) {
				t.Errorf("Peek(%q).Limits = %v, %v; expected %v", key, decision.Limits, err, expected)
			}
		}
	})
}

func TestLimitsFor_InvalidResultIsLoggedAndIgnored(t *testing.T) {
	t.Parallel()
	validLimit := algorithms.SlidingWindow(1000, time.Hour)
	for cause, plan := range map[string][]algorithms.Limit{
		"count (-1)":        {validLimit, algorithms.FixedWindow(-1, time.Hour)},
		"empty limit":       {{}},
		"share one counter": {validLimit, validLimit},
	} {
		var logs limittest.Log
		lim := limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{newPlanPolicy(&plan)}, Logger: logs.NewLogger()})
		assertRemaining(t, lim, "api", 5)
		if len(logs.FindLines(cause)) != 1 {
			t.Errorf("logged %q, expected one line that contains %q", logs.FindLines(""), cause)
		}
	}
}
