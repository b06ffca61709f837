package ratelimit_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func countAdmitted(handler http.Handler, requestLine string, requestCount int, headerPairs ...string) (admittedCount int) {
	for range requestCount {
		if limittest.ServeRequest(handler, requestLine, testClientIP, headerPairs...).Code == http.StatusOK {
			admittedCount++
		}
	}
	return admittedCount
}

func TestHandler_OnRouterAndSubrouterChargesOnce(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(10), MaxInFlight: 1})
		router := chi.NewRouter()
		router.Use(lim.Handler)
		router.Route("/api", func(api chi.Router) {
			api.Use(lim.Handler)
			api.Get("/items", limittest.OKHandler)
		})
		if actual := countAdmitted(router, "GET /api/items", 20); actual != 10 {
			t.Errorf("%d requests were admitted, expected 10", actual)
		}
	})
}

func TestHandler_SecondMountChargesKeyThatAuthenticationAdded(t *testing.T) {
	lim := newLimiter(t, nil, ratelimit.Policy{Name: "p", Key: ratelimit.ByHeader("User"), Limits: limittest.PerHour(10)})
	inner := lim.Handler(limittest.OKHandler)
	sendRequest(lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("User", "42")
		inner.ServeHTTP(w, r)
	})))
	for _, key := range []string{testClientIP, "header:42"} {
		if decision, err := lim.Peek(t.Context(), "p", key); err != nil || decision.Remaining != 9 {
			t.Errorf("Peek(%s) = %+v, %v; expected 9 remaining", key, decision, err)
		}
	}
}

func TestHandler_ChargesEachSubrequestOfBatch(t *testing.T) {
	lim := newLimiter(t, nil, newSinglePolicy(limittest.PerHour(10)...)...)
	mux := http.NewServeMux()
	mux.Handle("/item", lim.Handler(limittest.OKHandler))
	mux.Handle("/batch", lim.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		for range 3 {
			mux.ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /item", testClientIP).WithContext(r.Context()))
		}
	})))
	assertStatuses(t, mux, "POST /batch 200")
	assertRemaining(t, lim, "p", 6)
}

func TestHandler_OuterMiddlewareSeesServeMuxPattern(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /u/{id}", limittest.OKHandler)
	r := limittest.NewRequest("GET /u/1", testClientIP)
	ratelimit.PerIP(1, time.Hour)(mux).ServeHTTP(httptest.NewRecorder(), r)
	if r.Pattern != "GET /u/{id}" {
		t.Errorf("Pattern = %q after the request that exhausts the limit", r.Pattern)
	}
}

func TestStackedMounts_RetryAfterCoversOuterLimit(t *testing.T) {
	for _, style := range []ratelimit.Headers{ratelimit.XRateLimitHeaders, ratelimit.IETFHeaders, ratelimit.NoHeaders} {
		limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
			outer := fixture.NewLimiter(t, ratelimit.Config{Headers: style, Policies: newSinglePolicy(algorithms.SlidingLog(2, time.Hour))})
			inner := fixture.NewLimiter(t, ratelimit.Config{Headers: style, Policies: newSinglePolicy(algorithms.SlidingLog(1, time.Second))})
			handler := outer.Handler(inner.Handler(limittest.OKHandler))
			sendRequest(handler)
			response := sendRequest(handler)
			assertResponse(t, response, http.StatusTooManyRequests, "3600")
			if style == ratelimit.IETFHeaders && !strings.HasSuffix(response.Header().Get("RateLimit"), ";t=3600") {
				t.Errorf("RateLimit = %q, expected t=3600", response.Header().Get("RateLimit"))
			}
			fixture.Clock.Advance(time.Hour)
			assertResponse(t, sendRequest(handler), http.StatusOK, "")
		})
	}
}

func TestStackedMounts_RetryAfterIgnoresOuterChargeThatIsRefunded(t *testing.T) {
	outer := newLimiter(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(2), CountIf: func(status int) bool { return status == http.StatusOK }})
	handler := outer.Handler(ratelimit.PerIP(1, time.Minute)(limittest.OKHandler))
	sendRequest(handler)
	assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "60")
}
