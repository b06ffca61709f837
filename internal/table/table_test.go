package table

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	second     = 1_000_000
	testPolicy = 1
)

// newTable returns a table whose values are their own usage.
func newTable(maxEntries int) *Table[int64] {
	return New(Config[int64]{MaxEntries: maxEntries, MaxBytes: DefaultMaxBytes, GetUsage: func(v *int64) int64 { return *v }})
}

func TestShard_MatchesMap(t *testing.T) {
	for name, newID := range map[string]func(*rand.Rand) uint64{
		"uniform":        (*rand.Rand).Uint64,
		"high bits zero": func(r *rand.Rand) uint64 { return r.Uint64() >> 40 },
		"high bits one":  func(r *rand.Rand) uint64 { return ^(r.Uint64() >> 4) },
	} {
		for _, maxEntries := range []int{1, 2, 9, 100, 500} {
			t.Run(fmt.Sprint(name, "/", maxEntries), func(t *testing.T) {
				random := rand.New(rand.NewPCG(1, uint64(maxEntries)))
				ids := make([]uint64, 3*maxEntries)
				for i := range ids {
					ids[i] = newID(random) | 1
				}
				compareWithMap(t, random, maxEntries, ids)
			})
		}
	}
}

type modelEntry struct {
	expiry Expiry
	value  int64
}

func newModelEntry(entry *Entry[int64]) modelEntry { return modelEntry{entry.Expiry, entry.Value} }

func hasExpiredEntry(model map[uint64]modelEntry, now int64) bool {
	for _, entry := range model {
		if entry.expiry.IsExpired(now) {
			return true
		}
	}
	return false
}

// compareWithMap allows the table to delete an entry only if it has expired, or
// if the table is full of unexpired entries.
func compareWithMap(t *testing.T, random *rand.Rand, maxEntries int, ids []uint64) {
	table, model := newTable(maxEntries), map[uint64]modelEntry{}
	shard, now := table.GetShard(&backends.Key{}), int64(1000*second)
	for step := range 4000 {
		if random.IntN(2*maxEntries) == 0 {
			now += random.Int64N(70 * second)
		}
		id := ids[random.IntN(len(ids))]
		entry := shard.Find(id)
		if expected, exists := model[id]; exists != (entry != nil) || exists && newModelEntry(entry) != expected {
			t.Fatalf("step %d: found %+v, expected %+v", step, entry, expected)
		}
		if entry != nil && random.IntN(4) == 0 {
			shard.Delete(id)
			delete(model, id)
			continue
		}
		if entry == nil {
			entry = shard.Insert(id, testPolicy, now)
			if newModelEntry(entry) != (modelEntry{}) {
				t.Fatalf("step %d: a new entry holds %+v", step, entry)
			}
			if table.Len() != len(model)+1 {
				mayEvict := len(model) >= maxEntries && !hasExpiredEntry(model, now)
				maps.DeleteFunc(model, func(id uint64, entry modelEntry) bool {
					return shard.Find(id) == nil && (mayEvict || entry.expiry.IsExpired(now))
				})
			}
		}
		entry.Value, entry.Expiry.ExpiresAt = 1+random.Int64N(1000), ceilUnixSeconds(now+random.Int64N(200*second))
		model[id] = newModelEntry(entry)
		if table.Len() != len(model) || table.Len() > maxEntries {
			t.Fatalf("step %d: Len = %d, expected %d and at most %d", step, table.Len(), len(model), maxEntries)
		}
	}
	yielded := map[uint64]modelEntry{}
	for entry := range shard.All() {
		yielded[entry.id] = newModelEntry(entry)
	}
	if !maps.Equal(yielded, model) {
		t.Errorf("All yielded %v, expected %v", yielded, model)
	}
}

func TestShard_ShrinksAfterExpiry(t *testing.T) {
	shard, random := newTable(2000).GetShard(&backends.Key{}), rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		shard.Insert(random.Uint64(), testPolicy, 0).Expiry.ExpiresAt = 1
	}
	shard.Insert(random.Uint64(), testPolicy, sweepInterval)
	if shard.entryCount != 1 || len(shard.slots) > minSlotCount || shard.GetSweepTime() != sweepInterval {
		t.Errorf("%d entries in %d slots, swept at %d", shard.entryCount, len(shard.slots), shard.GetSweepTime())
	}
}

func TestLockShards_LocksEachShardOnceInOrder(t *testing.T) {
	table := newTable(8 * minShardCapacity)
	table.salt = 1<<48 + 1 // makes a key's first byte its shard index
	shards := table.GetShards()
	locked := table.LockShards([]backends.Op{{Key: backends.Key{5}}, {Key: backends.Key{2}}, {Key: backends.Key{5, 0, 1}}}, nil)
	if !slices.Equal(locked, []int{2, 5}) || shards[2].TryLock() || shards[5].TryLock() {
		t.Fatalf("locked %v, expected shards 2 and 5", locked)
	}
	table.UnlockShards(locked)
	if !shards[2].TryLock() || !shards[5].TryLock() {
		t.Error("a shard is still locked after UnlockShards")
	}
}

func TestEviction_IdleEntryStaysOldWhenInsertCountWraps(t *testing.T) {
	shard, random := newTable(100).GetShard(&backends.Key{}), rand.New(rand.NewPCG(7, 8))
	const idleID, idlePolicy = 1, 2
	shard.Insert(idleID, idlePolicy, 0).Expiry.ExpiresAt = 1
	for range 1<<16 + 10 {
		shard.Insert(random.Uint64(), testPolicy, 0).Expiry.ExpiresAt = 1
	}
	idle := shard.slots[shard.findSlot(idleID)]
	if age := shard.insertCount - idle.lastUse; idle.id != idleID || age < maxAge {
		t.Errorf("entry %d has age %d, expected entry %d and at least %d", idle.id, age, idleID, maxAge)
	}
}
