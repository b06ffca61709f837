package memory_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/heaptest"
)

const (
	defaultMaxKeys  = 1_000_000
	defaultMaxBytes = 512_000_000
)

// setKey sets key to a well-distributed value, without the cost of SHA-256.
func setKey(key *backends.Key, keyIndex int) {
	hash := uint64(keyIndex+1) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>32) * 0xbf58476d1ce4e5b9
	binary.LittleEndian.PutUint64(key[:], hash^hash>>29)
	binary.LittleEndian.PutUint64(key[8:], hash^hash>>31)
}

func measureLiveHeap() int64 {
	runtime.GC() // a sync.Pool retains its buffers for one cycle
	return heaptest.MeasureLiveHeap()
}

// A heapWorkload gives each of keyCount keys requestCount requests, spread
// evenly over the limit's window.
type heapWorkload struct {
	limit                  algorithms.Limit
	keyCount, requestCount int
	options                []memory.Option
}

type heapResult struct {
	// peakBytes is the largest of ten samples of the backend's live heap.
	peakBytes int64
	// retainedCount is the number of keys that still have all their usage.
	retainedCount int
}

func (w heapWorkload) measureHeap(t testing.TB) (result heapResult) {
	initialBytes, now := measureLiveHeap(), clock.NewManual(startTime)
	backend := memory.New(append(w.options, memory.Clock(now.Now))...)
	ops := []backends.Op{{Counter: newCounter(w.limit), Units: 1}}
	// The requests begin half an interval into a slice, and so span every slice.
	interval := (w.limit.Window() - time.Millisecond) / time.Duration(max(1, w.requestCount-1))
	now.Advance(interval / 2)
	requestIndex, sampleInterval := 0, w.keyCount*w.requestCount/10
	for round := range w.requestCount {
		if round > 0 {
			now.Advance(interval)
		}
		for keyIndex := range w.keyCount {
			setKey(&ops[0].Key, keyIndex)
			applyOps(t, backend, ops...)
			requestIndex++
			if requestIndex%sampleInterval == 0 {
				result.peakBytes = max(result.peakBytes, measureLiveHeap()-initialBytes)
			}
		}
	}
	ops[0].Action = algorithms.Check
	for keyIndex := range w.keyCount {
		setKey(&ops[0].Key, keyIndex)
		if applyOps(t, backend, ops...).Used == int64(w.requestCount) {
			result.retainedCount++
		}
	}
	return result
}

// BenchmarkHeap reports the live heap of a table, and fails above maxBytes.
func BenchmarkHeap(b *testing.B) {
	window, log := algorithms.SlidingWindow(100, time.Minute), algorithms.SlidingLog(1000, time.Hour)
	raisedMaxKeys := []memory.Option{memory.MaxKeys(10 * defaultMaxKeys)}
	for _, testCase := range []struct {
		name     string
		workload heapWorkload
		maxBytes int64
	}{
		{"SlidingWindow/keys=990k/one-slice", heapWorkload{window, 990_000, 1, nil}, 80e6},
		{"SlidingWindow/keys=990k/every-slice", heapWorkload{window, 990_000, 21, nil}, 400e6},
		{"SlidingWindow/keys=10M/one-slice", heapWorkload{window, 10_000_000, 1, nil}, 100e6},
		{"SlidingWindow/keys=10M/one-slice/MaxKeys=10M", heapWorkload{window, 10_000_000, 1, raisedMaxKeys}, defaultMaxBytes},
		{"SlidingWindow/keys=2M/every-slice/MaxKeys=10M", heapWorkload{window, 2_000_000, 21, raisedMaxKeys}, defaultMaxBytes},
		{"SlidingLog/keys=20k/full", heapWorkload{log, 20_000, 1000, nil}, defaultMaxBytes},
		{"SlidingLog/keys=200k/full", heapWorkload{log, 200_000, 1000, nil}, defaultMaxBytes},
	} {
		b.Run(testCase.name, func(b *testing.B) {
			var result heapResult
			for b.Loop() {
				result = testCase.workload.measureHeap(b)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(result.peakBytes)/1e6, "heap-MB")
			b.ReportMetric(float64(result.retainedCount), "retained-keys")
			if result.peakBytes > testCase.maxBytes {
				b.Errorf("the live heap reached %d bytes, expected at most %d", result.peakBytes, testCase.maxBytes)
			}
		})
	}
}

// BenchmarkInsertIntoFullTable inserts keys of the kind that fills the table.
func BenchmarkInsertIntoFullTable(b *testing.B) {
	for _, testCase := range []struct {
		name  string
		units int64
	}{{"partly-used", 1}, {"exhausted", 10}} {
		b.Run(testCase.name, func(b *testing.B) {
			now := clock.NewManual(startTime)
			backend, keyCount := memory.New(memory.Clock(now.Now)), 0
			ops := []backends.Op{{Counter: newCounter(algorithms.SlidingWindow(10, 24*time.Hour)), Units: testCase.units}}
			insertKey := func() {
				now.Advance(time.Millisecond)
				setKey(&ops[0].Key, keyCount)
				applyOps(b, backend, ops...)
				keyCount++
			}
			for keyCount < defaultMaxKeys*5/4 {
				insertKey()
			}
			for b.Loop() {
				insertKey()
			}
		})
	}
}

func BenchmarkApply(b *testing.B) {
	const keyCount = 10_000
	for _, shape := range []struct{ opCount, keysPerDecision int }{{1, 1}, {2, 1}, {3, 1}, {3, 3}} {
		b.Run(fmt.Sprintf("ops=%d/keys=%d", shape.opCount, shape.keysPerDecision), func(b *testing.B) {
			backend, ops := memory.New(), make([]backends.Op, shape.opCount)
			for i := range ops {
				ops[i] = backends.Op{Counter: newCounter(algorithms.SlidingWindow(1e9, time.Duration(i+1)*time.Hour)), Units: 1}
			}
			applyDecision := func(decisionIndex int) {
				for i := range ops {
					setKey(&ops[i].Key, decisionIndex%keyCount+i%shape.keysPerDecision*keyCount)
				}
				applyOps(b, backend, ops...)
			}
			for decisionIndex := range keyCount {
				applyDecision(decisionIndex)
			}
			b.ReportAllocs()
			for decisionIndex := 0; b.Loop(); decisionIndex++ {
				applyDecision(decisionIndex)
			}
		})
	}
}
