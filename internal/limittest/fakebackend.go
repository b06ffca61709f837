package limittest

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
)

// A Fault is the failure mode of one shard of a [FakeBackend].
type Fault uint8

const (
	// NoFault executes the ops.
	NoFault Fault = iota
	// FaultRejected fails immediately with [backends.ErrNotRun].
	FaultRejected
	// FaultWritesRejected is FaultRejected for every action except Check.
	FaultWritesRejected
	// FaultBusyKey fails immediately with [backends.ErrKeyBusy] and [backends.ErrNotRun].
	FaultBusyKey
	// FaultLostReply executes the ops, and the call times out.
	FaultLostReply
	// FaultUnreachable does not execute the ops, and the call times out.
	FaultUnreachable
	// FaultSlowWriteBack delays a call that starts with a ForceTake by half of its timeout.
	FaultSlowWriteBack
	// FaultPaused blocks the ops until another fault is set, which then applies
	// to them. A call that times out first fails with a [backends.LateReply].
	FaultPaused
	// FaultLocked is FaultPaused, except that a call that times out fails with
	// [backends.ErrNotRun], like one that waits for a file lock.
	FaultLocked
)

// ErrInjected is the cause of every injected failure except [FaultBusyKey]. Its
// text contains an internal address, which must not appear in a response.
var ErrInjected = errors.New("dial 10.1.2.3: connection refused")

var (
	errRejected = fmt.Errorf("%w (%w)", ErrInjected, backends.ErrNotRun)
	errBusyKey  = errors.Join(backends.ErrKeyBusy, backends.ErrNotRun)
	errTimeout  = fmt.Errorf("%w (no reply)", ErrInjected)
)

// CallStats counts the calls of [FakeBackend.Apply], including failed ones.
type CallStats struct {
	CallCount     int // without heartbeats and probes
	TakeCallCount int // those of CallCount whose first op is a Take
	MaxBatchSize  int // in ops
	// ControlCallCount is the number of heartbeats and probes.
	ControlCallCount int
}

// A FakeBackend wraps a backend with shards, call counts and injected faults.
// A limiter treats it as remote. It works inside testing/synctest, and is safe
// for concurrent use. A key is in the default shard, "", until it is assigned
// to another.
type FakeBackend struct {
	store                backends.Backend
	staleConnectionCount atomic.Int64

	mu           sync.Mutex
	shards       map[backends.Key]string
	faults       map[string]Fault
	faultChanged chan struct{}           // closed and replaced when a fault is set
	pausedCalls  map[string][]*lateReply // by shard, in arrival order
	latency      time.Duration
	beforeApply  func(ops []backends.Op)
	generation   uint64 // incremented by LoseData
	stats        CallStats
}

// NewFakeBackend wraps store, or a new memory backend if store is nil.
func NewFakeBackend(store backends.Backend) *FakeBackend {
	if store == nil {
		store = memory.New()
	}
	return &FakeBackend{
		store:        store,
		shards:       map[backends.Key]string{},
		faults:       map[string]Fault{},
		faultChanged: make(chan struct{}),
		pausedCalls:  map[string][]*lateReply{},
	}
}

// SetFault sets the fault of the default shard.
func (b *FakeBackend) SetFault(fault Fault) { b.SetShardFault("", fault) }

// SetShardFault sets the fault of shard. If that ends a pause, the calls that
// timed out during it complete before SetShardFault returns.
func (b *FakeBackend) SetShardFault(shard string, fault Fault) {
	b.mu.Lock()
	b.faults[shard] = fault
	resumedCalls, faultChanged := b.pausedCalls[shard], b.faultChanged
	delete(b.pausedCalls, shard)
	b.faultChanged = make(chan struct{})
	b.mu.Unlock()

	for _, reply := range resumedCalls {
		b.completeLateCall(reply)
	}
	close(faultChanged)
}

// AssignShard moves the key with the given text to shard.
func (b *FakeBackend) AssignShard(key, shard string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shards[backends.HashKey([]byte(key))] = shard
}

// SetLatency delays the execution of every call. A call that times out first
// fails with a [backends.LateReply].
func (b *FakeBackend) SetLatency(latency time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.latency = latency
}

// SetBeforeApply sets a hook that runs at the start of every call, with no lock held.
func (b *FakeBackend) SetBeforeApply(hook func(ops []backends.Op)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.beforeApply = hook
}

// DropConnections makes the next count calls fail immediately, unexecuted but without
// [backends.ErrNotRun], like calls on connections that the server has closed.
func (b *FakeBackend) DropConnections(count int) { b.staleConnectionCount.Store(int64(count)) }

// LoseData resets every key to zero usage, like a restart without persistence.
func (b *FakeBackend) LoseData() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.generation++
}

// GetStats returns the call counts.
func (b *FakeBackend) GetStats() CallStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stats
}

// Shard implements [backends.Sharded].
func (b *FakeBackend) Shard(key backends.Key) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.shards[key]
}

// Apply implements [backends.Backend].
func (b *FakeBackend) Apply(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	if len(ops) == 0 {
		return nil
	}
	delay, beforeApply := b.recordCall(deadline, ops)
	if beforeApply != nil {
		beforeApply(ops)
	}
	staleCount := b.staleConnectionCount.Add(-1)
	if staleCount >= 0 {
		return ErrInjected
	}
	if delay > 0 {
		executeAt := time.Now().Add(delay)
		if err := waitForSignal(ctx, deadline, time.After(delay)); err != nil {
			reply := &lateReply{cause: err, ops: slices.Clone(ops)}
			time.AfterFunc(time.Until(executeAt), func() { b.completeLateCall(reply) })
			return reply
		}
	}
	pauseErr := b.waitForResume(ctx, deadline, ops)
	opErrors := b.executeOps(ops, pauseErr)
	if slices.Contains(opErrors, errTimeout) {
		if err := waitForSignal[struct{}](ctx, deadline, nil); !errors.Is(err, errTimeout) {
			return err
		}
	}
	return mergeErrors(opErrors)
}

// ApplyDirect executes ops on the wrapped backend, without faults, latency or
// call counts.
func (b *FakeBackend) ApplyDirect(ops []backends.Op) error {
	b.mu.Lock()
	generation := b.generation
	b.mu.Unlock()

	// Each generation has its own key space, so data loss works on any backend.
	storedOps := slices.Clone(ops)
	for i := range storedOps {
		keySuffix := storedOps[i].Key[8:]
		binary.LittleEndian.PutUint64(keySuffix, binary.LittleEndian.Uint64(keySuffix)^generation)
	}
	err := b.store.Apply(context.Background(), time.Now().Add(longTimeout), storedOps)
	for i := range ops {
		ops[i].Result = storedOps[i].Result
	}
	return err
}

func (b *FakeBackend) recordCall(deadline time.Time, ops []backends.Op) (delay time.Duration, beforeApply func([]backends.Op)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if strings.HasPrefix(ops[0].Counter.Name, ":") { // a counter of no policy
		b.stats.ControlCallCount++
		return b.latency, b.beforeApply
	}
	b.stats.CallCount++
	b.stats.MaxBatchSize = max(b.stats.MaxBatchSize, len(ops))
	if ops[0].Action == algorithms.Take {
		b.stats.TakeCallCount++
	}
	delay = b.latency
	if ops[0].Action == algorithms.ForceTake && b.faults[b.shards[ops[0].Key]] == FaultSlowWriteBack {
		delay += time.Until(deadline) / 2
	}
	return delay, b.beforeApply
}

// waitForResume blocks while the shard of any op is paused.
func (b *FakeBackend) waitForResume(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	for {
		b.mu.Lock()
		isPaused := slices.ContainsFunc(ops, func(op backends.Op) bool {
			fault := b.faults[b.shards[op.Key]]
			return fault == FaultPaused || fault == FaultLocked
		})
		faultChanged := b.faultChanged
		b.mu.Unlock()
		if !isPaused {
			return nil
		}
		if err := waitForSignal(ctx, deadline, faultChanged); err != nil {
			return err
		}
	}
}

// executeOps executes, as one decision, the ops that the current faults permit.
func (b *FakeBackend) executeOps(ops []backends.Op, pauseErr error) backends.PartialError {
	opErrors, executedIndexes := b.injectFaults(ops, pauseErr)
	if len(executedIndexes) == 0 {
		return opErrors
	}
	executedOps := make([]backends.Op, len(executedIndexes))
	for i, index := range executedIndexes {
		executedOps[i] = ops[index]
	}
	err := b.ApplyDirect(executedOps)
	for i, index := range executedIndexes {
		opErrors[index] = cmp.Or(opErrors[index], err)
		if opErrors[index] == nil {
			ops[index].Result = executedOps[i].Result
		}
	}
	return opErrors
}

// injectFaults returns the injected error of each op and the indexes of the ops
// to execute. It queues the ops of paused shards.
func (b *FakeBackend) injectFaults(ops []backends.Op, pauseErr error) (opErrors backends.PartialError, executedIndexes []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	opErrors = make(backends.PartialError, len(ops))
	replies := map[string]*lateReply{}
	for i, op := range ops {
		shard := b.shards[op.Key]
		switch fault := b.faults[shard]; {
		case fault == FaultRejected, fault == FaultLocked, fault == FaultWritesRejected && op.Action != algorithms.Check:
			opErrors[i] = errRejected
		case fault == FaultBusyKey:
			opErrors[i] = errBusyKey
		case fault == FaultUnreachable:
			opErrors[i] = errTimeout
		case fault == FaultLostReply:
			opErrors[i] = errTimeout
			executedIndexes = append(executedIndexes, i)
		case fault == FaultPaused:
			if replies[shard] == nil {
				replies[shard] = &lateReply{cause: cmp.Or(pauseErr, errTimeout)}
				b.pausedCalls[shard] = append(b.pausedCalls[shard], replies[shard])
			}
			replies[shard].ops = append(replies[shard].ops, op)
			opErrors[i] = replies[shard]
		default:
			executedIndexes = append(executedIndexes, i)
		}
	}
	return opErrors, executedIndexes
}

func (b *FakeBackend) completeLateCall(reply *lateReply) {
	err := mergeErrors(b.executeOps(reply.ops, nil))
	if requeued, ok := errors.AsType[*lateReply](err); ok && len(requeued.ops) == len(reply.ops) {
		requeued.OnReply(reply.deliverResult)
		return
	}
	reply.deliverResult(reply.ops, err)
}

// mergeErrors returns the error that all ops share, or else opErrors.
func mergeErrors(opErrors backends.PartialError) error {
	if slices.ContainsFunc(opErrors, func(err error) bool { return !errors.Is(err, opErrors[0]) }) {
		return opErrors
	}
	return opErrors[0]
}

// waitForSignal returns nil on a signal, errTimeout at deadline, or ctx's error.
func waitForSignal[T any](ctx context.Context, deadline time.Time, signal <-chan T) error {
	select {
	case <-signal:
		return nil
	case <-time.After(time.Until(deadline)):
		return errTimeout
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lateReply implements [backends.LateReply].
type lateReply struct {
	cause error
	ops   []backends.Op

	mu          sync.Mutex
	callback    func(ops []backends.Op, err error)
	isDelivered bool
	err         error
}

func (r *lateReply) Error() string { return r.cause.Error() }

func (r *lateReply) Unwrap() error { return r.cause }

func (r *lateReply) OnReply(callback func(ops []backends.Op, err error)) {
	r.mu.Lock()
	r.callback = callback
	isDelivered := r.isDelivered
	r.mu.Unlock()
	if isDelivered {
		callback(r.ops, r.err)
	}
}

func (r *lateReply) deliverResult(ops []backends.Op, err error) {
	r.mu.Lock()
	r.ops, r.err, r.isDelivered = ops, err, true
	callback := r.callback
	r.mu.Unlock()
	if callback != nil {
		callback(ops, err)
	}
}
