package backends

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"

	"github.com/ratelimit/ratelimit/algorithms"
)

// A Key is a hash of the text that identifies a client, so that a backend
// stores neither long keys nor API tokens.
type Key [16]byte

// HashKey returns the first 128 bits of the SHA-256 of text.
func HashKey(text []byte) Key {
	sum := sha256.Sum256(text)
	return Key(sum[:len(Key{})])
}

// A Counter is a limit and the name under which each key's state is stored. It
// is immutable once in use.
type Counter struct {
	Name  string
	Limit algorithms.Limit
	Role  Role

	nameHash   uint64
	policyHash uint16
}

// A Role is the purpose of a counter. It does not affect the arithmetic.
type Role uint8

const (
	// RoleLimit counts the units of one limit of a policy.
	RoleLimit Role = iota
	// RoleCommitted counts only the committed units of a limit, for a lockout.
	RoleCommitted
	// RoleLockout is exhausted while a key is locked out or paused.
	RoleLockout
	// RoleConcurrency holds one permit for each request in flight. Permits are
	// refunded at any time, so a cached result does not predict the next one.
	RoleConcurrency
	// RoleMarker records that an event has been reported.
	RoleMarker
)

// NewCounter returns a counter for limit, which must be valid. Counters with
// the same name share their state, so their limits must have the same ID. The
// part of name before its last colon identifies the policy.
func NewCounter(name string, limit algorithms.Limit) *Counter {
	policy, _, _ := strings.CutLast(name, ":")
	nameHash, policyHash := HashKey([]byte(name)), HashKey([]byte(policy))
	return &Counter{
		Name:       name,
		Limit:      limit,
		nameHash:   binary.LittleEndian.Uint64(nameHash[:]),
		policyHash: max(1, binary.LittleEndian.Uint16(policyHash[:])),
	}
}

// GetPolicyHash returns a nonzero hash of the counter's policy, which is the
// same in every process and release. A bounded store groups entries by it, so
// that one policy's keys do not evict another's.
func (c *Counter) GetPolicyHash() uint16 { return c.policyHash }

// An Op is one request to one counter of one key.
type Op struct {
	Key     Key
	Counter *Counter
	// DryRunGroup is 0 for an op that can refuse the decision. Ops with the same
	// nonzero value have the same Key, and can refuse only each other.
	DryRunGroup int32
	algorithms.Request
	// Result is set by the backend.
	Result algorithms.Result
}

// StateID returns 64 bits that identify the op's state. They are the same in
// every process and release.
func (op *Op) StateID() uint64 {
	return binary.LittleEndian.Uint64(op.Key[8:]) ^ op.Counter.nameHash
}

// NewRefund returns the op that refunds units of op, an executed charge.
func (op *Op) NewRefund(units int64) Op {
	request := op.Counter.Limit.NewRefund(op.Request, op.Result, units)
	return Op{Key: op.Key, Counter: op.Counter, DryRunGroup: op.DryRunGroup, Request: request}
}

// IsRefused reports whether op is a Take or Check that exceeded its limit.
func (op *Op) IsRefused() bool {
	return !op.Result.Allowed && (op.Action == algorithms.Take || op.Action == algorithms.Check)
}
