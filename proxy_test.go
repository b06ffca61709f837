package ratelimit_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func newReverseProxy(t *testing.T, upstream http.HandlerFunc) *httputil.ReverseProxy {
	server := httptest.NewServer(upstream)
	t.Cleanup(server.Close)
	target, err := url.Parse(server.URL)
	requireNoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return proxy
}

func TestReverseProxy_ResponseHasOneSetOfHeaders(t *testing.T) {
	proxy := newReverseProxy(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // sends 100 Continue
		if remaining := r.URL.Query().Get("remaining"); remaining != "" {
			w.Header().Set("X-RateLimit-Limit", "5000")
			w.Header().Set("X-RateLimit-Remaining", remaining)
			w.Header().Set("X-RateLimit-Reset", "1")
			w.Header().Set("RateLimit", `"upstream";r=`+remaining+";t=1")
		}
	})
	for name, mountProxy := range map[string]func(*ratelimit.Limiter) http.Handler{
		"direct": func(lim *ratelimit.Limiter) http.Handler { return lim.Handler(proxy) },
		"router": func(lim *ratelimit.Limiter) http.Handler {
			r := chi.NewRouter()
			r.Use(lim.Handler)
			r.Handle("/*", ratelimit.MergeHeaders(proxy))
			return r
		},
	} {
		for _, expectHeader := range []string{"", "100-continue"} {
			for upstreamRemaining, expected := range map[string][]string{
				"":     {"100", "99", `"p";r=99;t=3600`},
				"4000": {"100", "99", `"p";r=99;t=3600`},
				"0":    {"5000", "0", `"upstream";r=0;t=1`},
			} {
				lim := limittest.NewLimiter(t, ratelimit.Config{Headers: ratelimit.BothHeaders, Policies: newSinglePolicy(limittest.PerHour(100)...)})
				server := httptest.NewServer(mountProxy(lim))
				request, err := http.NewRequest(http.MethodPost, server.URL+"/?remaining="+upstreamRemaining, strings.NewReader("body"))
				requireNoError(t, err)
				if expectHeader != "" {
					request.Header.Set("Expect", expectHeader)
				}
				response, err := server.Client().Do(request)
				requireNoError(t, err)
				response.Body.Close()
				server.Close()

				header := response.Header
				actual := slices.Concat(header.Values("X-RateLimit-Limit"), header.Values("X-RateLimit-Remaining"), header.Values("RateLimit"))
				if !slices.Equal(actual, expected) || len(header.Values("X-RateLimit-Reset")) != 1 || len(header.Values("RateLimit-Policy")) != 1 {
					t.Errorf("%s, Expect %q, upstream remaining %q: headers %v, expected one set with %q", name, expectHeader, upstreamRemaining, header, expected)
				}
			}
		}
	}
}

func TestReverseProxy_StatusAfterDisconnectIsCounted(t *testing.T) {
	var upstreamCallCount atomic.Int32
	disconnects := make(chan context.CancelFunc, 10)
	proxy := newReverseProxy(t, func(_ http.ResponseWriter, r *http.Request) {
		upstreamCallCount.Add(1)
		disconnect := <-disconnects
		disconnect()
		<-r.Context().Done()
	})
	handler := newLimiter(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(2), CountIf: func(status int) bool { return status < 500 }}).Handler(proxy)
	for range 10 {
		ctx, disconnect := context.WithCancel(t.Context())
		disconnects <- disconnect
		handler.ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /", testClientIP).WithContext(ctx))
	}
	if actual := upstreamCallCount.Load(); actual != 2 {
		t.Errorf("the upstream got %d calls, expected 2", actual)
	}
}
