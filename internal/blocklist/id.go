package blocklist

import (
	"encoding/binary"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	wordBits = 38
	wordMask = 1<<wordBits - 1
	tagBits  = 16
	// KeyBits is the length of the part of a key's hash that an ID holds.
	KeyBits = 2*wordBits - tagBits
)

// An ID identifies a key under a policy, in two words of wordBits bits. It holds
// KeyBits bits of the key's hash, and is part of the stored format.
type ID [2]uint64

// A PolicyHash identifies a policy by its name.
type PolicyHash uint64

// HashPolicy returns the hash of the policy with this name.
func HashPolicy(name string) PolicyHash {
	hash := backends.HashKey([]byte(name))
	return PolicyHash(binary.BigEndian.Uint64(hash[:]) & wordMask)
}

// NewID returns the ID of key under a policy.
func NewID(policy PolicyHash, key *backends.Key) ID {
	bits := binary.BigEndian.Uint64(key[:]) >> (64 - KeyBits)
	return ID{bits >> (KeyBits - wordBits), (bits<<tagBits ^ uint64(policy)) & wordMask}
}

// HasPolicy reports whether id belongs to policy. It compares only tagBits bits,
// so it is for display.
func (id ID) HasPolicy(policy PolicyHash) bool { return uint16(id[1]) == uint16(policy) }

// GetPartialKey returns a key that has id under policy, and that starts with the
// same KeyBits bits as the original key.
func (id ID) GetPartialKey(policy PolicyHash) (key backends.Key) {
	binary.BigEndian.PutUint64(key[:], id[0]<<(64-wordBits)|(id[1]^uint64(policy))>>tagBits<<(64-KeyBits))
	return key
}
