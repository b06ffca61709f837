package goredis

import (
	"encoding/base64"
	"strings"

	"github.com/ratelimit/ratelimit/backends"
)

// formatVersion is in every key's name. It changes if stored values do.
const formatVersion = "1"

// A keyPrefix is the text before the hash in "<prefix>:1:{<hash>}:<counter>".
type keyPrefix string

// newKeyPrefix escapes braces, which would otherwise form the hash tag and put
// every client on one Cluster shard.
func newKeyPrefix(prefix string) keyPrefix {
	return keyPrefix(strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D").Replace(prefix) + ":" + formatVersion + ":{")
}

func (p keyPrefix) appendName(dst []byte, op *backends.Op) []byte {
	dst = base64.RawURLEncoding.AppendEncode(append(dst, p...), op.Key[:])
	return append(append(dst, "}:"...), op.Counter.Name...)
}

// formatHashTag returns the part of a key's names that selects their shard.
func formatHashTag(key backends.Key) string { return base64.RawURLEncoding.EncodeToString(key[:]) }
