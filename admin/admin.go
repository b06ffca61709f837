// Package admin serves a page and a JSON API with which an operator sees who is
// being limited, and resets, refunds or blocks a key:
//
//	mux.Handle("/admin/", admin.NewHandler(lim, isOperator))
//
// Rates and top keys are those of this instance. Usage and blocks are those of the
// backend, so a change applies to every instance.
package admin

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/operator"
)

// NewHandler returns the handler for the page and the API of lim. Mount it on all
// paths under any prefix, with or without [http.StripPrefix]. From this call on, lim
// records its traffic.
//
// A request for which authorize returns false gets 403, as does a POST from
// another origin. Each change is logged to the limiter's Config.Logger. NewHandler
// panics if lim or authorize is nil.
func NewHandler(lim *ratelimit.Limiter, authorize func(*http.Request) bool) http.Handler {
	if lim == nil {
		panic("admin: lim is nil")
	}
	if authorize == nil {
		panic("admin: authorize is nil: expected a function that reports whether a request is from an operator")
	}
	h := &handler{limiter: operator.OpenLimiter(lim), authorize: authorize}
	h.endpoints = map[string]endpoint{
		"status": {http.MethodGet, newJSONHandler(h.getStatus)},
		"policy": {http.MethodGet, newJSONHandler(h.getPolicyDetails)},
		"usage":  {http.MethodPost, newJSONHandler(h.getUsage)}, // a key does not belong in a URL
		"reset":  {http.MethodPost, newJSONHandler(h.resetKey)},
		"refund": {http.MethodPost, newJSONHandler(h.refundKey)},
		"block":  {http.MethodPost, newJSONHandler(h.blockKey)},
	}
	h.limiter.GetEngine().StartRecording()
	return h
}

type handler struct {
	limiter     operator.Limiter
	authorize   func(*http.Request) bool
	crossOrigin http.CrossOriginProtection
	endpoints   map[string]endpoint // by the part of the path after "api/"
}

type endpoint struct {
	method string
	serve  http.HandlerFunc
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", getPage().securityPolicy)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")

	isAuthorized := h.authorize(r)
	if !isAuthorized {
		writeError(w, newStatusError(http.StatusForbidden, "not authorized"))
		return
	}
	if err := h.crossOrigin.Check(r); err != nil {
		writeError(w, newStatusError(http.StatusForbidden, "%v", err))
		return
	}
	// The prefix is unknown, so an endpoint is identified by the end of the path.
	_, name, isAPI := strings.CutLast("/"+r.URL.Path, "/api/")
	found, exists := h.endpoints[name]
	if !isAPI || !exists {
		found = endpoint{http.MethodGet, servePage}
	}
	if r.Method != found.method && (r.Method != http.MethodHead || found.method != http.MethodGet) {
		header.Set("Allow", found.method)
		writeError(w, newStatusError(http.StatusMethodNotAllowed, "this path requires the method %s", found.method))
		return
	}
	found.serve(w, r)
}

func newJSONHandler[T any](respond func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(r.Context()) // a copy, since a handler must not modify its request
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		response, err := respond(r)
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, response)
	}
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, jsontext.EscapeForHTML(true), jsontext.AllowInvalidUTF8(true)) // fails only if the client has disconnected
}

// A statusError is an error with the HTTP status that reports it.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string { return e.message }

func newStatusError(status int, format string, args ...any) error {
	return &statusError{status, fmt.Sprintf(format, args...)}
}

const maxErrorRunes = 300

func writeError(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable // the backend failed
	if known, ok := errors.AsType[*statusError](err); ok {
		status = known.status
	} else if _, ok := errors.AsType[operator.ArgumentError](err); ok {
		status = http.StatusBadRequest
	} else if errors.Is(err, blocklist.ErrFull) {
		status = http.StatusConflict
	}
	writeJSON(w, status, map[string]string{"error": formatError(err)})
}

func formatError(err error) string {
	return formatText(strings.TrimPrefix(err.Error(), "ratelimit: "), maxErrorRunes)
}

func (h *handler) findPolicy(name string) (operator.Policy, error) {
	for _, policy := range h.limiter.GetPolicies() {
		if policy.Name == name {
			return policy, nil
		}
	}
	return operator.Policy{}, newStatusError(http.StatusNotFound, "no policy is named %q", name)
}
