package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
)

// getUserID substitutes for your authentication.
func getUserID(*http.Request) string { return "42" }

func Example_plans() {
	plans := map[string][]algorithms.Limit{} // by key; yours may be a cache of a database
	policy := ratelimit.Policy{
		Name:   "api",
		Key:    ratelimit.ByUser(getUserID),
		Limits: []algorithms.Limit{algorithms.SlidingWindow(5, time.Hour)}, // the free plan
		LimitsFor: func(_ context.Context, key string) []algorithms.Limit {
			return plans[key] // nil means Limits
		},
	}
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{policy}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	ctx := context.Background()
	d, _ := lim.AllowN(ctx, "api", "user:42", 5)
	fmt.Println(d.Remaining, "of", d.Limit)

	plans["user:42"] = []algorithms.Limit{algorithms.SlidingWindow(1000, time.Hour)}
	d, _ = lim.Peek(ctx, "api", "user:42")
	fmt.Println(d.Remaining, "of", d.Limit)
	// Output:
	// 0 of 5
	// 995 of 1000
}

func Example_costs() {
	policy := ratelimit.Policy{
		Name:   "tokens",
		Key:    ratelimit.ByUser(getUserID),
		Limits: []algorithms.Limit{algorithms.SlidingWindow(10_000, time.Hour)},
		Cost:   func(*http.Request) int { return 2000 }, // the estimate
	}
	complete := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		tokens := 350 // known only once the work is done
		if err := ratelimit.SetCost(r.Context(), tokens); err != nil {
			log.Print(err)
		}
	})
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{policy}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	w := httptest.NewRecorder()
	lim.Handler(complete).ServeHTTP(w, httptest.NewRequest("POST", "/complete", nil))
	fmt.Println("with the estimate:", w.Header().Get("X-RateLimit-Remaining"))
	d, _ := lim.Peek(context.Background(), "tokens", "user:42")
	fmt.Println("once corrected:", d.Remaining)
	// Output:
	// with the estimate: 8000
	// once corrected: 9650
}

func Example_loginProtection() {
	getAccountName := func(r *http.Request) string { // the login handler calls this too
		return strings.ToLower(strings.TrimSpace(r.FormValue("account")))
	}
	succeeded := func(status int) bool { return status == http.StatusSeeOther }
	failed := func(status int) bool { return !succeeded(status) }
	policies := []ratelimit.Policy{{
		Name:    "login-account",
		Routes:  []string{"POST /login"},
		Key:     ratelimit.KeyFunc(getAccountName),
		Limits:  []algorithms.Limit{algorithms.SlidingLog(5, 15*time.Minute)},
		CountIf: failed,
		ResetIf: succeeded,
		Lockout: 30 * time.Minute,
	}, {
		Name:    "login-ip", // no ResetIf, or a brute-force client could reset it by logging in to its own account
		Routes:  []string{"POST /login"},
		Limits:  []algorithms.Limit{algorithms.SlidingLog(50, 15*time.Minute)},
		CountIf: failed,
		Lockout: 30 * time.Minute,
	}}
	lim, err := ratelimit.New(ratelimit.Config{Policies: policies})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	login := lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if getAccountName(r) != "ann" || r.PostFormValue("password") != "right" {
			http.Error(w, "wrong account or password", http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, "/", http.StatusSeeOther)
	}))
	sendLogins := func(passwords ...string) (statuses []int) {
		for _, password := range passwords {
			w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/login", nil)
			r.PostForm = url.Values{"account": {"Ann"}, "password": {password}}
			login.ServeHTTP(w, r)
			statuses = append(statuses, w.Code)
		}
		return statuses
	}
	fmt.Println(sendLogins("a", "b", "c", "d", "right"))
	fmt.Println(sendLogins("a", "b", "c", "d", "e", "right"))
	if err := lim.Reset(context.Background(), "login-account", "key:ann"); err != nil {
		log.Print(err)
	}
	fmt.Println(sendLogins("right"))
	// Output:
	// [401 401 401 401 303]
	// [401 401 401 401 401 429]
	// [303]
}

// outcomePrinter is an Observer that prints each decision.
type outcomePrinter struct{}

func (outcomePrinter) Decided(e ratelimit.Event)      { fmt.Println(e.Policy, e.Outcome) }
func (outcomePrinter) OutageChanged(ratelimit.Outage) {}

func Example_dryRun() {
	policy := ratelimit.Policy{
		Name:   "stricter",
		Limits: []algorithms.Limit{algorithms.SlidingWindow(1, time.Minute)},
		DryRun: true,
	}
	lim, err := ratelimit.New(ratelimit.Config{
		Policies: []ratelimit.Policy{policy},
		Observer: outcomePrinter{},
		Logger:   slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	h := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fmt.Println("served") }))
	for range 2 {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/", nil))
	}
	// Output:
	// stricter allowed
	// served
	// stricter would_refuse
	// served
}

func Example_queueing() {
	policy := ratelimit.Policy{
		Name:    "smooth",
		Limits:  []algorithms.Limit{algorithms.TokenBucket(10, time.Second).Burst(1)},
		MaxWait: 2 * time.Second,
	}
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{policy}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	for range 3 { // 100 ms apart; without MaxWait, only the first would be allowed
		d, _ := lim.Allow(context.Background(), "smooth", "192.0.2.1")
		fmt.Println(d.Allowed)
	}
	// Output:
	// true
	// true
	// true
}

func Example_inFlight() {
	policy := ratelimit.Policy{
		Name:        "exports",
		Routes:      []string{"POST /export"},
		Key:         ratelimit.ByUser(getUserID),
		MaxInFlight: 1,
	}
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{policy}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	sendExport := func(name string, concurrentAction func()) {
		w := httptest.NewRecorder()
		h := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { concurrentAction() }))
		h.ServeHTTP(w, httptest.NewRequest("POST", "/export", nil))
		fmt.Println(name, w.Code, w.Header()["Retry-After"])
	}
	sendExport("first", func() { sendExport("during the first", func() {}) })
	sendExport("after it", func() {})
	// Output:
	// during the first 429 [1]
	// first 200 []
	// after it 200 []
}

func Example_hotKey() {
	policy := ratelimit.Policy{
		Name:   "whole-site",
		Key:    ratelimit.Global,
		Limits: []algorithms.Limit{algorithms.TokenBucket(100_000, time.Second)},
		Lease:  100 * time.Millisecond,
	}
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	lim, err := ratelimit.New(ratelimit.Config{Backend: goredis.New(rdb, "shop"), Timeout: time.Minute, Policies: []ratelimit.Policy{policy}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	servedCount := 0
	h := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { servedCount++ }))
	r := httptest.NewRequest("GET", "/", nil)
	for range 5000 {
		h.ServeHTTP(httptest.NewRecorder(), r)
	}
	fmt.Println("served:", servedCount)
	fmt.Println("fewer Redis commands than requests:", server.CommandCount() < servedCount)
	// Output:
	// served: 5000
	// fewer Redis commands than requests: true
}
