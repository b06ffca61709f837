package policyfile

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

var samplePaths = []string{"testdata/full.yaml", "testdata/full.json"}

var testFuncs = Funcs{
	User: map[string]func(*http.Request) string{"user": func(r *http.Request) string { return r.Header.Get("User") }},
	Key:  map[string]ratelimit.KeyFunc{"tenant": func(r *http.Request) string { return r.Header.Get("Tenant") }},
	Plan: map[string]func(context.Context, string) string{
		"billing": func(_ context.Context, key string) string {
			return map[string]string{"user:1": "pro", "user:2": "retired", "user:42": "pro"}[key]
		},
	},
	Cost: map[string]func(*http.Request) int{"pages": func(*http.Request) int { return 7 }},
	Skip: map[string]func(*http.Request) bool{"internal": func(*http.Request) bool { return true }},
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func requirePolicies(t *testing.T, path, content string) []ratelimit.Policy {
	t.Helper()
	policies, err := loadContent(path, []byte(content), testFuncs)
	if err != nil {
		t.Fatal(err)
	}
	return policies
}

func newLimiter(t *testing.T, backend backends.Backend, policies []ratelimit.Policy) *ratelimit.Limiter {
	t.Helper()
	// The long timeout keeps scheduling delays from starting an outage.
	lim, err := ratelimit.New(ratelimit.Config{Backend: backend, Policies: policies, Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lim.Close() })
	return lim
}

// describePolicies prints the fields that are set, and what their functions return.
func describePolicies(policies []ratelimit.Policy) string {
	var text strings.Builder
	request := httptest.NewRequest("GET", "/", nil)
	for _, p := range policies {
		fields := reflect.ValueOf(p)
		for field, value := range fields.Fields() {
			if value.IsZero() {
				continue
			}
			displayed := value.Interface()
			switch f := displayed.(type) {
			case ratelimit.Key:
				displayed = "set"
			case func(*http.Request) bool:
				displayed = f(request)
			case func(*http.Request) int:
				displayed = f(request)
			case func(int) bool:
				displayed = slices.DeleteFunc([]int{199, 200, 299, 300, 401, 402, 403, 500}, func(status int) bool { return !f(status) })
			case func(context.Context, string) []algorithms.Limit:
				ctx := context.Background()
				displayed = fmt.Sprint(f(ctx, "user:1"), f(ctx, "user:2") == nil, f(ctx, "user:42"))
			case func(context.Context, string) int:
				ctx := context.Background()
				displayed = fmt.Sprint(f(ctx, "user:1"), f(ctx, "user:2"))
			case ratelimit.OutageMode:
				displayed = map[ratelimit.OutageMode]string{ratelimit.AllowAll: "AllowAll", ratelimit.RefuseAll: "RefuseAll"}[f]
			}
			fmt.Fprintf(&text, "%s=%v\n", field.Name, displayed)
		}
	}
	return text.String()
}

// hasSameLines ignores the order of the fields of Policy.
func hasSameLines(a, b string) bool {
	return slices.Equal(slices.Sorted(strings.Lines(a)), slices.Sorted(strings.Lines(b)))
}

const fullDescription = `Name=api
Key=set
Except=[GET /healthz]
Skip=true
Limits=[10/s token-bucket burst 20 1000/h]
LimitsFor=[100/s token-bucket 50000/h] true [5000/min]
Cost=7
Unit=pages
Lease=100ms
OnOutage=AllowAll
Name=login
Key=set
Routes=[POST /login POST /u/{id}/unlock]
Limits=[5/15m sliding-log]
CountIf=[401 403]
ResetIf=[200 299]
Lockout=1h0m0s
OnOutage=RefuseAll
Name=export
Key=set
Manual=true
Limits=[100/day fixed-window]
FixedCost=10
MaxWait=2s
MaxInFlight=3
MaxInFlightFor=8 3
Name=café
Key=set
Limits=[20000/s]
DryRun=true
MaxOvershoot=0.05
`

func TestLoad_EveryPolicyField(t *testing.T) {
	for _, path := range samplePaths {
		policies, err := Load(path, testFuncs)
		if actual := describePolicies(policies); err != nil || !hasSameLines(actual, fullDescription) {
			t.Errorf("%s: error %v, policies:\n%s", path, err, actual)
		}
	}
	for field := range reflect.TypeFor[ratelimit.Policy]().Fields() {
		if !strings.Contains(fullDescription, field.Name+"=") {
			t.Errorf("no sample sets Policy.%s", field.Name)
		}
	}
}

func TestLoad_EquivalentEncodingsAndSpellings(t *testing.T) {
	newUTF16Encoder := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		}
	}
	newReplacer := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	transformsByPath := map[string]map[string]func(string) string{
		"testdata/full.yaml": {
			"comments":         newReplacer("\n", " # caf\xe9\n"),
			"document markers": func(text string) string { return "---\n" + text + "---\n" },
			"no-break spaces":  newReplacer(" ", "\u00a0"),
			"a bare list":      newReplacer("policies:\n", ""),
			"quoted values":    newReplacer(": 3", `: "3"`, "401", "'401'", "true", `"true"`),
			"letter case":      newReplacer("0/h", "0/HOUR", "1h", "1 Hour", "allow_all", "AllowAll", "true", "Yes", "2xx", "2XX", "[ip", "[IP"),
			"field spelling":   newReplacer("dry_run", "dryRun", "max_wait", "max-wait", "name", "Name"),
		},
		"testdata/full.json": {
			"tabs":            newReplacer("  ", "\t", ": ", ":\t", "{\n", "\t{\t\n"),
			"comments":        newReplacer(",\n", ", // \"so\": on\n", "[\n", "[ /* two\nlines */\n"),
			"decimal points":  newReplacer("401", "401.0", ": 8", ": 8.0"),
			"trailing commas": newReplacer("\n    }", ",\n    }"),
			"no white space":  newReplacer("\n", "", "  ", "", `": `, `":`),
			"escaped solidus": newReplacer("/", `\/`),
			"escaped é":       newReplacer("é", `\u00e9`),
		},
	}
	for path, transforms := range transformsByPath {
		transforms["UTF-8 BOM"] = func(text string) string { return "\ufeff" + text }
		transforms["UTF-16LE"], transforms["UTF-16BE"] = newUTF16Encoder(unicode.LittleEndian), newUTF16Encoder(unicode.BigEndian)
		transforms["CRLF"] = newReplacer("\n", "\r\n")
		original, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for name, transform := range transforms {
			policies, err := loadContent(path, []byte(transform(string(original))), testFuncs)
			if actual := describePolicies(policies); err != nil || !hasSameLines(actual, fullDescription) {
				t.Errorf("%s with %s: error %v, policies:\n%s", path, name, err, actual)
			}
		}
	}
}

func TestLoad_AnchorsAndMerges(t *testing.T) {
	actual := describePolicies(requirePolicies(t, "p.yaml", `
x-strict: &strict {limits: &few [1/s, 9/h], lockout: 1d, except: []}
policies:
  - {name: a, limits: *few}
  - {name: b, lockout: 0, <<: *strict}
  - {name: c, <<: [{limits: 2/s}, *strict]}
`))
	expected := "Name=a\nLimits=[1/s 9/h]\nName=b\nLimits=[1/s 9/h]\nName=c\nLimits=[2/s]\nLockout=24h0m0s\n"
	if !hasSameLines(actual, expected) {
		t.Errorf("policies:\n%s", actual)
	}
}

func TestLoad_JSONEscapes(t *testing.T) {
	actual := requirePolicies(t, "no-extension", `[{"name": "\ud83d\udc69\u200d\ud83d\udd2c", "limits": "1\/s"}]`)[0].Name
	if expected := "\U0001f469\u200d\U0001f52c"; actual != expected {
		t.Errorf("name %q, expected %q", actual, expected)
	}
}

func TestLoad_StatusRangesAreInclusive(t *testing.T) {
	actual := describePolicies(requirePolicies(t, "p.yaml", minimalFile+"    count_if: [2xx-300, 402-403]\n"))
	if expected := "CountIf=[200 299 300 402 403]"; !strings.Contains(actual, expected) {
		t.Errorf("policies:\n%swant %s", actual, expected)
	}
}

// Each request after the first differs from it in one way, and passes a limit
// of one only if the key distinguishes the two.
func TestLoad_KeyKinds(t *testing.T) {
	differences := map[string]func(*http.Request){
		"address": func(r *http.Request) { r.RemoteAddr = "198.51.100.7:1" },
		"path":    func(r *http.Request) { r.URL.Path = "/u/2" },
		"route":   func(r *http.Request) { r.URL.Path = "/other" },
		"tenant":  func(r *http.Request) { r.Header.Set("Tenant", "b") },
		"user":    func(r *http.Request) { r.Header.Set("User", "b") },
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/u/{id}", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/other", func(http.ResponseWriter, *http.Request) {})
	for key, expected := range map[string]string{
		"ip": "address", "user": "user", "user:user": "user", "header:tenant": "tenant", "func:tenant": "tenant",
		"path": "path route", "route": "route", "global": "", "[route, user]": "route user",
	} {
		for name, modifyRequest := range differences {
			policies := requirePolicies(t, "p.yaml", "- name: a\n  limits: 1/h\n  key: "+key)
			handler := newLimiter(t, nil, policies).Handler(mux)
			request := httptest.NewRequest("GET", "/u/1", nil)
			request.Header = http.Header{"User": {"a"}, "Tenant": {"a"}}
			handler.ServeHTTP(httptest.NewRecorder(), request.Clone(t.Context()))
			modifyRequest(request)
			second := httptest.NewRecorder()
			handler.ServeHTTP(second, request)
			if (second.Code == http.StatusOK) != strings.Contains(expected, name) {
				t.Errorf("key %s, another %s: status %d", key, name, second.Code)
			}
		}
	}
}

func TestPlans_Precedence(t *testing.T) {
	lim := newLimiter(t, nil, requirePolicies(t, "p.yaml", minimalFile+`    plan: billing
    plans: {pro: 50/min}
    overrides: {"user:42": 500/min}
  - {name: planless, limits: 6/min, overrides: {"user:42": 60/min}}`))
	for _, test := range []struct {
		policy, key string
		expected    int
	}{{"api", "user:42", 500}, {"api", "user:1", 50}, {"api", "user:2", 5}, {"planless", "user:42", 60}, {"planless", "user:1", 6}} {
		if d, err := lim.Allow(t.Context(), test.policy, test.key); err != nil || d.Limit != test.expected {
			t.Errorf("%+v: limit %d, %v", test, d.Limit, err)
		}
	}
}

func TestLoad_ExampleAndDocs(t *testing.T) {
	if _, err := Load("../_example/policies.yaml", Funcs{User: testFuncs.User}); err != nil {
		t.Error(err)
	}
	page, err := os.ReadFile("../docs/policy-files.md")
	blocks := regexp.MustCompile("(?s)```yaml(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) == 0 {
		t.Fatalf("no YAML in the docs: %v", err)
	}
	for _, block := range blocks {
		newLimiter(t, nil, requirePolicies(t, "policy-files.md", block[1]))
	}
}
