package ratelimit

import (
	"net/http"
	"strconv"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// Headers selects the headers that describe the most restrictive limit. A 429
// always has Retry-After, unless no retry can succeed.
type Headers uint8

const (
	// XRateLimitHeaders are X-RateLimit-Limit, -Remaining and -Reset, which is
	// the Unix time at which the quota is fully replenished.
	XRateLimitHeaders Headers = iota
	// IETFHeaders are RateLimit and RateLimit-Policy, as in
	// draft-ietf-httpapi-ratelimit-headers-10.
	IETFHeaders
	// BothHeaders are both of those.
	BothHeaders
	// NoHeaders are neither.
	NoHeaders
)

func (s Headers) hasXRateLimit() bool { return s == XRateLimitHeaders || s == BothHeaders }
func (s Headers) hasIETF() bool       { return s == IETFHeaders || s == BothHeaders }
func (s Headers) isValid() bool       { return s.hasXRateLimit() || s.hasIETF() || s == NoHeaders }

// The names as net/http canonicalizes them, so that they can index a Header.
const (
	limitHeader      = "X-Ratelimit-Limit"
	remainingHeader  = "X-Ratelimit-Remaining"
	resetHeader      = "X-Ratelimit-Reset"
	ietfHeader       = "Ratelimit"
	ietfPolicyHeader = "Ratelimit-Policy"
	retryAfterHeader = "Retry-After"
)

func ceilSeconds(micros int64) int64 { return (micros + 1e6 - 1) / 1e6 }

// getHeaderValue is Header.Get for a name that is already canonical.
func getHeaderValue(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (a *admission) writeHeaders(header http.Header) {
	style := a.limiter.config.Headers
	if style.hasIETF() {
		a.results = a.eval.AppendResults(a.results[:0])
	}
	style.writeLimitHeaders(header, &a.headers, &a.result, a.results)
}

// writeLimitHeaders describes result, the most restrictive of results.
func (s Headers) writeLimitHeaders(header http.Header, arena *headerValueArena, result *engine.LimitResult, results []engine.LimitResult) {
	if !result.HasLimit() {
		return
	}
	if s.hasXRateLimit() {
		writeXRateLimit(header, arena, result)
	}
	if s.hasIETF() {
		writeIETF(header, result, results)
	}
}

// A quotaStatus is the remaining quota and the reset time that a set of headers reports.
type quotaStatus struct{ remaining, reset int64 }

// parseQuotaStatus reports false if remaining is not a number.
func parseQuotaStatus(remaining, reset string) (quotaStatus, bool) {
	remainingUnits, err := strconv.ParseInt(remaining, 10, 64)
	resetTime, _ := strconv.ParseInt(reset, 10, 64) // 0 loses every tie
	return quotaStatus{remainingUnits, resetTime}, err == nil
}

func (q quotaStatus) isMoreRestrictive(other quotaStatus) bool {
	return q.remaining < other.remaining || q.remaining == other.remaining && q.reset > other.reset
}

func writeXRateLimit(header http.Header, arena *headerValueArena, result *engine.LimitResult) {
	status := quotaStatus{result.Remaining, ceilSeconds(result.ResetAt)}
	if !result.IsRefused && len(header) > 0 && getHeaderValue(header, remainingHeader) != "" {
		existing, ok := parseQuotaStatus(getHeaderValue(header, remainingHeader), getHeaderValue(header, resetHeader))
		if ok && !status.isMoreRestrictive(existing) {
			return
		}
	}
	values := arena.allocateValues(3)
	values[0] = arena.formatInt(&arena.lastLimit, result.Counter.Limit.Capacity())
	values[1] = arena.formatInt(&arena.lastRemaining, status.remaining)
	values[2] = arena.formatInt(&arena.lastReset, status.reset)
	header[limitHeader] = values[0:1:1]
	header[remainingHeader] = values[1:2:2]
	header[resetHeader] = values[2:3:3]
}

// writeRetryAfter returns the value that it set, or "" if no retry can succeed.
func writeRetryAfter(header http.Header, arena *headerValueArena, result *engine.LimitResult) string {
	if result.RetryDelay == engine.InfiniteDelay {
		return ""
	}
	seconds := arena.formatInt(&arena.lastRetryAfter, max(1, ceilSeconds(result.RetryDelay)))
	header[retryAfterHeader] = arena.newValue(seconds)
	return seconds
}

// A headerValueArena creates header values in allocations that serve a few dozen
// responses. A value that it has returned is never overwritten.
type headerValueArena struct {
	values    []string
	usedCount int
	text      engine.TextArena
	// Consecutive responses usually repeat these.
	lastLimit, lastRemaining, lastReset, lastRetryAfter formattedInt
}

type formattedInt struct {
	value int64
	text  string
}

func (a *headerValueArena) allocateValues(count int) []string {
	if a.usedCount+count > len(a.values) {
		a.values = make([]string, 96)
		a.usedCount = 0
	}
	a.usedCount += count
	return a.values[a.usedCount-count : a.usedCount : a.usedCount]
}

func (a *headerValueArena) newValue(text string) []string {
	value := a.allocateValues(1)
	value[0] = text
	return value
}

func (a *headerValueArena) formatInt(last *formattedInt, value int64) string {
	if last.value != value || last.text == "" {
		a.updateFormattedInt(last, value)
	}
	return last.text
}

func (a *headerValueArena) updateFormattedInt(last *formattedInt, value int64) {
	last.value = value
	last.text = a.text.CopyString(strconv.AppendInt(make([]byte, 0, 20), value, 10))
}
