package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
)

// An implementation is a rate limiter in one configuration.
type implementation struct {
	name string
	open func(*instance) limiter
}

// A limiter is one open instance of an implementation. It requires allow for a
// directCall workload, and wrap for the others.
type limiter struct {
	allow allowFunc
	wrap  middleware
	// omitsHeaders is set if wrap writes no headers, which otherwise prove that it ran.
	omitsHeaders bool
	// writesBehind is set if the backend's work continues after a decision returns.
	writesBehind bool
}

type (
	allowFunc  func(key string) (allowed bool, err error)
	middleware = func(http.Handler) http.Handler
)

const (
	requestPath        = "/users/42"
	requestRoute       = "/users/{id}"
	trustedProxies     = "10.0.0.0/8"
	forwardedForHeader = "X-Forwarded-For"
)

var errNotLimited = errors.New("the response has no rate-limit headers")

// newCallerFactory mounts the middleware once, as a server does, and returns a
// function that creates the allowFunc of one goroutine.
func (l limiter) newCallerFactory(kind requestKind) func() allowFunc {
	if kind == directCall {
		return func() allowFunc { return l.allow }
	}
	handler := l.wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNoContent)
	}))
	return func() allowFunc { return l.newHTTPCaller(handler, kind) }
}

// newHTTPCaller reuses one request and one response, so that only the limiter allocates.
func (l limiter) newHTTPCaller(handler http.Handler, kind requestKind) allowFunc {
	w := &discardingWriter{header: http.Header{}}
	r := &http.Request{Method: http.MethodGet, Host: "example.com", URL: &url.URL{Path: requestPath}, Header: http.Header{}}
	address := &r.RemoteAddr
	if kind == forwardedRequest {
		r.RemoteAddr = "10.0.0.1:49152"
		r.Header.Set(forwardedForHeader, "")
		address = &r.Header[forwardedForHeader][0]
	}
	return func(key string) (bool, error) {
		*address, r.Pattern, w.status = key, "", 0
		clear(w.header)
		handler.ServeHTTP(w, r)
		switch {
		case w.status == http.StatusTooManyRequests:
			return false, nil
		case w.status != http.StatusNoContent:
			return false, fmt.Errorf("status %d, expected 204 or 429", w.status)
		case len(w.header) == 0 && !l.omitsHeaders:
			return false, errNotLimited
		}
		return true, nil
	}
}

// A discardingWriter is an [http.ResponseWriter] that discards the body.
type discardingWriter struct {
	header http.Header
	status int
}

func (w *discardingWriter) Header() http.Header            { return w.header }
func (w *discardingWriter) WriteHeader(status int)         { w.status = status }
func (w *discardingWriter) Write(body []byte) (int, error) { return len(body), nil }
