// Package keytext defines the text of a request's rate-limit key. Backends store
// its hash, so a change here resets usage.
package keytext

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
)

// The prefix of each kind of key that has a value. An address has none.
const (
	UserPrefix   = "user:"
	HeaderPrefix = "header:"
	FuncPrefix   = "key:"
	PathPrefix   = "path:"
	RoutePrefix  = "route:"
)

// The keys that have no value.
const (
	Global  = "global"
	Unix    = "unix"    // the peer of a Unix socket
	Unknown = "unknown" // any other peer without an IP address
)

// Separator is between the parts of a composite key.
const Separator = '|'

const escape = '\\'

var prefixes = []string{UserPrefix, HeaderPrefix, FuncPrefix, PathPrefix, RoutePrefix}

// EscapePart escapes key[start:], which is one part of a composite key.
func EscapePart(key []byte, start int) []byte {
	if bytes.IndexByte(key[start:], Separator) < 0 && bytes.IndexByte(key[start:], escape) < 0 {
		return key
	}
	part := slices.Clone(key[start:])
	key = key[:start]
	for _, b := range part {
		if b == Separator || b == escape {
			key = append(key, escape)
		}
		key = append(key, b)
	}
	return key
}

// IsRequestKey reports whether a request can have the key text. Only the first
// part is checked: a key that is not composite may contain a Separator.
func IsRequestKey(text string) bool {
	for _, prefix := range prefixes {
		if value, ok := strings.CutPrefix(text, prefix); ok {
			return value != "" && value[0] != ' ' && value[0] != '\t'
		}
	}
	first, _, _ := strings.Cut(text, string(Separator))
	if addr, err := netip.ParseAddr(first); err == nil {
		return addr.WithZone("").Unmap().String() == first
	}
	if network, err := netip.ParsePrefix(first); err == nil {
		return network.Addr().Is6() && network.Masked().String() == first
	}
	return first == Global || first == Unix || first == Unknown
}
