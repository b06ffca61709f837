package memory_test

import (
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/clock"
)

// heapNoiseBytes allows for the allocations of the runtime and of the test. The
// tests that measure the heap must not run in parallel with others.
const heapNoiseBytes = 20_000

func TestMaxBytes_MergesLogsBeforeEvicting(t *testing.T) {
	const maxBytes, keyCount = 300_000, 300 // exact logs would take 940,000 bytes
	workload := heapWorkload{algorithms.SlidingLog(250, time.Hour), keyCount, 250, []memory.Option{memory.MaxBytes(maxBytes)}}
	result := workload.measureHeap(t)
	if result.peakBytes > maxBytes+heapNoiseBytes || result.retainedCount != keyCount {
		t.Errorf("%+v, expected at most %d bytes and %d keys", result, maxBytes, keyCount)
	}
}

func TestMaxBytes_EvictsWhatCannotBeMerged(t *testing.T) {
	const maxBytes = 500_000
	for name, testCase := range map[string]struct{ keyCount, requestCount, minRetainedCount int }{
		"one slice":   {20_000, 1, 4000},
		"every slice": {2500, 21, 900},
	} {
		workload := heapWorkload{algorithms.SlidingWindow(100, time.Minute), testCase.keyCount, testCase.requestCount, []memory.Option{memory.MaxBytes(maxBytes)}}
		result := workload.measureHeap(t)
		if result.peakBytes > maxBytes+heapNoiseBytes || result.retainedCount < testCase.minRetainedCount {
			t.Errorf("%s: %+v, expected at most %d bytes and at least %d keys", name, result, maxBytes, testCase.minRetainedCount)
		}
	}
}

func TestMaxBytes_ConcurrentLogsDoNotEvictAnotherPolicy(t *testing.T) {
	// The login policy has the most keys, and the other policy the most bytes.
	const maxBytes, loginKeyCount = 400_000, 1500
	now := clock.NewManual(startTime)
	backend := memory.New(memory.MaxBytes(maxBytes), memory.Clock(now.Now))
	loginOp := backends.Op{Counter: backends.NewCounter("login:sl1h", algorithms.SlidingLog(5, time.Hour)), Units: 1}
	for keyIndex := range loginKeyCount {
		setKey(&loginOp.Key, keyIndex)
		applyOps(t, backend, loginOp)
	}

	var group sync.WaitGroup
	for caller := range 4 {
		group.Go(func() {
			ops := []backends.Op{
				{Counter: newCounter(algorithms.SlidingLog(100, time.Hour)), Units: 1},
				{Counter: newCounter(algorithms.SlidingLog(100, 2*time.Hour)), Units: 1},
			}
			for i := range 300 * 16 {
				now.Advance(time.Millisecond)
				setKey(&ops[0].Key, i/16*4+caller)
				ops[1].Key = ops[0].Key
				applyOps(t, backend, ops...)
			}
		})
	}
	group.Wait()

	if logCount := backend.Len() - loginKeyCount; logCount > maxBytes/280 {
		t.Errorf("%d logs of over 280 bytes are retained in %d bytes", logCount, maxBytes)
	}
	loginOp.Action = algorithms.Check
	for keyIndex := range loginKeyCount {
		setKey(&loginOp.Key, keyIndex)
		result := applyOps(t, backend, loginOp)
		if result.Used != 1 {
			t.Fatalf("login key %d has Used = %d, expected 1", keyIndex, result.Used)
		}
	}
}
