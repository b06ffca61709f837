package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
)

func ExamplePerIP() {
	r := chi.NewRouter()
	r.Use(ratelimit.PerIP(2, time.Minute))
	r.Get("/", func(http.ResponseWriter, *http.Request) {})

	for range 3 {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Printf("%d %q %q\n", w.Code, w.Header().Get("X-RateLimit-Remaining"), w.Header().Get("Retry-After"))
	}
	// Output:
	// 200 "1" ""
	// 200 "0" ""
	// 429 "0" "60"
}

func ExampleNew() {
	r, rdb := chi.NewRouter(), redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	type userKey struct{} // set by your authentication middleware
	userID := func(r *http.Request) string {
		id, _ := r.Context().Value(userKey{}).(string)
		return id
	}

	lim, err := ratelimit.New(ratelimit.Config{
		Backend: goredis.New(rdb, "shop"), // any go-redis client, and a key prefix
		Policies: []ratelimit.Policy{{
			Name:   "api",
			Key:    ratelimit.ByUser(userID), // anonymous callers count by IP
			Limits: []algorithms.Limit{algorithms.TokenBucket(10, time.Second).Burst(20), algorithms.SlidingWindow(1000, time.Hour)},
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
	r.Use(lim.Handler)
}

func ExampleLimiter_Middleware() {
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{{
		Name:   "export",
		Manual: true,
		Limits: []algorithms.Limit{algorithms.FixedWindow(1, time.Hour).FromFirstRequest()},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	r := chi.NewRouter()
	r.With(lim.Middleware("export")).Post("/export", func(http.ResponseWriter, *http.Request) {})

	var w *httptest.ResponseRecorder
	for range 2 {
		w = httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/export", nil))
	}
	fmt.Println(w.Code, w.Body)
	// Output: 429 {"error":"rate_limit_exceeded","retry_after":3600}
}

func ExampleLimiter_AllowN() {
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{{
		Name:   "emails",
		Manual: true,
		Limits: []algorithms.Limit{algorithms.SlidingWindow(10, time.Hour)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	for _, recipients := range []int{4, 50, 6} {
		d, err := lim.AllowN(context.Background(), "emails", "user:42", recipients)
		fmt.Println(d.Allowed, d.Remaining, err)
	}
	// Output:
	// true 6 <nil>
	// false 6 <nil>
	// true 0 <nil>
}

func ExampleFromContext() {
	lim, err := ratelimit.New(ratelimit.Config{
		DecisionInContext: true,
		Policies:          []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(10, time.Hour)}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	handler := lim.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if d, ok := ratelimit.FromContext(r.Context()); ok {
			fmt.Println(d.Remaining, "left under", d.Policy)
		}
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	// Output: 9 left under api
}
