package ratelimit_test

import (
	"testing"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestRoutes_CoverLetterCaseAndPathParameters(t *testing.T) {
	handler := newLimiter(t, nil, ratelimit.Policy{Name: "p", Routes: []string{"POST /login"}, Limits: limittest.PerHour(1)}).Handler(limittest.OKHandler)
	assertStatuses(t, handler, "POST /login 200", "POST /LOGIN 429", "POST /login;a=1 429", "POST /Login.json;a 429",
		"POST /x/..;/login 429", "POST /x%5C..%5Clogin 429", "post /login 429", "POST /logins 200", "POST /x;/login 200")
}

func TestExcept_StaysStrict(t *testing.T) {
	handler := newLimiter(t, nil, ratelimit.Policy{Name: "p", Except: []string{"GET /healthz", "/public/"}, Limits: limittest.PerHour(0)}).Handler(limittest.OKHandler)
	assertStatuses(t, handler, "GET /healthz 200", "GET /public/a;b=1 200", "GET /HEALTHZ 429", "get /healthz 429", "GET /healthz;a=1 429",
		"GET /public/..;/admin 429", "GET /public/..%5Cadmin 429")
}

func TestRoutes_UnmatchablePatternIsRejected(t *testing.T) {
	for pattern, expected := range map[string]string{
		"PSOT /login": `"POST /login"`, "ANY /api/login": `"/api/login"`, "/api/<action>": `"/api/{action}"`, "/api/login$": `"/api/login"`,
	} {
		assertErrorContains(t, ratelimit.Policy{Name: "p", Routes: []string{pattern}, Limits: limittest.PerHour(1)}.Validate(), expected)
		assertErrorContains(t, ratelimit.Policy{Name: "p", Except: []string{pattern}, Limits: limittest.PerHour(1)}.Validate(), expected)
	}
	handler := newLimiter(t, nil, ratelimit.Policy{Name: "p", Routes: []string{"PROPFIND /dav/"}, Limits: limittest.PerHour(0)}).Handler(limittest.OKHandler)
	assertStatuses(t, handler, "PROPFIND /dav/a 429", "GET /dav/a 200")
}
