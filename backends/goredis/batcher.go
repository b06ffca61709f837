package goredis

import (
	"context"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	// maxBatchOps limits a script to about half a millisecond of Redis's time.
	maxBatchOps = 256
	// maxDecisionOps is the size of the largest batch, which has one decision.
	maxDecisionOps = 1 << 15

	// workerIdleTimeout is how long a worker waits for a batch before it exits.
	workerIdleTimeout = 50 * time.Millisecond

	// A timer that fires more than stallThreshold late shows that this process
	// was suspended or starved of CPU, and a reply may be waiting to be read. The
	// deadline is then extended, at most maxExtensionCount times.
	stallThreshold    = 2 * time.Millisecond
	maxExtensionCount = 3
)

// A batcher groups the decisions for one server into batches. Workers execute
// them, because a go-redis call can be interrupted only by closing its
// connection, and the caller must return at its deadline without losing the reply.
type batcher struct {
	backend    *Backend
	workerChan chan *batch     // received from by idle workers
	inline     *inlineExecutor // or nil
	conns      staleConnTracker
	denial     atomic.Pointer[aclDenial]

	mu            sync.Mutex
	queued        []*batch
	active        []*batch // in flight and not expired
	inFlightCount int      // expired or not
	// estimatedOpCount is about how many ops are pending when a batch completes.
	estimatedOpCount int
	successCount     uint64 // of batches that executed before their deadline
	isUnresponsive   bool   // from a timeout until the next reply
	isYielding       bool   // see flushAfterYield
	// roundTripTime follows a shorter sample immediately, and a longer one gradually.
	roundTripTime  time.Duration
	lastDispatchAt time.Time
	timer          *time.Timer
	timerDeadline  time.Time // zero if the timer is stopped
}

func newBatcher(backend *Backend) *batcher {
	return &batcher{backend: backend, workerChan: make(chan *batch)}
}

// applyDecision executes ops, on the caller's goroutine if possible.
func (q *batcher) applyDecision(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	result, next := q.enqueueDecision(ctx, deadline, ops)
	isInline := next == result.batch && q.inline != nil && q.inline.tryExecuteBatch(ctx, next)
	if !isInline {
		q.dispatchBatch(next)
	}
	return result.waitForResults(ctx, ops)
}

// submitDecision starts ops without blocking.
func (q *batcher) submitDecision(ctx context.Context, deadline time.Time, ops []backends.Op) pendingResult {
	result, next := q.enqueueDecision(ctx, deadline, ops)
	q.dispatchBatch(next)
	return result
}

// enqueueDecision adds ops to a queued batch. The caller must execute next, the
// batch that has become ready, unless it is nil.
func (q *batcher) enqueueDecision(ctx context.Context, deadline time.Time, ops []backends.Op) (_ pendingResult, next *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.getOrAddBatch(ctx, deadline, len(ops))
	result := pendingResult{b, len(b.decisions)}
	b.decisions = append(b.decisions, decision{start: len(b.ops), end: len(b.ops) + len(ops)})
	b.ops = append(b.ops, ops...)
	next = q.dequeueIfReady()
	if next != b && result.index == 0 {
		q.scheduleTimer(b.getFlushTime())
	}
	return result, next
}

// getOrAddBatch returns a queued batch with capacity for opCount more ops, and
// with nearly the same deadline.
func (q *batcher) getOrAddBatch(ctx context.Context, deadline time.Time, opCount int) *batch {
	for _, b := range slices.Backward(q.queued) {
		offset := deadline.Sub(b.deadline)
		if len(b.ops)+opCount <= maxBatchOps && offset > -time.Millisecond && offset <= b.getMaxDelay() {
			return b
		}
	}
	now := time.Now()
	b := &batch{
		batcher: q, ctx: ctx, done: make(chan struct{}), priorSuccessCount: q.successCount,
		createdAt: now, deadline: deadline, timeout: deadline.Sub(now),
	}
	b.ops, b.decisions = b.firstOp[:0], b.firstDecision[:0]
	if capacity := min(q.estimatedOpCount, q.getFlushThreshold()); capacity > 1 {
		b.ops, b.decisions = make([]backends.Op, 0, capacity), make([]decision, 0, capacity)
	}
	q.queued = append(q.queued, b)
	return b
}

// dispatchBatch passes b to a worker, unless it is nil.
func (q *batcher) dispatchBatch(b *batch) {
	if b == nil {
		return
	}
	select {
	case q.workerChan <- b:
	default:
		go q.runWorker(b)
	}
}

// runWorker executes b, and further batches until it is idle.
func (q *batcher) runWorker(b *batch) {
	executor := newExecutor(q)
	ticker := time.NewTicker(workerIdleTimeout)
	defer ticker.Stop()
	wasBusy := true
	for {
		for b != nil {
			isSuccess := executor.executeBatch(b)
			b = q.completeBatch(b, isSuccess)
			wasBusy = true
		}
		select {
		case b = <-q.workerChan:
		case <-ticker.C:
			if !wasBusy {
				return
			}
			wasBusy = false
		}
	}
}

// completeBatch delivers the results of b, and returns the next batch to
// execute, if any.
func (q *batcher) completeBatch(b *batch, isSuccess bool) *batch {
	q.mu.Lock()
	b.isComplete = true
	q.inFlightCount--
	q.isUnresponsive = q.isUnresponsive && !isSuccess
	q.estimatedOpCount = max(countOps(q.active)+countOps(q.queued), q.estimatedOpCount*7/8)
	index := slices.Index(q.active, b)
	if index >= 0 {
		q.active = slices.Delete(q.active, index, index+1)
		if isSuccess {
			q.successCount++
			q.recordRoundTrip(time.Since(b.dispatchedAt))
		}
	}
	next := q.dequeueIfReady()
	q.mu.Unlock()

	if index >= 0 {
		close(b.done)
	}
	for i := range b.decisions {
		if callback := b.decisions[i].onReply; callback != nil {
			b.deliverLateReply(i, callback)
		}
	}
	return next
}

func countOps(batches []*batch) (count int) {
	for _, b := range batches {
		count += len(b.ops)
	}
	return count
}

// scheduleTimer makes the timer fire no later than deadline. One timer serves
// every batch and is rarely reset, since a reset can cost a system call.
func (q *batcher) scheduleTimer(deadline time.Time) {
	switch {
	case !q.timerDeadline.IsZero() && !deadline.Before(q.timerDeadline):
		return
	case q.timer == nil:
		q.timer = time.AfterFunc(time.Until(deadline), q.handleTimer)
	default:
		q.timer.Reset(time.Until(deadline))
	}
	q.timerDeadline = deadline
}

// handleTimer expires the batches whose deadline has passed, and dispatches
// those whose flush time has.
func (q *batcher) handleTimer() {
	// A timer's goroutine runs ahead of the run queue, where a worker may be
	// waiting with a reply.
	runtime.Gosched()

	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.timerDeadline = time.Time{}
	expireIfDue := func(b *batch) bool { return q.expireIfDue(b, now) }
	q.active = slices.DeleteFunc(q.active, expireIfDue)
	q.queued = slices.DeleteFunc(q.queued, expireIfDue)
	for q.canDequeue() && (len(q.queued) > 1 || !now.Before(q.queued[0].getFlushTime())) {
		q.dispatchBatch(q.dequeueBatch())
	}
	q.dispatchBatch(q.dequeueIfReady())
	if len(q.queued) > 0 && now.Before(q.queued[0].getFlushTime()) {
		q.scheduleTimer(q.queued[0].getFlushTime())
	}
}

// expireIfDue releases the callers of b and reports true if its deadline has
// passed, and otherwise schedules the timer for it.
func (q *batcher) expireIfDue(b *batch, now time.Time) bool {
	if lateness := now.Sub(b.deadline); lateness > stallThreshold && b.extensionCount < maxExtensionCount {
		b.deadline = now.Add(min(lateness, b.timeout/4))
		b.extensionCount++
	}
	if now.Before(b.deadline) {
		q.scheduleTimer(b.deadline)
		return false
	}
	if q.successCount > b.priorSuccessCount {
		b.timeoutErr = errOverloaded
	} else {
		b.timeoutErr, q.isUnresponsive = os.ErrDeadlineExceeded, true
		q.backend.reloadClusterState(b.ops[0].Key)
	}
	close(b.done)
	return true
}
