package ratelimit_test

import (
	"errors"
	"net/http"
	"strconv"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// newFailingConfig returns a configuration that answers "GET /429", "GET /500" and "GET /503" with that status.
func newFailingConfig() ratelimit.Config {
	return ratelimit.Config{Backend: newUnavailableBackend(nil), Logger: discardLogger, Policies: []ratelimit.Policy{
		{Name: "429", Routes: []string{"/429"}, Limits: limittest.PerHour(0)},
		{Name: "500", Routes: []string{"/500"}, Limits: limittest.PerHour(1), Cost: func(*http.Request) int { return -1 }},
		{Name: "503", Routes: []string{"/503"}, Limits: limittest.PerHour(1), OnOutage: ratelimit.RefuseAll},
	}}
}

func TestErrorResponses_AreNotCacheable(t *testing.T) {
	removedHeaders := []string{"Expires", "ETag", "Last-Modified", "CDN-Cache-Control", "Surrogate-Control", "X-Accel-Expires", "Content-Length", "Content-Disposition"}
	limited := limittest.NewLimiter(t, newFailingConfig()).Handler(limittest.OKHandler)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=300")
		w.Header().Set("Access-Control-Allow-Origin", "*")
		for _, name := range removedHeaders {
			w.Header().Set(name, "300")
		}
		limited.ServeHTTP(w, r)
	})
	for _, status := range []int{429, 500, 503} {
		response := limittest.ServeRequest(handler, "GET /"+strconv.Itoa(status), testClientIP)
		header := response.Header()
		if response.Code != status || header.Get("Cache-Control") != "no-store" || header.Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("status %d with %v, expected %d with no-store and the CORS header", response.Code, header, status)
		}
		for _, name := range removedHeaders {
			if header.Get(name) != "" {
				t.Errorf("the %d response has %s", status, name)
			}
		}
	}
}

func TestOnError_ReplacesBodyAndKeepsStatus(t *testing.T) {
	config := newFailingConfig()
	config.OnError = func(w http.ResponseWriter, r *http.Request, err error) {
		switch {
		case r.URL.RawQuery == "silent":
		case errors.Is(err, ratelimit.ErrUnavailable):
			_, _ = w.Write([]byte("unavailable"))
		case errors.Is(err, ratelimit.ErrNegativeCost):
			_, _ = w.Write([]byte("negative"))
		}
	}
	handler := limittest.NewLimiter(t, config).Handler(limittest.OKHandler)
	for target, expected := range map[string]string{
		"/503": "503 unavailable", "/500": "500 negative", "/503?silent": `503 {"error":"service_unavailable"}`,
	} {
		response := limittest.ServeRequest(handler, "GET "+target, testClientIP)
		if actual := strconv.Itoa(response.Code) + " " + response.Body.String(); actual != expected {
			t.Errorf("GET %s = %s, expected %s", target, actual, expected)
		}
	}
}

func TestRefusal_CostAboveLimitGivesCauseAndNoDelay(t *testing.T) {
	lim := limittest.NewLimiter(t, ratelimit.Config{Headers: ratelimit.IETFHeaders, Policies: []ratelimit.Policy{newCostPolicy(limittest.PerHour(10_000)...)}})
	response := sendRequest(lim.Handler(limittest.OKHandler), "Cost", "20000")
	assertResponse(t, response, http.StatusTooManyRequests, "")
	const expectedBody = `{"error":"rate_limit_exceeded","reason":"cost_exceeds_limit","cost":20000,"limit":10000}`
	if field := response.Header().Get("RateLimit"); field != `"tokens";r=10000` || response.Body.String() != expectedBody {
		t.Errorf("RateLimit = %s with body %s", field, response.Body)
	}
}

func TestLabels_UnknownValuesDoNotPanic(t *testing.T) {
	if outcome, source := ratelimit.Outcome(9).String(), ratelimit.Source(9).String(); outcome != "Outcome(9)" || source != "Source(9)" {
		t.Errorf("labels = %q and %q", outcome, source)
	}
}

func TestPartialError_SupportsErrorsIs(t *testing.T) {
	err := error(backends.PartialError{nil, backends.ErrNotRun})
	if !errors.Is(err, backends.ErrNotRun) || errors.Is(err, backends.ErrKeyBusy) {
		t.Errorf("errors.Is does not find exactly the errors in %v", err)
	}
}
