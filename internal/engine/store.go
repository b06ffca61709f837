package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// A Store executes ops: in memory, or on a backend that can fail.
type Store interface {
	// HashKey sets dst to the hash of the key text.
	HashKey(dst *backends.Key, text []byte)

	// Execute runs the ops of eval as one decision, and sets their results and the
	// Execution of each check. A check can have no ops. After an error, or a
	// refusal, nothing is charged. An evaluation of kind [Correction] never fails.
	Execute(eval *Evaluation) error

	// ExecuteWithoutFallback runs ops on the backend, and returns its error.
	ExecuteWithoutFallback(ctx context.Context, ops []backends.Op) error

	// AdjustRefund receives each refund of a charge of original before it is
	// executed. It applies the part that only this process has counted, and leaves
	// in refund.Units the part for Execute.
	AdjustRefund(original *PolicyCheck, refund *backends.Op)

	// RunCommit calls commit.Run exactly once, and returns how long it waited for
	// it. commit.BackendWait is the time that the request has waited so far. Run may
	// continue on another goroutine, and recycles commit when it returns.
	RunCommit(commit *Commit) time.Duration

	// SetPolicies receives the limiter's policies, initially and after each change.
	SetPolicies(policies []*Policy)

	// CountKeys returns the size of the table in this process.
	CountKeys() int

	// CountInstances returns the number of limiters that share the backend.
	CountInstances() int

	// Close flushes pending writes, and stops the store's goroutines.
	Close()
}

// An OutageMode is the behaviour of a policy while its backend fails.
type OutageMode uint8

// The outage modes, which the root package documents.
const (
	FallBack OutageMode = iota
	AllowAll
	RefuseAll
)

// A Source is the component that decided a check.
type Source uint8

// The sources, which the root package documents.
const (
	SourceBackend Source = iota
	SourceLocalRefusal
	SourceLease
	SourceFallback
	SourceWriteBehind
)

// An ExecutionStatus records whether the ops of a check were executed.
type ExecutionStatus uint8

const (
	// Executed means that the Source of the check executed them.
	Executed ExecutionStatus = iota
	// Bypassed means that AllowAll or RefuseAll applied, and the results are meaningless.
	Bypassed
)

// An Execution is the store's record of how it decided one check.
type Execution struct {
	Source Source
	Status ExecutionStatus
	// Handle belongs to the store, whose types this package cannot import.
	Handle any
}

// MayCallAgain reports whether the request of eval can wait for the backend after
// this execution, so that BackendWait matters.
func (eval *Evaluation) MayCallAgain() bool {
	return eval.isAwaitingBlocks || eval.Kind == Correction || eval.needsCommit || eval.hasPendingLockouts
}

func (e *Engine) execute(eval *Evaluation) error {
	if len(eval.Ops) == 0 {
		if len(eval.Checks) > 0 { // an unlimited key can be blocked
			e.options.Blocks.KeepPolling()
		}
		return nil
	}
	if !e.options.MeasuresLatency {
		return e.options.Store.Execute(eval)
	}
	start := time.Since(e.startTime)
	err := e.options.Store.Execute(eval)
	eval.Latency = time.Since(e.startTime) - start
	return err
}

func (e *Engine) executeWithoutFallback(ctx context.Context, ops []backends.Op) error {
	if len(ops) == 0 {
		return nil
	}
	return e.options.Store.ExecuteWithoutFallback(ctx, ops)
}
