package ratelimit_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// withHook calls hook with the name of a callback, and returns result.
func withHook[T any](hook func(callbackName string), callbackName string, result T) T {
	hook(callbackName)
	return result
}

// addHookedCallbacks sets Skip, Cost, LimitsFor, CountIf and ResetIf to
// functions that call hook and have no other effect on a request of cost 1.
func addHookedCallbacks(policy ratelimit.Policy, hook func(callbackName string), isCounted bool) ratelimit.Policy {
	policy.Skip = func(*http.Request) bool { return withHook(hook, "Skip", false) }
	policy.Cost = func(*http.Request) int { return withHook(hook, "Cost", 1) }
	policy.LimitsFor = func(context.Context, string) []algorithms.Limit {
		return withHook[[]algorithms.Limit](hook, "LimitsFor", nil)
	}
	policy.CountIf = func(int) bool { return withHook(hook, "CountIf", isCounted) }
	policy.ResetIf = func(int) bool { return withHook(hook, "ResetIf", false) }
	return policy
}

func TestCallbacks_MayCallLimiter(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		var lim *ratelimit.Limiter
		callLimiter := func(callbackName string) {
			_, err := lim.Allow(t.Context(), "calls", testClientIP)
			if err != nil {
				t.Errorf("Allow in %s: %v", callbackName, err)
			}
		}
		limits := limittest.PerHour(10)
		policy := ratelimit.Policy{
			Name: "api", Limits: limits, MaxInFlight: 1, MaxWait: time.Second, Lockout: time.Hour,
			Key: ratelimit.KeyFunc(func(*http.Request) string { return withHook(callLimiter, "Key", "key") }),
		}
		lim = newLimiter(t, backend, ratelimit.Policy{Name: "calls", Limits: limits, Manual: true}, addHookedCallbacks(policy, callLimiter, true))
		assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 200, "")
		assertRemaining(t, lim, "calls", 4)
	})
}

func TestCallbacks_PanicReleasesPermit(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		var panickingCallback string
		panicIfSelected := func(callbackName string) {
			if callbackName == panickingCallback {
				panic(callbackName)
			}
		}
		policy := ratelimit.Policy{Name: "api", Key: ratelimit.Global, MaxInFlight: 1, MaxWait: time.Second, Limits: limittest.PerHour(100)}
		lim := newLimiter(t, backend, addHookedCallbacks(policy, panicIfSelected, false))
		handler := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panicIfSelected("handler") }))
		for _, callbackName := range []string{"Skip", "Cost", "LimitsFor", "CountIf", "ResetIf", "handler"} {
			panickingCallback = callbackName
			assertPanics(t, func() { sendRequest(handler) })
			panickingCallback = ""
			assertResponse(t, sendRequest(handler), 200, "")
		}
	})
}
