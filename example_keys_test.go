package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

// A client chooses its own headers, so a policy by IP bounds one that generates keys.
func ExampleByHeader() {
	policies := []ratelimit.Policy{{
		Name:   "api-key",
		Key:    ratelimit.ByHeader("X-API-Key"),
		Limits: []algorithms.Limit{algorithms.SlidingWindow(100, time.Minute)},
	}, {
		Name:   "address", // bounds a client that generates keys
		Limits: []algorithms.Limit{algorithms.SlidingWindow(300, time.Minute)},
	}}
	lim, err := ratelimit.New(ratelimit.Config{Policies: policies})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	request := httptest.NewRequest("GET", "/", nil)
	request.Header.Set("X-API-Key", "abc123")
	lim.Handler(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), request)

	d, err := lim.Peek(context.Background(), "api-key", "header:abc123")
	fmt.Println(d.Remaining, err)
	// Output: 99 <nil>
}

func ExampleJoin() {
	// Placeholders for your own CORS and authentication.
	cors := func(next http.Handler) http.Handler { return next }
	authenticate := cors
	getUserID := func(*http.Request) string { return "42" }

	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{{
		Name:   "per-route",
		Key:    ratelimit.Join(ratelimit.ByRoute, ratelimit.ByUser(getUserID)),
		Except: []string{"GET /healthz"},
		Limits: []algorithms.Limit{algorithms.SlidingWindow(60, time.Minute)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	r := chi.NewRouter()
	r.Use(cors)
	r.Use(ratelimit.PerIP(600, time.Minute)) // also counts failed authentication
	r.Use(authenticate)
	r.Use(lim.Handler)
	r.Get("/u/{id}", func(http.ResponseWriter, *http.Request) {})
	for _, path := range []string{"/u/1", "/u/2"} {
		r.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", path, nil))
	}

	ctx := context.Background()
	d, err := lim.Peek(ctx, "per-route", "route:GET /u/{id}|user:42")
	fmt.Println(d.Remaining, err)
	// Output: 58 <nil>
}

func ExampleConfig_trustedProxies() {
	policies := []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(10, time.Minute)}}}
	lim, err := ratelimit.New(ratelimit.Config{
		TrustedProxies: []string{"10.0.0.0/24"},
		Exempt:         []string{"203.0.113.0/28"}, // the office
		Policies:       policies,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	request := httptest.NewRequest("GET", "/", nil)
	request.RemoteAddr = "10.0.0.1:50000"
	request.Header.Set("X-Forwarded-For", "203.0.113.1, 198.51.100.7") // the client forged the first
	lim.Handler(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), request)

	d, err := lim.Peek(context.Background(), "api", "198.51.100.7")
	fmt.Println(d.Remaining, err)
	// Output: 9 <nil>
}

// The limiter goes inside CORS and outside http.TimeoutHandler, so that a script on
// another origin can read its headers on every response.
func ExampleLimiter_Handler_order() {
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{{
		Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(1, time.Minute)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
	exampleDone := make(chan struct{})
	defer close(exampleDone)
	app := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-exampleDone })
	timeout := time.Millisecond

	cors := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", "https://app.example.com")
			w.Header().Set("Access-Control-Expose-Headers",
				"Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, RateLimit, RateLimit-Policy")
			next.ServeHTTP(w, r)
		})
	}
	handler := cors(lim.Handler(http.TimeoutHandler(app, timeout, "timed out")))

	for range 2 {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest("GET", "/", nil))
		fmt.Print(response.Code, ": ", response.Header().Get("Access-Control-Allow-Origin"), " can read:")
		for name := range strings.SplitSeq(response.Header().Get("Access-Control-Expose-Headers"), ", ") {
			if response.Header().Get(name) != "" {
				fmt.Print(" ", name)
			}
		}
		fmt.Println()
	}
	// Output:
	// 503: https://app.example.com can read: X-RateLimit-Limit X-RateLimit-Remaining X-RateLimit-Reset
	// 429: https://app.example.com can read: Retry-After X-RateLimit-Limit X-RateLimit-Remaining X-RateLimit-Reset
}
