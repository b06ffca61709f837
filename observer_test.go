package ratelimit_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// assertEvents compares the policy, outcome and source of every recorded event.
func assertEvents(t *testing.T, observer *limittest.Observer, expected ...string) {
	t.Helper()
	var actual []string
	for _, event := range observer.GetEvents() {
		actual = append(actual, fmt.Sprint(event.Policy, " ", event.Outcome, " ", event.Source))
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("events:\n%q, expected\n%q", actual, expected)
	}
}

func TestObserver_ReceivesOneEventPerDecision(t *testing.T) {
	t.Parallel()
	var observer limittest.Observer
	lim := limittest.NewLimiter(t, ratelimit.Config{Observer: &observer, Logger: discardLogger, Policies: []ratelimit.Policy{
		{Name: "high", Routes: []string{"/a"}, Limits: limittest.PerHour(9)},
		{Name: "low", Routes: []string{"/a"}, Limits: limittest.PerHour(1)},
		{Name: "dry-run", Routes: []string{"/b"}, Limits: limittest.PerHour(1), DryRun: true},
		{Name: "concurrency", Routes: []string{"/b", "/c"}, MaxInFlight: 1},
	}})
	assertStatuses(t, lim.Handler(limittest.OKHandler), "GET /a 200", "GET /a 429", "GET /free 200", "GET /b 200", "GET /b 200", "GET /c 200")
	_, allowErr := lim.Allow(t.Context(), "high", "k")
	_, peekErr := lim.Peek(t.Context(), "high", "k")
	requireNoError(t, errors.Join(allowErr, peekErr))
	assertEvents(t, &observer,
		"low allowed backend", "low refused backend",
		"dry-run allowed backend", "concurrency allowed backend", "dry-run would_refuse backend", "concurrency allowed backend",
		"concurrency allowed backend", "high allowed backend")
	if trackedKeys := observer.GetEvents()[0].TrackedKeys; trackedKeys != 2 {
		t.Errorf("TrackedKeys = %d after one key in two limits, expected 2", trackedKeys)
	}
}

func TestObserver_ReceivesSourceAndLatency(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var observer limittest.Observer
		backend := limittest.NewFakeBackend(nil)
		backend.SetLatency(5 * time.Millisecond)
		handler := limittest.NewLimiter(t, ratelimit.Config{Backend: backend, Observer: &observer, Logger: discardLogger, Policies: []ratelimit.Policy{
			{Name: "a", Routes: []string{"/a"}, Limits: limittest.PerHour(1)},
			{Name: "b", Routes: []string{"/b"}, Limits: limittest.PerHour(9)},
			{Name: "c", Routes: []string{"/c"}, Limits: limittest.PerHour(9), OnOutage: ratelimit.RefuseAll},
			{Name: "d", Routes: []string{"/d"}, Limits: limittest.PerHour(9), OnOutage: ratelimit.AllowAll},
		}}).Handler(limittest.OKHandler)
		assertStatuses(t, handler, "GET /a 200", "GET /a 429")
		backend.SetFault(limittest.FaultRejected)
		assertStatuses(t, handler, "GET /b 200", "GET /c 503", "GET /d 200")
		assertEvents(t, &observer, "a allowed backend", "a refused local_refusal", "b allowed fallback", "c unavailable fallback", "d allowed fallback")
		if events := observer.GetEvents(); events[0].Latency != 5*time.Millisecond || events[1].Latency != 0 {
			t.Errorf("latencies %v and %v, expected 5ms and 0s", events[0].Latency, events[1].Latency)
		}
	})
}

type observerFunc func(ratelimit.Event)

func (f observerFunc) Decided(event ratelimit.Event) { f(event) }
func (observerFunc) OutageChanged(ratelimit.Outage)  {}

func TestObserver_MayCallLimiter(t *testing.T) {
	t.Parallel()
	var lim *ratelimit.Limiter
	policies := newSinglePolicy(limittest.PerHour(1)...)
	lim = limittest.NewLimiter(t, ratelimit.Config{Policies: policies, Observer: observerFunc(func(ratelimit.Event) {
		requireNoError(t, lim.Reset(t.Context(), "p", testClientIP))
		requireNoError(t, lim.Update(policies))
	})})
	assertStatuses(t, lim.Handler(limittest.OKHandler), "GET / 200", "GET / 200")
}
