package engine

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
)

var actionNames = map[algorithms.Action]string{
	algorithms.Take: "take", algorithms.Check: "check", algorithms.ForceTake: "force", algorithms.Refund: "refund", algorithms.Reset: "reset",
}

// A recordingStore is a memory store that describes each call of Execute.
type recordingStore struct {
	Store
	calls []string
}

func (s *recordingStore) Execute(eval *Evaluation) error {
	var descriptions []string
	for _, op := range eval.Ops {
		descriptions = append(descriptions, fmt.Sprint(actionNames[op.Action], " ", op.Units, " ", op.Counter.Name))
	}
	s.calls = append(s.calls, strings.Join(descriptions, ", "))
	return s.Store.Execute(eval)
}

func (s *recordingStore) assertCalls(t *testing.T, expected ...string) {
	t.Helper()
	if !slices.Equal(s.calls, expected) {
		t.Errorf("calls = %q, expected %q", s.calls, expected)
	}
	s.calls = nil
}

func newTestEngine(t *testing.T) (*Engine, *recordingStore) {
	store := &recordingStore{Store: NewMemoryStore(memory.New())}
	e := New(Options{Blocks: GetMemoryBlockList(memory.New()), Store: store, OnInvalidLimit: func(_ *Policy, err error) { t.Error(err) }})
	t.Cleanup(e.Close)
	return e, store
}

func newTestPolicy(t *testing.T, config PolicyConfig, limits ...algorithms.Limit) *Policy {
	t.Helper()
	config.Name = "p"
	config.Limits = limits
	policy, err := NewPolicy(config, nil)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func reserveCost(t *testing.T, e *Engine, policy *Policy, cost int) *Evaluation {
	t.Helper()
	eval := &Evaluation{Context: t.Context()}
	e.AddCheck(eval, policy, []byte("key"), cost, Unscaled, WithPermit)
	if err := e.Reserve(eval); err != nil {
		t.Fatal(err)
	}
	return eval
}

func TestCommit_SendsAllCorrectionsInOneCall(t *testing.T) {
	e, store := newTestEngine(t)
	config := PolicyConfig{HasEstimatedCost: true, Lockout: time.Hour, MaxInFlight: 3}
	policy := newTestPolicy(t, config, algorithms.SlidingWindow(100, time.Minute))

	eval := reserveCost(t, e, policy, 30)
	store.assertCalls(t, "take 30 p:sw1m, check 1 p:lock, take 1 p:slots")
	eval.CorrectCost("", 10)
	e.Commit(eval, 200)
	store.assertCalls(t, "refund 1 p:slots, refund 20 p:sw1m, force 10 p:sw1m/settled")

	eval = reserveCost(t, e, policy, 30)
	store.calls = nil
	eval.CorrectCost("", 60)
	e.Commit(eval, 200)
	store.assertCalls(t, "refund 1 p:slots, force 30 p:sw1m, force 60 p:sw1m/settled", "take 1 p:lock")
}

func TestCommit_WithoutCorrectionMakesNoCall(t *testing.T) {
	e, store := newTestEngine(t)
	policy := newTestPolicy(t, PolicyConfig{HasEstimatedCost: true}, algorithms.FixedWindow(100, time.Minute))
	e.Commit(reserveCost(t, e, policy, 30), 200)
	store.assertCalls(t, "take 30 p:fw1m")
}

func TestCancel_RefundsLimitsAndPermit(t *testing.T) {
	e, store := newTestEngine(t)
	config := PolicyConfig{Lockout: time.Hour, MaxInFlight: 3}
	eval := reserveCost(t, e, newTestPolicy(t, config, algorithms.FixedWindow(5, time.Hour), algorithms.TokenBucket(5, time.Hour)), 5)
	store.calls = nil
	e.Cancel(eval)
	store.assertCalls(t, "refund 1 p:slots, refund 5 p:fw1h, refund 5 p:tb1h")
}

func TestResults_ReadingDoesNotChangeEvaluation(t *testing.T) {
	e, _ := newTestEngine(t)
	policy := newTestPolicy(t, PolicyConfig{Lockout: time.Hour, MaxInFlight: 1}, algorithms.SlidingLog(1, time.Minute))
	e.StartLockouts(reserveCost(t, e, policy, 1))

	eval := reserveCost(t, e, policy, 1)
	opsBefore := slices.Clone(eval.Ops)
	var result LimitResult
	eval.FindMostRestrictive(&result)
	eval.AppendResults(nil)
	eval.FindRetryRefusal(429)
	if !reflect.DeepEqual(eval.Ops, opsBefore) {
		t.Errorf("ops changed from %+v to %+v", opsBefore, eval.Ops)
	}
	if !result.IsRefused || result.Counter.Name != "p:sl1m" || result.RetryDelay < (59*time.Minute).Microseconds() {
		t.Errorf("result = %+v, expected the lockout's delay under the limit's counter", result)
	}
}

func TestLimitResult_IsMoreRestrictive(t *testing.T) {
	counter := backends.NewCounter("p", algorithms.FixedWindow(10, time.Hour))
	descending := []LimitResult{
		{Counter: counter, IsRefused: true, RetryDelay: InfiniteDelay, Remaining: 9},
		{Counter: counter, IsRefused: true, RetryDelay: 1},
		{Counter: counter, Remaining: 0},
		{Counter: counter, Remaining: 1, ResetAt: 9},
		{Counter: counter, Remaining: 1, ResetAt: 8},
		{},
	}
	for i := range descending {
		for j := range descending {
			if actual := descending[i].IsMoreRestrictive(&descending[j]); actual != (i < j) {
				t.Errorf("result %d IsMoreRestrictive(result %d) = %t", i, j, actual)
			}
		}
	}
}

func TestAggregateCheck_LargeLogBecomesSlidingWindow(t *testing.T) {
	e, _ := newTestEngine(t)
	policy := newTestPolicy(t, PolicyConfig{MaxInFlight: 2}, algorithms.SlidingLog(100_000, time.Hour))
	eval := &Evaluation{Context: t.Context()}
	e.AddCheck(eval, policy, []byte("a"), 1, Unscaled, WithPermit)
	e.AddAggregateCheck(eval, 0, []byte("b"), Scale8)
	e.AddAggregateCheck(eval, 0, []byte("c"), Scale64)
	var actual []string
	for _, op := range eval.Ops {
		actual = append(actual, fmt.Sprint(op.Counter.Name, " ", op.Counter.Limit.Capacity()))
	}
	expected := []string{"p:sl1h 100000", "p:slots 2", "p:sl1h 800000", "p:slots 16", "p:sw1h 6400000", "p:slots 128"}
	if !slices.Equal(actual, expected) {
		t.Errorf("counters = %q, expected %q", actual, expected)
	}
}

func TestLimitsFor_CacheIsBounded(t *testing.T) {
	e, _ := newTestEngine(t)
	count := 0
	policy := newTestPolicy(t, PolicyConfig{LimitsFor: func(context.Context, string) []algorithms.Limit {
		count++
		return []algorithms.Limit{algorithms.FixedWindow(count, time.Hour)}
	}}, algorithms.FixedWindow(0, time.Hour))
	for range 2 * maxCacheEntries {
		if reserveCost(t, e, policy, 1).IsRefused() {
			t.Fatalf("request %d was refused under a limit of %d", count, count)
		}
	}
	if actual := len(policy.limitCache.appendValues(nil)); actual > maxCacheEntries {
		t.Errorf("the cache has %d entries, expected at most %d", actual, maxCacheEntries)
	}
}

func TestPermits_RenewedBeforeRefundUntilReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, store := newTestEngine(t)
		eval := reserveCost(t, e, newTestPolicy(t, PolicyConfig{MaxInFlight: 1}), 1)
		synctest.Sleep(permitTTL / 2)
		e.Commit(eval, 200)
		synctest.Sleep(permitTTL)
		store.assertCalls(t, "take 1 p:slots", "force 1 p:slots", "refund 1 p:slots", "refund 1 p:slots")
	})
}

func TestKeyedQueue_PromotesWaitersInOrder(t *testing.T) {
	var queues keyedQueue
	key := queueKey{policy: "p"}
	first, second, third := queues.enqueueWaiter(key, 1), queues.enqueueWaiter(key, 2), queues.enqueueWaiter(key, 4)
	if units := queues.sumEarlierUnits(key, third); units != 3 || !isClosed(first.ready) {
		t.Errorf("%d units precede the third waiter, expected 3 and a ready head", units)
	}
	queues.removeWaiter(key, second)
	if isClosed(third.ready) {
		t.Error("the third waiter is ready before the head has left")
	}
	queues.removeWaiter(key, first)
	if !isClosed(third.ready) {
		t.Error("the new head is not ready")
	}
	queues.removeWaiter(key, third)
	if queues.hasWaiters(key) || len(queues.queues) != 0 {
		t.Errorf("queues = %v after every waiter has left", queues.queues)
	}
}

func TestTextArena_NeverOverwritesString(t *testing.T) {
	var arena TextArena
	var copies []string
	for length := range arenaChunkBytes {
		copies = append(copies, arena.CopyString(slices.Repeat([]byte{byte(length)}, length)))
	}
	for length, text := range copies {
		if text != string(slices.Repeat([]byte{byte(length)}, length)) {
			t.Fatalf("the string of length %d was overwritten", length)
		}
	}
}
