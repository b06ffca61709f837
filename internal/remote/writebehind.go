package remote

import (
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// TakeWriteBehind admits ops, the Takes of one policy and key, without the backend.
// It returns nil if the backend must decide.
//
// Each limit has at most capacity*maxOvershoot/instances units that the backend has
// not confirmed, and only a result that shows the new total frees that budget. So
// once the backend's usage has reached the capacity, each instance can add at most
// one budget.
func (c *Client) TakeWriteBehind(call *Call, ops []backends.Op, policyName string, maxOvershoot float64) Charges {
	instanceCount, isKnown := c.getSettledInstanceCount(policyName)
	if !isKnown || ops[0].Units == 0 || c.isClosed() {
		return nil
	}
	now := call.startedAt + c.skew.Load()
	defer c.cache.EnforceByteLimit(now)
	shard := c.cache.GetShard(&ops[0].Key)
	shard.Lock()
	defer shard.Unlock()

	computeBudget := func(op *backends.Op) int64 {
		return -roundUp(-float64(op.Counter.Limit.Capacity()) * maxOvershoot / float64(instanceCount))
	}
	var unused cacheEntry
	for i := range ops {
		op := &ops[i]
		e := &unused
		if slot := shard.Find(op.StateID()); slot != nil {
			e = &slot.Value
		}
		isAllowed := e.predictResult(op, computeBudget(op), instanceCount, now)
		if !isAllowed {
			return nil
		}
	}

	writes := make([]*Write, 0, 4)
	for i := range ops {
		op := &ops[i]
		slot := findOrInsert(shard, op, now)
		write := Write{counter: op.Counter, request: newBackdatedCharge(op.Units, op.Result.ResetAt), chargedAt: now, kind: behindWrite}
		if op.Counter.Limit.IsTokenBucket() {
			// Backdated, the units of several instances would refill in parallel.
			write.request.ChargeResetAt = 0
		}
		writes = append(writes, c.addWrite(slot, &write, nil))
		slot.Value.limiter = nil
		if 2*slot.Value.local.sumCharges() >= computeBudget(op) {
			c.enqueueState(slot, highPriority)
		}
		shard.SetHeapBytes(slot, slot.Value.getHeapBytes())
	}
	return NewCharges(writes)
}

// predictResult sets the result of op and reports true, if its units are within
// budget and leave the key far enough from its limit.
func (e *cacheEntry) predictResult(op *backends.Op, budget int64, instanceCount int, now int64) bool {
	limit := &op.Counter.Limit
	unwrittenUnits := op.Units
	resetAt := int64(0)
	if e.hasWrites() {
		e.local.dropExpiredWrites(now)
		if slices.ContainsFunc(e.local.writes, func(write *Write) bool { return write.kind != behindWrite }) {
			return false
		}
		for _, write := range e.local.writes {
			unwrittenUnits += write.request.Units
			resetAt = write.request.ChargeResetAt
		}
	}
	// The margin is for the other instances' budgets. The bound holds without it.
	margin := max(op.Units, min(budget*int64(instanceCount-1), limit.Capacity()/4))
	writtenUnits := e.computeMaxUsage(limit, now)
	if unwrittenUnits > budget || writtenUnits+unwrittenUnits+margin > limit.Capacity() {
		return false
	}

	switch {
	case limit.IsTokenBucket():
		resetAt = max(now, e.result.ResetAt) + limit.ComputeRecoveryTime(unwrittenUnits)
	case !limit.IsSliding() && writtenUnits > 0:
		resetAt = e.result.ResetAt
	case limit.IsSliding() || resetAt <= now:
		var state algorithms.State
		resetAt = limit.ApplyRequest(&state, now, op.Request).ResetAt
	}
	op.Result = algorithms.Result{Allowed: true, Used: writtenUnits + unwrittenUnits, Now: now, ResetAt: resetAt, RetryAt: now}
	return true
}

// RollBackWriteBehind undoes TakeWriteBehind for a request that another check refused.
func (c *Client) RollBackWriteBehind(call *Call, charges Charges, ops []backends.Op) {
	var refunds []backends.Op
	for i := range ops {
		op := &ops[i]
		refund := op.NewRefund(op.Units)
		c.RefundLocalCharge(charges, &refund)
		if refund.Units > 0 {
			refunds = append(refunds, refund)
		}
		op.Result.Used -= op.Units
	}
	if len(refunds) > 0 {
		_ = c.SendRefunds(call, refunds) // which queues what it cannot send
	}
}
