package goredis

import (
	"runtime"
	"slices"
	"time"
)

const (
	// Up to this estimatedOpCount, no op waits for others.
	maxUnbatchedOps = 2
	// If a round trip is shorter than maxLocalRoundTrip, a batch of fewer than
	// minOverlappedOps costs more in system calls than it gains by overlapping
	// with another.
	maxLocalRoundTrip = time.Millisecond
	minOverlappedOps  = 32
)

// getFlushThreshold returns the op count at which a queued batch is sent while
// another is in flight. It is usually half of estimatedOpCount: Redis then
// executes one half of the callers' ops while this process handles the other.
func (q *batcher) getFlushThreshold() int {
	if q.estimatedOpCount <= maxUnbatchedOps {
		return 1
	}
	threshold := (q.estimatedOpCount + 1) / 2
	if q.roundTripTime < maxLocalRoundTrip {
		threshold = max(threshold, minOverlappedOps)
	}
	return min(threshold, maxBatchOps)
}

func (q *batcher) recordRoundTrip(sample time.Duration) {
	if q.roundTripTime > 0 {
		sample = min(sample, 2*q.roundTripTime)
	}
	q.roundTripTime = sample
}

// dequeueIfReady returns the first queued batch, unless it should wait for more ops.
func (q *batcher) dequeueIfReady() *batch {
	if !q.canDequeue() {
		return nil
	}
	opCount, isIdle := len(q.queued[0].ops), len(q.active) == 0
	if len(q.queued) > 1 || opCount >= q.getFlushThreshold() || isIdle && opCount >= q.estimatedOpCount {
		return q.dequeueBatch()
	}
	if isIdle && !q.isYielding {
		q.isYielding = true
		go q.flushAfterYield()
	}
	return nil
}

// flushAfterYield lets the callers that are runnable join the queued batch, and
// then sends it if none is in flight.
func (q *batcher) flushAfterYield() {
	runtime.Gosched()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isYielding = false
	if len(q.active) == 0 && q.canDequeue() {
		q.dispatchBatch(q.dequeueBatch())
	}
}

// canDequeue reports whether a batch is queued and the budget has a connection for it.
func (q *batcher) canDequeue() bool {
	budget := &q.backend.budget
	if len(q.queued) == 0 || len(q.active) >= budget.maxActive || q.inFlightCount >= budget.maxInFlight {
		return false
	}
	isRateLimited := q.isUnresponsive && q.inFlightCount >= budget.maxActive
	return !isRateLimited || time.Since(q.lastDispatchAt) >= budget.reserveInterval
}

// dequeueBatch returns the first queued batch, and counts it as in flight.
func (q *batcher) dequeueBatch() *batch {
	b := q.queued[0]
	q.queued = slices.Delete(q.queued, 0, 1)
	q.active = append(q.active, b)
	if q.backend.usesTLS {
		wasIdle := q.conns.recordUse(b, q.inFlightCount)
		b.needsPing = wasIdle && q.roundTripTime < b.timeout/4
	}
	q.inFlightCount++
	b.dispatchedAt = time.Now()
	q.lastDispatchAt = b.dispatchedAt
	q.scheduleTimer(b.deadline)
	return b
}
