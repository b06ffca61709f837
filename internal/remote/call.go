package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

var errNoTimeLeft = fmt.Errorf("%w: %w", os.ErrDeadlineExceeded, backends.ErrNotRun)

// A Call is the round trips of one decision, which share one timeout. It must be
// passed to [Client.FinishCall].
type Call struct {
	ctx       context.Context
	timeout   time.Duration
	startedAt int64
	deadline  time.Time // set by the first round trip
	// indeterminate holds the ops that failed and may have executed.
	indeterminate indeterminateOps
	// lostShards holds the shards whose data loss this call was the first to detect.
	lostShards []string
	// hasFailed is set once the backend has failed the call, or could not be called.
	hasFailed bool
}

// An indeterminateOp was sent, and got no reply in time.
type indeterminateOp struct {
	stateID uint64
	action  algorithms.Action
	sentAt  int64
	reply   backends.LateReply // or nil
	// write is what the caller was told took effect, or nil for nothing.
	write *Write
	// releaseHold is nil unless the op is a late Take.
	releaseHold func()
}

// NewCall returns a call that waits for the backend for at most timeout.
func (c *Client) NewCall(ctx context.Context, timeout time.Duration) Call {
	return Call{ctx: ctx, timeout: timeout, startedAt: c.clock.Now()}
}

// FinishCall has late replies reconciled from now on, since the caller's result is final.
func (c *Client) FinishCall(call *Call) {
	for i, op := range call.indeterminate {
		hasSameReply := func(other indeterminateOp) bool { return other.reply == op.reply }
		if op.reply != nil && !slices.ContainsFunc(call.indeterminate[:i], hasSameReply) {
			c.registerLateReply(op.reply, call.indeterminate)
		}
	}
}

// GetWaitTime returns how long call has waited for the backend.
func (call *Call) GetWaitTime() time.Duration {
	if call.deadline.IsZero() {
		return 0
	}
	return call.timeout - time.Until(call.deadline)
}

func (c *Client) registerLateReply(reply backends.LateReply, sent indeterminateOps) {
	reply.OnReply(func(ops []backends.Op, err error) {
		for i := range ops {
			op := &ops[i]
			index := slices.IndexFunc(sent, func(s indeterminateOp) bool { return s.reply == reply && s.stateID == op.StateID() })
			if index < 0 {
				continue
			}
			write := sent[index].write
			if write == nil {
				write = new(Write) // no units, so a charge is rolled back
			}
			c.completeWrite(op, write, outcome{err: err, isCharged: wasCharged(ops, op), sentAt: sent[index].sentAt, receivedAt: c.clock.Now()})
			if release := sent[index].releaseHold; release != nil {
				release()
			}
		}
	})
}

type indeterminateOps []indeterminateOp

// findOp returns the record of an op that did the work of op, or nil.
func (ops indeterminateOps) findOp(op *backends.Op) *indeterminateOp {
	for i := range ops {
		if sent := &ops[i]; sent.stateID == op.StateID() && sent.action == op.Action {
			return sent
		}
	}
	return nil
}

// wasCharged reports whether op, of the executed decision ops, added its units.
func wasCharged(ops []backends.Op, op *backends.Op) bool {
	if op.Action != algorithms.Take {
		return op.Action == algorithms.ForceTake
	}
	return !backends.IsGroupRefused(ops, 0) && (op.DryRunGroup == 0 || !backends.IsGroupRefused(ops, op.DryRunGroup))
}

// ExecuteOps runs ops on the backend, after the pending writes of their states.
// It returns nil if all executed, and otherwise an error, or nil, for each.
func (c *Client) ExecuteOps(call *Call, ops []backends.Op) backends.PartialError {
	failures, sentAt := c.sendOps(call, ops)
	if failures != nil {
		return failures
	}
	if c.mayHaveLocalState() && c.hasOvertakenWrites(ops) {
		call.hasFailed = true
		return c.discardDecision(ops, errOvertaken)
	}
	replenished := c.storeResults(ops, sentAt)
	if len(replenished) == 0 {
		return nil
	}

	// An exhausted key has quota again: it was reset, or the backend lost its data.
	isLost, err := c.confirmDataLoss(call, ops, replenished)
	if err != nil {
		return c.discardDecision(ops, err)
	}
	if !isLost {
		c.overwriteResults(ops, replenished, sentAt)
		return nil
	}
	c.restoreAfterDecision(call, ops, replenished)
	failures, sentAt = c.sendOps(call, ops)
	if failures == nil {
		c.overwriteResults(ops, c.storeResults(ops, sentAt), sentAt)
	}
	return failures
}

// mayHaveLocalState spares a healthy client the search for pending writes and holds.
func (c *Client) mayHaveLocalState() bool {
	return c.queue.isActive.Load() || c.breaker.hasUnhealthyShard() || c.hasHolds()
}

// discardDecision rolls back ops, which executed on wrong usage, and fails them with cause.
func (c *Client) discardDecision(ops []backends.Op, cause error) backends.PartialError {
	backends.RollBackOps(ops, func(refunds []backends.Op) error {
		for i := range refunds {
			c.queueRollback(&refunds[i])
		}
		return cause
	})
	return repeatError(cause, len(ops))
}

// sendOps is ExecuteOps, except that it stores results only after a partial failure.
func (c *Client) sendOps(call *Call, ops []backends.Op) (_ backends.PartialError, sentAt int64) {
	sentAt = call.startedAt
	hasTimeLeft := call.timeout > 0
	if call.deadline.IsZero() {
		call.deadline = time.Now().Add(call.timeout)
	} else {
		sentAt = c.clock.Now()
		hasTimeLeft = time.Until(call.deadline) > 0
	}
	if !hasTimeLeft {
		return repeatError(errNoTimeLeft, len(ops)), sentAt
	}
	if c.mayHaveLocalState() {
		if err := c.flushBeforeRequest(call, ops); err != nil {
			call.hasFailed = !errors.Is(err, errHeld)
			return repeatError(fmt.Errorf("%w: %w", backends.ErrNotRun, err), len(ops)), sentAt
		}
		sentAt = c.clock.Now()
	}

	failures := c.callBackend(call.ctx, call.deadline, ops)
	if failures == nil {
		return nil, sentAt
	}
	call.hasFailed = true
	var executed []backends.Op
	for i, err := range failures {
		switch {
		case err == nil:
			executed = append(executed, ops[i])
		case !errors.Is(err, backends.ErrNotRun):
			call.indeterminate = append(call.indeterminate, c.newIndeterminateOp(&ops[i], err, sentAt))
		}
	}
	if len(executed) > 0 {
		c.overwriteResults(executed, c.storeResults(executed, sentAt), sentAt)
	}
	return failures, sentAt
}

func (c *Client) newIndeterminateOp(op *backends.Op, err error, sentAt int64) indeterminateOp {
	reply, isLate := errors.AsType[backends.LateReply](err)
	sent := indeterminateOp{stateID: op.StateID(), action: op.Action, sentAt: sentAt, reply: reply}
	if isLate && op.Action == algorithms.Take && op.Units > 0 {
		sent.releaseHold = c.holdForLateReply(op)
	}
	return sent
}

// callBackend applies ops, and has the shards that fail probed.
func (c *Client) callBackend(ctx context.Context, deadline time.Time, ops []backends.Op) backends.PartialError {
	err := c.options.Backend.Apply(ctx, deadline, ops)
	if err == nil {
		return nil
	}
	failures, isPartial := errors.AsType[backends.PartialError](err)
	if !isPartial {
		failures = repeatError(err, len(ops))
	}
	for i, err := range failures {
		switch {
		case err == nil || errors.Is(err, backends.ErrKeyBusy):
		case ctx.Err() != nil:
			// If every caller cancels before the timeout, only a probe can detect that
			// the backend is unresponsive.
			c.startProbe(ops[i].Key, errCanceledCall)
		default:
			c.startProbe(ops[i].Key, err)
		}
	}
	return failures
}

func repeatError(err error, count int) backends.PartialError {
	return slices.Repeat(backends.PartialError{err}, count)
}

// SendRefunds executes the refunds of one decision now, or else writes them back.
func (c *Client) SendRefunds(call *Call, refunds []backends.Op) error {
	failures := repeatError(backends.ErrNotRun, len(refunds))
	if !slices.ContainsFunc(refunds, func(op backends.Op) bool { return c.IsDown(op.Key) }) {
		failures = c.ExecuteOps(call, refunds)
	}
	if failures == nil {
		return nil
	}
	for i, err := range failures {
		if err != nil {
			c.queueRefund(call, &refunds[i])
		}
	}
	return failures
}
