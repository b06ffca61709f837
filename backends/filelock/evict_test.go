//go:build linux || darwin

package filelock

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/clock"
)

func TestEvictionHint_IsIndependentOfStateSize(t *testing.T) {
	now, counter := clock.NewManual(startTime), newCounter(algorithms.SlidingLog(100, time.Hour))
	b := openWithClock(t, now.Now, newPath(t), MaxKeys(1))
	// The state grows by 2 bytes a request: over the hint's bytes in the record,
	// and then into the overflow area.
	for used := int64(1); used <= 30; used++ {
		now.Advance(time.Microsecond)
		applyOps(t, b, newTakeOp("alice", counter, 1))
		policyHash, age := b.table.readEvictionHint(0)
		if policyHash != counter.GetPolicyHash() || age != 0 {
			t.Fatalf("state of %d bytes: policy %d and age %d, expected %d and 0", b.table.getRecord(0).getStateSize(), policyHash, age, counter.GetPolicyHash())
		}
		assertUsage(t, b, "alice", counter, used)
	}
}

func TestEvictionHint_IsAbsentInFormat1Fixture(t *testing.T) {
	b := openBackend(t, newFile(t, readFile(t, fixturePath)))
	for i, tag := range b.table.tags {
		policyHash, age := b.table.readEvictionHint(slotIndex(i))
		if tag != 0 && (policyHash != 0 || age != math.MaxUint32) {
			t.Errorf("slot %d has policy %d and age %d, expected no hint", i, policyHash, age)
		}
	}
}

func TestEviction_RecordsWithoutHintsKeepUsageOrder(t *testing.T) {
	const keyCount = 300
	counter := newCounter(algorithms.SlidingWindow(5, time.Hour))
	b := openWithClock(t, clock.NewManual(startTime).Now, newPath(t), MaxKeys(keyCount))
	// A tenth of the keys are exhausted.
	getUsage := func(keyIndex int) int64 { return 1 + 4*int64(keyIndex%10/9) }
	for i := range keyCount {
		applyOps(t, b, newTakeOp(strconv.Itoa(i), counter, getUsage(i)))
	}
	for i := range b.table.tags {
		clear(b.table.getHintBytes(slotIndex(i)))
	}
	for i := range 3 * keyCount {
		applyOps(t, b, newTakeOp("new "+strconv.Itoa(i), counter, 1))
		assertUsage(t, b, "new "+strconv.Itoa(i), counter, 1)
	}
	for i := 9; i < keyCount; i += 10 {
		assertUsage(t, b, strconv.Itoa(i), counter, getUsage(i))
	}
}

// BenchmarkInsertIntoFullTable inserts keys of the kind that fills the table.
func BenchmarkInsertIntoFullTable(b *testing.B) {
	for name, limit := range map[string]algorithms.Limit{
		"partly-used": algorithms.SlidingWindow(1e9, day),
		"exhausted":   algorithms.SlidingWindow(1, day),
	} {
		b.Run(name, func(b *testing.B) {
			backend := openBackend(b, newPath(b))
			runApplyBenchmark(b, backend, populateKeys(b, backend, limit, 500_000))
		})
	}
}
