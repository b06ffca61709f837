package ratelimit

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/route"
)

// A Key extracts the rate-limit key of a request: a string that [Limiter.Peek] and
// [Limiter.Reset] accept. A request that lacks the identity which a Key reads is
// keyed by its client's address instead.
type Key interface {
	getParts() []keyPart
}

// The keys that take no argument.
const (
	// ByIP is the client's address: "192.0.2.1" or "2001:db8::/64". Behind a
	// proxy, set Config.TrustedProxies or Config.TrustedHops.
	ByIP = ipKey

	// ByPath is the cleaned path: "path:/files/a.pdf". A client chooses its own
	// paths, so combine it with a policy by IP or user.
	ByPath = pathKey

	// ByRoute is the router's pattern: "route:GET /u/{id}". The limiter must be
	// mounted in chi, or directly around or within an http.ServeMux. Requests
	// without a route share "route:unmatched".
	ByRoute = routeKey

	// Global is "global" for every request.
	Global = globalKey
)

// ByUser is the result of getUserID: "user:42". Mount it after authentication.
func ByUser(getUserID func(*http.Request) string) Key {
	return keyPart{kind: identityKey, prefix: keytext.UserPrefix, getIdentity: getUserID}
}

// ByHeader is the first value of a request header: "header:abc123". Equivalent
// spellings of Authorization and of Host have one key: "header:Bearer abc",
// "header:example.com". A client chooses its own headers, so authenticate the
// value first, or combine it with a policy by IP.
func ByHeader(name string) Key {
	if !isHeaderName(name) {
		return keyPart{err: fmt.Errorf("ByHeader(%q): not a valid header name", name)}
	}
	name = http.CanonicalHeaderKey(name)
	part := keyPart{kind: identityKey, prefix: keytext.HeaderPrefix, normalize: keytext.GetHeaderNormalizer(name)}
	part.getIdentity = func(r *http.Request) string { return getHeaderValue(r.Header, name) }
	if name == "Host" { // net/http removes it from Header
		part.getIdentity = func(r *http.Request) string { return r.Host }
	}
	return part
}

// KeyFunc is a Key with your own function. If that returns "acme", the key is
// "key:acme".
type KeyFunc func(*http.Request) string

// Join is a composite key: "route:GET /u/{id}|user:42". A | or \ within a part is
// escaped as \| or \\.
func Join(keys ...Key) Key {
	var parts compositeKey
	for i, key := range keys {
		if key == nil {
			return keyPart{err: fmt.Errorf("the key at index %d of Join is nil", i)}
		}
		parts = append(parts, key.getParts()...)
	}
	return parts
}

type keyKind uint8

const (
	ipKey keyKind = iota
	pathKey
	routeKey
	globalKey
	identityKey
)

var keyPrefixes = map[keyKind]string{pathKey: keytext.PathPrefix, routeKey: keytext.RoutePrefix}

type keyPart struct {
	kind        keyKind
	prefix      string
	getIdentity func(*http.Request) string
	normalize   func(identity string) string // or nil
	err         error                        // for New to report
}

type compositeKey []keyPart

func (k keyKind) getParts() []keyPart      { return []keyPart{{kind: k, prefix: keyPrefixes[k]}} }
func (p keyPart) getParts() []keyPart      { return []keyPart{p} }
func (c compositeKey) getParts() []keyPart { return c }
func (f KeyFunc) getParts() []keyPart {
	return []keyPart{{kind: identityKey, prefix: keytext.FuncPrefix, getIdentity: f}}
}

func compileKey(key Key) ([]keyPart, error) {
	if key == nil {
		key = ByIP
	}
	parts := key.getParts()
	if len(parts) == 0 {
		return nil, errors.New("Policy.Key joins no keys")
	}
	for _, part := range parts {
		if part.kind == identityKey && part.getIdentity == nil {
			return nil, errors.New("Policy.Key has a nil function")
		}
		if part.err != nil {
			return nil, part.err
		}
	}
	return parts, nil
}

// appendKey appends the key of the request, and records its origin in a.keyOrigin.
func (a *admission) appendKey(dst []byte, parts []keyPart) []byte {
	if len(parts) == 1 {
		return a.appendKeyPart(dst, &parts[0])
	}
	hasIdentity, hasFallback := false, false
	for i := range parts {
		start := len(dst)
		a.hasIdentity = false
		dst = append(keytext.EscapePart(a.appendKeyPart(dst, &parts[i]), start), keytext.Separator)
		hasIdentity = hasIdentity || a.hasIdentity
		hasFallback = hasFallback || parts[i].kind == identityKey && !a.hasIdentity
	}
	// With a part missing, the others, such as a tenant, may not identify the account.
	a.hasIdentity = hasIdentity && !hasFallback
	return dst[:len(dst)-1]
}

// normalizeKeyText spells a header's value in key as a request's key has it.
func normalizeKeyText(parts []keyPart, key string) string {
	part := &parts[0]
	value, hasPrefix := strings.CutPrefix(key, part.prefix)
	if len(parts) > 1 || part.normalize == nil || !hasPrefix {
		return key
	}
	return part.prefix + part.normalize(value)
}

func (a *admission) appendKeyPart(dst []byte, part *keyPart) []byte {
	switch part.kind {
	case identityKey:
		identity := part.getIdentity(a.request)
		if part.normalize != nil {
			identity = part.normalize(identity)
		}
		if identity != "" {
			a.hasIdentity = true
			return append(append(dst, part.prefix...), identity...)
		}
	case pathKey:
		return append(append(dst, part.prefix...), path.Clean(a.request.URL.Path)...)
	case routeKey:
		dst, ok := route.AppendName(append(dst, part.prefix...), a.request, a.next)
		if !ok {
			a.limiter.logger.warnNoRouter()
		}
		return dst
	case globalKey:
		return append(dst, keytext.Global...)
	}
	if a.isOutbound { // it has no client
		return append(dst, keytext.Global...)
	}
	a.hasAddress = true
	return a.appendClientKey(dst)
}
