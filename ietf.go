package ratelimit

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// writeIETF lists results in RateLimit-Policy, and describes result in RateLimit.
func writeIETF(header http.Header, result *engine.LimitResult, results []engine.LimitResult) {
	field := append(make([]byte, 0, 128), getHeaderValue(header, ietfPolicyHeader)...)
	for i := range results {
		if results[i].Policy == result.Policy && results[i].Counter.Name == result.Counter.Name {
			field = appendIETFPolicy(field, result) // differs if it is an IPv6 network's
		} else {
			field = appendIETFPolicy(field, &results[i])
		}
	}
	if len(field) > 0 { // a block is no quota policy
		header[ietfPolicyHeader] = []string{string(field)}
	}

	// The parameter t is the time until more quota is certainly available.
	status := quotaStatus{result.Remaining, ceilSeconds(result.ResetAt - result.Now)}
	if result.RetryDelay > 0 && result.RetryDelay != engine.InfiniteDelay {
		status.reset = ceilSeconds(result.RetryDelay)
	}
	existing, ok := parseIETFStatus(getHeaderValue(header, ietfHeader))
	if ok && !result.IsRefused && !status.isMoreRestrictive(existing) {
		return
	}
	field = appendIETFParameter(appendIETFName(field[:0], result), ";r=", status.remaining)
	if result.RetryDelay != engine.InfiniteDelay {
		field = appendIETFParameter(field, ";t=", status.reset)
	}
	header[ietfHeader] = []string{string(field)}
}

// parseIETFStatus reads the last item of a RateLimit field.
func parseIETFStatus(field string) (quotaStatus, bool) {
	_, parameters, _ := strings.CutLast(field, `"`)
	var remaining, reset string
	for parameter := range strings.SplitSeq(parameters, ";") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(parameter), "="); name {
		case "r":
			remaining = value
		case "t":
			reset = value
		}
	}
	if remaining == "" {
		return quotaStatus{}, false
	}
	return parseQuotaStatus(remaining, reset)
}

func appendIETFPolicy(field []byte, result *engine.LimitResult) []byte {
	if len(field) > 0 {
		field = append(field, ", "...)
	}
	limit := &result.Counter.Limit
	field = appendIETFParameter(appendIETFName(field, result), ";q=", limit.Capacity())
	if result.Counter.Role == backends.RoleConcurrency {
		return append(field, `;qu="concurrent-requests"`...)
	}
	// A bucket's quota is its burst, so its window is the time to refill that.
	return appendIETFParameter(field, ";w=", max(1, ceilSeconds(limit.ComputeRecoveryTime(limit.Capacity()))))
}

func appendIETFParameter(field []byte, name string, value int64) []byte {
	return strconv.AppendInt(append(field, name...), value, 10)
}

// appendIETFName appends the name of the policy, or of the counter if the policy
// has several. A structured-field string holds only printable ASCII, so other
// bytes are percent-encoded.
func appendIETFName(field []byte, result *engine.LimitResult) []byte {
	name := result.Policy.Name
	if result.HasSiblings {
		name = result.Counter.Name
	}
	field = append(field, '"')
	for _, b := range []byte(name) {
		switch {
		case b == '"' || b == '\\':
			field = append(field, '\\', b)
		case b < ' ' || b > '~' || b == '%':
			field = fmt.Appendf(field, "%%%02X", b)
		default:
			field = append(field, b)
		}
	}
	return append(field, '"')
}
