package integration

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestLLMExample_MetersEachPlan(t *testing.T) {
	for name, args := range map[string][]string{"memory": nil, "redis": {"-redis", "redis://" + redistest.Start(t).Addr}} {
		t.Run(name, func(t *testing.T) {
			address, _ := startExample(t, "./_example/llm", args...)
			callAPI := func(apiKey, method, path string) httpResult {
				request := newRequest(t, method, "http://"+address+path, strings.NewReader(strings.Repeat("word ", 40)))
				request.Header.Set("X-API-Key", apiKey)
				return sendRequest(t, http.DefaultClient, request)
			}
			if result := callAPI("unknown", http.MethodPost, "/complete"); result.status != http.StatusUnauthorized {
				t.Errorf("an unknown key got %+v", result)
			}

			// Without the correction to 40, the third estimate of 200 would exceed the 500 output tokens.
			assertLimit(t, 5, func() httpResult {
				result := callAPI("free", http.MethodPost, "/complete")
				if result.header.Get("X-RateLimit-Limit-Input-Tokens") != "2000" || result.header.Get("X-RateLimit-Remaining-Output-Tokens") == "" {
					t.Errorf("response %+v lacks a header for each limit", result)
				}
				return result
			})
			for range 10 {
				pro, enterprise := callAPI("pro", http.MethodPost, "/complete"), callAPI("enterprise", http.MethodPost, "/complete")
				if pro.status != http.StatusOK || enterprise.status != http.StatusOK || enterprise.header.Get("X-RateLimit-Limit") != "" {
					t.Fatalf("pro got %+v, and enterprise %+v", pro, enterprise)
				}
			}

			for apiKey, expected := range map[string]int{"free": 995, "pro": 99_990} {
				var resources map[string]struct{ Remaining int }
				result := callAPI(apiKey, http.MethodGet, "/rate_limit")
				requireNoError(t, json.Unmarshal([]byte(result.body), &resources))
				if len(resources) != 4 || resources["monthly"].Remaining != expected {
					t.Errorf("GET /rate_limit for %s = %s, expected four limits and %d remaining this month", apiKey, result.body, expected)
				}
			}
		})
	}
}
