package ratelimit_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// assertRetryAfter checks one Allow of key under the policy "p". An expected
// delay of 0 means that it is allowed.
func assertRetryAfter(t *testing.T, lim *ratelimit.Limiter, key string, expected time.Duration) {
	t.Helper()
	decision, err := lim.Allow(t.Context(), "p", key)
	if err != nil || decision.Allowed != (expected == 0) || decision.RetryAfter != expected {
		t.Errorf("Allow(%q) = %+v (error %v), expected RetryAfter %v", key, decision, err, expected)
	}
}

func newPerMinutePolicy(count int) ratelimit.Policy {
	return ratelimit.Policy{Name: "p", Limits: []algorithms.Limit{algorithms.SlidingLog(count, time.Minute)}}
}

func TestBlock_RefusesUntilExpiryWithoutCharge(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		other := ratelimit.Policy{Name: "other", Limits: limittest.PerHour(5)}
		lim := newFixtureLimiter(t, fixture, nil, newPerMinutePolicy(5), other)
		handler := lim.Handler(limittest.OKHandler)
		requireNoError(t, lim.Block(t.Context(), "p", testClientIP, 90*time.Second))

		response := sendRequest(handler)
		assertResponse(t, response, http.StatusTooManyRequests, "90")
		if remaining := response.Header().Get("X-RateLimit-Remaining"); remaining != "0" {
			t.Errorf("X-RateLimit-Remaining = %q, expected 0", remaining)
		}
		assertRetryAfter(t, lim, "192.0.2.2", 0)
		assertRemaining(t, lim, "other", 5)

		fixture.Clock.Advance(90*time.Second - time.Microsecond)
		assertRetryAfter(t, lim, testClientIP, time.Microsecond)
		fixture.Clock.Advance(time.Microsecond)
		assertRemaining(t, lim, "p", 5)
		assertResponse(t, sendRequest(handler), http.StatusOK, "")
	})
}

func TestBlock_RetryAfterIncludesLongerLimit(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newPerMinutePolicy(1))
		assertRetryAfter(t, lim, testClientIP, 0)
		requireNoError(t, lim.Block(t.Context(), "p", testClientIP, 10*time.Second))
		assertRetryAfter(t, lim, testClientIP, time.Minute)
	})
}

func TestBlock_ReplacesEarlierBlockAndEndsOnReset(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend := fixture.NewBackend()
		lim := newFixtureLimiter(t, fixture, backend, newPerMinutePolicy(5))
		for _, duration := range []time.Duration{time.Hour, time.Hour, 365 * 24 * time.Hour, 2 * time.Minute} {
			requireNoError(t, lim.Block(t.Context(), "p", testClientIP, duration))
			assertRetryAfter(t, lim, testClientIP, duration)
			// A new instance refuses its first request.
			assertRetryAfter(t, newFixtureLimiter(t, fixture, backend, newPerMinutePolicy(5)), testClientIP, duration)
		}
		requireNoError(t, newFixtureLimiter(t, fixture, backend, newPerMinutePolicy(5)).Reset(t.Context(), "p", testClientIP))
		restarted := newFixtureLimiter(t, fixture, backend, newPerMinutePolicy(5))
		assertRemaining(t, restarted, "p", 5)
		assertRetryAfter(t, restarted, testClientIP, 0)
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestBlock_AppliesToEveryEntryPointAndFeature(t *testing.T) {
	t.Parallel()
	unlimited := []algorithms.Limit{algorithms.Unlimited()}
	for name, configure := range map[string]func(*ratelimit.Policy){
		"plain":     func(*ratelimit.Policy) {},
		"unlimited": func(p *ratelimit.Policy) { p.Limits = unlimited },
		"LimitsFor": func(p *ratelimit.Policy) {
			p.LimitsFor = func(context.Context, string) []algorithms.Limit { return unlimited }
		},
		"MaxWait":      func(p *ratelimit.Policy) { p.MaxWait = 2 * time.Hour },
		"Lease":        func(p *ratelimit.Policy) { p.Lease = time.Minute },
		"MaxOvershoot": func(p *ratelimit.Policy) { p.MaxOvershoot = 0.5 },
		"MaxInFlight":  func(p *ratelimit.Policy) { p.MaxInFlight = 1 },
		"Lockout":      func(p *ratelimit.Policy) { p.Lockout = time.Minute },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				policy := newPerMinutePolicy(1000)
				policy.Key = ratelimit.Global
				configure(&policy)
				backend := limittest.NewFakeBackend(nil)
				lim := newLimiter(t, backend, policy)
				for range 30 {
					assertRetryAfter(t, lim, "global", 0)
					synctest.Sleep(100 * time.Millisecond)
				}
				requireNoError(t, newLimiter(t, backend, policy).Block(t.Context(), "p", "global", time.Hour+2*time.Second))
				synctest.Sleep(2 * time.Second)
				assertEveryEntryPointRefuses(t, lim, time.Hour)
			})
		})
	}
}

func assertEveryEntryPointRefuses(t *testing.T, lim *ratelimit.Limiter, expected time.Duration) {
	t.Helper()
	assertRetryAfter(t, lim, "global", expected)
	assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), http.StatusTooManyRequests, "3600")

	reservation, err := lim.Reserve(t.Context(), ratelimit.Charge{Policy: "p", Key: "global"})
	requireNoError(t, err)
	peeked, err := lim.Peek(t.Context(), "p", "global")
	requireNoError(t, err)
	for _, decision := range []ratelimit.Decision{reservation.Decision(), peeked} {
		if decision.Allowed || decision.RetryAfter != expected || decision.Policy != "p" {
			t.Errorf("decision = %+v, expected a refusal by p for %v", decision, expected)
		}
	}

	base := roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("the request was sent") })
	_, err = lim.Transport("p", base).RoundTrip(limittest.NewRequest("GET /", testClientIP)) //nolint:bodyclose // there is no response
	if refusal, ok := errors.AsType[*ratelimit.RefusedError](err); !ok || refusal.RetryAfter != expected {
		t.Errorf("RoundTrip error = %v, expected a refusal for %v", err, expected)
	}
}

func TestBlock_RefusesWaitingRequest(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		policy := newPerMinutePolicy(1)
		policy.MaxWait = time.Hour
		lim := newLimiter(t, nil, policy)
		assertRetryAfter(t, lim, testClientIP, 0)
		go assertRetryAfter(t, lim, testClientIP, 10*time.Second)
		synctest.Wait()
		requireNoError(t, lim.Block(t.Context(), "p", testClientIP, 70*time.Second))
		synctest.Sleep(70 * time.Second)
		assertRemaining(t, lim, "p", 1)
	})
}

func TestBlock_FirstDecisionKeepsNoChargeOrPermit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		policy := newPerMinutePolicy(1)
		policy.MaxInFlight = 1
		policy.Lockout = time.Hour
		backend := limittest.NewFakeBackend(nil)
		requireNoError(t, newLimiter(t, backend, policy).Block(t.Context(), "p", testClientIP, time.Second))
		handler := newLimiter(t, backend, policy).Handler(limittest.OKHandler)
		assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "1")
		synctest.Sleep(time.Second)
		assertResponse(t, sendRequest(handler), http.StatusOK, "")
	})
}

func TestBlock_DryRunOnlyReports(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		if fake, ok := backend.(*limittest.FakeBackend); ok {
			fake.SetFault(limittest.NoFault)
		}
		policy := newPerMinutePolicy(5)
		policy.DryRun = true
		observer := new(limittest.Observer)
		lim := limittest.NewLimiter(t, ratelimit.Config{Backend: backend, Policies: []ratelimit.Policy{policy}, Observer: observer, Logger: discardLogger})
		requireNoError(t, lim.Block(t.Context(), "p", testClientIP, time.Hour))
		handler := lim.Handler(limittest.OKHandler)
		assertResponse(t, sendRequest(handler), http.StatusOK, "")
		if events := observer.GetEvents(); len(events) != 1 || events[0].Outcome != ratelimit.WouldRefuse || events[0].Key != testClientIP {
			t.Errorf("events = %+v, expected one WouldRefuse", events)
		}

		policy.DryRun = false
		requireNoError(t, lim.Update([]ratelimit.Policy{policy}))
		assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "3600")
	})
}

func TestBlock_MatchesAddressesAndIPv6Networks(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ key, blockedClient, otherClient string }{
		{"::ffff:192.0.2.1", "192.0.2.1", "192.0.2.2"},
		{"2001:DB8::1", "2001:db8::2", "2001:db8:0:1::1"},
		{"2001:db8::/56", "2001:db8:0:ff::1", "2001:db8:0:100::1"},
		{"2001:db8::/48", "2001:db8:0:ffff::1", "2001:db8:1::1"},
	} {
		lim := newLimiter(t, nil, newPerMinutePolicy(5))
		requireNoError(t, lim.Block(t.Context(), "p", test.key, time.Hour))
		handler := lim.Handler(limittest.OKHandler)
		assertResponse(t, limittest.ServeRequest(handler, "GET /", test.blockedClient), http.StatusTooManyRequests, "3600")
		assertResponse(t, limittest.ServeRequest(handler, "GET /", test.otherClient), http.StatusOK, "")
		requireNoError(t, lim.Reset(t.Context(), "p", test.key))
		assertResponse(t, limittest.ServeRequest(handler, "GET /", test.blockedClient), http.StatusOK, "")
	}
}

func TestBlock_ManualKeyMeansItself(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		policy := newPerMinutePolicy(5)
		policy.Manual = true
		lim := newLimiter(t, nil, policy)
		requireNoError(t, lim.Block(t.Context(), "p", "2001:db8::1", time.Hour))
		assertRetryAfter(t, lim, "2001:db8::1", time.Hour)
		requireNoError(t, lim.Reset(t.Context(), "p", "2001:db8::1"))
		assertRetryAfter(t, lim, "2001:db8::1", 0)
		assertRetryAfter(t, lim, "2001:db8::/64", 0)
	})
}

func TestBlock_MatchesIdentityThatContainsAddress(t *testing.T) {
	t.Parallel()
	policy := newPerMinutePolicy(5)
	policy.Key = ratelimit.ByHeader("X-Key")
	lim := newLimiter(t, nil, policy)
	requireNoError(t, lim.Block(t.Context(), "p", "header:a|::1", time.Hour))
	assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler), "X-Key", "a|::1"), http.StatusTooManyRequests, "3600")
}

func TestBlock_RejectsInvalidArguments(t *testing.T) {
	t.Parallel()
	byUser := ratelimit.Policy{Name: "user", Key: ratelimit.ByUser(func(*http.Request) string { return "" }), Limits: limittest.PerHour(1)}
	lim := newLimiter(t, nil, newPerMinutePolicy(5), byUser)
	assertErrorContains(t, lim.Block(t.Context(), "missing", testClientIP, time.Hour), `no policy is named "missing"`)
	assertErrorContains(t, lim.Block(t.Context(), "user", "42", time.Hour), `"user:42"`)
	for _, duration := range []time.Duration{-time.Second, 0, 60, 366 * 24 * time.Hour} {
		assertErrorContains(t, lim.Block(t.Context(), "p", testClientIP, duration), "("+duration.String()+") must be between")
	}
	for _, network := range []string{"192.0.2.0/24", "2001:db8::/32"} {
		assertErrorContains(t, lim.Block(t.Context(), "p", network, time.Hour), network)
	}
	assertRetryAfter(t, lim, testClientIP, 0)
}

func TestBlock_WritesIETFHeadersAndLogsNoKey(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var log limittest.Log
		policy := newPerMinutePolicy(5)
		policy.Key = ratelimit.ByHeader("X-Key")
		lim := limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{policy}, Headers: ratelimit.IETFHeaders, Logger: log.NewLogger()})
		requireNoError(t, lim.Block(t.Context(), "p", "header:secret", time.Hour))
		header := sendRequest(lim.Handler(limittest.OKHandler), "X-Key", "secret").Header()
		if header.Get("RateLimit") != `"p";r=0;t=3600` || header.Values("RateLimit-Policy") != nil {
			t.Errorf("header = %v, expected r=0;t=3600 and no RateLimit-Policy", header)
		}
		if lines := log.FindLines("limit=blocked"); len(lines) != 1 || strings.Contains(lines[0], "secret") {
			t.Errorf("log lines = %q, expected one without the key", lines)
		}
	})
}
