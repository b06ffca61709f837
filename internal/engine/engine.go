// Package engine is the admission path, independent of any transport.
//
// A caller adds one check for each policy to an [Evaluation], passes it to
// [Engine.Reserve], and after the work calls [Engine.Commit] or [Engine.Cancel].
package engine

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/clock"
)

// ErrUnavailable is returned in an outage for a policy with [RefuseAll].
var ErrUnavailable = errors.New("ratelimit: backend unavailable")

// Options configure an [Engine].
type Options struct {
	Store  Store
	Blocks *blocklist.List
	// Timeout bounds the time that a decision waits for Store and Blocks together.
	Timeout time.Duration
	// Clock replaces the system clock in the record of traffic, unless it is nil.
	Clock func() time.Time
	// RetainsKeys makes the engine set [PolicyCheck.KeyText]. OnThreshold requires it.
	RetainsKeys bool
	// MeasuresLatency makes the engine set [Evaluation.Latency].
	MeasuresLatency bool
	// OnInvalidLimit receives the errors in the results of LimitsFor and MaxInFlightFor.
	OnInvalidLimit func(*Policy, error)
	// OnThreshold, if not nil, is called when a key reaches 80% of a limit.
	OnThreshold func(key string, result LimitResult)
}

// An Engine admits requests. It is safe for concurrent use.
type Engine struct {
	options     Options
	startTime   time.Time // time.Since reads one clock, where time.Now reads two
	clock       clock.Clock
	isRecording atomic.Bool

	queues     keyedQueue
	permits    permitRegistry
	thresholds thresholdCache

	closed    chan struct{}
	closeOnce sync.Once
}

// New returns an engine.
func New(options Options) *Engine {
	e := &Engine{options: options, startTime: time.Now(), clock: clock.New(options.Clock), closed: make(chan struct{})}
	e.permits.engine = e
	return e
}

// Reserve decides eval, charging all of its checks or none. It waits as long as
// the MaxWait of the refusing policies allows. After an error nothing is charged.
func (e *Engine) Reserve(eval *Evaluation) error {
	var err error
	switch {
	case e.options.Blocks.IsActive():
		err = e.executeWithBlocks(eval)
	case eval.hasMaxWait:
		err = e.executeWithWait(eval, nil)
	default:
		err = e.execute(eval)
	}
	if eval.isRecorded && err == nil {
		e.recordDecision(eval)
	}
	if err == nil && eval.hasPermits && !eval.IsRefused() {
		e.permits.trackPermits(eval)
	}
	return err
}

// TakeInProcess charges units to key without an Evaluation, in half the time. It
// reports false, and charges nothing, unless one limit in memory is the whole decision.
func (e *Engine) TakeInProcess(result *LimitResult, policy *Policy, key string, units int) bool {
	// A call through Store would copy the result twice, or allocate it.
	store, isInProcess := e.options.Store.(memoryStore)
	if !isInProcess || !policy.hasFastPath || e.options.RetainsKeys {
		return false
	}
	var ops [1]backends.Op
	op := &ops[0]
	setLocalKeyHash(&op.Key, maphash.String(hashSeed, key))
	if e.options.Blocks.IsActive() {
		if _, _, isBlocked := e.options.Blocks.FindBlock(policy.NewBlockID(&op.Key)); isBlocked {
			return false
		}
	}
	op.Counter = policy.limits[0].charged
	op.Action = algorithms.Take
	op.Units = clampCost(units)
	err := store.backend.Apply(context.Background(), time.Time{}, ops[:])
	result.setFromOp(policy, op.Counter, &op.Result)
	if e.isRecording.Load() {
		e.recordOp(policy, op, key)
	}
	return err == nil
}

// Close refuses the waiters, releases the permits and closes the store.
func (e *Engine) Close() {
	e.closeOnce.Do(func() {
		close(e.closed)
		e.permits.releaseAll()
		e.options.Store.Close()
	})
}

// Query fills in the results of eval from the backend, with no charge and no fallback.
func (e *Engine) Query(eval *Evaluation) error {
	eval.convertToQuery()
	if err := e.executeWithoutFallback(eval.Context, eval.Ops); err != nil {
		return err
	}
	_ = e.options.Blocks.RefreshUnlessPolling(eval.Context) // after an error, requests use the last copy too
	blocks, _ := e.findBlocks(eval)
	eval.insertBlockChecks(blocks)
	return nil
}

// Reset deletes the usage, the lockout and the block of every check of eval, with no fallback.
func (e *Engine) Reset(ctx context.Context, eval *Evaluation) error {
	var resets Evaluation
	var blockIDs []blocklist.ID
	for i := range eval.Checks {
		check := resets.beginFollowUp(&eval.Checks[i])
		resets.appendResets(check)
		resets.appendLockoutResets(check)
		blockIDs = append(blockIDs, check.Policy.NewBlockID(&check.Key))
	}
	if err := e.executeWithoutFallback(ctx, resets.Ops); err != nil {
		return err
	}
	if err := e.options.Blocks.Lift(ctx, blockIDs...); err != nil {
		return fmt.Errorf("ratelimit: the usage was reset, but a block may remain: %w", err)
	}
	return nil
}
