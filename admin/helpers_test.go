package admin

import (
	"encoding/json/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func authorizeAll(*http.Request) bool { return true }

// An instance is a limiter and its admin handler.
type instance struct {
	t       *testing.T
	limiter *ratelimit.Limiter
	admin   http.Handler
	log     *limittest.Log
}

// newInstance has the policy "p", of 2 requests an hour by the header X-Key, unless
// policies are given. A nil backend is in memory.
func newInstance(t *testing.T, backend backends.Backend, policies ...ratelimit.Policy) *instance {
	t.Helper()
	if len(policies) == 0 {
		policies = []ratelimit.Policy{{Name: "p", Key: ratelimit.ByHeader("X-Key"), Limits: limittest.PerHour(2)}}
	}
	log := new(limittest.Log)
	lim := limittest.NewLimiter(t, ratelimit.Config{Backend: backend, Policies: policies, Logger: log.NewLogger()})
	return &instance{t, lim, NewHandler(lim, authorizeAll), log}
}

// sendTraffic returns the status of the last request.
func (i *instance) sendTraffic(key string, requestCount int) (status int) {
	handler := i.limiter.Handler(limittest.OKHandler)
	for range requestCount {
		status = limittest.ServeRequest(handler, "GET /", "192.0.2.1", "X-Key", key).Code
	}
	return status
}

func serveRequest(handler http.Handler, requestLine, body string, headerPairs ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(requestLine, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headerPairs); i += 2 {
		r.Header.Set(headerPairs[i], headerPairs[i+1])
	}
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w
}

func decodeResponse[T any](t *testing.T, response *httptest.ResponseRecorder) (decoded T) {
	t.Helper()
	if err := json.Unmarshal(response.Body.Bytes(), &decoded); err != nil || response.Code != http.StatusOK {
		t.Fatalf("status %d with %s (error %v), expected 200 with JSON", response.Code, response.Body, err)
	}
	return decoded
}

func (i *instance) fetchStatus() statusResponse {
	i.t.Helper()
	return decodeResponse[statusResponse](i.t, serveRequest(i.admin, "GET /api/status", ""))
}

func (i *instance) fetchPolicy(name string) policyResponse {
	i.t.Helper()
	i.fetchStatus() // as the page does
	return decodeResponse[policyResponse](i.t, serveRequest(i.admin, "GET /api/policy?name="+name, ""))
}

// postKey requires success. The response of a change has only the name of the key.
func (i *instance) postKey(endpoint string, request keyRequest) usageResponse {
	i.t.Helper()
	body, err := json.Marshal(request)
	if err != nil {
		i.t.Fatal(err)
	}
	return decodeResponse[usageResponse](i.t, serveRequest(i.admin, "POST /api/"+endpoint, string(body)))
}

func assertEqual[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s = %+v, expected %+v", description, actual, expected)
	}
}
