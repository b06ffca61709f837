// Package limittest provides the fixtures that tests of the public API share.
package limittest

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

// longTimeout keeps scheduling delays on a loaded machine from starting an outage.
const longTimeout = 30 * time.Second

// OKHandler responds with status 200.
var OKHandler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })

// NewLimiter returns a limiter that is closed when t ends. A zero
// config.Timeout is 30 s.
func NewLimiter(t testing.TB, config ratelimit.Config) *ratelimit.Limiter {
	t.Helper()
	config.Timeout = cmp.Or(config.Timeout, longTimeout)
	lim, err := ratelimit.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lim.Close() })
	return lim
}

// PerHour returns a single sliding-window limit of count units per hour.
func PerHour(count int) []algorithms.Limit {
	return []algorithms.Limit{algorithms.SlidingWindow(count, time.Hour)}
}

// NewRequest builds a request from a requestLine such as "GET /path". A port is
// appended to remoteAddr if it is an IP address. headerPairs alternates names
// and values, and each pair becomes a separate header line.
func NewRequest(requestLine, remoteAddr string, headerPairs ...string) *http.Request {
	method, target, _ := strings.Cut(requestLine, " ")
	r := httptest.NewRequest(method, target, nil)
	r.RemoteAddr = remoteAddr
	if net.ParseIP(remoteAddr) != nil {
		r.RemoteAddr = net.JoinHostPort(remoteAddr, "1234")
	}
	for i := 0; i < len(headerPairs); i += 2 {
		r.Header.Add(headerPairs[i], headerPairs[i+1])
	}
	return r
}

// ServeRequest passes the result of [NewRequest] to handler and records the response.
func ServeRequest(handler http.Handler, requestLine, remoteAddr string, headerPairs ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, NewRequest(requestLine, remoteAddr, headerPairs...))
	return w
}
