package admin

import (
	"net/http"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
)

const blockBody = `{"policy":"p","key":"header:a","duration":"1h"}`

func TestNewHandler_PanicsWithoutAuthorize(t *testing.T) {
	lim := newInstance(t, nil).limiter
	defer func() {
		message, _ := recover().(string)
		if !strings.Contains(message, "authorize is nil") {
			t.Errorf("panic value = %q, expected it to name authorize", message)
		}
	}()
	NewHandler(lim, nil)
}

func TestHandler_RefusesEveryPathWithoutAuthorization(t *testing.T) {
	i := newInstance(t, nil)
	refusing := NewHandler(i.limiter, func(*http.Request) bool { return false })
	paths := []string{"/", "/missing", "/api/", "/api/policy?name=p"}
	for name := range refusing.(*handler).endpoints {
		paths = append(paths, "/api/"+name)
	}
	for _, path := range paths {
		for _, method := range []string{"GET", "HEAD", "POST", "OPTIONS"} {
			response := serveRequest(refusing, method+" "+path, blockBody)
			assertEqual(t, method+" "+path, response.Result().Status+response.Body.String(), `403 Forbidden{"error":"not authorized"}`)
		}
	}
	assertEqual(t, "status of the key", i.sendTraffic("a", 1), http.StatusOK)
}

func TestHandler_RefusesCrossOriginPost(t *testing.T) {
	i := newInstance(t, nil)
	for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://other.example"}} {
		for _, endpoint := range []string{"usage", "reset", "refund", "block"} {
			assertEqual(t, endpoint+" with "+header[1], serveRequest(i.admin, "POST /api/"+endpoint, blockBody, header...).Code, http.StatusForbidden)
		}
	}
	assertEqual(t, "status of the key", i.sendTraffic("a", 1), http.StatusOK)
	assertEqual(t, "same origin", serveRequest(i.admin, "POST /api/block", blockBody, "Sec-Fetch-Site", "same-origin").Code, http.StatusOK)
}

func TestHandler_WorksUnderAnyPrefix(t *testing.T) {
	i := newInstance(t, nil)
	router := chi.NewRouter()
	router.Mount("/chi", i.admin)
	router.Handle("/api/v1/limits/*", i.admin)
	router.Handle("/stripped/*", http.StripPrefix("/stripped/", i.admin))
	for _, page := range []string{"/chi", "/chi/", "/api/v1/limits/", "/stripped/"} {
		response := serveRequest(router, "GET "+page, "")
		assertEqual(t, "Content-Type of "+page, response.Header().Get("Content-Type"), "text/html; charset=utf-8")
		status := decodeResponse[statusResponse](t, serveRequest(router, "GET "+strings.TrimSuffix(page, "/")+"/api/status", ""))
		assertEqual(t, "policy count under "+page, len(status.Policies), 1)
	}
}

func TestPage_HasStrictPolicyAndNoExternalAsset(t *testing.T) {
	response := serveRequest(newInstance(t, nil).admin, "GET /", "")
	policy := response.Header().Get("Content-Security-Policy")
	if !strings.HasPrefix(policy, "default-src 'none'; script-src 'sha256-") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("Content-Security-Policy = %q", policy)
	}
	for _, forbidden := range []string{"http:", "https:", " src=", "innerHTML"} {
		if strings.Contains(response.Body.String(), forbidden) {
			t.Errorf("the page contains %q", forbidden)
		}
	}
}

func TestAPI_ReportsInvalidRequests(t *testing.T) {
	i := newInstance(t, nil)
	partialID := strings.Repeat("a", partialIDLength)
	for _, test := range []struct {
		requestLine, body string
		status            int
		message           string
	}{
		{"GET /api/block", "", 405, "POST"},
		{"POST /api/unblock", blockBody, 405, "GET"},
		{"GET /api/policy?name=q", "", 404, `no policy is named \"q\"`},
		{"GET /api/policy?name=p&block_offset=-1", "", 400, "block_offset"},
		{"POST /api/usage", "", 400, "invalid body"},
		{"POST /api/usage", `{"policy":"p","kye":"a"}`, 400, "kye"},
		{"POST /api/usage", `{"policy":"p"}`, 400, "either key or id"},
		{"POST /api/usage", `{"policy":"p","id":"abc"}`, 400, "hexadecimal"},
		{"POST /api/usage", `{"policy":"p","key":"secret"}`, 400, "header:VALUE"},
		{"POST /api/usage", `{"policy":"` + strings.Repeat("q", 100_000) + `","key":"a"}`, 404, "…"},
		{"POST /api/usage", `{"key":"` + strings.Repeat("a", maxBodyBytes), 413, "exceeds"},
		{"POST /api/block", `{"policy":"p","key":"header:a"}`, 400, "duration"},
		{"POST /api/block", `{"policy":"p","key":"header:a","duration":"60"}`, 400, "duration"},
		{"POST /api/block", `{"policy":"p","key":"header:a","duration":"366d"}`, 400, "365 days"},
		{"POST /api/block", `{"policy":"p","key":"192.0.2.0/24","duration":"1h"}`, 400, "192.0.2.0/24"},
		{"POST /api/refund", `{"policy":"p","key":"header:a"}`, 400, "units (0)"},
		{"POST /api/refund", `{"policy":"p","id":"` + partialID + `","units":1}`, 400, "requires the key"},
	} {
		response := serveRequest(i.admin, test.requestLine, test.body)
		body := response.Body.String()
		if response.Code != test.status || !strings.Contains(body, test.message) || len(body) > 1000 || strings.Contains(body, "secret") {
			t.Errorf("%s %.60s: status %d with %.200s, expected %d with %q", test.requestLine, test.body, response.Code, body, test.status, test.message)
		}
	}
	assertEqual(t, "status of a form", serveRequest(i.admin, "POST /api/block", blockBody, "Content-Type", "text/plain").Code, http.StatusUnsupportedMediaType)
	assertEqual(t, "logged changes", len(i.log.FindLines("admin change")), 0)
}
