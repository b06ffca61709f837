package goredis

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
)

// An executor sends batches to Redis one at a time, reusing its buffers.
type executor struct {
	backend    *Backend
	batcher    *batcher
	encoder    encoder
	callsByKey map[backends.Key]*scriptCall
}

func newExecutor(q *batcher) *executor {
	return &executor{
		backend: q.backend, batcher: q, encoder: encoder{prefix: q.backend.prefix, clock: &q.backend.clock},
		callsByKey: map[backends.Key]*scriptCall{},
	}
}

// executeBatch sets the results or the error of each decision of b, and reports
// whether Redis executed any.
func (e *executor) executeBatch(b *batch) (isSuccess bool) {
	indexes := b.listIndexes()
	layout := e.backend.resolveLayout(b)
	if err := e.checkPermissions(); err != nil {
		b.setError(indexes, err)
		return false
	}
	calls := e.splitIntoCalls(b, b.removeAbandoned(indexes), layout)
	if len(calls) == 0 {
		return false
	}
	if b.needsPing || e.batcher.conns.hasStaleConns.Load() {
		e.batcher.discardStaleConns(e.backend.getRoutingKeyName(calls[0].getKey()), len(calls) > 1)
	}
	e.sendCalls(b.getClientContext(), calls, layout)
	return e.completeCalls(b, calls, layout)
}

// completeCalls decodes the replies to calls, resends those that may be resent,
// and reports whether Redis executed any.
func (e *executor) completeCalls(b *batch, calls []*scriptCall, layout keyLayout) (isSuccess bool) {
	for {
		var unexecuted []*scriptCall
		for _, call := range calls {
			err := call.decodeResults()
			switch {
			case err == nil:
				isSuccess = true
			case !e.prepareResend(call, err):
				e.handleFailure(call, err, len(calls) > 1)
			case len(call.indexes) > 0:
				unexecuted = append(unexecuted, call)
			}
		}
		if len(unexecuted) == 0 {
			return isSuccess
		}
		calls = unexecuted
		e.sendCalls(b.getClientContext(), calls, layout)
	}
}

// splitIntoCalls distributes the decisions at indexes among script calls: one
// for all of them on a single server, and otherwise one for each key.
func (e *executor) splitIntoCalls(b *batch, indexes []int, layout keyLayout) []*scriptCall {
	if layout == layoutSingleServer && len(indexes) > 0 {
		return []*scriptCall{{batch: b, indexes: indexes}}
	}
	calls := make([]*scriptCall, 0, len(indexes))
	storage := make([]scriptCall, len(indexes))
	defer clear(e.callsByKey)
	for i, index := range indexes {
		ops := b.getOps(index)
		if hasMultipleKeys(ops) {
			b.decisions[index].err = errCrossSlot
			continue
		}
		if call := e.callsByKey[ops[0].Key]; call != nil {
			call.indexes = append(call.indexes, index)
			continue
		}
		call := &storage[i]
		call.batch, call.indexes = b, indexes[i:i+1:i+1]
		e.callsByKey[ops[0].Key] = call
		calls = append(calls, call)
	}
	return calls
}

func (c *scriptCall) getKey() backends.Key { return c.batch.getOps(c.indexes[0])[0].Key }

func (e *executor) sendCalls(ctx context.Context, calls []*scriptCall, layout keyLayout) {
	for _, call := range calls {
		call.buildCommand(&e.encoder, layout.newRoutingOps(call.getKey()))
	}
	if len(calls) == 1 {
		calls[0].SetErr(e.backend.client.Process(ctx, calls[0]))
		return
	}
	pipeline := e.backend.client.Pipeline()
	for _, call := range calls {
		_ = pipeline.Process(ctx, call) // only queues
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		for _, call := range calls {
			if !call.hasOutcome() {
				call.SetErr(err)
			}
		}
	}
}

// prepareResend reports whether call, which failed with err, did not execute for
// a reason that a resend removes: clock skew, a missing script, or an abandoned
// decision.
func (e *executor) prepareResend(call *scriptCall, err error) bool {
	if skew, ok := errors.AsType[*clockSkewError](err); ok && !call.hadClockSkew {
		e.backend.clock.synchronize(skew.serverNow)
		call.indexes, call.hadClockSkew = call.batch.removeAbandoned(call.indexes), true
		return true
	}
	isScriptMissing := !call.needsSource && redis.HasErrorPrefix(err, "NOSCRIPT")
	if !isScriptMissing && !errors.Is(err, errNotSent) {
		return false
	}
	priorCount := len(call.indexes)
	call.indexes = call.batch.removeAbandoned(call.indexes)
	call.needsSource = call.needsSource || isScriptMissing
	return isScriptMissing || len(call.indexes) < priorCount
}

func (e *executor) handleFailure(call *scriptCall, err error, isPipeline bool) {
	switch {
	case errors.Is(err, errCrossSlot):
		e.backend.recordLayout(layoutHashTagged)
	case isConnClosedError(err):
		wasKnown := e.batcher.conns.hasStaleConns.Swap(true)
		if !wasKnown {
			go e.batcher.discardStaleConns(e.backend.getRoutingKeyName(call.getKey()), isPipeline)
		}
	case isPermissionError(err):
		err = e.recordDenial(call, err)
	}
	call.batch.setError(call.indexes, err)
	e.backend.reloadClusterState(call.getKey())
}
