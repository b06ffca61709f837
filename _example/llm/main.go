// Command llm serves a metered text-completion API, with plans, a monthly quota,
// limits on input and output tokens, and GET /rate_limit. Its "model" repeats the prompt.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/_example/app"
)

const usageFormat = `Listening on %[1]s. The API keys are free, pro and enterprise. Try:

  curl -i -H 'X-API-Key: free' -d 'one two three' %[1]s/complete
  curl -H 'X-API-Key: free' %[1]s/rate_limit

`

const maxPromptBytes = 1 << 20

func main() {
	flag.Parse()
	config := ratelimit.Config{
		Policies:          policies,
		DecisionInContext: true,
		OnRefused:         func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) { writeLimitHeaders(w, d) },
	}
	app.Serve(config, usageFormat, func(lim *ratelimit.Limiter) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("POST /complete", lim.Handler(http.HandlerFunc(handleComplete)))
		mux.HandleFunc("GET /rate_limit", func(w http.ResponseWriter, r *http.Request) { handleRateLimit(lim, w, r) })
		return http.MaxBytesHandler(requireAccount(mux), maxPromptBytes)
	})
}

func requireAccount(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if getAccountName(r) == "" {
			http.Error(w, "unknown X-API-Key", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// writeLimitHeaders sends each limit as LLM APIs do: X-RateLimit-Remaining-Input-Tokens and so on.
func writeLimitHeaders(w http.ResponseWriter, decision ratelimit.Decision) {
	for _, status := range decision.Limits {
		w.Header().Set("X-RateLimit-Limit-"+status.Policy, strconv.FormatInt(status.Limit.Capacity(), 10))
		w.Header().Set("X-RateLimit-Remaining-"+status.Policy, strconv.Itoa(status.Remaining))
	}
}

func handleComplete(w http.ResponseWriter, r *http.Request) {
	decision, _ := ratelimit.FromContext(r.Context())
	writeLimitHeaders(w, decision)
	prompt, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, "the prompt is unreadable or over 1 MB", http.StatusBadRequest)
		return
	}

	inputTokens := strings.Fields(string(prompt))
	outputTokens := inputTokens[:min(len(inputTokens), maxOutputTokens)]
	err = errors.Join(
		ratelimit.SetUnitCost(r.Context(), "input_tokens", len(inputTokens)),
		ratelimit.SetUnitCost(r.Context(), "output_tokens", len(outputTokens)))
	if err != nil {
		log.Print(err)
	}
	writeJSON(w, map[string]string{"completion": strings.Join(outputTokens, " ")})
}

type resource struct {
	Limit        string `json:"limit"`
	Remaining    int    `json:"remaining"`
	ResetSeconds int    `json:"reset_seconds"`
}

// handleRateLimit reports every limit of the account. A cost of 0 charges nothing
// and, unlike Peek, also works while Redis is unavailable.
func handleRateLimit(lim *ratelimit.Limiter, w http.ResponseWriter, r *http.Request) {
	res, err := lim.ReserveRequest(r)
	if err != nil {
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return
	}
	defer res.Cancel()
	resources := map[string]resource{}
	for _, status := range res.Decision().Limits {
		resources[status.Policy] = resource{status.Limit.String(), status.Remaining, int(math.Ceil(status.ResetAfter.Seconds()))}
	}
	writeJSON(w, resources)
}

func writeJSON[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has disconnected
}
