package ratelimit

import (
	"net/http"
	"slices"
)

// MergeHeaders wraps a reverse proxy whose upstream sends rate-limit headers of
// its own. The response gets one set, the more restrictive, also after a 1xx
// response. A limiter directly around an httputil.ReverseProxy applies it itself.
func MergeHeaders(proxy http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := captureLimitHeaders(w.Header())
		if own.remaining == nil && own.ietf == nil {
			proxy.ServeHTTP(w, r)
			return
		}
		recorder := &statusRecorder{ResponseWriter: w, implicitStatus: http.StatusOK, beforeStatus: own.mergeInto}
		proxy.ServeHTTP(recorder.exposeInterfaces(), r)
	})
}

// limitHeaders are the values of one party's rate-limit headers.
type limitHeaders struct{ limit, remaining, reset, ietf, ietfPolicy []string }

func captureLimitHeaders(header http.Header) limitHeaders {
	return limitHeaders{header[limitHeader], header[remainingHeader], header[resetHeader], header[ietfHeader], header[ietfPolicyHeader]}
}

// mergeInto rewrites header, in which a proxy has put the upstream's values after
// own or, following a 1xx response, instead of own.
func (own limitHeaders) mergeInto(header http.Header) {
	all := captureLimitHeaders(header)
	upstream := limitHeaders{
		limit:      trimValues(all.limit, own.limit),
		remaining:  trimValues(all.remaining, own.remaining),
		reset:      trimValues(all.reset, own.reset),
		ietf:       trimValues(all.ietf, own.ietf),
		ietfPolicy: trimValues(all.ietfPolicy, own.ietfPolicy),
	}
	if own.remaining != nil {
		selected := own
		ownStatus, _ := parseQuotaStatus(getLastValue(own.remaining), getLastValue(own.reset))
		upstreamStatus, ok := parseQuotaStatus(getLastValue(upstream.remaining), getLastValue(upstream.reset))
		if ok && upstreamStatus.isMoreRestrictive(ownStatus) {
			selected = upstream
		}
		header[limitHeader] = selected.limit
		header[remainingHeader] = selected.remaining
		header[resetHeader] = selected.reset
	}
	if own.ietf != nil {
		header[ietfHeader] = own.ietf
		ownStatus, _ := parseIETFStatus(getLastValue(own.ietf))
		upstreamStatus, ok := parseIETFStatus(getLastValue(upstream.ietf))
		if ok && upstreamStatus.isMoreRestrictive(ownStatus) {
			header[ietfHeader] = upstream.ietf
		}
		header[ietfPolicyHeader] = slices.Compact(slices.Concat(own.ietfPolicy, upstream.ietfPolicy))
	}
}

// trimValues removes own from the front of values, if more values follow it.
func trimValues(values, own []string) []string {
	if len(values) > len(own) && slices.Equal(values[:len(own)], own) {
		return values[len(own):]
	}
	return values
}

func getLastValue(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}
