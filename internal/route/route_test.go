package route_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/route"
)

func newTable(t testing.TB, patterns ...string) *route.Table {
	t.Helper()
	table := new(route.Table)
	for id, text := range patterns {
		pattern, err := route.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		table.AddPattern(pattern, id)
	}
	return table
}

func newStrictSet(t testing.TB, text string) *route.StrictSet {
	t.Helper()
	pattern, err := route.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	set := new(route.StrictSet)
	set.AddPattern(pattern)
	return set
}

func TestParse_UncommonValidPatterns(t *testing.T) {
	chi.RegisterMethod("REINDEX")
	newTable(t, "PROPFIND /dav/", "QUERY /a", "PURGE /", "REINDEX /a", "/odata/$metadata", "/odata/Users(1)",
		"/v1/jobs:cancel", "/price%24", "/c++", "/@me", "[::1]/a", "/a/{$}", "GET /a/*")
}

func TestPattern_HasHost(t *testing.T) {
	for text, expected := range map[string]bool{"GET /a.b": false, "GET example.com/a": true} {
		if pattern, err := route.Parse(text); err != nil || pattern.HasHost() != expected {
			t.Errorf("Parse(%q): HasHost = %t, error %v", text, pattern.HasHost(), err)
		}
	}
}

func TestMatch_PathVariants(t *testing.T) {
	const none, some, all = "none", "some", "all"
	for _, test := range []struct{ pattern, request, expected string }{
		{"/a", "POST /a", all},
		{"/a", "GET /a?q=1", all},
		{"/a", "GET /ab", none},
		{"/a", "GET /A", some},
		{"/A", "GET /a", some},
		{"/A", "GET /A", all},
		{"/caf%C3%A9/s", "GET /CAF%C3%89/%C5%BF", some},
		{"/a", "GET /a;b=1", some},
		{"/a", "GET /a%3Bb=1", some},
		{"/a", "GET /A.json;b=1", some},
		{"/a/b", "GET /a;c/b;d", some},
		{"/a/b", "GET /c/..;/a/b", some},
		{"/a/b", "GET /a%5Cb", some},
		{"/a/", "GET /a/b;c", all},
		{"/a/", "GET /a/..;/b", some},
		{"/a/", "GET /a/..%5Cb", some},
		{"/a;b", "GET /a;b", all},
		{"POST /a", "post /a", some},
		{"/a", "GET /a/b", none},
		{"/a", "GET /a/", some},
		{"/a", "GET //a", some},
		{"/a", "GET /%61", some},
		{"/a", "GET /a.json", some},
		{"GET /a", "HEAD /a", all},
		{"GET /a", "POST /a", none},
		{"HEAD /a", "GET /a", none},
		{"/", "GET /any/thing", all},
		{"/{$}", "GET /", all},
		{"/{$}", "GET /a", none},
		{"/a/*", "GET /a/b/c", all},
		{"/a/{rest...}", "GET /a/", all},
		{"/a/", "GET /a", some},
		{"/a/", "GET /a/../b", some},
		{"/a/", "GET /a/%2e%2e/b", some},
		{"/a/", "GET /b/../a/c", some},
		{"/u/{id}", "GET /u/1", all},
		{"/u/{id}", "GET /u/a.b", all},
		{"/u/{id}", "GET /u/1/2", none},
		{"/u/{id}", "GET /u/a%2Fb", some},
		{"/u/{id}", "GET /u/.json", some}, // URLFormat rewrites it to /u/
		{"/caf%C3%A9", "GET /caf%C3%A9", all},
		{"api.example.com/a", "GET http://API.example.com.:8080/a", all},
		{"api.example.com/a", "GET http://www.example.com/a", none},
	} {
		table, r := newTable(t, test.pattern), limittest.NewRequest(test.request, "")
		actual := map[[2]bool]string{{false, false}: none, {true, false}: some, {true, true}: all}[[2]bool{
			len(table.AppendMatches(nil, r, nil)) == 1, newStrictSet(t, test.pattern).MatchesRequest(r),
		}]
		if actual != test.expected {
			t.Errorf("%q against %q: %q of the variants match, expected %s", test.request, test.pattern, actual, test.expected)
		}
	}
}

func TestMatch_ExtensionIsKeptAroundServeMux(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/report", limittest.OKHandler)
	mux.Handle("/report.csv", limittest.OKHandler)
	if ids := newTable(t, "/report").AppendMatches(nil, limittest.NewRequest("GET /report.csv", ""), mux); len(ids) != 0 {
		t.Error("/report matches /report.csv, which has a handler of its own")
	}
}

func TestParse_InvalidPatterns(t *testing.T) {
	for pattern, expected := range map[string]string{
		"":                      "invalid pattern",
		"PSOT /login":           `"POST /login"`,
		"DELET /a":              `"DELETE /a"`,
		"FETCH /a":              "GET, POST",
		"ANY /api/login":        `: "/api/login"`,
		"* /a":                  `: "/a"`,
		"/api/<action>":         `"/api/{action}"`,
		"/u/<int:id>/[tab]":     `"/u/{id}/{tab}"`,
		"/api/login$":           `write "/api/login"`,
		"^/api/login":           `write "/api/login"`,
		"/u/[0-9]+":             "regular expression",
		`/u/\d+`:                "regular expression",
		"/(a|b)":                "regular expression",
		"/a/(.+)":               "regular expression",
		"/a/**":                 "last segment",
		"/a/...":                `"/a/"`,
		"/a#b":                  "fragment",
		"/a,":                   "remove the final",
		"login":                 "missing /",
		"api/login":             "starts with /",
		"post /login":           "POST",
		"/a/*/b":                "{name}",
		"/a*":                   "last segment",
		"GET|POST /login":       "one method",
		"/u/:id":                "{name}",
		"/a?b=c":                "no query",
		"/a//b":                 "/a/b",
		"/u/{id:[0-9]+}":        "wildcard",
		"example.com:80/a":      "no port",
		"https://example.com/a": "no scheme",
	} {
		_, err := route.Parse(pattern)
		if err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), fmt.Sprintf("%q", pattern)) {
			t.Errorf("Parse(%q): %v, expected an error that quotes it and says %q", pattern, err, expected)
		}
	}
}

// FuzzMatch_AgreesWithServeMux also checks the converse for canonical paths.
func FuzzMatch_AgreesWithServeMux(f *testing.F) {
	for _, pattern := range []string{"/", "/{$}", "GET /u/{id}", "/u/{id}/{$}", "/u/{rest...}", "example.com/u/", "/%75/1", "/u/{", "/...}"} {
		for _, target := range []string{"/", "/u/1", "/u/1/", "/%75/a%2Fb", "/u/1/%2F"} {
			f.Add(pattern, target)
		}
	}
	f.Fuzz(func(t *testing.T, text, target string) {
		pattern, err := route.Parse(text)
		u, urlErr := url.ParseRequestURI(target)
		if err != nil || urlErr != nil || !strings.HasPrefix(u.Path, "/") || strings.Contains(text, "*") {
			return
		}
		var table route.Table
		table.AddPattern(pattern, 0)
		r := &http.Request{Method: "GET", Host: "example.com", URL: u}
		served, mux := false, http.NewServeMux()
		mux.HandleFunc(strings.TrimSpace(text), func(http.ResponseWriter, *http.Request) { served = true })
		mux.ServeHTTP(discardWriter{}, r)

		if served && len(table.AppendMatches(nil, r, mux)) == 0 {
			t.Errorf("ServeMux serves %q by %q, but no variant matches", target, text)
		}
		isCanonical := u.RawPath == "" && !strings.Contains(u.Path, "//") && !strings.Contains(u.Path, "/.") && text == strings.ToLower(text)
		if isCanonical && !served && newStrictSet(t, text).MatchesRequest(r) {
			t.Errorf("every variant of %q matches %q, but ServeMux does not serve it", target, text)
		}
	})
}

type discardWriter struct{}

func (discardWriter) Header() http.Header         { return http.Header{} }
func (discardWriter) Write(b []byte) (int, error) { return len(b), nil }
func (discardWriter) WriteHeader(int)             {}

func BenchmarkMatch(b *testing.B) {
	for _, count := range []int{1, 1000} {
		var patterns []string
		for i := range count {
			patterns = append(patterns, fmt.Sprintf("GET /api/r%d/{id}", i))
		}
		table, r := newTable(b, patterns...), limittest.NewRequest("GET /api/r0/42", "")
		b.Run(fmt.Sprint(count, " patterns"), func(b *testing.B) {
			b.ReportAllocs()
			ids := make([]int, 0, 8)
			for b.Loop() {
				table.AppendMatches(ids, r, nil)
			}
		})
	}
}
