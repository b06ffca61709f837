package logreplay

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/ratelimit/ratelimit/internal/accesslog"
)

// malformedPath is the path of a request whose request line is malformed.
const malformedPath = "-"

// A requestBuilder converts log entries to the requests that net/http would have
// passed to the middleware. It reuses one request.
type requestBuilder struct {
	trustsProxies bool
	// isMalformed is set if net/http would reject the last entry's request line.
	isMalformed bool

	request      http.Request
	url          url.URL
	header       http.Header
	forwardedFor [1]string
}

func (b *requestBuilder) buildRequest(entry *accesslog.Entry) *http.Request {
	b.isMalformed = !b.parseTarget(entry)
	if b.isMalformed {
		b.url = url.URL{Path: malformedPath}
	}
	request := &b.request
	request.Method = entry.Method
	request.URL = &b.url
	request.Host = cmp.Or(b.url.Host, entry.Host)
	request.RemoteAddr = formatRemoteAddr(entry)
	request.Header = nil
	if b.trustsProxies && entry.ForwardedFor != "" {
		if b.header == nil {
			b.header = http.Header{"X-Forwarded-For": b.forwardedFor[:]}
		}
		b.forwardedFor[0] = entry.ForwardedFor
		request.Header = b.header
	}
	return request
}

// parseTarget sets b.url, and reports whether the entry's target is valid.
func (b *requestBuilder) parseTarget(entry *accesslog.Entry) bool {
	target, _, _ := strings.Cut(entry.Target, "?")
	if isPlainPath(target) {
		b.url = url.URL{Path: target}
		return true
	}
	if entry.Method == http.MethodConnect && !strings.HasPrefix(target, "/") {
		target = "http://" + target
	}
	parsed, err := url.ParseRequestURI(target)
	if err == nil {
		b.url = *parsed
	}
	return err == nil
}

// isPlainPath reports whether url.ParseRequestURI would set only Path, to target.
func isPlainPath(target string) bool {
	for _, c := range []byte(target) {
		isLetter := 'a' <= c|0x20 && c|0x20 <= 'z'
		if !isLetter && (c < '-' || c > '9') && c != '_' { // "-./" precede the digits
			return false
		}
	}
	return strings.HasPrefix(target, "/")
}

// formatRemoteAddr omits the port, which the limiter does not require.
func formatRemoteAddr(entry *accesslog.Entry) string {
	switch {
	case entry.ClientIsHostname:
		return deriveAddress(entry.Client).String()
	case entry.Client == accesslog.UnixSocketClient:
		return "@"
	}
	return entry.Client
}

// deriveAddress returns the address that substitutes for a hostname: a hash in
// fd00::/8, so that hostnames share no /48.
func deriveAddress(hostname string) netip.Addr {
	hash := sha256.Sum256([]byte(hostname))
	address := [16]byte{0xfd}
	copy(address[1:6], hash[:])
	return netip.AddrFrom16(address)
}

// restoreHostname replaces the derived address in key with the entry's hostname.
func restoreHostname(key string, entry *accesslog.Entry) string {
	before, after, found := strings.Cut(key, deriveAddress(entry.Client).String())
	if !found {
		return key
	}
	return before + entry.Client + strings.TrimLeft(after, "/0123456789")
}
