package ratelimit_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// assertHeaders sends one request per expected summary of its status, X-RateLimit
// headers and Retry-After. The reset time is in seconds after origin.
func assertHeaders(t *testing.T, handler http.Handler, origin time.Time, expectedSummaries ...string) {
	t.Helper()
	for i, expected := range expectedSummaries {
		response := sendRequest(handler)
		joinValues := func(name string) string { return strings.Join(response.Header().Values(name), ",") }
		resetAt, _ := strconv.ParseInt(joinValues("X-RateLimit-Reset"), 10, 64)
		summary := fmt.Sprintf("%d: %s of %s, reset %d",
			response.Code, joinValues("X-RateLimit-Remaining"), joinValues("X-RateLimit-Limit"), resetAt-origin.Unix())
		if retryAfter := joinValues("Retry-After"); retryAfter != "" {
			summary += ", retry " + retryAfter
		}
		if summary != expected {
			t.Errorf("request %d: %q, expected %q", i+1, summary, expected)
		}
	}
}

func TestHeaders_CountDownAndRoundUp(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for limit, expected := range map[algorithms.Limit][]string{
			algorithms.FixedWindow(2, time.Minute):          {"200: 1 of 2, reset 60", "200: 0 of 2, reset 60", "429: 0 of 2, reset 60, retry 50"},
			algorithms.SlidingLog(2, time.Minute):           {"200: 1 of 2, reset 71", "200: 0 of 2, reset 71", "429: 0 of 2, reset 71, retry 60"},
			algorithms.SlidingWindow(2, time.Minute):        {"200: 1 of 2, reset 71", "200: 0 of 2, reset 71", "429: 0 of 2, reset 71, retry 60"},
			algorithms.TokenBucket(6, time.Minute).Burst(2): {"200: 1 of 2, reset 21", "200: 0 of 2, reset 31", "429: 0 of 2, reset 31, retry 10"},
			algorithms.SlidingLog(1, time.Millisecond):      {"200: 0 of 1, reset 11", "429: 0 of 1, reset 11, retry 1"},
			algorithms.SlidingWindow(0, time.Minute):        {"429: 0 of 0, reset 11"},
		} {
			t.Run(limit.String(), func(t *testing.T) {
				fixture.Clock.Set(limittest.StartTime.Add(10_300 * time.Millisecond))
				handler := newFixtureLimiter(t, fixture, nil, newSinglePolicy(limit)...).Handler(limittest.OKHandler)
				assertHeaders(t, handler, limittest.StartTime, expected...)
			})
		}
	})
}

func TestRetryAfter_RetryAtThatTimeIsAdmitted(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 1, 10*time.Second, func(t *testing.T, f limiterFixture) {
		handler := f.lim.Handler(limittest.OKHandler)
		assertStatuses(t, handler, "GET / 200")
		f.Clock.Advance(8800 * time.Millisecond)
		response := sendRequest(handler)
		if response.Header().Get("Retry-After") != "2" || response.Header().Get("Content-Type") != "application/json" ||
			response.Body.String() != `{"error":"rate_limit_exceeded","retry_after":2}` {
			t.Errorf("response for a delay of 1.2 s: %v %s", response.Header(), response.Body)
		}
		f.Clock.Advance(time.Second)
		assertStatuses(t, handler, "GET / 429")
		f.Clock.Advance(time.Second)
		assertStatuses(t, handler, "GET / 200")
	})
}

func TestRetryAfter_OmittedIfNoRetryCanSucceed(t *testing.T) {
	t.Parallel()
	response := sendRequest(newLimiter(t, nil, newSinglePolicy(limittest.PerHour(0)...)...).Handler(limittest.OKHandler))
	if response.Header()["Retry-After"] != nil || response.Body.String() != `{"error":"rate_limit_exceeded"}` {
		t.Errorf("response %v %s, expected no retry delay", response.Header(), response.Body)
	}
}

func TestHeaders_DescribeMostRestrictiveLimit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		startTime := time.Now()
		handler := newLimiter(t, nil,
			ratelimit.Policy{Name: "short", Limits: []algorithms.Limit{algorithms.SlidingLog(2, time.Second)}},
			ratelimit.Policy{Name: "long", Limits: []algorithms.Limit{algorithms.SlidingLog(100, time.Hour), algorithms.SlidingLog(4, time.Minute)}},
		).Handler(limittest.OKHandler)
		assertHeaders(t, handler, startTime, "200: 1 of 2, reset 1", "200: 0 of 2, reset 1", "429: 0 of 2, reset 1, retry 1")
		time.Sleep(time.Second)
		assertHeaders(t, handler, startTime, "200: 1 of 4, reset 61", "200: 0 of 4, reset 61", "429: 0 of 4, reset 61, retry 59")
	})
}

func TestHeaders_StackedMiddlewaresWriteOneSet(t *testing.T) {
	t.Parallel()
	for _, counts := range []struct{ outer, inner int }{{100, 2}, {2, 100}} {
		synctest.Test(t, func(t *testing.T) {
			handler := ratelimit.PerIP(counts.outer, time.Minute)(ratelimit.PerIP(counts.inner, time.Minute)(limittest.OKHandler))
			assertHeaders(t, handler, time.Now(), "200: 1 of 2, reset 60", "200: 0 of 2, reset 60", "429: 0 of 2, reset 60, retry 60")
		})
	}
}

func TestHeaders_StyleSelectsFields(t *testing.T) {
	t.Parallel()
	xRateLimitFields := []string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"}
	ietfFields := []string{"Ratelimit", "Ratelimit-Policy"}
	for style, fields := range map[ratelimit.Headers][]string{
		ratelimit.XRateLimitHeaders: xRateLimitFields,
		ratelimit.IETFHeaders:       ietfFields,
		ratelimit.BothHeaders:       slices.Concat(ietfFields, xRateLimitFields),
		ratelimit.NoHeaders:         nil,
	} {
		config := ratelimit.Config{Headers: style, Policies: newSinglePolicy(limittest.PerHour(1)...)}
		handler := limittest.NewLimiter(t, config).Handler(limittest.OKHandler)
		for _, expected := range [][]string{fields, append(slices.Clone(fields), "Cache-Control", "Content-Type", "Retry-After")} {
			slices.Sort(expected)
			actual := slices.Sorted(maps.Keys(sendRequest(handler).Header()))
			if !slices.Equal(actual, expected) {
				t.Errorf("style %d: fields %v, expected %v", style, actual, expected)
			}
		}
	}
}

func TestHeaders_AppendDoesNotOverwriteAnotherField(t *testing.T) {
	t.Parallel()
	handler := ratelimit.PerIP(5, time.Hour)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Add("X-RateLimit-Limit", "9")
	}))
	remaining := sendRequest(handler).Header().Get("X-RateLimit-Remaining")
	if remaining != "4" {
		t.Errorf("X-RateLimit-Remaining = %s, expected 4", remaining)
	}
}

// assertIETFHeaders sends one request per expected RateLimit value. The expected
// values are structured-field lists in canonical form.
func assertIETFHeaders(t *testing.T, handler http.Handler, expectedPolicies string, expectedValues ...string) {
	t.Helper()
	for i, expected := range expectedValues {
		header := sendRequest(handler).Header()
		value, policies := strings.Join(header.Values("RateLimit"), ", "), strings.Join(header.Values("RateLimit-Policy"), ", ")
		if value != expected || policies != expectedPolicies {
			t.Errorf("request %d: RateLimit %s and RateLimit-Policy %s, expected %s and %s", i+1, value, policies, expected, expectedPolicies)
		}
	}
}

func newIETFMiddleware(t *testing.T, policies ...ratelimit.Policy) middlewareFunc {
	return limittest.NewLimiter(t, ratelimit.Config{Headers: ratelimit.IETFHeaders, Policies: policies}).Handler
}

func TestIETFHeaders_ListAllLimitsAndDescribeMostRestrictive(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		handler := newIETFMiddleware(t,
			ratelimit.Policy{Name: "bucket", Limits: []algorithms.Limit{algorithms.TokenBucket(6, time.Minute).Burst(2)}},
			ratelimit.Policy{Name: "hourly", Limits: limittest.PerHour(100)},
			ratelimit.Policy{Name: "concurrency", MaxInFlight: 3},
			ratelimit.Policy{Name: "dry-run", Limits: limittest.PerHour(50), DryRun: true},
		)(limittest.OKHandler)
		assertIETFHeaders(t, handler, `"bucket";q=2;w=20, "hourly";q=100;w=3600, "concurrency";q=3;qu="concurrent-requests"`,
			`"bucket";r=1;t=10`, `"bucket";r=0;t=10`, `"bucket";r=0;t=10`)
	})
}

func TestIETFHeaders_StackedMiddlewares(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		// The inner middleware must not parse this name as parameters.
		highLimit := ratelimit.Policy{Name: "a;r=0;t=9", Limits: limittest.PerHour(100)}
		lowLimit := ratelimit.Policy{Name: "b", Limits: limittest.PerHour(2)}
		assertIETFHeaders(t, newIETFMiddleware(t, highLimit)(newIETFMiddleware(t, lowLimit)(limittest.OKHandler)),
			`"a;r=0;t=9";q=100;w=3600, "b";q=2;w=3600`, `"b";r=1;t=3600`, `"b";r=0;t=3600`, `"b";r=0;t=3600`)
		assertIETFHeaders(t, newIETFMiddleware(t, lowLimit)(newIETFMiddleware(t, highLimit)(limittest.OKHandler)),
			`"b";q=2;w=3600, "a;r=0;t=9";q=100;w=3600`, `"b";r=1;t=3600`, `"b";r=0;t=3600`)
	})
}
