package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func newEstimatePolicy(name, unit string, estimate int) ratelimit.Policy {
	return ratelimit.Policy{Name: name, Unit: unit, Limits: limittest.PerHour(10_000), Cost: func(*http.Request) int { return estimate }}
}

func newMeteredPolicies() []ratelimit.Policy {
	organization := newEstimatePolicy("org-output", "output_tokens", 1000)
	organization.Key = ratelimit.Global
	return []ratelimit.Policy{
		{Name: "requests", Limits: limittest.PerHour(100)},
		newEstimatePolicy("input", "input_tokens", 300),
		newEstimatePolicy("output", "output_tokens", 1000),
		organization,
	}
}

func serveWith(lim *ratelimit.Limiter, handle func(ctx context.Context)) int {
	return sendRequest(lim.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { handle(r.Context()) }))).Code
}

func TestSetUnitCost_CorrectsEachUnitSeparately(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newMeteredPolicies()...)
		serveWith(lim, func(ctx context.Context) {
			requireNoError(t, ratelimit.SetUnitCost(ctx, "input_tokens", 450))
			requireNoError(t, ratelimit.SetUnitCost(ctx, "output_tokens", 50))
			assertErrorContains(t, ratelimit.SetUnitCost(ctx, "images", 1), `Policy.Unit "images"`)
			assertErrorContains(t, ratelimit.SetCost(ctx, 1), "no Policy.Unit")
		})
		assertRemaining(t, lim, "requests", 99)
		assertRemaining(t, lim, "input", 9550)
		assertRemaining(t, lim, "output", 9950)
		if decision, _ := lim.AllowN(t.Context(), "org-output", "global", 0); decision.Remaining != 9950 {
			t.Errorf("the organization has %d remaining, expected 9950", decision.Remaining)
		}
	})
}

func TestUnits_OneAtomicRoundTripAcrossKeys(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend := limittest.NewFakeBackend(fixture.NewBackend())
		lim := fixture.NewLimiter(t, ratelimit.Config{Backend: backend, Instances: 1, DecisionInContext: true, Policies: newMeteredPolicies()})
		serveWith(lim, func(context.Context) {})
		if stats := backend.GetStats(); stats.CallCount != 1 {
			t.Errorf("a request made %d calls, expected 1", stats.CallCount)
		}
		_, err := lim.AllowN(t.Context(), "org-output", "global", 8500)
		requireNoError(t, err)
		assertStatuses(t, lim.Handler(limittest.OKHandler), "GET / 429")
		assertRemaining(t, lim, "requests", 99)
		assertRemaining(t, lim, "output", 9000)
	})
}

func TestSetCost_DifferentReservationsAreAmbiguous(t *testing.T) {
	large, small := newEstimatePolicy("large", "", 5000), newEstimatePolicy("small", "", 1000)
	handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assertErrorContains(t, ratelimit.SetCost(r.Context(), 50), "reserved 1000 and 5000")
	})
	lim := newLimiter(t, nil, large, small)
	sendRequest(lim.Handler(handler))
	assertRemaining(t, lim, "large", 5000)
	assertRemaining(t, lim, "small", 9000)

	outer, inner := newLimiter(t, nil, large), newLimiter(t, nil, small)
	sendRequest(outer.Handler(inner.Handler(handler)))
	assertRemaining(t, outer, "large", 5000)
	assertRemaining(t, inner, "small", 9000)
}

func TestSetCost_IgnoresFixedCostAndDryRunEstimates(t *testing.T) {
	dryRun := newEstimatePolicy("dry", "", 7)
	dryRun.DryRun = true
	lim := newLimiter(t, nil, newEstimatePolicy("tokens", "", 5000), dryRun, ratelimit.Policy{Name: "fixed", FixedCost: 5, Limits: limittest.PerHour(100)})
	sendRequest(lim.Handler(newCostHandler(t, 50)))
	assertRemaining(t, lim, "tokens", 9950)
	assertRemaining(t, lim, "fixed", 95)
}

func TestSetCost_AfterHandlerReturnedIsError(t *testing.T) {
	lim := newLimiter(t, nil, newEstimatePolicy("tokens", "", 5000))
	var requestCtx context.Context
	serveWith(lim, func(ctx context.Context) { requestCtx = ctx })
	serveWith(lim, func(context.Context) { assertErrorContains(t, ratelimit.SetCost(requestCtx, 1), "already committed") })
	assertRemaining(t, lim, "tokens", 0)
}

func formatLimits(decision ratelimit.Decision) []string {
	var lines []string
	for _, status := range decision.Limits {
		lines = append(lines, fmt.Sprint(status.Policy, " ", status.Unit, " ", status.Limit, " ", status.Remaining))
	}
	return lines
}

func TestDecisionLimits_DistinctForConcurrentRequests(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		var refusal ratelimit.Decision
		lim := fixture.NewLimiter(t, ratelimit.Config{
			Policies: newMeteredPolicies()[:3], DecisionInContext: true, Logger: discardLogger,
			OnRefused: func(_ http.ResponseWriter, _ *http.Request, decision ratelimit.Decision) { refusal = decision },
		})
		decisions := make(chan ratelimit.Decision, 10)
		var requests sync.WaitGroup
		for range 10 {
			requests.Go(func() {
				serveWith(lim, func(ctx context.Context) {
					decision, _ := ratelimit.FromContext(ctx)
					decisions <- decision
				})
			})
		}
		requests.Wait()
		close(decisions)
		var remaining []int
		for decision := range decisions {
			remaining = append(remaining, decision.Limits[0].Remaining)
		}
		slices.Sort(remaining)
		if expected := []int{90, 91, 92, 93, 94, 95, 96, 97, 98, 99}; !slices.Equal(remaining, expected) {
			t.Errorf("Remaining = %v, expected %v", remaining, expected)
		}

		assertStatuses(t, lim.Handler(limittest.OKHandler), "GET / 429")
		expected := []string{"requests  100/h 90", "input input_tokens 10000/h 7000", "output output_tokens 10000/h 0"}
		if actual := formatLimits(refusal); !slices.Equal(actual, expected) {
			t.Errorf("OnRefused got Limits %q, expected %q", actual, expected)
		}
	})
}

func TestFromContext_StackedMountsListAllLimits(t *testing.T) {
	newContextLimiter := func(name string, count int) *ratelimit.Limiter {
		return limittest.NewLimiter(t, ratelimit.Config{DecisionInContext: true, Policies: []ratelimit.Policy{{Name: name, Limits: limittest.PerHour(count)}}})
	}
	var decision ratelimit.Decision
	sendRequest(newContextLimiter("outer", 2).Handler(newContextLimiter("inner", 9).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		decision, _ = ratelimit.FromContext(r.Context())
	}))))
	if expected := []string{"outer  2/h 1", "inner  9/h 8"}; decision.Policy != "outer" || !slices.Equal(formatLimits(decision), expected) {
		t.Errorf("FromContext = %+v, expected the policy outer with Limits %q", decision, expected)
	}
}

func TestUnlimited_MakesNoBackendCall(t *testing.T) {
	backend := limittest.NewFakeBackend(nil)
	policy := newEstimatePolicy("tokens", "", 5000)
	policy.Lockout = time.Hour
	policy.LimitsFor = func(context.Context, string) []algorithms.Limit { return []algorithms.Limit{algorithms.Unlimited()} }
	lim := newLimiter(t, backend, policy)
	for range 5 {
		response := sendRequest(lim.Handler(newCostHandler(t, 1e9)))
		decision, err := lim.AllowN(t.Context(), "tokens", "k", 1e9)
		if response.Code != http.StatusOK || len(response.Header()) > 0 || err != nil || !decision.Allowed || decision.Policy != "tokens" {
			t.Errorf("status %d with headers %v; AllowN = %+v, %v", response.Code, response.Header(), decision, err)
		}
	}
	if stats := backend.GetStats(); stats.CallCount != 0 {
		t.Errorf("an unlimited key made %d calls", stats.CallCount)
	}
}

func TestMaxInFlightFor_OverridesDefaultCap(t *testing.T) {
	for planCap, expected := range map[int]int{0: 2, 5: 5, -1: 2} {
		forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
			lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{
				Name: "jobs", MaxInFlight: 2, MaxInFlightFor: func(context.Context, string) int { return planCap },
			})
			for range 2 {
				if actual := sendConcurrentRequests(http.StatusOK, lim); actual != expected {
					t.Errorf("MaxInFlightFor = %d: %d requests in flight, expected %d", planCap, actual, expected)
				}
			}
		})
	}
}

func TestOnThreshold_OncePerUsagePeriodAcrossInstances(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		var events []string
		policy := newCostPolicy(algorithms.FixedWindow(100, time.Hour))
		config := ratelimit.Config{Backend: fixture.NewBackend(), Policies: []ratelimit.Policy{policy}, OnThreshold: func(event ratelimit.ThresholdEvent) {
			events = append(events, fmt.Sprint(event.Key, " ", event.Policy, " ", event.Remaining))
		}}
		instances := []*ratelimit.Limiter{fixture.NewLimiter(t, config), fixture.NewLimiter(t, config)}
		for range 2 {
			sendRequest(instances[0].Handler(newCostHandler(t, 70)), "Cost", "95") // the estimate is no event
			for i := range 20 {
				sendRequest(instances[i%2].Handler(limittest.OKHandler), "Cost", "1")
			}
			fixture.Clock.Advance(time.Hour)
		}
		if expected := slices.Repeat([]string{testClientIP + " tokens 20"}, 2); !slices.Equal(events, expected) {
			t.Errorf("events = %q, expected %q", events, expected)
		}
	})
}
