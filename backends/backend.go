// Package backends defines the interface between a limiter and a store of
// counters.
//
// A backend provides storage, atomicity and a clock. Lockouts, concurrency
// permits, cost adjustments and leases are all built from the five actions of
// [algorithms.Request]. Package backendtest verifies the contract.
package backends

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
)

// A Backend holds the state of every key. It is safe for concurrent use.
type Backend interface {
	// Apply executes ops atomically as one decision, as [Decide] defines it, at
	// one reading of the backend's clock, and sets each Result. No two ops have
	// both the same Key and the same Counter name. A backend that cannot update
	// several keys atomically decides each key separately, and calls
	// [RollBackOps] for the others if one refuses.
	//
	// Apply returns by deadline, or when ctx ends, and neither reads nor writes
	// ops afterwards. It executes an op at most once: it retries only what
	// certainly did not execute. A backend that can block executes nothing if ctx
	// has already ended.
	//
	// The error tells the caller whether the ops executed:
	//
	//   - nil: all executed.
	//   - It wraps [ErrNotRun]: none executed, so the caller may send them again.
	//   - It wraps a [LateReply]: they were sent, and the callback reports the
	//     outcome later, so that the caller can refund a request it did not serve.
	//   - A [PartialError]: these rules apply to each op separately.
	//   - Any other error: the outcome is unknown, and they are never sent again.
	//
	// An error starts an outage of the backend, or of one shard if the backend is
	// [Sharded], unless it wraps [ErrKeyBusy].
	Apply(ctx context.Context, deadline time.Time, ops []Op) error
}

// Sharded is implemented by a Backend whose servers fail independently. Only
// the keys of a failed shard use the fallback.
type Sharded interface {
	// Shard returns the name of the server that holds key. It does not block.
	Shard(key Key) string
}

// Validator is implemented by a Backend that cannot store every valid limit.
type Validator interface {
	// Validate reports why the backend cannot enforce limit, or nil if it can.
	Validate(limit algorithms.Limit) error
}

var (
	// ErrNotRun marks ops that certainly did not execute, so that they may be
	// written back later.
	ErrNotRun = errors.New("not run")
	// ErrKeyBusy marks a failure of one key on a healthy server. It starts no
	// outage.
	ErrKeyBusy = errors.New("key is busy")
)

// A PartialError holds an error for each op of a decision. Those whose error is
// nil executed as a separate decision. Ops with the same Key have the same error.
type PartialError []error

func (e PartialError) Error() string {
	for _, err := range e {
		if err != nil {
			return err.Error()
		}
	}
	return "no error"
}

// Unwrap returns the errors that are not nil.
func (e PartialError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e), func(err error) bool { return err == nil })
}

// A LateReply is an error from [Backend.Apply], or an element of a
// [PartialError], for ops that were sent and whose reply may still arrive. The
// ops of one reply share one LateReply value.
type LateReply interface {
	error
	// OnReply registers the only callback, which is called once, on any goroutine,
	// and must not block. ops is a copy of the ops that failed with this error. If
	// err is nil they executed and have their results, if it wraps [ErrNotRun] they
	// did not execute, and otherwise the outcome is unknown.
	OnReply(callback func(ops []Op, err error))
}
