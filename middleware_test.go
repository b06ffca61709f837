package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

type middlewareFunc = func(http.Handler) http.Handler

func TestPerIP_LimitsEachClientUntilWindowEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		handler := ratelimit.PerIP(2, time.Minute, "10.0.0.0/8")(limittest.OKHandler)
		assertStatuses(t, handler, "GET / 200", "POST /a 200", "OPTIONS /b 429")
		for clientIP, expected := range map[string]int{testClientIP: 429, "192.0.2.2": 200} {
			response := limittest.ServeRequest(handler, "GET /", "10.0.0.1", "X-Forwarded-For", clientIP)
			if response.Code != expected {
				t.Errorf("%s through the proxy: status %d, expected %d", clientIP, response.Code, expected)
			}
		}
		time.Sleep(time.Minute)
		assertStatuses(t, handler, "GET / 200")
	})
}

func TestPerIP_IgnoresClientPort(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(ratelimit.PerIP(1, time.Hour)(limittest.OKHandler))
	defer server.Close()
	for _, expected := range []int{200, 429} {
		response, err := server.Client().Get(server.URL)
		requireNoError(t, err)
		response.Body.Close()
		if response.StatusCode != expected || response.Header.Get("X-RateLimit-Remaining") != "0" {
			t.Errorf("response %s %v, expected %d with Remaining 0", response.Status, response.Header, expected)
		}
		server.Client().CloseIdleConnections() // the next request uses another source port
	}
}

func TestMiddleware_PanicNamesInvalidArgument(t *testing.T) {
	t.Parallel()
	lim := newLimiter(t, nil, newSinglePolicy(limittest.PerHour(1)...)...)
	for expected, call := range map[string]func(){
		"-1":                 func() { ratelimit.PerIP(-1, time.Minute) },
		"window (0s)":        func() { ratelimit.PerIP(1, 0) },
		`"10.0.0.0/33"`:      func() { ratelimit.PerIP(1, time.Minute, "10.0.0.0/33") },
		`named "typo"`:       func() { lim.Middleware("typo") },
		`"p" must be Manual`: func() { lim.Middleware("p") },
	} {
		func() {
			defer func() {
				message := fmt.Sprint(recover())
				if !strings.Contains(message, expected) {
					t.Errorf("panic = %s, expected one that contains %s", message, expected)
				}
			}()
			call()
		}()
	}
	if err := lim.Update(newSinglePolicy(limittest.PerHour(2)...)); err != nil {
		t.Errorf("Update after the panics: %v", err)
	}
}

func TestMiddleware_ManualPolicyAppliesOnlyWhereMounted(t *testing.T) {
	t.Parallel()
	lim := newLimiter(t, nil,
		ratelimit.Policy{Name: "all", Limits: limittest.PerHour(6)},
		ratelimit.Policy{Name: "export", Limits: limittest.PerHour(2), Manual: true})
	router := chi.NewRouter()
	router.Use(lim.Handler)
	router.Get("/", limittest.OKHandler)
	router.With(lim.Middleware("export")).Get("/csv", limittest.OKHandler)
	router.With(lim.Middleware("export")).Get("/pdf", limittest.OKHandler)
	assertStatuses(t, router, "GET / 200", "GET / 200", "GET /csv 200", "GET /pdf 200", "GET /csv 429", "GET / 200", "GET / 429")
}

func TestHandler_RoutesExceptAndSkipSelectRequests(t *testing.T) {
	t.Parallel()
	lim := newLimiter(t, nil, ratelimit.Policy{
		Name:   "closed",
		Limits: limittest.PerHour(0),
		Routes: []string{"/api/*", "POST /login"},
		Except: []string{"GET /api/healthz", "/api/public/"},
		Skip:   func(r *http.Request) bool { return r.Method == http.MethodOptions },
	})
	assertStatuses(t, lim.Handler(limittest.OKHandler),
		"GET /api/a 429", "POST /login 429", "GET /login 200", "GET /apiary 200", "OPTIONS /api/a 200",
		"GET /api/healthz 200", "HEAD /api/healthz 200", "POST /api/healthz 429", "GET /api/public/a.css 200",
		"GET /api/public/../a 429", "GET /api/public/%2e%2e/a 429", "GET /api/a/../healthz 429", "GET /api/public%2Fa 429")
}

func TestHandler_OverlappingRoutesChargeOnce(t *testing.T) {
	t.Parallel()
	lim := newLimiter(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(2), Routes: []string{"/", "/a", "GET /{x}"}})
	assertStatuses(t, lim.Handler(limittest.OKHandler), "GET /%61 200", "GET /a 200", "GET /a 429")
}

func TestHandler_PathVariantsShareQuota(t *testing.T) {
	t.Parallel()
	newChiRouter := func(middlewares ...middlewareFunc) http.Handler {
		router := chi.NewRouter()
		router.Use(middlewares...)
		router.Post("/login", limittest.OKHandler)
		return router
	}
	mux := http.NewServeMux()
	mux.Handle("POST /login", limittest.OKHandler)
	for name, newRouter := range map[string]func(middlewareFunc) http.Handler{
		"ServeMux":     func(limit middlewareFunc) http.Handler { return limit(mux) },
		"chi":          func(limit middlewareFunc) http.Handler { return newChiRouter(limit) },
		"CleanPath":    func(limit middlewareFunc) http.Handler { return newChiRouter(limit, middleware.CleanPath) },
		"StripSlashes": func(limit middlewareFunc) http.Handler { return newChiRouter(middleware.StripSlashes, limit) },
	} {
		t.Run(name, func(t *testing.T) {
			lim := newLimiter(t, nil, ratelimit.Policy{Name: "login", Routes: []string{"POST /login"}, Limits: limittest.PerHour(1)})
			assertStatuses(t, newRouter(lim.Handler), "POST /login 200", "POST //login 429", "POST /login/ 429", "POST /%6cogin 429")
		})
	}
}

func TestHandler_RefusalChargesNoPolicy(t *testing.T) {
	t.Parallel()
	user := ratelimit.Policy{
		Name:   "user",
		Key:    ratelimit.ByUser(func(r *http.Request) string { return r.Header.Get("User") }),
		Limits: append(limittest.PerHour(2), algorithms.TokenBucket(5, time.Hour)),
	}
	global := ratelimit.Policy{Name: "global", Key: ratelimit.Global, Limits: limittest.PerHour(10)}
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for _, policies := range [][]ratelimit.Policy{{global, user}, {user, global}} {
			lim := newFixtureLimiter(t, fixture, nil, policies...)
			for _, userID := range []string{"A", "B"} {
				admittedCount := 0
				for range 20 {
					response := sendRequest(lim.Handler(limittest.OKHandler), "User", userID)
					if response.Code == http.StatusOK {
						admittedCount++
					}
				}
				if admittedCount != 2 {
					t.Errorf("user %s: %d requests were admitted, expected 2", userID, admittedCount)
				}
			}
			if decision, err := lim.Peek(t.Context(), "global", "global"); err != nil || decision.Remaining != 6 {
				t.Errorf("Peek of the other policy = %+v, %v; expected Remaining 6", decision, err)
			}
			if decision, err := lim.Peek(t.Context(), "user", "user:A"); err != nil || decision.Limits[1].Remaining != 3 {
				t.Errorf("Peek of the other limit = %+v, %v; expected Remaining 3", decision, err)
			}
		}
	})
}

func TestHandler_AddedPolicyDoesNotRelaxAnother(t *testing.T) {
	t.Parallel()
	strict := ratelimit.Policy{Name: "strict", Routes: []string{"/api/"}, Limits: limittest.PerHour(1)}
	for _, added := range []ratelimit.Policy{
		{Name: "more specific route", Routes: []string{"GET /api/a"}, Limits: limittest.PerHour(100)},
		{Name: "same route", Routes: strict.Routes, Limits: limittest.PerHour(100)},
		{Name: "except", Except: strict.Routes, Limits: limittest.PerHour(100)},
		{Name: "skip", Skip: func(*http.Request) bool { return true }, Limits: limittest.PerHour(100)},
		{Name: "dry run", DryRun: true, Limits: limittest.PerHour(0)},
	} {
		t.Run(added.Name, func(t *testing.T) {
			for _, policies := range [][]ratelimit.Policy{{strict, added}, {added, strict}} {
				assertStatuses(t, newLimiter(t, nil, policies...).Handler(limittest.OKHandler), "GET /api/a 200", "GET /api/a 429")
			}
		})
	}
}

func TestHandler_ExactAcrossFourInstancesOnRedis(t *testing.T) {
	t.Parallel()
	const limitCount, requestCount = 100, 5000
	server := redistest.Start(t)
	forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
		// Redis uses its own clock, so the window is too long to roll over or refill.
		policies := newSinglePolicy(newLimit(limitCount, 366*24*time.Hour))
		var instances [4]http.Handler
		for i := range instances {
			instances[i] = newLimiter(t, goredis.New(server.Client(t), "test"), policies...).Handler(limittest.OKHandler)
		}
		var refusedCount atomic.Int32
		var admittedByRemaining [limitCount]atomic.Int32
		var clients sync.WaitGroup
		const clientCount = 64
		for clientIndex := range clientCount {
			clients.Go(func() {
				for i := clientIndex; i < requestCount; i += clientCount {
					response := sendRequest(instances[clientIndex%len(instances)])
					switch response.Code {
					case http.StatusOK:
						remaining, _ := strconv.Atoi(response.Header().Get("X-RateLimit-Remaining"))
						admittedByRemaining[remaining].Add(1)
					case http.StatusTooManyRequests:
						refusedCount.Add(1)
					}
				}
			})
		}
		clients.Wait()
		if actual := refusedCount.Load(); actual != requestCount-limitCount {
			t.Errorf("%d requests were refused, expected %d", actual, requestCount-limitCount)
		}
		for remaining := range admittedByRemaining {
			if actual := admittedByRemaining[remaining].Load(); actual != 1 {
				t.Errorf("%d requests were admitted with Remaining %d, expected 1", actual, remaining)
			}
		}
	})
}

func TestFromContext_ReturnsMostRestrictiveDecision(t *testing.T) {
	t.Parallel()
	newMiddleware := func(name string, count int, decisionInContext bool) middlewareFunc {
		policies := []ratelimit.Policy{{Name: name, Limits: limittest.PerHour(count), Except: []string{"/free"}}}
		return limittest.NewLimiter(t, ratelimit.Config{Policies: policies, DecisionInContext: decisionInContext}).Handler
	}
	writeDecision := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if decision, ok := ratelimit.FromContext(r.Context()); ok {
			fmt.Fprint(w, decision.Policy, " ", decision.Allowed, " ", decision.Remaining)
		}
	})
	for name, test := range map[string]struct {
		handler               http.Handler
		requestLine, expected string
	}{
		"single limiter":       {newMiddleware("a", 5, true)(writeDecision), "GET /", "a true 4"},
		"lower outer limit":    {newMiddleware("a", 2, true)(newMiddleware("b", 5, true)(writeDecision)), "GET /", "a true 1"},
		"lower inner limit":    {newMiddleware("a", 5, true)(newMiddleware("b", 2, true)(writeDecision)), "GET /", "b true 1"},
		"no matching policy":   {newMiddleware("a", 5, true)(writeDecision), "GET /free", ""},
		"no DecisionInContext": {newMiddleware("a", 5, false)(writeDecision), "GET /", ""},
	} {
		body := limittest.ServeRequest(test.handler, test.requestLine, testClientIP).Body.String()
		if body != test.expected {
			t.Errorf("%s: body %q, expected %q", name, body, test.expected)
		}
	}
}
