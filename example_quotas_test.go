package ratelimit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

func newExampleLimiter(config ratelimit.Config) *ratelimit.Limiter {
	config.Clock = func() time.Time { return time.Date(2030, time.February, 27, 0, 0, 0, 0, time.UTC) }
	lim, err := ratelimit.New(config)
	if err != nil {
		log.Fatal(err)
	}
	return lim
}

func getAPIKey(*http.Request) string { return "acme" }

func Example_monthlyQuota() {
	subscriptionDates := map[string]time.Time{"key:acme": time.Date(2030, time.January, 31, 9, 0, 0, 0, time.UTC)}

	monthly := algorithms.CalendarWindow(1000, algorithms.Month)
	policy := ratelimit.Policy{
		Name:   "monthly",
		Key:    ratelimit.KeyFunc(getAPIKey),
		Limits: []algorithms.Limit{monthly}, // from the 1st, 00:00 UTC
		LimitsFor: func(_ context.Context, key string) []algorithms.Limit {
			if subscribedAt, ok := subscriptionDates[key]; ok {
				return []algorithms.Limit{monthly.Anchor(subscribedAt)}
			}
			return nil
		},
	}
	lim := newExampleLimiter(ratelimit.Config{Policies: []ratelimit.Policy{policy}})
	defer lim.Close()

	for _, key := range []string{"key:acme", "key:other"} {
		decision, _ := lim.Allow(context.Background(), "monthly", key)
		fmt.Println(key, "resets in", decision.ResetAfter)
	}
	// Output:
	// key:acme resets in 33h0m0s
	// key:other resets in 48h0m0s
}

func Example_severalCosts() {
	key := ratelimit.KeyFunc(getAPIKey)
	policies := []ratelimit.Policy{{
		Name:   "requests",
		Key:    key,
		Limits: []algorithms.Limit{algorithms.TokenBucket(50, time.Minute)},
	}, {
		Name:   "input",
		Key:    key,
		Unit:   "input_tokens",
		Cost:   func(r *http.Request) int { return int(max(0, r.ContentLength) / 4) },
		Limits: []algorithms.Limit{algorithms.TokenBucket(40_000, time.Minute)},
	}, {
		Name:   "output",
		Key:    key,
		Unit:   "output_tokens",
		Cost:   func(*http.Request) int { return 4000 },
		Limits: []algorithms.Limit{algorithms.TokenBucket(8000, time.Minute)},
	}}
	complete := func(_ http.ResponseWriter, r *http.Request) {
		inputTokens, outputTokens := 900, 350 // known once the model has run
		err := errors.Join(
			ratelimit.SetUnitCost(r.Context(), "input_tokens", inputTokens),
			ratelimit.SetUnitCost(r.Context(), "output_tokens", outputTokens))
		if err != nil {
			log.Print(err)
		}
	}
	lim := newExampleLimiter(ratelimit.Config{Policies: policies})
	defer lim.Close()

	lim.Handler(http.HandlerFunc(complete)).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
	for _, policy := range policies {
		decision, _ := lim.Peek(context.Background(), policy.Name, "key:acme")
		fmt.Println(policy.Name, decision.Remaining)
	}
	// Output:
	// requests 49
	// input 39100
	// output 7650
}

func Example_headerForEachLimit() {
	writeLimitHeaders := func(w http.ResponseWriter, decision ratelimit.Decision) {
		for _, status := range decision.Limits {
			w.Header().Set("X-RateLimit-Remaining-"+status.Policy, strconv.Itoa(status.Remaining))
		}
	}
	config := ratelimit.Config{
		DecisionInContext: true,
		OnRefused:         func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) { writeLimitHeaders(w, d) },
	}
	handler := func(w http.ResponseWriter, r *http.Request) {
		decision, _ := ratelimit.FromContext(r.Context())
		writeLimitHeaders(w, decision)
	}

	config.Policies = []ratelimit.Policy{
		{Name: "requests", Limits: []algorithms.Limit{algorithms.SlidingWindow(1, time.Minute)}},
		{Name: "tokens", FixedCost: 100, Limits: []algorithms.Limit{algorithms.SlidingWindow(1000, time.Minute)}},
	}
	lim := newExampleLimiter(config)
	defer lim.Close()
	for range 2 {
		w := httptest.NewRecorder()
		lim.Handler(http.HandlerFunc(handler)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining-requests"), w.Header().Get("X-RateLimit-Remaining-tokens"))
	}
	// Output:
	// 200 0 900
	// 429 0 900
}

func Example_planConcurrency() {
	type plan struct {
		limits      []algorithms.Limit
		maxInFlight int
	}
	plans := map[string]plan{"key:acme": {[]algorithms.Limit{algorithms.Unlimited()}, 2}}
	policy := ratelimit.Policy{
		Name:           "api",
		Key:            ratelimit.KeyFunc(getAPIKey),
		Limits:         []algorithms.Limit{algorithms.SlidingWindow(1, time.Minute)},
		MaxInFlight:    1,
		LimitsFor:      func(_ context.Context, key string) []algorithms.Limit { return plans[key].limits },
		MaxInFlightFor: func(_ context.Context, key string) int { return plans[key].maxInFlight },
	}
	lim := newExampleLimiter(ratelimit.Config{Policies: []ratelimit.Policy{policy}})
	defer lim.Close()

	for range 3 {
		res, _ := lim.Reserve(context.Background(), ratelimit.Charge{Policy: "api", Key: "key:acme"})
		defer res.Cancel()
		fmt.Println(res.Decision().Allowed)
	}
	// Output:
	// true
	// true
	// false
}

func ExampleLimiter_Reserve() {
	lim := newExampleLimiter(ratelimit.Config{Policies: []ratelimit.Policy{
		{Name: "jobs", Manual: true, MaxInFlight: 4},
		{Name: "pages", Manual: true, Unit: "pages", Limits: []algorithms.Limit{algorithms.SlidingWindow(100, time.Hour)}},
	}})
	defer lim.Close()
	renderDocument := func() (pageCount int, _ error) { return 60, nil }

	runJob := func(ctx context.Context, key string) error {
		res, err := lim.Reserve(ctx, ratelimit.Charge{Policy: "jobs", Key: key}, ratelimit.Charge{Policy: "pages", Key: key, Cost: 50})
		if err != nil {
			return err
		}
		defer res.Cancel() // refunds, unless Commit was called
		if decision := res.Decision(); !decision.Allowed {
			return fmt.Errorf("requeue in %v", decision.RetryAfter)
		}
		pageCount, err := renderDocument()
		if err != nil {
			return err
		}
		err = res.SetUnitCost("pages", pageCount)
		res.Commit(http.StatusOK)
		return err
	}
	fmt.Println(runJob(context.Background(), "key:acme"))
	fmt.Println(runJob(context.Background(), "key:acme"))
	// Output:
	// <nil>
	// requeue in 1h0m0s
}

func Example_thresholdAlert() {
	config := ratelimit.Config{
		OnThreshold: func(event ratelimit.ThresholdEvent) {
			fmt.Println("notify the customer:", event.Remaining, "remain of", event.Limit)
		},
	}
	config.Policies = []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.FixedWindow(10, time.Hour)}}}
	lim := newExampleLimiter(config)
	defer lim.Close()
	for range 10 {
		_, _ = lim.Allow(context.Background(), "api", "key:acme")
	}
	// Output: notify the customer: 2 remain of 10/h fixed-window
}

func Example_problemDetails() {
	writeProblem := func(w http.ResponseWriter, status int) {
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(map[string]any{"title": http.StatusText(status), "status": status})
	}
	config := ratelimit.Config{
		OnRefused: func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
			writeProblem(w, http.StatusTooManyRequests)
		},
		OnError: func(w http.ResponseWriter, _ *http.Request, err error) {
			status := http.StatusServiceUnavailable
			if errors.Is(err, ratelimit.ErrNegativeCost) {
				status = http.StatusInternalServerError
			}
			writeProblem(w, status)
		},
	}

	failing := newFailingConfig()
	config.Backend, config.Policies, config.Logger = failing.Backend, failing.Policies, failing.Logger
	lim := newExampleLimiter(config)
	defer lim.Close()
	for _, path := range []string{"/429", "/500", "/503"} {
		w := httptest.NewRecorder()
		lim.Handler(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(w.Code, " ", w.Header().Get("Content-Type"), " ", w.Body)
	}
	// Output:
	// 429 application/problem+json {"status":429,"title":"Too Many Requests"}
	// 500 application/problem+json {"status":500,"title":"Internal Server Error"}
	// 503 application/problem+json {"status":503,"title":"Service Unavailable"}
}
