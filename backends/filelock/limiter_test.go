//go:build linux || darwin

package filelock

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

// newLimiter simulates a process: it has its own file descriptor.
func newLimiter(t *testing.T, path string, policy ratelimit.Policy) *ratelimit.Limiter {
	t.Helper()
	policy.Name = "api"
	limiter, err := ratelimit.New(ratelimit.Config{
		Backend:  openBackend(t, path, MaxKeys(100)),
		Policies: []ratelimit.Policy{policy},
		Logger:   slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

// serveRequest sends a request through limiter to handler, and returns the status.
func serveRequest(limiter *ratelimit.Limiter, handler http.HandlerFunc) int {
	response := httptest.NewRecorder()
	limiter.Handler(handler).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response.Code
}

func TestLimiter_RejectsOversizedLog(t *testing.T) {
	_, err := ratelimit.New(ratelimit.Config{
		Backend:  openBackend(t, newPath(t), MaxKeys(1)),
		Policies: []ratelimit.Policy{{Name: "export", Limits: []algorithms.Limit{algorithms.SlidingLog(1000, time.Minute)}}},
	})
	if err == nil || !strings.Contains(err.Error(), "export") || !strings.Contains(err.Error(), "SlidingWindow") {
		t.Errorf("error %v, expected one that names the policy and SlidingWindow", err)
	}
}

func TestLimiter_SuspendedLockHolderCausesFallback(t *testing.T) {
	path := newPath(t)
	holder := startSuspendedLockHolder(t, path)
	synctest.Test(t, func(t *testing.T) {
		policy := ratelimit.Policy{Limits: []algorithms.Limit{algorithms.SlidingWindow(3, time.Hour)}}
		limiter := newLimiter(t, path, policy)
		for i := range 5 {
			beginTime := time.Now()
			decision, err := limiter.Allow(t.Context(), "api", "alice")
			if elapsed := time.Since(beginTime); err != nil || !decision.Degraded || decision.Allowed != (i < 3) || elapsed > 100*time.Millisecond {
				t.Fatalf("request %d: %+v and error %v after %v", i+1, decision, err, elapsed)
			}
		}

		if err := holder.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		holder.waitForOutput()
		time.Sleep(time.Minute)
		decision, err := limiter.Allow(t.Context(), "api", "bob")
		if err != nil || decision.Degraded || !decision.Allowed {
			t.Errorf("after the lock holder exited: %+v and error %v", decision, err)
		}
		decision, err = newLimiter(t, path, policy).Allow(t.Context(), "api", "alice")
		if err != nil || decision.Allowed {
			t.Errorf("the outage's usage was not written back: %+v and error %v", decision, err)
		}
	})
}

func TestLimiter_PermitsAreShared(t *testing.T) {
	path := newPath(t)
	policy := ratelimit.Policy{MaxInFlight: 1, Limits: []algorithms.Limit{algorithms.TokenBucket(10, time.Hour)}}
	first, second := newLimiter(t, path, policy), newLimiter(t, path, policy)
	var during int
	serveRequest(first, func(http.ResponseWriter, *http.Request) { during = serveRequest(second, http.NotFound) })
	after := serveRequest(second, http.NotFound)
	if during != http.StatusTooManyRequests || after != http.StatusNotFound {
		t.Errorf("status %d during the other's request and %d after it, expected 429 and 404", during, after)
	}
}

func TestLimiter_LockoutIsShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		policy := ratelimit.Policy{
			Limits:  []algorithms.Limit{algorithms.SlidingLog(2, time.Minute)},
			CountIf: func(status int) bool { return status == http.StatusNotFound },
			Lockout: time.Hour,
		}
		first, second := newLimiter(t, path, policy), newLimiter(t, path, policy)
		okHandler := func(http.ResponseWriter, *http.Request) {}
		for i, step := range []struct {
			delay    time.Duration
			limiter  *ratelimit.Limiter
			handler  http.HandlerFunc
			expected int
		}{
			{0, first, http.NotFound, http.StatusNotFound},
			{0, second, okHandler, http.StatusOK},
			{0, second, http.NotFound, http.StatusNotFound},
			{59 * time.Minute, first, okHandler, http.StatusTooManyRequests},
			{time.Minute, first, okHandler, http.StatusOK},
		} {
			time.Sleep(step.delay)
			actual := serveRequest(step.limiter, step.handler)
			if actual != step.expected {
				t.Fatalf("request %d: status %d, expected %d", i+1, actual, step.expected)
			}
		}
	})
}
