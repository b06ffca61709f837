package goredis

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// rollbackTimeout is how long a rollback may stay queued after its caller returns.
const rollbackTimeout = 10 * time.Second

// A keyPart is the ops of one key, from a decision of several keys.
type keyPart struct {
	ops     []backends.Op
	indexes []int // of ops in the decision
	result  pendingResult
	err     error
}

func hasMultipleKeys(ops []backends.Op) bool {
	for i := range ops {
		if ops[i].Key != ops[0].Key {
			return true
		}
	}
	return false
}

func splitByKey(ops []backends.Op) []*keyPart {
	var parts []*keyPart
	partsByKey := map[backends.Key]*keyPart{}
	for index, op := range ops {
		part := partsByKey[op.Key]
		if part == nil {
			part = new(keyPart)
			partsByKey[op.Key] = part
			parts = append(parts, part)
		}
		part.ops = append(part.ops, op)
		part.indexes = append(part.indexes, index)
	}
	return parts
}

// applyPerKey decides the keys of ops separately and concurrently. If one is
// refused, it rolls back the charges of the others.
func (b *Backend) applyPerKey(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	parts := splitByKey(ops)
	for _, part := range parts {
		part.result = b.getBatcher(part.ops[0].Key).submitDecision(ctx, deadline, part.ops)
	}
	for _, part := range parts {
		part.err = part.result.waitForResults(ctx, part.ops)
	}
	isRefused := slices.ContainsFunc(parts, func(part *keyPart) bool { return part.err == nil && backends.IsGroupRefused(part.ops, 0) })

	var failures backends.PartialError
	for _, part := range parts {
		if isRefused && part.err == nil {
			backends.RollBackOps(part.ops, func(refunds []backends.Op) error { return b.applyRollback(ctx, deadline, refunds) })
		}
		if part.err != nil && failures == nil {
			failures = make(backends.PartialError, len(ops))
		}
		for i, index := range part.indexes {
			ops[index].Result = part.ops[i].Result
			if part.err != nil {
				failures[index] = part.err
			}
		}
	}
	if failures != nil {
		return failures
	}
	return nil
}

// applyRollback waits for refunds until deadline or the end of ctx, but does not
// abandon them: another part may have used all of the caller's time.
func (b *Backend) applyRollback(ctx context.Context, deadline time.Time, refunds []backends.Op) error {
	result := b.getBatcher(refunds[0].Key).submitDecision(ctx, time.Now().Add(rollbackTimeout), refunds)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case <-result.batch.done:
		return result.waitForResults(ctx, refunds)
	case <-ctx.Done():
		return ctx.Err()
	}
}
