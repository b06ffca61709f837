package ratelimit

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// A RefusedError is the error of an outbound request that was not sent, because
// it could not be allowed within MaxWait and its context's deadline.
type RefusedError struct {
	// Policy is the name of the refusing policy.
	Policy string
	// RetryAfter is the time until the request would be allowed, or negative for never.
	RetryAfter time.Duration
}

func (e *RefusedError) Error() string {
	if e.RetryAfter < 0 {
		return fmt.Sprintf("ratelimit: policy %q refused the request: its cost exceeds the limit", e.Policy)
	}
	return fmt.Sprintf("ratelimit: policy %q refused the request: retry after %v", e.Policy, e.RetryAfter)
}

// Transport returns a transport that sends requests through base, or
// http.DefaultTransport if that is nil, within the limits of the named policy.
// A request waits for up to MaxWait, and otherwise fails with a [*RefusedError].
//
// The policy's Key, Routes, Cost and CountIf see the outbound request and its
// response. Where an inbound request would count by IP, the key is "global". A
// permit is held until the response body is closed.
//
// A 429 or 503 response with Retry-After is returned as it is, and pauses its key
// on every instance until then, for at most a day.
func (l *Limiter) Transport(policy string, base http.RoundTripper) http.RoundTripper {
	return &transport{limiter: l, policyName: policy, base: cmp.Or(base, http.DefaultTransport)}
}

type transport struct {
	limiter    *Limiter
	policyName string
	base       http.RoundTripper
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	res, err := t.reserveRequest(r)
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // the contract of RoundTrip
		}
		return nil, err
	}
	response, err := t.base.RoundTrip(r)
	if err != nil {
		res.Commit(engine.NoStatus) // the server may have counted it
		return nil, err
	}

	holdsPermits := false
	res.pending.inspect(func(a *admission) {
		holdsPermits = a.eval.HoldsPermits()
		if delay := parseRetryAfter(response); delay > 0 && len(a.eval.Checks) > 0 {
			t.limiter.engine.Pause(r.Context(), &a.eval.Checks[0], delay)
		}
	})
	if holdsPermits && response.Body != nil && response.Body != http.NoBody && response.StatusCode != http.StatusSwitchingProtocols {
		response.Body = &committingBody{response.Body, res, response.StatusCode}
	} else {
		res.Commit(response.StatusCode)
	}
	return response, nil
}

func (t *transport) reserveRequest(r *http.Request) (*Reservation, error) {
	if t.policyName == "" {
		return nil, newUnknownPolicyError(t.policyName)
	}
	a := t.limiter.acquireAdmission(r.Context(), engine.WithPermit|engine.WithPause)
	a.eval.IsCancelable = true
	a.request = r
	a.policyName = t.policyName
	a.isOutbound = true
	res, err := a.createReservation()
	if err == nil && res.result.IsRefused {
		return nil, &RefusedError{Policy: t.policyName, RetryAfter: res.Decision().RetryAfter}
	}
	return res, err
}

// CloseIdleConnections lets http.Client.CloseIdleConnections reach the base transport.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

// parseRetryAfter returns the delay that a 429 or 503 response requests, or 0.
func parseRetryAfter(response *http.Response) time.Duration {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
		return 0
	}
	value := strings.TrimSpace(response.Header.Get(retryAfterHeader))
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, engine.MaxPause.Seconds()) * float64(time.Second))
	}
	retryTime, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is on the server's clock, which may differ from this one.
	if serverTime, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		return retryTime.Sub(serverTime)
	}
	return time.Until(retryTime)
}

// A committingBody commits its reservation when it is read to the end or closed.
type committingBody struct {
	io.ReadCloser
	reservation *Reservation
	status      int
}

func (b *committingBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if err != nil {
		b.reservation.Commit(b.status)
	}
	return n, err
}

func (b *committingBody) Close() error {
	defer b.reservation.Commit(b.status)
	return b.ReadCloser.Close()
}
