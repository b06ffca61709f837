package integration

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// parseListField parses a header with an independent structured-field parser,
// and checks that the header is in canonical form.
func parseListField(t *testing.T, header http.Header, name string) httpsfv.List {
	t.Helper()
	values := header.Values(name)
	list, err := httpsfv.UnmarshalList(values)
	if err != nil {
		t.Fatalf("%s: %q: %v", name, values, err)
	}
	canonical, err := httpsfv.Marshal(list)
	if err != nil || canonical != strings.Join(values, ", ") {
		t.Errorf("%s: %q, expected the canonical form %q (error %v)", name, values, canonical, err)
	}
	return list
}

func getItemName(member httpsfv.Member) string { return member.(httpsfv.Item).Value.(string) }

func newIETFLimiter(t *testing.T, policies ...ratelimit.Policy) *ratelimit.Limiter {
	return limittest.NewLimiter(t, ratelimit.Config{Headers: ratelimit.IETFHeaders, Policies: policies})
}

func TestIETFHeaders_ParseUnderStackedMiddlewares(t *testing.T) {
	outer := newIETFLimiter(t,
		ratelimit.Policy{Name: "a;r=0;t=9", Limits: limittest.PerHour(100)},
		ratelimit.Policy{Name: "concurrency", MaxInFlight: 30})
	inner := newIETFLimiter(t, ratelimit.Policy{Name: "bucket", Limits: []algorithms.Limit{algorithms.TokenBucket(6, time.Hour).Burst(2)}})
	handler := outer.Handler(inner.Handler(limittest.OKHandler))
	for _, expectedStatus := range []int{200, 200, 429} {
		response := limittest.ServeRequest(handler, "GET /", "192.0.2.1")
		policies, current := parseListField(t, response.Header(), "RateLimit-Policy"), parseListField(t, response.Header(), "RateLimit")
		if response.Code != expectedStatus || len(policies) != 3 || len(current) != 1 || getItemName(current[0]) != "bucket" {
			t.Errorf("response %d %v, expected %d with three policies and the state of bucket", response.Code, response.Header(), expectedStatus)
		}
	}
}

func FuzzIETFHeaders_ParseForAnyPolicyName(f *testing.F) {
	for _, name := range []string{"api", `say "hi"`, `a\`, "a, b;q=1", "größe 日本", "100%", "a\r\nSet-Cookie: x", "\x00\x7f"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		policy := ratelimit.Policy{Name: name, Limits: append(limittest.PerHour(1), algorithms.TokenBucket(9, time.Millisecond))}
		if policy.Validate() != nil {
			return
		}
		header := limittest.ServeRequest(newIETFLimiter(t, policy).Handler(limittest.OKHandler), "GET /", "192.0.2.1").Header()
		policies, current := parseListField(t, header, "RateLimit-Policy"), parseListField(t, header, "RateLimit")
		if len(policies) != 2 || len(current) != 1 {
			t.Fatalf("%d items in RateLimit-Policy and %d in RateLimit, expected 2 and 1", len(policies), len(current))
		}
		currentName, firstName, secondName := getItemName(current[0]), getItemName(policies[0]), getItemName(policies[1])
		decodedName, _ := url.PathUnescape(currentName)
		if !strings.HasPrefix(decodedName, name+":") || currentName != firstName || firstName == secondName {
			t.Errorf("policy %q: RateLimit names %q, and RateLimit-Policy names %q and %q", name, currentName, firstName, secondName)
		}
	})
}
