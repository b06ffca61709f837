package remote

import (
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// A Policy holds the properties of a policy that the local limiter depends on.
type Policy struct {
	Name string
	// HasEvenShare disregards the traffic, which a brute-force client can influence.
	HasEvenShare bool
	// HasLockout makes results report only known usage, so that exhausting a share
	// does not lock out a key that is within its limit.
	HasLockout bool
}

// EvaluateLocally runs ops as one decision on this instance's share of their limits,
// and queues their effects for write-back. policies and writes have an element for
// each op, and writes receives the charges. If isRefused is set, another part of the
// decision has refused, so nothing is taken.
func (c *Client) EvaluateLocally(call *Call, ops []backends.Op, policies []Policy, writes []*Write, isRefused bool) {
	now := call.startedAt + c.skew.Load()
	if !call.deadline.IsZero() {
		now = c.getBackendTime()
	}
	d := localDecision{client: c, indeterminate: call.indeterminate, hasFailed: call.hasFailed, now: now, isRefused: isRefused}
	if len(ops) == 1 {
		writes[0] = d.evaluateSingleOp(&ops[0], &policies[0])
	} else {
		d.evaluateMultipleOps(ops, policies, writes)
	}
	c.cache.EnforceByteLimit(now)
}

// A localDecision holds the arguments of one EvaluateLocally.
type localDecision struct {
	client        *Client
	indeterminate indeterminateOps
	hasFailed     bool
	now           int64
	isRefused     bool
}

// evaluateSingleOp is the common case, in which an op is its own decision.
func (d *localDecision) evaluateSingleOp(op *backends.Op, policy *Policy) *Write {
	shard := d.client.cache.GetShard(&op.Key)
	shard.Lock()
	defer shard.Unlock()
	slot := findOrInsert(shard, op, d.now)
	localOp := *op
	limiter := d.prepareOp(slot, &localOp, policy)
	limiter.share.Limit.ApplyRequestInto(&localOp.Result, &limiter.state, d.now, localOp.Request)
	limiter.convertResult(&op.Result, &localOp, policy.HasLockout)
	isCharged := localOp.Action == algorithms.ForceTake || localOp.Action == algorithms.Take && localOp.Result.Allowed
	return d.recordOp(shard, slot, op, &localOp, isCharged)
}

func (d *localDecision) evaluateMultipleOps(ops []backends.Op, policies []Policy, writes []*Write) {
	cache := d.client.cache
	lockedShards := cache.LockShards(ops, make([]int, 0, 4))
	defer cache.UnlockShards(lockedShards)

	localOps := append(make([]backends.Op, 0, 4), ops...)
	limiters := make([]*localLimiter, 0, 4)
	states := make([]algorithms.State, 0, 4)
	for i := range localOps {
		op := &localOps[i]
		slot := findOrInsert(cache.GetShard(&op.Key), op, d.now)
		extendExpiry(slot, d.now+2*cacheTTL) // so that the next op's insertion does not sweep it
		limiters = append(limiters, d.prepareOp(slot, op, &policies[i]))
		states = append(states, limiters[i].state)
	}
	backends.Decide(localOps, states, d.now)

	for i := range ops {
		op, localOp := &ops[i], &localOps[i]
		limiters[i].state = states[i]
		limiters[i].convertResult(&op.Result, localOp, policies[i].HasLockout)
		shard := cache.GetShard(&op.Key)
		if slot := shard.Find(op.StateID()); slot != nil { // unless a later op's insertion evicted it
			writes[i] = d.recordOp(shard, slot, op, localOp, wasCharged(localOps, localOp))
		}
	}
}

// prepareOp turns op into the op to apply to the limiter that it returns.
func (d *localDecision) prepareOp(slot *cacheSlot, op *backends.Op, policy *Policy) *localLimiter {
	switch {
	case isCredit(op.Action):
		d.client.recordCredit(d.indeterminate, slot, op, d.now)
		op.Request = algorithms.Request{Action: algorithms.ForceTake} // only reads: the limiter is derived from the write
	case op.Action == algorithms.Take && d.isRefused:
		op.Action = algorithms.Check
	}
	limiter := d.client.getLocalLimiter(&slot.Value, op.Counter, policy, d.now)
	op.Counter = &limiter.share
	return limiter
}

// recordOp returns the write of op, which was applied as localOp, or nil if it charged nothing.
func (d *localDecision) recordOp(shard *cacheShard, slot *cacheSlot, op, localOp *backends.Op, isCharged bool) (write *Write) {
	if isCharged && localOp.Units > 0 {
		write = d.client.recordCharge(d.indeterminate, slot, op, localOp)
	}
	if d.hasFailed && localOp.IsRefused() && op.Counter.Role == backends.RoleLimit {
		d.client.holdOnLocalLimiter(slot.Value.local, &localOp.Result)
	}
	slot.Expiry.UpdateExpiry(localOp, false)
	shard.SetHeapBytes(slot, slot.Value.getHeapBytes())
	return write
}
