package ratelimit_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestDryRun_ChangesNoResponse(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend, lowLimit := fixture.NewBackend(), limittest.PerHour(1)
		enforced := ratelimit.Policy{Name: "enforced", Routes: []string{"/api"}, Limits: limittest.PerHour(3)}
		collectResponses := func(clientIP string, policies ...ratelimit.Policy) (responses []string) {
			config := ratelimit.Config{Backend: backend, Policies: policies, Headers: ratelimit.BothHeaders, Logger: new(limittest.Log).NewLogger()}
			handler := fixture.NewLimiter(t, config).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, "hello")
			}))
			for _, requestLine := range slices.Repeat([]string{"GET /api", "GET /other"}, 5) {
				response := limittest.ServeRequest(handler, requestLine, clientIP)
				responses = append(responses, fmt.Sprint(response.Code, response.Header(), response.Body))
			}
			return responses
		}
		expected := collectResponses(testClientIP, enforced)
		for i, dryRun := range []ratelimit.Policy{
			{Limits: lowLimit},
			{Limits: lowLimit, MaxWait: 2 * time.Hour},
			{Limits: lowLimit, OnOutage: ratelimit.RefuseAll},
			{Limits: lowLimit, Lockout: time.Hour, CountIf: func(int) bool { return true }, MaxInFlight: 1},
			{Limits: lowLimit, Cost: func(*http.Request) int { return -1 }},
			{Limits: []algorithms.Limit{algorithms.FixedWindow(0, time.Hour)}, Lease: time.Second},
		} {
			dryRun.Name, dryRun.DryRun = "dry-run", true
			actual := collectResponses(fmt.Sprint("198.51.100.", i), dryRun, enforced)
			if !slices.Equal(actual, expected) {
				t.Errorf("responses with dry run %d:\n%q\nwithout it:\n%q", i, actual, expected)
			}
		}
	})
}

func TestDryRun_ReportsWouldRefuse(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		var logs limittest.Log
		var observer limittest.Observer
		lim := fixture.NewLimiter(t, ratelimit.Config{Logger: logs.NewLogger(), Observer: &observer, Policies: []ratelimit.Policy{
			{Name: "dry-run", DryRun: true, Limits: limittest.PerHour(2)},
		}})
		for range 3 {
			assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 200, "")
		}
		decision, err := lim.Allow(t.Context(), "dry-run", testClientIP)
		if err != nil || !decision.Allowed {
			t.Errorf("Allow = %+v, %v; expected Allowed", decision, err)
		}
		var outcomes []ratelimit.Outcome
		for _, event := range observer.GetEvents() {
			outcomes = append(outcomes, event.Outcome)
		}
		expected := []ratelimit.Outcome{ratelimit.Allowed, ratelimit.Allowed, ratelimit.WouldRefuse, ratelimit.WouldRefuse}
		if !slices.Equal(outcomes, expected) {
			t.Errorf("outcomes %v, expected %v", outcomes, expected)
		}
		if len(logs.FindLines("would refuse")) != 1 {
			t.Errorf("logged %q, expected one sampled line", logs.FindLines(""))
		}
	})
}

func TestDryRun_RefundsOnlyChargedUnits(t *testing.T) {
	t.Parallel()
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		policy := newCostPolicy(algorithms.FixedWindow(1000, time.Hour))
		policy.DryRun = true
		lim := newFixtureLimiter(t, fixture, nil, policy)
		sendRequest(lim.Handler(newCostHandler(t, 800)), "Cost", "900")
		sendRequest(lim.Handler(newCostHandler(t, 0)), "Cost", "500")
		assertRemaining(t, lim, "tokens", 200)
	})
}
