package ratelimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/heaptest"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func getUserHeader(r *http.Request) string { return r.Header.Get("User") }

// newKeyRecordingPolicy returns a policy that stores the key of its last request in last.
func newKeyRecordingPolicy(key ratelimit.Key, last *string) []ratelimit.Policy {
	return []ratelimit.Policy{{
		Name: "recorder", Key: key, Limits: limittest.PerHour(1000),
		LimitsFor: func(_ context.Context, key string) []algorithms.Limit {
			*last = key
			return nil
		},
	}}
}

func TestKey_TextIsAcceptedByPeekAndReset(t *testing.T) {
	user := ratelimit.ByUser(getUserHeader)
	tests := []struct {
		key     ratelimit.Key
		keyText string
	}{
		{nil, "192.0.2.1"},
		{ratelimit.ByIP, "192.0.2.1"},
		{user, "user:42"},
		{ratelimit.ByHeader("x-api-key"), `header:a|b\`},
		{ratelimit.ByHeader("Host"), "header:example.com"},
		{ratelimit.ByHeader("Absent"), "192.0.2.1"},
		{ratelimit.ByPath, "path:/u/7"},
		{ratelimit.ByRoute, "route:GET /u/{id}"},
		{ratelimit.Global, "global"},
		{ratelimit.KeyFunc(func(*http.Request) string { return "acme" }), "key:acme"},
		{ratelimit.KeyFunc(func(*http.Request) string { return "" }), "192.0.2.1"},
		{ratelimit.Join(ratelimit.ByRoute, user), "route:GET /u/{id}|user:42"},
		{ratelimit.Join(ratelimit.Join(ratelimit.ByIP, ratelimit.ByHeader("X-API-Key")), user), `192.0.2.1|header:a\|b\\|user:42`},
	}
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for _, test := range tests {
			lim := fixture.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{{Name: "p", Key: test.key, Limits: limittest.PerHour(1)}}})
			mux := http.NewServeMux()
			mux.Handle("GET /u/{id}", limittest.OKHandler)
			getStatus := func() int {
				return limittest.ServeRequest(lim.Handler(mux), "GET /u/%37?q=1", "192.0.2.1", "User", "42", "X-API-Key", `a|b\`).Code
			}
			first, second := getStatus(), getStatus()
			if d, err := lim.Peek(t.Context(), "p", test.keyText); first != 200 || second != 429 || err != nil || d.Allowed {
				t.Errorf("%s: %d, %d, and then Peek = %+v, %v; expected an exhausted key", test.keyText, first, second, d, err)
			}
			if err := lim.Reset(t.Context(), "p", test.keyText); err != nil || getStatus() != 200 {
				t.Errorf("%s: still refused after Reset, which returned %v", test.keyText, err)
			}
		}
	})
}

func TestKey_DistinctClientsNeverCollide(t *testing.T) {
	for name, test := range map[string]struct {
		key     ratelimit.Key
		clients [][]string // an address, then headers
	}{
		"joined parts": {ratelimit.Join(ratelimit.ByHeader("A"), ratelimit.ByHeader("B")), [][]string{
			{"192.0.2.1", "A", "x:y", "B", "z"}, {"192.0.2.1", "A", "x", "B", "y:z"},
			{"192.0.2.1", "A", "x|header:y", "B", "z"}, {"192.0.2.1", "A", "x", "B", "y|header:z"},
			{"192.0.2.1", "A", `x\`, "B", "y|header:z"}, {"192.0.2.1", "A", "x"}, {"192.0.2.1", "B", "x"},
		}},
		"anonymous clients":           {ratelimit.ByUser(getUserHeader), [][]string{{"192.0.2.1"}, {"192.0.2.2"}}},
		"a user named for an address": {ratelimit.ByUser(getUserHeader), [][]string{{"192.0.2.1"}, {"192.0.2.2", "User", "192.0.2.1"}}},
	} {
		h := limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{{Name: "p", Key: test.key, Limits: limittest.PerHour(1)}}}).Handler(limittest.OKHandler)
		for _, expected := range []int{200, 429} {
			for _, client := range test.clients {
				if actual := limittest.ServeRequest(h, "GET /", client[0], client[1:]...).Code; actual != expected {
					t.Errorf("%s: %q actual %d, expected %d", name, client, actual, expected)
				}
			}
		}
	}
}

func TestByPath_VariantsShareKey(t *testing.T) {
	var key string
	h := limittest.NewLimiter(t, ratelimit.Config{Policies: newKeyRecordingPolicy(ratelimit.ByPath, &key)}).Handler(limittest.OKHandler)
	for _, target := range []string{"/a/b", "//a/b/", "/a/%62?x", "/a/c/../b"} {
		limittest.ServeRequest(h, "GET "+target, "192.0.2.1")
		if key != "path:/a/b" {
			t.Errorf("the key of %s is %q", target, key)
		}
	}
}

func TestKey_LargeKeyIsNotRetained(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		policies := []ratelimit.Policy{{Name: "p", Key: ratelimit.ByHeader("Token"), Limits: limittest.PerHour(1)}}
		h := fixture.NewLimiter(t, ratelimit.Config{Policies: policies}).Handler(limittest.OKHandler)
		before := heaptest.MeasureLiveHeap()
		for _, expected := range []int{200, 429} {
			for i := range 100 {
				if actual := limittest.ServeRequest(h, "GET /", "192.0.2.1", "Token", strings.Repeat("x", 100_000)+strconv.Itoa(i)).Code; actual != expected {
					t.Fatalf("key %d: %d, expected %d", i, actual, expected)
				}
			}
		}
		if heapGrowth := heaptest.MeasureLiveHeap() - before; heapGrowth > 3<<20 {
			t.Errorf("the heap grew by %d bytes for 10 MB of keys", heapGrowth)
		}
		runtime.KeepAlive(h)
	})
}

// newRouteMounts mounts a limiter in each position where it can resolve GET /api/u/{id}.
func newRouteMounts() map[string]func(limit middlewareFunc) http.Handler {
	newUserRouter := func(prefix string, use ...middlewareFunc) *chi.Mux {
		r := chi.NewRouter()
		r.Use(use...)
		r.Get(prefix+"/u/{id}", limittest.OKHandler)
		r.Get(prefix+"/other", limittest.OKHandler)
		return r
	}
	mountAPI := func(sub http.Handler, use ...middlewareFunc) *chi.Mux {
		r := chi.NewRouter()
		r.Use(use...)
		r.Mount("/api", sub)
		return r
	}
	newServeMux := func(h http.Handler, patterns ...string) *http.ServeMux {
		mux := http.NewServeMux()
		for _, pattern := range patterns {
			mux.Handle(pattern, h)
		}
		return mux
	}
	routes := []string{"GET /api/u/{id}", "GET /api/other"}
	return map[string]func(middlewareFunc) http.Handler{
		"top of chi":            func(limit middlewareFunc) http.Handler { return newUserRouter("/api", limit) },
		"above a sub-router":    func(limit middlewareFunc) http.Handler { return mountAPI(newUserRouter(""), limit) },
		"in a sub-router":       func(limit middlewareFunc) http.Handler { return mountAPI(newUserRouter("", limit)) },
		"around a sub-router":   func(limit middlewareFunc) http.Handler { return mountAPI(limit(newUserRouter(""))) },
		"around chi":            func(limit middlewareFunc) http.Handler { return limit(mountAPI(newUserRouter(""))) },
		"in chi, in a ServeMux": func(limit middlewareFunc) http.Handler { return newServeMux(newUserRouter("/api", limit), "/") },
		"around a ServeMux":     func(limit middlewareFunc) http.Handler { return limit(newServeMux(limittest.OKHandler, routes...)) },
		"in a ServeMux":         func(limit middlewareFunc) http.Handler { return newServeMux(limit(limittest.OKHandler), routes...) },
		"around a ServeMux in chi": func(limit middlewareFunc) http.Handler {
			return mountAPI(limit(newServeMux(limittest.OKHandler, routes...)))
		},
		"in a ServeMux in chi": func(limit middlewareFunc) http.Handler {
			return mountAPI(newServeMux(limit(limittest.OKHandler), routes...))
		},
		"on a chi route": func(limit middlewareFunc) http.Handler {
			r := chi.NewRouter()
			r.With(limit).Get("/u/{id}", limittest.OKHandler)
			r.With(limit).Get("/other", limittest.OKHandler)
			return mountAPI(r)
		},
	}
}

func TestByRoute_EveryMountPosition(t *testing.T) {
	for name, build := range newRouteMounts() {
		t.Run(name, func(t *testing.T) {
			lim := limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{{Name: "p", Key: ratelimit.ByRoute, Limits: limittest.PerHour(2)}}})
			assertStatuses(t, build(lim.Handler), "GET /api/u/1 200", "GET /api/u/2 200", "GET /api/u/3 429", "GET /api/other 200")
			if d, err := lim.Peek(t.Context(), "p", "route:GET /api/u/{id}"); err != nil || d.Allowed {
				t.Errorf("Peek = %+v, %v; expected an exhausted key", d, err)
			}
		})
	}
}

func TestByRoute_WithPathRewritingMiddleware(t *testing.T) {
	var key string
	limit := limittest.NewLimiter(t, ratelimit.Config{Policies: newKeyRecordingPolicy(ratelimit.ByRoute, &key)}).Handler
	for request, rewrite := range map[string]middlewareFunc{
		"GET //api/x/../u/1/edit": middleware.CleanPath,
		"GET /api/u/1/edit/":      middleware.StripSlashes,
		"GET /api/u/1/edit":       middleware.RedirectSlashes,
		"GET /api/u/1/edit.json":  middleware.URLFormat,
		"HEAD /api/u/1/edit":      middleware.GetHead,
	} {
		for position, use := range map[string]struct{ around, top, mount, sub chi.Middlewares }{
			"before":              {top: chi.Chain(limit, rewrite)},
			"after":               {top: chi.Chain(rewrite, limit)},
			"in a sub-router":     {top: chi.Chain(rewrite), sub: chi.Chain(limit)},
			"around a sub-router": {top: chi.Chain(rewrite), mount: chi.Chain(limit), sub: chi.Chain(rewrite)},
			"around":              {around: chi.Chain(limit), top: chi.Chain(rewrite)},
		} {
			top, sub := chi.NewRouter(), chi.NewRouter()
			sub.Use(use.sub...)
			sub.Get("/u/{id}/edit", limittest.OKHandler)
			top.Use(use.top...)
			if use.mount == nil {
				top.Mount("/api", sub)
			} else {
				top.Mount("/api", use.mount.Handler(sub))
			}
			key = ""
			if w := limittest.ServeRequest(use.around.Handler(top), request, "192.0.2.1"); w.Code != 200 || key != "route:GET /api/u/{id}/edit" {
				t.Errorf("%s, limiter %s: status %d, key %q", request, position, w.Code, key)
			}
		}
	}
}

func TestByRoute_KeyContainsNoClientText(t *testing.T) {
	var key string
	limit := limittest.NewLimiter(t, ratelimit.Config{Policies: newKeyRecordingPolicy(ratelimit.ByRoute, &key)}).Handler
	mux := http.NewServeMux()
	mux.Handle("/tree/{id}/", limittest.OKHandler)
	routers := map[string]http.Handler{"a redirecting ServeMux": limit(mux)}
	for name, build := range newRouteMounts() {
		routers[name] = build(limit)
	}
	for name, h := range routers {
		for _, request := range []string{"GET /api/FORGED", "FORGED /api/u/1", "GET /tree/FORGED", "CONNECT /tree/FORGED", "GET //tree/FORGED"} {
			limittest.ServeRequest(h, request, "192.0.2.1")
			if strings.Contains(key, "FORGED") {
				t.Errorf("%s: the key of %s is %q", name, request, key)
			}
		}
	}
}

func TestByRoute_WithoutRouterLimitsAndWarnsOnce(t *testing.T) {
	var log limittest.Log
	lim := limittest.NewLimiter(t, ratelimit.Config{Logger: log.NewLogger(), Policies: []ratelimit.Policy{{Name: "p", Key: ratelimit.ByRoute, Limits: limittest.PerHour(1)}}})
	assertStatuses(t, lim.Handler(limittest.OKHandler), "GET /a 200", "GET /b 429")
	if lines := log.FindLines("ByRoute"); len(lines) != 1 {
		t.Errorf("logged %q, expected one line", lines)
	}
}

func TestByHeader_EquivalentValuesShareKey(t *testing.T) {
	for _, test := range []struct {
		name, expectedKey string
		values            []string
	}{
		{"Authorization", "header:Bearer abc", []string{"Bearer abc", "bearer abc", "BEARER  abc", "Bearer\tabc"}},
		{"Authorization", "header:Bearer ABC", []string{"bearer ABC"}},
		{"Authorization", "header:Basic YTpiYw==", []string{"Basic YTpiYw==", "basic YTpiYx==", "Basic YTpiY/=="}},
		{"Authorization", "header:Api-Key abc", []string{"Api-Key abc", "api-KEY abc"}},
		{"Authorization", "header:aBc", []string{"aBc"}},
		{"Proxy-Authorization", "header:DPoP abc", []string{"DPoP abc", "dpop abc"}},
		{"Host", "header:a.example.com", []string{"a.example.com", "a.example.com.", "A.example.com:8080", "a.example.com.:1", "a.example.com:"}},
		{"Host", "header:[2001:db8::1]", []string{"[2001:db8::1]", "[2001:DB8::1]:443"}},
		{"X-Api-Key", "header:bearer  A:1.", []string{"bearer  A:1."}},
	} {
		var key string
		handler := newLimiter(t, nil, newKeyRecordingPolicy(ratelimit.ByHeader(test.name), &key)...).Handler(limittest.OKHandler)
		for _, value := range test.values {
			request := limittest.NewRequest("GET /", testClientIP, test.name, value)
			request.Host = request.Header.Get("Host")
			handler.ServeHTTP(httptest.NewRecorder(), request)
			if key != test.expectedKey {
				t.Errorf("%s: %q has the key %q, expected %q", test.name, value, key, test.expectedKey)
			}
		}
	}
}
