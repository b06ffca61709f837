// Package memory is the backend for one process: a sharded hash table with
// expiry, bounded in keys and in bytes. It runs no goroutine, has nothing to
// close, and works inside testing/synctest.
package memory

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/table"
)

// Backend is a [backends.Backend] in this process's memory.
type Backend struct {
	table *table.Table[algorithms.State]
	clock clock.Clock
}

type (
	stateShard = table.Shard[algorithms.State]
	stateEntry = table.Entry[algorithms.State]
)

// The compiler inlines a shard's Lock and Unlock only if this package imports sync.
var _ sync.Locker = (*stateShard)(nil)

// An Option changes a default of [New].
type Option func(*options)

type options struct {
	maxKeys  int
	maxBytes int64
	now      func() time.Time
}

// Clock replaces the system clock, for tests and for replaying logs.
func Clock(now func() time.Time) Option { return func(o *options) { o.now = now } }

// MaxKeys sets how many keys the table holds without eviction, 1,000,000 by
// default. A key counts once for each limit that it uses. MaxKeys panics if n
// is below 1.
//
// A full table still accepts every new key. It deletes expired keys first.
// Otherwise it evicts keys of the new key's own policy, or of the largest policy
// if that one has under a third of the table: partly used keys, lowest usage
// first, and then exhausted keys, earliest expiry first. The most recently used
// keys of each kind are protected. To protect partly used ones among exhausted
// keys, the table can exceed n by a tenth.
func MaxKeys(n int) Option {
	if n < 1 {
		panic(fmt.Sprintf("memory: MaxKeys(%d) must be at least 1", n))
	}
	return func(o *options) { o.maxKeys = n }
}

const minMaxBytes = 64_000

// MaxBytes bounds the table's live heap, 512,000,000 bytes by default. It panics
// if n is below 64,000.
//
// At the bound, the table merges the old entries of its longest logs, which
// delays their expiry by at most an eighth of the window and never admits more.
// If that is not enough, it evicts keys of the policy that uses the most bytes,
// in the order that [MaxKeys] describes.
func MaxBytes(n int64) Option {
	if n < minMaxBytes {
		panic(fmt.Sprintf("memory: MaxBytes(%d) must be at least %d bytes", n, minMaxBytes))
	}
	return func(o *options) { o.maxBytes = n }
}

// New returns an empty backend. It allocates memory as keys are inserted.
func New(opts ...Option) *Backend {
	o := options{maxKeys: table.DefaultMaxEntries, maxBytes: table.DefaultMaxBytes}
	for _, opt := range opts {
		opt(&o)
	}
	config := table.Config[algorithms.State]{
		MaxEntries: o.maxKeys,
		MaxBytes:   o.maxBytes,
		GetUsage:   (*algorithms.State).Used,
		Compact:    (*algorithms.State).Compact,
	}
	return &Backend{table.New(config), clock.New(o.now)}
}

// Len returns the number of keys, as [MaxKeys] counts them.
func (b *Backend) Len() int { return b.table.Len() }

// Apply implements [backends.Backend]. It does no I/O and never fails.
func (b *Backend) Apply(_ context.Context, _ time.Time, ops []backends.Op) error {
	now := b.clock.Now()
	if len(ops) != 1 {
		b.applyMultipleOps(ops, now)
		return nil
	}

	// A single op does not need backends.Decide: no other op can refuse it.
	op := &ops[0]
	shard := b.table.GetShard(&op.Key)
	shard.Lock()
	var state algorithms.State
	entry := shard.Find(op.StateID())
	if entry != nil {
		state = entry.Value
	} else {
		now = max(now, shard.GetSweepTime())
	}
	op.Counter.Limit.ApplyRequestInto(&op.Result, &state, now, op.Request)
	mayHaveGrown := true
	switch {
	case entry != nil && state.Used() > 0:
		mayHaveGrown = updateEntry(shard, entry, op, &state)
	case entry != nil:
		shard.Delete(op.StateID())
	case state.Used() > 0:
		insertEntry(shard, op, &state)
	}
	shard.Unlock()
	if mayHaveGrown {
		b.table.EnforceByteLimit(now)
	}
	return nil
}

// inlineOpCount is the op count up to which a decision does not allocate.
const inlineOpCount = 8

func (b *Backend) applyMultipleOps(ops []backends.Op, now int64) {
	lockedShards := b.table.LockShards(ops, make([]int, 0, inlineOpCount))
	entries := slices.Grow(make([]*stateEntry, 0, inlineOpCount), len(ops))[:len(ops)]
	states := slices.Grow(make([]algorithms.State, 0, inlineOpCount), len(ops))[:len(ops)]
	for i := range ops {
		shard := b.table.GetShard(&ops[i].Key)
		entries[i] = shard.Find(ops[i].StateID())
		if entries[i] != nil {
			states[i] = entries[i].Value
		} else {
			now = max(now, shard.GetSweepTime())
		}
	}

	backends.Decide(ops, states, now)

	// Updates come first, because a deletion or insertion moves entries.
	isResized, mayHaveGrown := false, false
	for i, entry := range entries {
		if entry == nil || states[i].Used() == 0 {
			isResized = true
			continue
		}
		sizeChanged := updateEntry(b.table.GetShard(&ops[i].Key), entry, &ops[i], &states[i])
		mayHaveGrown = mayHaveGrown || sizeChanged
	}
	if isResized {
		b.deleteAndInsertEntries(ops, entries, states)
	}
	b.table.UnlockShards(lockedShards)
	if isResized || mayHaveGrown {
		b.table.EnforceByteLimit(now)
	}
}

// deleteAndInsertEntries inserts last, because an insertion can evict.
func (b *Backend) deleteAndInsertEntries(ops []backends.Op, entries []*stateEntry, states []algorithms.State) {
	for i, entry := range entries {
		if entry != nil && states[i].Used() == 0 {
			b.table.GetShard(&ops[i].Key).Delete(ops[i].StateID())
		}
	}
	for i, entry := range entries {
		if entry == nil && states[i].Used() > 0 {
			insertEntry(b.table.GetShard(&ops[i].Key), &ops[i], &states[i])
		}
	}
}

func insertEntry(shard *stateShard, op *backends.Op, state *algorithms.State) {
	updateEntry(shard, shard.Insert(op.StateID(), op.Counter.GetPolicyHash(), op.Result.Now), op, state)
}

func updateEntry(shard *stateShard, entry *stateEntry, op *backends.Op, state *algorithms.State) (sizeChanged bool) {
	entry.Expiry.UpdateExpiry(op, entry.Value != *state)
	entry.Value = *state
	sizeChanged = state.GetHeapBytes() != entry.GetHeapBytes()
	if sizeChanged {
		shard.SetHeapBytes(entry, state.GetHeapBytes())
	}
	return sizeChanged
}
