package main

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

const maxOutputTokens = 200

// An account is a customer and the limits of their plan, by policy name.
type account struct {
	limits      map[string]algorithms.Limit
	maxInFlight int
}

// accounts substitutes for your database. Each account's API key is its name.
var accounts = map[string]account{
	"free": {}, // the policies' own limits
	"pro": {maxInFlight: 10, limits: map[string]algorithms.Limit{
		"requests":      algorithms.TokenBucket(600, time.Minute),
		"monthly":       algorithms.CalendarWindow(100_000, algorithms.Month).Anchor(time.Date(2026, time.January, 31, 0, 0, 0, 0, time.UTC)),
		"input-tokens":  algorithms.TokenBucket(100_000, time.Minute),
		"output-tokens": algorithms.TokenBucket(20_000, time.Minute),
	}},
	"enterprise": {maxInFlight: 100, limits: map[string]algorithms.Limit{
		"requests":      algorithms.Unlimited(),
		"monthly":       algorithms.Unlimited(),
		"input-tokens":  algorithms.Unlimited(),
		"output-tokens": algorithms.Unlimited(),
	}},
}

var policies = []ratelimit.Policy{
	newMeteredPolicy("requests", "requests", algorithms.TokenBucket(5, time.Minute), func(*http.Request) int { return 1 }),
	newMeteredPolicy("monthly", "requests", algorithms.CalendarWindow(1000, algorithms.Month), func(*http.Request) int { return 1 }),
	newMeteredPolicy("input-tokens", "input_tokens", algorithms.TokenBucket(2000, time.Minute), estimateInputTokens),
	newMeteredPolicy("output-tokens", "output_tokens", algorithms.TokenBucket(500, time.Minute), func(*http.Request) int { return maxOutputTokens }),
	{
		Name:           "concurrency",
		Routes:         []string{"POST /complete"},
		Key:            ratelimit.ByUser(getAccountName),
		MaxInFlight:    2,
		MaxInFlightFor: func(_ context.Context, key string) int { return findAccount(key).maxInFlight },
	},
}

// newMeteredPolicy charges estimateCost for a completion, and nothing for GET /rate_limit.
func newMeteredPolicy(name, unit string, freeLimit algorithms.Limit, estimateCost func(*http.Request) int) ratelimit.Policy {
	return ratelimit.Policy{
		Name:   name,
		Key:    ratelimit.ByUser(getAccountName),
		Unit:   unit,
		Limits: []algorithms.Limit{freeLimit},
		LimitsFor: func(_ context.Context, key string) []algorithms.Limit {
			if limit, ok := findAccount(key).limits[name]; ok {
				return []algorithms.Limit{limit}
			}
			return nil
		},
		Cost: func(r *http.Request) int {
			if r.Method != http.MethodPost {
				return 0
			}
			return estimateCost(r)
		},
	}
}

func estimateInputTokens(r *http.Request) int {
	const bytesPerToken = 4
	return int(min(max(0, r.ContentLength), maxPromptBytes) / bytesPerToken)
}

// getAccountName returns "" for an unknown API key.
func getAccountName(r *http.Request) string {
	name := r.Header.Get("X-API-Key")
	if _, ok := accounts[name]; !ok {
		return ""
	}
	return name
}

func findAccount(key string) account { return accounts[strings.TrimPrefix(key, "user:")] }
