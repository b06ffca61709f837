package policyfile

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/keytext"
)

// parseKey converts one kind of key, or a list of them to join.
func (b *policyBuilder) parseKey(node *yaml.Node) ratelimit.Key {
	parts := parseList(b.parser, node, b.parseKeyPart)
	if len(parts) == 1 {
		return parts[0]
	}
	return ratelimit.Join(parts...)
}

var builtinKeys = map[string]ratelimit.Key{
	"ip": ratelimit.ByIP, "path": ratelimit.ByPath, "route": ratelimit.ByRoute, "global": ratelimit.Global,
}

func (b *policyBuilder) parseKeyPart(text string) (ratelimit.Key, error) {
	kind, name, hasName := strings.Cut(text, ":")
	kind, name = normalizeName(kind), strings.TrimSpace(name)
	if key, ok := builtinKeys[kind]; ok && !hasName {
		b.keyParts = append(b.keyParts, kind)
		return key, nil
	}
	if kind == "user" {
		name = cmp.Or(name, "user")
	}
	b.keyParts = append(b.keyParts, kind+":"+name)
	switch {
	case kind == "user":
		getUserID, err := lookupFunc(b, FuncRef{"User", name}, b.parser.funcs.User, getEmptyIdentity)
		return ratelimit.ByUser(getUserID), err
	case kind == "header":
		return ratelimit.ByHeader(name), nil
	case kind == "func" && name != "":
		return lookupFunc(b, FuncRef{"Key", name}, b.parser.funcs.Key, getEmptyIdentity)
	}
	return nil, fmt.Errorf("invalid key %q: expected ip, user, user:NAME, header:NAME, path, route, global or func:NAME", text)
}

// normalizeOverrideKeys spells header values as ByHeader does, and rejects the
// keys that no request has, such as "42" for "user:42". A manual policy may be
// for Allow, which accepts any text as a key.
func (b *policyBuilder) normalizeOverrideKeys() {
	normalizeValue := b.getHeaderNormalizer()
	linesByKey := map[string]int{}
	for i := range b.overrides {
		override := &b.overrides[i]
		if !b.Manual && !keytext.IsRequestKey(override.name) {
			b.parser.reportErrorf(override.line, "overrides: no request has this key: expected one such as user:42, header:VALUE, 192.0.2.1 or 2001:db8::/64")
		}
		value, isHeader := strings.CutPrefix(override.name, keytext.HeaderPrefix)
		if !isHeader || normalizeValue == nil {
			continue
		}
		override.name = keytext.HeaderPrefix + normalizeValue(value)
		if line, exists := linesByKey[override.name]; exists {
			b.parser.reportErrorf(override.line, "overrides: line %d has another spelling of this key", line)
		}
		linesByKey[override.name] = override.line
	}
}

// getHeaderNormalizer returns nil unless the key is one header whose values are normalized.
func (b *policyBuilder) getHeaderNormalizer() func(string) string {
	if len(b.keyParts) != 1 {
		return nil
	}
	name, isHeader := strings.CutPrefix(b.keyParts[0], "header:")
	if !isHeader {
		return nil
	}
	return keytext.GetHeaderNormalizer(http.CanonicalHeaderKey(name))
}
