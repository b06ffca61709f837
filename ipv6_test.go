package ratelimit_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// formatSubnetAddress returns an address in the /64 at index within 2001:db8:1::/48.
func formatSubnetAddress(index int) string { return fmt.Sprintf("2001:db8:1:%x::1", index) }

// countAdmittedSubnets sends one request from every stride-th /64.
func countAdmittedSubnets(handler http.Handler, requestCount, stride int, headerPairs ...string) int {
	return countAdmittedStatuses(requestCount, func(i int) int {
		return limittest.ServeRequest(handler, "GET /", formatSubnetAddress(i*stride), headerPairs...).Code
	})
}

func assertCount(t *testing.T, description string, actual, expected int) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: %d, expected %d", description, actual, expected)
	}
}

func TestIPv6Tiers_BoundAddressRotation(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
			newHandler := func() http.Handler {
				return newFixtureLimiter(t, fixture, nil, newSinglePolicy(newLimit(2, time.Hour))...).Handler(limittest.OKHandler)
			}
			assertCount(t, "admitted from one /64", countAdmittedSubnets(newHandler(), 5, 0), 2)
			assertCount(t, "admitted from one /56", countAdmittedSubnets(newHandler(), 20, 1), 2*8)
			handler := newHandler()
			assertCount(t, "admitted from one /48", countAdmittedSubnets(handler, 135, 256), 2*64)
			assertCount(t, "status of another /48", limittest.ServeRequest(handler, "GET /", "2001:db8:2::1").Code, http.StatusOK)
		})
	})
}

func TestIPv6Tiers_RefusalChargesNoTier(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newSinglePolicy(limittest.PerHour(5)...)...)
		handler := lim.Handler(limittest.OKHandler)
		assertCount(t, "admitted from one /64", countAdmittedSubnets(handler, 50, 0), 5)
		for key, expected := range map[string]int{"2001:db8:1::/64": 0, "2001:db8:1:1::/64": 5, "2001:db8:1::/56": 35, "2001:db8:1::/48": 315} {
			decision, err := lim.Peek(t.Context(), "p", key)
			requireNoError(t, err)
			assertCount(t, "Remaining of "+key, decision.Remaining, expected)
		}
	})
}

func TestIPv6Tiers_HeadersAndPeekDescribeTheRefusingTier(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newSinglePolicy(algorithms.FixedWindow(5, time.Hour))...)
		handler := lim.Handler(limittest.OKHandler)
		assertCount(t, "admitted from one /56", countAdmittedSubnets(handler, 45, 1), 40)
		unusedAddress := formatSubnetAddress(200)
		response := limittest.ServeRequest(handler, "GET /", unusedAddress)
		assertResponse(t, response, http.StatusTooManyRequests, "3600")
		if limit := response.Header().Get("X-RateLimit-Limit"); limit != "40" {
			t.Errorf("X-RateLimit-Limit is %s, expected 40", limit)
		}
		if decision, err := lim.Peek(t.Context(), "p", unusedAddress); err != nil || decision.Allowed {
			t.Errorf("Peek = %+v, %v; expected a refusal", decision, err)
		}
		requireNoError(t, lim.Reset(t.Context(), "p", "2001:db8:1::/56"))
		assertResponse(t, limittest.ServeRequest(handler, "GET /", unusedAddress), http.StatusOK, "")
	})
}

func TestIPv6Tiers_ExplicitPrefixIsTheOnlyTier(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for prefix, expected := range map[int]int{64: 20, 60: 2, 48: 1} {
			lim := fixture.NewLimiter(t, ratelimit.Config{IPv6Prefix: prefix, Policies: newSinglePolicy(limittest.PerHour(1)...)})
			assertCount(t, fmt.Sprint("admitted with IPv6Prefix ", prefix), countAdmittedSubnets(lim.Handler(limittest.OKHandler), 20, 1), expected)
		}
	})
}

func TestIPv6Tiers_ApplyToEveryKeyWithAnAddress(t *testing.T) {
	byUser := ratelimit.ByUser(getUserHeader)
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for name, test := range map[string]struct {
			key      ratelimit.Key
			user     string
			expected int
		}{
			"anonymous user": {byUser, "", 8},
			"known user":     {byUser, "42", 1},
			"composite key":  {ratelimit.Join(ratelimit.ByPath, ratelimit.ByIP, byUser), "42", 8},
		} {
			handler := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", Key: test.key, Limits: limittest.PerHour(1)}).Handler(limittest.OKHandler)
			assertCount(t, name, countAdmittedSubnets(handler, 12, 1, "User", test.user), test.expected)
			assertCount(t, name+", then another user", countAdmittedSubnets(handler, 1, 1, "User", "43"), 1)
		}
	})
}

func TestIPv6Tiers_FollowRefundsCostsAndLockouts(t *testing.T) {
	isFailure := func(status int) bool { return status == http.StatusUnauthorized }
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(2), CountIf: isFailure, Lockout: 3 * time.Hour})
		assertCount(t, "admitted successes", countAdmittedSubnets(lim.Handler(limittest.OKHandler), 20, 1), 20)
		assertCount(t, "admitted failures", countAdmittedSubnets(lim.Handler(newStatusHandler(http.StatusUnauthorized)), 20, 1), 16)
		fixture.Clock.Advance(2 * time.Hour)
		assertCount(t, "admitted during the lockout", countAdmittedSubnets(lim.Handler(limittest.OKHandler), 20, 1), 0)

		lim = newFixtureLimiter(t, fixture, nil, newCostPolicy(limittest.PerHour(10)...))
		assertCount(t, "admitted at a corrected cost of 10", countAdmittedSubnets(lim.Handler(newCostHandler(t, 10)), 12, 1, "Cost", "1"), 8)
	})
}

func TestIPv6Tiers_DryRunRefusesNothing(t *testing.T) {
	handler := newLimiter(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(1), DryRun: true}).Handler(limittest.OKHandler)
	assertCount(t, "admitted", countAdmittedSubnets(handler, 12, 1), 12)
}

func TestIPv6Tiers_ScaleMaxInFlight(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", MaxInFlight: 1})
		for range 2 { // the first round must release every permit
			var handler http.Handler
			depth := 0
			handler = lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				depth++
				if depth < 20 {
					limittest.ServeRequest(handler, "GET /", formatSubnetAddress(depth))
				}
			}))
			limittest.ServeRequest(handler, "GET /", formatSubnetAddress(0))
			assertCount(t, "requests in flight from one /56", depth, 8)
		}
	})
}

// Allow stores a key as the middleware did before it had tiers.
func TestIPv6Tiers_ExistingUsageOfTheSubnetCounts(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newSinglePolicy(limittest.PerHour(5)...)...)
		_, err := lim.AllowN(t.Context(), "p", "2001:db8:1::/64", 3)
		requireNoError(t, err)
		assertCount(t, "admitted", countAdmittedSubnets(lim.Handler(limittest.OKHandler), 5, 0), 2)
	})
}
