package engine

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/blocklist"
)

// BlockCounter describes a block in a result. No op on it reaches a store.
var BlockCounter = func() *backends.Counter {
	counter := backends.NewCounter(":block", algorithms.FixedWindow(0, time.Second))
	counter.Role = backends.RoleLockout
	return counter
}()

// dryRunBlockGroup keeps the block of a dry run from affecting the other ops.
const dryRunBlockGroup = -1

var memoryBlockLists sync.Map // weak.Pointer[memory.Backend] → *blocklist.List

// GetMemoryBlockList returns the list of all limiters that use backend. It is
// outside the backend's table, so it is never evicted.
func GetMemoryBlockList(backend *memory.Backend) *blocklist.List {
	pointer := weak.Make(backend)
	readClock := func() int64 {
		if backend := pointer.Value(); backend != nil {
			return memoryStore{backend}.readClock()
		}
		return 0 // the last limiter became unreachable during its own call
	}
	list, exists := memoryBlockLists.LoadOrStore(pointer, blocklist.NewInMemory(readClock))
	if !exists {
		runtime.AddCleanup(backend, func(pointer weak.Pointer[memory.Backend]) { memoryBlockLists.Delete(pointer) }, pointer)
	}
	return list.(*blocklist.List)
}

// NewBlockID returns the ID of key in the block list.
func (p *Policy) NewBlockID(key *backends.Key) blocklist.ID { return blocklist.NewID(p.BlockHash, key) }

// A block is an unexpired block of one check.
type block struct {
	checkIndex     int
	now, expiresAt int64
}

// findBlocks returns the blocks of eval, and the longest remaining time of those
// that refuse it, or 0.
func (e *Engine) findBlocks(eval *Evaluation) (blocks []block, delay int64) {
	for i := range eval.Checks {
		check := &eval.Checks[i]
		now, expiresAt, isBlocked := e.options.Blocks.FindBlock(check.Policy.NewBlockID(&check.Key))
		if !isBlocked {
			continue
		}
		blocks = append(blocks, block{i, now, expiresAt})
		if !check.Policy.DryRun {
			delay = max(delay, expiresAt-now)
		}
	}
	return blocks, delay
}

// executeWithBlocks decides eval while the block list is active.
func (e *Engine) executeWithBlocks(eval *Evaluation) error {
	if len(eval.Checks) == 0 {
		return nil
	}
	loaded := e.options.Blocks.StartLoad()
	eval.isAwaitingBlocks = loaded != nil
	blocks, delay := e.findBlocks(eval)
	switch {
	case delay > 0 && loaded == nil:
		return e.refuseBlocked(eval, blocks, delay)
	case eval.hasMaxWait:
		return e.executeWithWait(eval, loaded)
	}
	err := e.execute(eval)
	if loaded == nil && len(blocks) == 0 {
		return err
	}
	return e.applyBlocks(eval, loaded, err)
}

func (e *Engine) waitForLoad(eval *Evaluation, loaded <-chan struct{}) {
	var canceled <-chan struct{}
	if eval.IsCancelable {
		canceled = eval.Context.Done()
	}
	start := time.Now()
	timer := time.NewTimer(e.options.Timeout - eval.BackendWait)
	defer timer.Stop()
	select {
	case <-loaded:
	case <-timer.C:
	case <-canceled:
	}
	eval.BackendWait += time.Since(start)
}

// applyBlocks refuses and refunds eval, which was decided with the error err, if it
// is blocked. It first waits for loaded unless that is nil: the list loads during
// the decision, so that both share one timeout.
func (e *Engine) applyBlocks(eval *Evaluation, loaded <-chan struct{}, err error) error {
	if loaded != nil {
		e.waitForLoad(eval, loaded)
	}
	blocks, delay := e.findBlocks(eval)
	switch {
	case delay == 0:
	case errors.Is(err, ErrUnavailable):
		eval.bypassChecks()
		err = nil
	case err == nil && !eval.IsRefused():
		if eval.hasPermits {
			e.permits.trackPermits(eval)
		}
		e.Cancel(eval)
	}
	eval.insertBlockChecks(blocks)
	return err
}

// refuseBlocked refuses eval without a charge. It reads the limits only if one of
// them could still refuse after delay.
func (e *Engine) refuseBlocked(eval *Evaluation, blocks []block, delay int64) error {
	e.options.Blocks.KeepPolling()
	hasResults := false
	if eval.canOutlast(delay) {
		query := eval.newQuery()
		err := e.execute(query)
		if err != nil && !errors.Is(err, ErrUnavailable) {
			return err
		}
		eval.adoptResults(query)
		hasResults = err == nil
	}
	if !hasResults {
		eval.bypassChecks()
	}
	eval.insertBlockChecks(blocks)
	return nil
}

// canOutlast reports whether any limit of eval can have a retry delay above delay.
func (eval *Evaluation) canOutlast(delay int64) bool {
	for i := range eval.Checks {
		check := &eval.Checks[i]
		for _, op := range eval.GetOps(check) {
			limit := &op.Counter.Limit
			hasUnboundedOverage := check.isCorrectable && limit.IsTokenBucket()
			if hasUnboundedOverage || op.Units > limit.Capacity() || limit.ComputeRecoveryTime(limit.Capacity()) > delay {
				return true
			}
		}
	}
	return false
}

func (eval *Evaluation) bypassChecks() {
	for i := range eval.Checks {
		eval.Checks[i].Status = Bypassed
	}
}

// insertBlockChecks adds, after each blocked check of the decided eval, an
// aggregate check whose only op is refused until the block ends.
func (eval *Evaluation) insertBlockChecks(blocks []block) {
	for _, block := range slices.Backward(blocks) {
		check := &eval.Checks[block.checkIndex]
		op := backends.Op{Key: check.Key, Counter: BlockCounter, Action: algorithms.Check, Units: 1}
		op.Result = algorithms.Result{Used: 1, Now: block.now, ResetAt: block.expiresAt, RetryAt: block.expiresAt}
		if check.Policy.DryRun {
			op.DryRunGroup = dryRunBlockGroup
		}
		eval.Ops = append(eval.Ops, op)
		eval.Checks = slices.Insert(eval.Checks, block.checkIndex+1, PolicyCheck{
			Policy: check.Policy, Key: check.Key, KeyText: check.KeyText, Source: SourceLocalRefusal, IsAggregate: true,
			dryRunGroup: op.DryRunGroup, start: int32(len(eval.Ops) - 1), end: int32(len(eval.Ops)),
		})
	}
}
