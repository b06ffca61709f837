package remote

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
)

// A faultyBackend is a memory backend that can reject every call.
type faultyBackend struct {
	*memory.Backend
	isDown atomic.Bool
}

func (b *faultyBackend) Apply(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	if b.isDown.Load() {
		return backends.ErrNotRun
	}
	return b.Backend.Apply(ctx, deadline, ops)
}

func newTestClient(t *testing.T) (*Client, *faultyBackend) {
	backend := &faultyBackend{Backend: memory.New()}
	client := New(Options{Backend: backend, Timeout: 100 * time.Millisecond, OnOutage: func(string, error) {}})
	t.Cleanup(client.Close)
	return client, backend
}

func newTestOp(counter *backends.Counter, keyIndex int, action algorithms.Action) []backends.Op {
	return []backends.Op{{Key: backends.HashKey(strconv.AppendInt(nil, int64(keyIndex), 10)), Counter: counter, Action: action, Units: 1}}
}

// applyWithFallback runs ops on the backend, or else locally.
func applyWithFallback(c *Client, ops []backends.Op) {
	call := c.NewCall(context.Background(), c.options.Timeout)
	defer c.FinishCall(&call)
	if !c.IsDown(ops[0].Key) {
		if failures := c.ExecuteOps(&call, ops); failures == nil {
			return
		}
	}
	c.EvaluateLocally(&call, ops, []Policy{{}}, []*Write{nil}, false)
}

func TestWriteBack_WritesOfOneKeyAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, backend := newTestClient(t)
		counter := backends.NewCounter("api:sl1m", algorithms.SlidingLog(100_000, time.Minute))
		countWrites := func() (count int) {
			client.updateAllEntries(func(slot *cacheSlot) { count += len(slot.Value.local.writes) })
			return count
		}
		backend.isDown.Store(true)
		for range 3000 {
			applyWithFallback(client, newTestOp(counter, 0, algorithms.Take))
			time.Sleep(50 * time.Millisecond)
		}
		if count := countWrites(); count > 21 {
			t.Errorf("%d pending charges, expected at most one for each slice", count)
		}
		for i := range int64(maxWritesPerState + 10) {
			refund := newTestOp(counter, 0, algorithms.Refund)
			refund[0].ChargeResetAt = time.Now().Add(time.Second).UnixMicro() + i
			applyWithFallback(client, refund)
		}
		if count := countWrites(); count != maxWritesPerState {
			t.Errorf("%d pending writes, expected %d", count, maxWritesPerState)
		}
	})
}

func TestCache_CompactionKeepsUsageAndPendingWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, backend := newTestClient(t)
		counter := backends.NewCounter("api:sl1m", algorithms.SlidingLog(10, time.Minute))
		for i := range 10 {
			backend.isDown.Store(i >= 5)
			applyWithFallback(client, newTestOp(counter, 0, algorithms.Take))
			time.Sleep(4 * time.Second)
		}
		client.updateAllEntries(func(slot *cacheSlot) {
			before := slot.Value.getHeapBytes()
			after := slot.Value.compact()
			if after >= before {
				t.Errorf("compaction changed %d bytes to %d", before, after)
			}
		})
		for _, isDown := range []bool{true, false} {
			backend.isDown.Store(isDown)
			synctest.Sleep(time.Second)
			ops := newTestOp(counter, 0, algorithms.Check)
			applyWithFallback(client, ops)
			if ops[0].Result.Used != 10 {
				t.Errorf("isDown %v: usage %d, expected 10", isDown, ops[0].Result.Used)
			}
		}
	})
}

type recordingTask struct {
	counter     *backends.Counter
	resultCount atomic.Int32
}

func (r *recordingTask) AppendOps(ops []backends.Op) []backends.Op {
	return append(ops, newTestOp(r.counter, 0, algorithms.Take)...)
}

func (r *recordingTask) HandleResults(ops []backends.Op) {
	if len(ops) == 1 && ops[0].Result.Used == 1 {
		r.resultCount.Add(1)
	}
}

func TestHeartbeat_TaskGetsOnlyExecutedResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, backend := newTestClient(t)
		task := &recordingTask{counter: backends.NewCounter("task:fw1h", algorithms.FixedWindow(1, time.Hour))}
		client.AddHeartbeatTask(task)
		client.RecordDecision()
		synctest.Sleep(2500 * time.Millisecond)
		backend.isDown.Store(true)
		synctest.Sleep(5 * time.Second)
		if count := task.resultCount.Load(); count != 3 {
			t.Errorf("the task got %d results, expected 3", count)
		}
	})
}

func TestOvertakenWrites_DetectedAfterLocalStateIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 10
		client, backend := newTestClient(t)
		counter := backends.NewCounter("api:sw1h", algorithms.SlidingWindow(limit, time.Hour))
		backend.isDown.Store(true)
		for range limit {
			applyWithFallback(client, newTestOp(counter, 0, algorithms.Take))
		}
		// This op executes before the write-back, and its caller resumes only after a later request.
		delayed := newTestOp(counter, 0, algorithms.Take)
		if err := backend.Backend.Apply(t.Context(), time.Time{}, delayed); err != nil {
			t.Fatal(err)
		}
		backend.isDown.Store(false)
		synctest.Sleep(time.Second)
		applyWithFallback(client, newTestOp(counter, 0, algorithms.Take))
		if !client.hasOvertakenWrites(delayed) {
			t.Errorf("an op with the result %+v stays admitted beside %d local admissions, expected it to be discarded", delayed[0].Result, limit)
		}
	})
}
