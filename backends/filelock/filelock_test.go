//go:build linux || darwin

package filelock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/backendtest"
	"github.com/ratelimit/ratelimit/internal/clock"
)

const day = 24 * time.Hour

var startTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "counts") }

func openBackend(t testing.TB, path string, opts ...Option) *Backend {
	t.Helper()
	b, err := Open(path, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

func openWithClock(t testing.TB, now func() time.Time, path string, opts ...Option) *Backend {
	t.Helper()
	return openBackend(t, path, append(opts, Clock(now))...)
}

func newCounter(limit algorithms.Limit) *backends.Counter {
	return backends.NewCounter("api:"+limit.ID(), limit)
}

func newTakeOp(key string, counter *backends.Counter, units int64) backends.Op {
	return backends.Op{Key: backends.HashKey([]byte(key)), Counter: counter, Units: units}
}

// tryApply executes ops as one decision, and returns the result of the first.
func tryApply(b *Backend, ops ...backends.Op) (algorithms.Result, error) {
	err := b.Apply(context.Background(), time.Now().Add(time.Minute), ops)
	return ops[0].Result, err
}

func applyOps(t testing.TB, b *Backend, ops ...backends.Op) algorithms.Result {
	t.Helper()
	result, err := tryApply(b, ops...)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func assertUsage(t *testing.T, b *Backend, key string, counter *backends.Counter, expected int64) {
	t.Helper()
	if actual := applyOps(t, b, newTakeOp(key, counter, 0)).Used; actual != expected {
		t.Fatalf("key %q has used %d of %v, expected %d", key, actual, counter.Limit, expected)
	}
}

func TestConformance(t *testing.T) {
	backendtest.Run(t, func(t *testing.T, now func() time.Time) backends.Backend {
		return openWithClock(t, now, newPath(t), MaxKeys(3000))
	})
}

func TestApply_UsesWallTime(t *testing.T) {
	b := openBackend(t, newPath(t), MaxKeys(1))
	before := time.Now().UnixMicro()
	now := applyOps(t, b, newTakeOp("alice", newCounter(algorithms.SlidingLog(1, day)), 1)).Now
	if after := time.Now().UnixMicro(); now < before || now > after {
		t.Errorf("Now = %d, expected %d to %d", now, before, after)
	}
}

func TestApply_TwoInstancesInOneProcessAreExact(t *testing.T) {
	path, counter := newPath(t), newCounter(algorithms.SlidingWindow(20_000, day))
	instances := []*Backend{openBackend(t, path, MaxKeys(10)), openBackend(t, path)}
	var admitted atomic.Int64
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			for range 3000 {
				result, err := tryApply(instances[i%2], newTakeOp("alice", counter, 1))
				if err != nil {
					t.Error(err)
				} else if result.Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	group.Wait()
	if admitted.Load() != 20_000 {
		t.Errorf("%d admitted, expected 20000", admitted.Load())
	}
}

func TestClose_UnderLoadFailsLaterCalls(t *testing.T) {
	b, counter := openBackend(t, newPath(t), MaxKeys(10)), newCounter(algorithms.TokenBucket(5, day))
	var running, done sync.WaitGroup
	for range 4 {
		running.Add(1)
		done.Go(func() {
			_, err := tryApply(b, newTakeOp("alice", counter, 1))
			running.Done()
			for err == nil {
				_, err = tryApply(b, newTakeOp("alice", counter, 1))
			}
			if !errors.Is(err, os.ErrClosed) || !errors.Is(err, backends.ErrNotRun) {
				t.Errorf("error %v, expected ErrClosed and ErrNotRun", err)
			}
		})
	}
	running.Wait()
	if err := b.Close(); err != nil {
		t.Error(err)
	}
	done.Wait()
	if b.Len() != 0 {
		t.Errorf("Len = %d after Close", b.Len())
	}
}

func TestApply_CanceledContextIsNotCharged(t *testing.T) {
	b, counter := openBackend(t, newPath(t), MaxKeys(1)), newCounter(algorithms.SlidingWindow(5, day))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := b.Apply(ctx, time.Now().Add(time.Minute), []backends.Op{newTakeOp("alice", counter, 1)})
	if !errors.Is(err, context.Canceled) || !errors.Is(err, backends.ErrNotRun) {
		t.Errorf("error %v, expected context.Canceled and ErrNotRun", err)
	}
	assertUsage(t, b, "alice", counter, 0)
}

func TestValidate_RejectsOversizedStates(t *testing.T) {
	b := openBackend(t, newPath(t), MaxKeys(1))
	for limit, valid := range map[algorithms.Limit]bool{
		algorithms.SlidingWindow(min(1e12, math.MaxInt), 366*day):            true,
		algorithms.TokenBucket(min(1e12, math.MaxInt), 366*day):              true,
		algorithms.FixedWindow(min(1e12, math.MaxInt), 366*day):              true,
		algorithms.SlidingWindow(min(1e12, math.MaxInt), 366*day).Slices(53): true,
		algorithms.SlidingWindow(1000, time.Minute).Slices(1000):             false,
		algorithms.SlidingLog(100, 50*day):                                   true,
		algorithms.SlidingLog(87, 366*day):                                   true,
		algorithms.SlidingLog(127, time.Minute):                              true,
		algorithms.SlidingLog(128, time.Minute):                              false,
		algorithms.SlidingLog(1e6, time.Minute):                              false,
	} {
		if err := b.Validate(limit); (err == nil) != valid || err != nil && !strings.Contains(err.Error(), "SlidingWindow") {
			t.Errorf("Validate(%v) = %v; expected valid = %t, and any error to suggest SlidingWindow", limit, err, valid)
		}
	}
}

func TestApply_OverageBeyondSlotSizeIsRetained(t *testing.T) {
	now := clock.NewManual(startTime)
	b, counter := openWithClock(t, now.Now, newPath(t), MaxKeys(1)), newCounter(algorithms.SlidingLog(100, time.Hour))
	forceOp := newTakeOp("alice", counter, 1)
	forceOp.Action = algorithms.ForceTake
	const forcedCount = 1000
	for range forcedCount {
		now.Advance(3 * time.Second)
		applyOps(t, b, forceOp)
	}
	assertUsage(t, b, "alice", counter, forcedCount)
	for expired := int64(1); expired <= forcedCount; expired++ {
		now.Set(startTime.Add(time.Hour + time.Duration(expired)*3*time.Second))
		used, exact := applyOps(t, b, newTakeOp("alice", counter, 0)).Used, forcedCount-expired
		if used < exact || exact <= 100 && used != exact {
			t.Fatalf("Used = %d, and an unbounded log has %d", used, exact)
		}
	}
}

func TestApply_SteadyStateDoesNotAllocate(t *testing.T) {
	now := clock.NewManual(startTime)
	b := openWithClock(t, now.Now, newPath(t), MaxKeys(10))
	windowOp, bucketOp := newTakeOp("alice", newCounter(algorithms.SlidingWindow(1000, time.Minute)), 1), newTakeOp("bob", newCounter(algorithms.TokenBucket(5, time.Second)), 1)
	applyBatch := func() {
		for range 100 {
			now.Advance(time.Second)
			applyOps(t, b, windowOp, bucketOp)
			applyOps(t, b, bucketOp)
		}
	}
	if allocs := testing.AllocsPerRun(1, applyBatch); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

// populateKeys returns an op for each of keyCount keys, after it has inserted them.
func populateKeys(tb testing.TB, b *Backend, limit algorithms.Limit, keyCount int) []backends.Op {
	ops, counter := make([]backends.Op, keyCount), newCounter(limit)
	for i := range ops {
		ops[i] = newTakeOp(strconv.Itoa(i), counter, 1)
		applyOps(tb, b, ops[i])
	}
	return ops
}

func BenchmarkApply_SingleCaller(b *testing.B) {
	for _, keyCount := range []int{1, 1000, 100_000} {
		b.Run(fmt.Sprint("keys=", keyCount), func(b *testing.B) {
			backend := openBackend(b, newPath(b))
			runApplyBenchmark(b, backend, populateKeys(b, backend, algorithms.SlidingWindow(1e9, time.Minute), keyCount))
		})
	}
	b.Run("every slice in use", func(b *testing.B) {
		backend := openBackend(b, newPath(b))
		runApplyBenchmark(b, backend, populateKeys(b, backend, algorithms.SlidingWindow(1e9, 20*time.Millisecond), 1))
	})
}

func runApplyBenchmark(b *testing.B, backend *Backend, ops []backends.Op) {
	deadline := time.Now().Add(time.Hour)
	b.ReportAllocs()
	for i := 0; b.Loop(); i = (i + 1) % len(ops) {
		if err := backend.Apply(b.Context(), deadline, ops[i:i+1]); err != nil {
			b.Fatal(err)
		}
	}
}
