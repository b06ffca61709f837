package route_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// Each endpoint is served at the top and under /api, with a policy of its own.
var endpoints = []struct{ method, chi, mux string }{
	{"POST", "/login", "/login"},
	{"GET", "/", "/{$}"},
	{"GET", "/report.csv", "/report.csv"},
	{"GET", "/u/{id}", "/u/{id}"},
	{"GET", "/u/{id}/edit", "/u/{id}/edit"},
	{"GET", "/t/{id}/", "/t/{id}/{$}"},
	{"GET", "/files/*", "/files/{rest...}"},
}

var requestTargets = []string{
	"/login", "//login", "/login/", "/login//", "/%6cogin", "/%6cogin/", "/login%2F", "/./login", "/x/../login",
	"/x/%2e%2e/login", "/login/.", "/login.json", "/login.json/", "/login/.json", "/login%2Ejson", "/login.a.b",
	"/login.a/.b", "/login?x=/y", "/", "/.json", "/report.csv", "/report.csv.gz", "/u/1", "/u/..", "/u/a%2Fb",
	"/u/.json", "/u//edit", "/u/../edit", "/u/../edit//", "/u/../edit.a/", "/u/a%2Fb/%65dit", "/u/%2e%2e/edit",
	"/t/1/", "/t///", "/t/1/.json", "/t/a%2Fb/%2F", "/files/", "/files/a/b", "/files/../login", "/u/1;a=1/edit", `/u/a\b`, "/files/..;/login",
}

// A testEnvironment records whether a request reached a handler without passing its policy.
type testEnvironment struct {
	limiter         *ratelimit.Limiter
	appliedPolicies []string
	handledCount    int
	bypassedPolicy  string
}

func newTestEnvironment(t testing.TB) *testEnvironment {
	env := new(testEnvironment)
	var policies []ratelimit.Policy
	for _, prefix := range []string{"", "/api"} {
		for _, e := range endpoints {
			pattern := e.method + " " + prefix + e.mux
			policies = append(policies, ratelimit.Policy{
				Name: pattern, Routes: []string{pattern},
				Limits: []algorithms.Limit{algorithms.FixedWindow(1, time.Hour)},
				Skip: func(*http.Request) bool {
					env.appliedPolicies = append(env.appliedPolicies, pattern)
					return true
				},
			})
		}
	}
	env.limiter = limittest.NewLimiter(t, ratelimit.Config{Policies: policies})
	return env
}

func (env *testEnvironment) newHandler(policy string) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) {
		env.handledCount++
		if !slices.Contains(env.appliedPolicies, policy) {
			env.bypassedPolicy = policy
		}
	}
}

func (env *testEnvironment) newServeMux() http.Handler {
	mux := http.NewServeMux()
	for _, prefix := range []string{"", "/api"} {
		for _, e := range endpoints {
			pattern := e.method + " " + prefix + e.mux
			mux.Handle(pattern, env.newHandler(pattern))
		}
	}
	return env.limiter.Handler(mux)
}

// newChiRouter builds a router whose two levels use the middlewares that their letters
// name, each at most once. Without an L, the limiter goes around the router.
func (env *testEnvironment) newChiRouter(top, sub string) http.Handler {
	middlewares := map[rune]func(http.Handler) http.Handler{
		'c': middleware.CleanPath, 's': middleware.StripSlashes, 'r': middleware.RedirectSlashes,
		'u': middleware.URLFormat, 'g': middleware.GetHead, 'L': env.limiter.Handler,
	}
	newRouter := func(letters, prefix string, hasEndpoints bool) *chi.Mux {
		router := chi.NewRouter()
		for i, letter := range letters {
			if use := middlewares[letter]; use != nil && strings.IndexRune(letters, letter) == i {
				router.Use(use)
			}
		}
		for _, e := range endpoints {
			if hasEndpoints {
				router.Method(e.method, e.chi, env.newHandler(e.method+" "+prefix+e.mux))
			}
		}
		return router
	}
	wrapsRouter := !strings.Contains(top+sub, "L")
	router := newRouter(top, "", wrapsRouter || strings.Contains(top, "L"))
	router.Mount("/api", newRouter(sub, "/api", true))
	if wrapsRouter {
		return env.limiter.Handler(router)
	}
	return router
}

func (env *testEnvironment) assertNoBypass(t *testing.T, router http.Handler, name, target string) {
	t.Helper()
	parsed, err := url.ParseRequestURI(target)
	if err != nil || !strings.HasPrefix(parsed.Path, "/") {
		return
	}
	for _, method := range []string{"GET", "HEAD", "POST"} {
		env.appliedPolicies, env.bypassedPolicy = nil, ""
		u := *parsed
		router.ServeHTTP(httptest.NewRecorder(), &http.Request{Method: method, URL: &u, Header: http.Header{}})
		if env.bypassedPolicy != "" {
			t.Fatalf("%s: %s %s reached the handler of %q without its policy", name, method, target, env.bypassedPolicy)
		}
	}
}

func TestRoutes_NoPathVariantBypassesPolicy(t *testing.T) {
	env := newTestEnvironment(t)
	routers := map[string]http.Handler{"ServeMux": env.newServeMux()}
	for _, m := range []string{"", "c", "s", "r", "u", "g", "csug", "ugsc"} {
		for _, levels := range [][2]string{
			{m, ""}, {m + "L", ""}, {"L" + m, ""}, {"L", m}, {m, "L"}, {"", m + "L"}, {"", "L" + m}, {"L" + m, m}, {m, m + "L"},
		} {
			routers["chi "+levels[0]+"/"+levels[1]] = env.newChiRouter(levels[0], levels[1])
		}
	}
	for name, router := range routers {
		env.handledCount = 0
		for _, target := range requestTargets {
			env.assertNoBypass(t, router, name, target)
			env.assertNoBypass(t, router, name, "/api"+target)
		}
		if env.handledCount == 0 {
			t.Errorf("%s: no request reached a handler", name)
		}
	}
}

func FuzzRoutes_NoPathVariantBypassesPolicy(f *testing.F) {
	for _, target := range requestTargets {
		f.Add(target, "Lcsug", "")
		f.Add("/api"+target, "su", "Lus")
	}
	env := newTestEnvironment(f)
	mux := env.newServeMux()
	f.Fuzz(func(t *testing.T, target, top, sub string) {
		env.assertNoBypass(t, mux, "ServeMux", target)
		env.assertNoBypass(t, env.newChiRouter(top, sub), "chi "+top+"/"+sub, target)
	})
}
