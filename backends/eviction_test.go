//go:build linux || darwin

package backends_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/filelock"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/clock"
)

var (
	perSecond   = backends.NewCounter("api:second", algorithms.SlidingWindow(10, time.Second))
	perHour     = backends.NewCounter("api:hour", algorithms.SlidingWindow(10, time.Hour))
	otherPolicy = backends.NewCounter("other:hour", algorithms.SlidingWindow(10, time.Hour))
)

type boundedBackend interface {
	backends.Backend
	Len() int
}

// An evictionFixture is an empty backend that holds maxKeys keys.
type evictionFixture struct {
	*testing.T
	backend boundedBackend
	clock   *clock.Manual
	maxKeys int
	// maxLen is the documented maximum of backend.Len.
	maxLen int
}

// forEachBoundedBackend runs test on the memory and file backends, at each size.
func forEachBoundedBackend(t *testing.T, sizes []int, test func(f *evictionFixture)) {
	startTime := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, maxKeys := range sizes {
		t.Run(fmt.Sprint("memory/", maxKeys), func(t *testing.T) {
			now := clock.NewManual(startTime)
			test(&evictionFixture{t, memory.New(memory.MaxKeys(maxKeys), memory.Clock(now.Now)), now, maxKeys, maxKeys + maxKeys/10})
		})
		t.Run(fmt.Sprint("filelock/", maxKeys), func(t *testing.T) {
			now := clock.NewManual(startTime)
			backend, err := filelock.Open(filepath.Join(t.TempDir(), "counts"), filelock.MaxKeys(maxKeys), filelock.Clock(now.Now))
			if err != nil {
				t.Fatal(err)
			}
			defer backend.Close()
			test(&evictionFixture{t, backend, now, maxKeys, maxKeys + maxKeys/5})
		})
	}
}

// tableSizes gives each backend tables of one shard and of several.
var tableSizes = []int{10, 1000, 4500}

func newTakeOp(key string, counter *backends.Counter, units int64) backends.Op {
	return backends.Op{Key: backends.HashKey([]byte(key)), Counter: counter, Units: units}
}

// applyOps executes ops as one decision, and returns the result of the first.
func (f *evictionFixture) applyOps(ops ...backends.Op) algorithms.Result {
	if err := f.backend.Apply(context.Background(), time.Now().Add(time.Minute), ops); err != nil {
		f.Error(err)
	}
	return ops[0].Result
}

// A keySet is keyCount keys with the same usage.
type keySet struct {
	prefix   string
	keyCount int
	counter  *backends.Counter
	units    int64
}

func (f *evictionFixture) insertKeys(keys keySet) {
	for i := range keys.keyCount {
		f.applyOps(newTakeOp(keys.prefix+strconv.Itoa(i), keys.counter, keys.units))
	}
}

func (f *evictionFixture) assertRetainedCount(keys keySet, expected int) {
	f.Helper()
	retainedCount := 0
	for i := range keys.keyCount {
		if f.applyOps(newTakeOp(keys.prefix+strconv.Itoa(i), keys.counter, 0)).Used == keys.units {
			retainedCount++
		}
	}
	if retainedCount != expected {
		f.Errorf("%d of the %d %q keys are retained, expected %d", retainedCount, keys.keyCount, keys.prefix, expected)
	}
}

func (f *evictionFixture) assertRetained(keys keySet) {
	f.Helper()
	f.assertRetainedCount(keys, keys.keyCount)
}

func TestEviction_NoneUpToMaxKeysAmongExpiredKeys(t *testing.T) {
	forEachBoundedBackend(t, []int{1, 7, 2047, 2048, 9000}, func(f *evictionFixture) {
		for generation := range 3 {
			keys := keySet{fmt.Sprint("generation ", generation, " "), f.maxKeys, perSecond, 2}
			f.insertKeys(keys)
			f.assertRetained(keys)
			if f.backend.Len() < f.maxKeys || f.backend.Len() > f.maxLen {
				f.Errorf("Len = %d, expected %d to %d", f.backend.Len(), f.maxKeys, f.maxLen)
			}
			f.clock.Advance(time.Second)
		}
	})
}

func TestEviction_Order(t *testing.T) {
	order := []keySet{
		{"expired", 1, perSecond, 10},
		{"low usage", 1, perHour, 1},
		{"high usage", 1, perHour, 4},
		{"exhausted first", 1, perHour, 10},
		{"exhausted second", 1, perHour, 10},
	}
	for evictedCount := 1; evictedCount <= len(order); evictedCount++ {
		forEachBoundedBackend(t, []int{len(order)}, func(f *evictionFixture) {
			for _, i := range []int{3, 2, 4, 1, 0} {
				f.insertKeys(order[i])
				f.clock.Advance(time.Second)
			}
			newKeys := keySet{"new", evictedCount, perHour, 10}
			f.insertKeys(newKeys)
			f.assertRetained(newKeys)
			for _, keys := range order[:evictedCount] {
				f.assertRetainedCount(keys, 0)
			}
			for _, keys := range order[evictedCount:] {
				f.assertRetained(keys)
			}
		})
	}
}

func TestEviction_PartlyUsedKeysDoNotEvictExhaustedKeys(t *testing.T) {
	forEachBoundedBackend(t, tableSizes, func(f *evictionFixture) {
		exhausted := keySet{"exhausted", f.maxKeys - 1, perHour, 10}
		f.insertKeys(exhausted)
		for i := range 2 * f.maxKeys {
			newKey := keySet{fmt.Sprint("new ", i, " "), 1, perHour, 1}
			f.insertKeys(newKey)
			f.assertRetained(newKey)
		}
		f.assertRetained(exhausted)
	})
}

func TestEviction_LowUsageBeforeHighUsage(t *testing.T) {
	forEachBoundedBackend(t, tableSizes, func(f *evictionFixture) {
		highUsage := keySet{"high usage", f.maxKeys / 2, perHour, 4}
		f.insertKeys(highUsage)
		f.insertKeys(keySet{"low usage", 3 * f.maxKeys, perHour, 1})
		f.assertRetained(highUsage)
	})
}

func TestEviction_RecentlyUsedKeyIsProtected(t *testing.T) {
	for name, testCase := range map[string]struct{ activeUnits, newUnits int64 }{
		"partly used among exhausted":    {1, 10},
		"partly used among higher usage": {1, 8},
		"earliest expiry of exhausted":   {10, 10},
	} {
		t.Run(name, func(t *testing.T) {
			forEachBoundedBackend(t, []int{1000}, func(f *evictionFixture) {
				active := keySet{"active", 5, perHour, testCase.activeUnits}
				f.insertKeys(active)
				for round := range 30 {
					f.clock.Advance(time.Second)
					f.insertKeys(keySet{fmt.Sprint("round ", round, " "), f.maxKeys / 10, perHour, testCase.newUnits})
					f.assertRetained(active)
				}
			})
		})
	}
}

func TestEviction_OnePolicyDoesNotEvictAnother(t *testing.T) {
	forEachBoundedBackend(t, tableSizes, func(f *evictionFixture) {
		idle := keySet{"idle", f.maxKeys / 2, otherPolicy, 1}
		f.insertKeys(idle)
		f.insertKeys(keySet{"exhausted", f.maxKeys, perHour, 10})
		f.insertKeys(keySet{"partly used", f.maxKeys, perHour, 4})
		f.assertRetained(idle)
	})
}

func TestEviction_PolicyGrowsInTableFilledByAnother(t *testing.T) {
	forEachBoundedBackend(t, tableSizes, func(f *evictionFixture) {
		f.insertKeys(keySet{"exhausted", f.maxLen, perHour, 10})
		later := keySet{"later", f.maxKeys / 4, otherPolicy, 1}
		f.insertKeys(later)
		f.assertRetained(later)
	})
}

func TestEviction_TableOfExhaustedKeysAcceptsEveryKey(t *testing.T) {
	forEachBoundedBackend(t, tableSizes, func(f *evictionFixture) {
		for i := range 2 * f.maxKeys {
			op := newTakeOp(strconv.Itoa(i), perHour, 10)
			first, second := f.applyOps(op), f.applyOps(op)
			if !first.Allowed || second.Allowed {
				f.Fatalf("key %d was not admitted exactly once", i)
			}
			if f.backend.Len() > f.maxLen {
				f.Fatalf("Len = %d, expected at most %d", f.backend.Len(), f.maxLen)
			}
		}
	})
}

func TestEviction_KeyExhaustedBySameDecisionIsRetained(t *testing.T) {
	forEachBoundedBackend(t, []int{2}, func(f *evictionFixture) {
		highUsage := keySet{"high", 1, perHour, 4}
		f.insertKeys(keySet{"low", 1, perHour, 1})
		f.insertKeys(highUsage)
		f.applyOps(newTakeOp("new0", perHour, 2), newTakeOp("low0", perHour, 9))
		f.assertRetained(keySet{"low", 1, perHour, 10})
		f.assertRetained(keySet{"new", 1, perHour, 2})
		f.assertRetainedCount(highUsage, 0)
	})
}

func TestEviction_ConcurrentInsertionsRetainExhaustedKeys(t *testing.T) {
	forEachBoundedBackend(t, []int{4500}, func(f *evictionFixture) {
		exhausted := keySet{"exhausted", 1000, perHour, 10}
		f.insertKeys(exhausted)
		var group sync.WaitGroup
		for caller := range 4 {
			group.Go(func() {
				for i := range 2000 {
					key := fmt.Sprint(caller, " ", i)
					f.applyOps(newTakeOp(key, perHour, 1), newTakeOp(key+" second", perHour, 1))
				}
			})
		}
		group.Wait()
		f.assertRetained(exhausted)
	})
}

func TestLen_KeyWithoutUsageHasNoEntry(t *testing.T) {
	forEachBoundedBackend(t, []int{10}, func(f *evictionFixture) {
		f.applyOps(newTakeOp("zero cost", perHour, 0))
		f.applyOps(newTakeOp("refused", perHour, 11), newTakeOp("within its limit", perHour, 1))
		op := newTakeOp("reset", perHour, 1)
		f.applyOps(op)
		op.Action = algorithms.Reset
		f.applyOps(op)
		if f.backend.Len() != 0 {
			f.Errorf("Len = %d, expected 0", f.backend.Len())
		}
	})
}
