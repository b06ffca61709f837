package memory_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/backendtest"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/clock"
)

var startTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newCounter(limit algorithms.Limit) *backends.Counter {
	return backends.NewCounter("api:"+limit.ID(), limit)
}

func newTakeOp(key string, counter *backends.Counter, units int64) backends.Op {
	return backends.Op{Key: backends.HashKey([]byte(key)), Counter: counter, Units: units}
}

// applyOps executes ops as one decision, and returns the result of the first.
func applyOps(t testing.TB, backend *memory.Backend, ops ...backends.Op) algorithms.Result {
	if err := backend.Apply(context.Background(), time.Time{}, ops); err != nil {
		t.Error(err)
	}
	return ops[0].Result
}

func TestConformance(t *testing.T) {
	backendtest.Run(t, func(_ *testing.T, now func() time.Time) backends.Backend {
		return memory.New(memory.Clock(now))
	})
}

func TestApply_UsesSynctestClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, op := memory.New(), newTakeOp("alice", newCounter(algorithms.SlidingWindow(10, time.Hour)), 10)
		applyOps(t, backend, op)
		time.Sleep(time.Hour - time.Microsecond)
		beforeReset := applyOps(t, backend, op)
		time.Sleep(time.Microsecond)
		atReset := applyOps(t, backend, op)
		if beforeReset.Allowed || !atReset.Allowed || atReset.Now != time.Now().UnixMicro() {
			t.Errorf("1µs before the reset: %+v; at the reset: %+v", beforeReset, atReset)
		}
	})
}

func TestApply_SteadyStateDoesNotAllocate(t *testing.T) {
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(30, time.Minute),
		algorithms.SlidingLog(30, time.Minute),
		algorithms.SlidingWindow(30, time.Minute),
		algorithms.TokenBucket(30, time.Minute),
	} {
		now := clock.NewManual(startTime)
		backend, counter := memory.New(memory.Clock(now.Now)), newCounter(limit)
		ops := []backends.Op{newTakeOp("alice", counter, 1), newTakeOp("bob", counter, 1), newTakeOp("carol", counter, 1)}
		allocationCount := testing.AllocsPerRun(1, func() {
			for range 2000 {
				now.Advance(time.Second)
				applyOps(t, backend, ops[:1]...)
				applyOps(t, backend, ops[1:]...)
			}
		})
		if allocationCount != 0 {
			t.Errorf("%v: %v allocations, expected 0", limit, allocationCount)
		}
	}
}

func TestOptions_InvalidValuePanics(t *testing.T) {
	for expected, newOption := range map[string]func(){
		"MaxKeys(0)":    func() { memory.MaxKeys(0) },
		"MaxBytes(512)": func() { memory.MaxBytes(512) },
	} {
		t.Run(expected, func(t *testing.T) {
			defer func() {
				message := fmt.Sprint(recover())
				if !strings.Contains(message, expected) {
					t.Errorf("panic %q, expected it to contain %q", message, expected)
				}
			}()
			newOption()
		})
	}
}
