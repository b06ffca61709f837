// Package table is a sharded hash table with expiry, bounded in entries and in
// bytes. It runs no goroutine: insertions periodically sweep their own shard.
package table

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	// DefaultMaxEntries is the default of memory.MaxKeys.
	DefaultMaxEntries = 1_000_000
	// DefaultMaxBytes is the default of memory.MaxBytes.
	DefaultMaxBytes = 512_000_000

	// minShardCapacity makes each shard a representative sample of the table, so
	// that eviction within one shard approximates the global order.
	minShardCapacity = 2048
	maxShardCount    = 1 << 16

	cacheLineSize = 64
)

// Config holds the bounds of a table, and the functions that inspect its values.
type Config[V any] struct {
	// MaxEntries is the entry count at which insertions evict.
	MaxEntries int
	// MaxBytes bounds the slot arrays plus the sizes passed to [Shard.SetHeapBytes].
	MaxBytes int64
	// GetUsage returns the units that value records, which rank it for eviction.
	GetUsage func(value *V) int64
	// Compact shrinks value if it can, and returns its heap bytes afterwards. It
	// is called only for values whose heap bytes are not 0.
	Compact func(value *V) (heapBytes int)
}

// A Table holds a V for each state ID.
type Table[V any] struct {
	shards []Shard[V]
	// salt is odd and secret, so a client cannot choose keys that collide.
	salt          uint64
	overByteLimit atomic.Bool
	config        Config[V]
	shardCapacity int
	entryBytes    int64

	// The fields below are written often, and the fields above are read by every call.
	_          [cacheLineSize]byte
	entryCount atomic.Int64
	byteCount  atomic.Int64

	reclaimMutex     sync.Mutex
	nextReclaimIndex int
}

// New returns an empty table.
func New[V any](config Config[V]) *Table[V] {
	entryBytes := int64(reflect.TypeFor[Entry[V]]().Size())
	// A full table has 1.3 slots per entry, so this leaves a quarter of MaxBytes
	// for the values' own allocations.
	config.MaxEntries = int(max(1, min(int64(config.MaxEntries), config.MaxBytes/(entryBytes*7/4))))
	shardCount := 1 << (bits.Len(uint(min(max(1, config.MaxEntries/minShardCapacity), maxShardCount))) - 1)
	t := &Table[V]{
		shards:        make([]Shard[V], shardCount),
		salt:          rand.Uint64() | 1,
		config:        config,
		shardCapacity: config.MaxEntries / shardCount,
		entryBytes:    entryBytes,
	}
	for i := range t.shards {
		t.shards[i].table, t.shards[i].salt = t, t.salt
	}
	return t
}

// Len returns the number of entries, including expired ones not yet swept.
func (t *Table[V]) Len() int { return int(t.entryCount.Load()) }

// GetShards returns all shards.
func (t *Table[V]) GetShards() []Shard[V] { return t.shards }

func (t *Table[V]) getShardIndex(key *backends.Key) int {
	return int(binary.LittleEndian.Uint64(key[:])*t.salt>>48) & (len(t.shards) - 1)
}

// GetShard returns the shard that holds all entries of key.
func (t *Table[V]) GetShard(key *backends.Key) *Shard[V] { return &t.shards[t.getShardIndex(key)] }

// LockShards locks the shards of ops, and appends their indexes to the empty
// buffer for UnlockShards. It locks in index order, which prevents deadlock.
func (t *Table[V]) LockShards(ops []backends.Op, buffer []int) []int {
	for i := range ops {
		if index := t.getShardIndex(&ops[i].Key); !slices.Contains(buffer, index) {
			buffer = append(buffer, index)
		}
	}
	if len(buffer) > 1 {
		slices.Sort(buffer)
	}
	for _, index := range buffer {
		t.shards[index].Lock()
	}
	return buffer
}

// UnlockShards unlocks the shards that LockShards returned.
func (t *Table[V]) UnlockShards(indexes []int) {
	for _, index := range indexes {
		t.shards[index].Unlock()
	}
}
