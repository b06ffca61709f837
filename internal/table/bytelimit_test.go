package table

import (
	"math/rand/v2"
	"testing"

	"github.com/ratelimit/ratelimit/backends"
)

func sumBytes(table *Table[int64]) (byteCount int64) {
	for i := range table.shards {
		byteCount += int64(cap(table.shards[i].slots)) * table.entryBytes
		for entry := range table.shards[i].All() {
			byteCount += int64(entry.GetHeapBytes())
		}
	}
	return byteCount
}

func TestEnforceByteLimit_RandomOperations(t *testing.T) {
	const maxBytes, minCompactedBytes = 1_000_000, 300
	// A value is its own size in bytes.
	table := New(Config[int64]{
		MaxEntries: DefaultMaxEntries,
		MaxBytes:   maxBytes,
		GetUsage:   func(*int64) int64 { return 1 },
		Compact: func(size *int64) int {
			*size = min(*size, max(minCompactedBytes, *size*3/4))
			return int(*size)
		},
	})
	random, now, maxLen := rand.New(rand.NewPCG(5, 6)), int64(1000*second), 0
	for step := range 15_000 {
		now += random.Int64N(second / 50)
		id := random.Uint64N(8000) * 2
		shard := table.GetShard(&backends.Key{byte(id), byte(id >> 8)})
		entry := shard.Find(id)
		if entry == nil {
			entry = shard.Insert(id, uint16(1+id%3), now)
		}
		entry.Value, entry.Expiry.ExpiresAt = random.Int64N(1<<random.IntN(16)), ceilUnixSeconds(now+random.Int64N(200*second))
		shard.SetHeapBytes(entry, int(entry.Value))
		if random.IntN(10) == 0 {
			shard.Delete(id)
		}
		table.EnforceByteLimit(now)
		maxLen = max(maxLen, table.Len())
		if table.GetByteCount() > maxBytes || step%500 == 0 && table.GetByteCount() != sumBytes(table) {
			t.Fatalf("step %d: GetByteCount = %d, expected %d and at most %d", step, table.GetByteCount(), sumBytes(table), maxBytes)
		}
	}
	if maxLen < maxBytes/minCompactedBytes {
		t.Errorf("Len reached only %d: entries were evicted before they were compacted", maxLen)
	}
}
