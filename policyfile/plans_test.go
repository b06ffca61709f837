package policyfile

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func sendUserRequest(handler http.Handler, user string) *httptest.ResponseRecorder {
	return limittest.ServeRequest(handler, "GET /", "192.0.2.1", "User", user)
}

// countNestedRequests sends each request from the handler of the last, so that all
// are in flight, and returns how many of maxCount are admitted.
func countNestedRequests(lim *ratelimit.Limiter, user string, maxCount int) (admittedCount int) {
	var handler http.Handler
	handler = lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		admittedCount++
		if admittedCount < maxCount {
			sendUserRequest(handler, user)
		}
	}))
	sendUserRequest(handler, user)
	return admittedCount
}

// Users 1 and 42 are on the plan "pro".
func TestPlans_LimitsAndMaxInFlightAreInheritedSeparately(t *testing.T) {
	const policy = "- name: api\n  key: user\n  limits: 5/h\n  plan: billing\n"
	for fields, expectedByUser := range map[string]map[string]int{
		"  max_in_flight: 2\n  plans: {pro: {max_in_flight: 4}}":                                       {"1": 4, "2": 2},
		"  plans: {pro: {max_in_flight: 3}}":                                                           {"1": 3, "2": 5},
		"  plans: {pro: unlimited}":                                                                    {"1": 20, "2": 5},
		"  max_in_flight: 2\n  plans: {pro: unlimited}":                                                {"1": 2},
		"  max_in_flight: 2\n  plans: {pro: {limits: unlimited, max_in_flight: unlimited}}":            {"1": 20, "2": 2},
		"  plans: {pro: {limits: 9/h, max_in_flight: 7}}\n  overrides: {user:42: unlimited}":           {"1": 7, "42": 7},
		"  plans: {pro: {limits: 9/h, max_in_flight: 7}}\n  overrides: {user:42: {max_in_flight: 15}}": {"1": 7, "42": 9},
		"  plans: {pro: 9/h}\n  overrides: {user:42: unlimited}":                                       {"1": 9, "42": 20},
	} {
		lim := newLimiter(t, nil, requirePolicies(t, "p.yaml", policy+fields))
		for user, expected := range expectedByUser {
			if actual := countNestedRequests(lim, user, 20); actual != expected {
				t.Errorf("%s\nuser %s: %d admitted, expected %d", fields, user, actual, expected)
			}
		}
	}
}

func TestOverrides_HeaderKeyIsNormalized(t *testing.T) {
	lim := newLimiter(t, nil, requirePolicies(t, "p.yaml", minimalFile+"    key: header:host\n    overrides: {'header:Example.com:8080': 9/min}"))
	if limit := sendUserRequest(lim.Handler(limittest.OKHandler), "").Header().Get("X-RateLimit-Limit"); limit != "9" {
		t.Errorf("X-RateLimit-Limit is %s, expected 9", limit)
	}
}

func TestCost_ConstantIsCorrectedOnlyWithUnit(t *testing.T) {
	lim := newLimiter(t, nil, requirePolicies(t, "p.yaml", `
- {name: constant, limits: 100/h, cost: 5}
- {name: fixed, limits: 100/h, fixed_cost: 6}
- {name: function, limits: 100/h, cost: pages}
- {name: estimate, limits: 100/h, cost: 5, unit: tokens}
`))
	sendUserRequest(lim.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		requireNoError(t, ratelimit.SetCost(r.Context(), 50))
		requireNoError(t, ratelimit.SetUnitCost(r.Context(), "tokens", 30))
	})), "")
	for policy, expected := range map[string]int{"constant": 95, "fixed": 94, "function": 50, "estimate": 70} {
		if decision, err := lim.Peek(t.Context(), policy, "192.0.2.1"); err != nil || decision.Remaining != expected {
			t.Errorf("policy %q: Remaining = %d (error %v), expected %d", policy, decision.Remaining, err, expected)
		}
	}
}

func TestLimits_SemicolonSeparatesLimits(t *testing.T) {
	for _, text := range []string{"200 per day; 50 per hour", "200/day;50/h;", "[200/day, 50/h]"} {
		if actual := fmt.Sprint(requirePolicies(t, "p.yaml", "- name: a\n  limits: "+text)[0].Limits); actual != "[200/day 50/h]" {
			t.Errorf("%s: the limits are %s", text, actual)
		}
	}
}

func TestMaxOvershoot_PercentageOrFraction(t *testing.T) {
	for text, expected := range map[string]float64{"5%": 0.05, "0.7 %": 0.007, "100%": 1, "0.05": 0.05, ".5": 0.5, "0": 0} {
		if actual := requirePolicies(t, "p.yaml", minimalFile+"    max_overshoot: "+text)[0].MaxOvershoot; actual != expected {
			t.Errorf("%s: MaxOvershoot = %v, expected %v", text, actual, expected)
		}
	}
}
