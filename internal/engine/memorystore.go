package engine

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
)

// memoryStore is the store for the memory backend, which neither waits nor fails.
type memoryStore struct{ backend *memory.Backend }

// NewMemoryStore returns the store for backend.
func NewMemoryStore(backend *memory.Backend) Store { return memoryStore{backend} }

// hashSeed is secret, so clients cannot construct colliding keys. A hash that
// never leaves the process therefore need not be cryptographic.
var hashSeed = maphash.MakeSeed()

func setLocalKeyHash(dst *backends.Key, hash uint64) {
	binary.LittleEndian.PutUint64(dst[:8], hash)
	binary.LittleEndian.PutUint64(dst[8:], hash)
}

func (memoryStore) HashKey(dst *backends.Key, text []byte) {
	setLocalKeyHash(dst, maphash.Bytes(hashSeed, text))
}

func (s memoryStore) Execute(eval *Evaluation) error {
	return s.backend.Apply(context.Background(), time.Time{}, eval.Ops)
}

func (s memoryStore) ExecuteWithoutFallback(ctx context.Context, ops []backends.Op) error {
	return s.backend.Apply(ctx, time.Time{}, ops)
}

func (s memoryStore) readClock() int64 {
	ops := [1]backends.Op{{Counter: BlockCounter, Action: algorithms.Check}}
	_ = s.backend.Apply(context.Background(), time.Time{}, ops[:]) // it never fails
	return ops[0].Result.Now
}

func (memoryStore) AdjustRefund(*PolicyCheck, *backends.Op) {}

func (memoryStore) RunCommit(commit *Commit) time.Duration {
	commit.Run()
	return 0
}

func (memoryStore) SetPolicies([]*Policy) {}

func (s memoryStore) CountKeys() int { return s.backend.Len() }

func (memoryStore) CountInstances() int { return 1 }

func (memoryStore) Close() {}
