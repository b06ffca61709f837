package goredis

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// A batch is the decisions that share one round trip.
type batch struct {
	batcher *batcher
	// ctx and timeout are those of the first decision.
	ctx       context.Context
	timeout   time.Duration
	createdAt time.Time
	needsPing bool // see staleConnTracker

	// Once the batch is in flight, only its executor writes to ops.
	ops       []backends.Op
	decisions []decision
	// The initial storage of ops and decisions, so that one op needs no more.
	firstOp       [1]backends.Op
	firstDecision [1]decision

	// done is closed when the batch completes or expires, whichever is first.
	done chan struct{}
	// timeoutErr is set before done is closed, if the batch expired.
	timeoutErr error

	// The remaining fields are guarded by batcher.mu.
	deadline       time.Time
	dispatchedAt   time.Time
	extensionCount int
	// priorSuccessCount is batcher.successCount at createdAt.
	priorSuccessCount uint64
	isComplete        bool
}

// A decision is the ops of one caller: batch.ops[start:end].
type decision struct {
	start, end int
	err        error // written by the executor, and read once the batch is complete

	// The remaining fields are guarded by batcher.mu.
	isSent      bool
	isAbandoned bool // its caller has returned, so it must not be sent
	onReply     func([]backends.Op, error)
}

// getMaxDelay returns how long the batch may wait for one in flight, so that a
// distant server does not cost its callers two round trips.
func (b *batch) getMaxDelay() time.Duration {
	return min(b.timeout/8, 10*time.Millisecond)
}

func (b *batch) getFlushTime() time.Time { return b.createdAt.Add(b.getMaxDelay()) }

func (b *batch) getOps(index int) []backends.Op {
	return b.ops[b.decisions[index].start:b.decisions[index].end]
}

func (b *batch) listIndexes() []int {
	indexes := make([]int, len(b.decisions))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// getClientContext returns the context for go-redis. It has the caller's values
// if there is one caller. It is never canceled, so that a late reply is still
// read, and a connection that is slow to open is there for the next batch.
func (b *batch) getClientContext() context.Context {
	switch {
	case len(b.decisions) > 1:
		return context.Background()
	case b.ctx.Done() == nil:
		return b.ctx
	}
	return context.WithoutCancel(b.ctx)
}

// markSent records that the decisions at indexes are being written to a
// connection. It reports false, and marks none, if one of them is abandoned.
func (b *batch) markSent(indexes []int) bool {
	b.batcher.mu.Lock()
	defer b.batcher.mu.Unlock()
	if slices.ContainsFunc(indexes, b.isAbandoned) {
		return false
	}
	for _, index := range indexes {
		b.decisions[index].isSent = true
	}
	return true
}

// removeAbandoned fails the abandoned decisions among indexes, none of which has
// executed, and returns the others.
func (b *batch) removeAbandoned(indexes []int) []int {
	b.batcher.mu.Lock()
	defer b.batcher.mu.Unlock()
	return slices.DeleteFunc(indexes, func(index int) bool {
		b.decisions[index].isSent = false
		if !b.isAbandoned(index) {
			return false
		}
		b.decisions[index].err = errNotSent
		return true
	})
}

func (b *batch) isAbandoned(index int) bool {
	return b.timeoutErr != nil || b.decisions[index].isAbandoned
}

func (b *batch) setError(indexes []int, err error) {
	for _, index := range indexes {
		b.decisions[index].err = err
	}
}

// A pendingResult is a caller's handle on its decision.
type pendingResult struct {
	batch *batch
	index int
}

// waitForResults copies the decision's results into ops.
func (p pendingResult) waitForResults(ctx context.Context, ops []backends.Op) error {
	if canceled := ctx.Done(); canceled == nil {
		<-p.batch.done
	} else {
		select {
		case <-p.batch.done:
		case <-canceled:
			return p.abandonDecision(ctx.Err(), ops)
		}
	}
	if p.batch.timeoutErr != nil {
		return p.abandonDecision(p.batch.timeoutErr, ops)
	}
	return p.copyResults(ops)
}

func (p pendingResult) copyResults(ops []backends.Op) error {
	executed := p.batch.getOps(p.index)
	for i := range ops {
		ops[i].Result = executed[i].Result
	}
	return p.batch.decisions[p.index].err
}

// abandonDecision ends the wait with cause, unless the reply has just arrived.
func (p pendingResult) abandonDecision(cause error, ops []backends.Op) error {
	p.batch.batcher.mu.Lock()
	defer p.batch.batcher.mu.Unlock()
	d := &p.batch.decisions[p.index]
	if p.batch.isComplete && d.err != errNotSent { //nolint:errorlint // the executor stores it unwrapped
		return p.copyResults(ops)
	}
	d.isAbandoned = true
	if d.isSent {
		return &lateReply{p, cause}
	}
	return fmt.Errorf("goredis: the call was not sent to Redis: %w (%w)", cause, backends.ErrNotRun)
}

// A lateReply is the [backends.LateReply] of a decision that was abandoned after
// it was sent.
type lateReply struct {
	pendingResult
	cause error
}

func (r *lateReply) Error() string { return "goredis: no reply from Redis: " + r.cause.Error() }

func (r *lateReply) Unwrap() error { return r.cause }

// OnReply implements [backends.LateReply].
func (r *lateReply) OnReply(callback func(ops []backends.Op, err error)) {
	r.batch.batcher.mu.Lock()
	isComplete := r.batch.isComplete
	if !isComplete {
		r.batch.decisions[r.index].onReply = callback
	}
	r.batch.batcher.mu.Unlock()
	if isComplete {
		r.batch.deliverLateReply(r.index, callback)
	}
}

func (b *batch) deliverLateReply(index int, callback func([]backends.Op, error)) {
	callback(slices.Clone(b.getOps(index)), b.decisions[index].err)
}
