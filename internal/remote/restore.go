package remote

import (
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// computeLostUsage returns the usage that the result of op should have shown, if
// it shows less than half of that, and otherwise 0.
func (s *snapshot) computeLostUsage(op *backends.Op, result *outcome) int64 {
	usedBefore := op.Result.Used
	switch {
	case op.Action == algorithms.Reset || op.Counter.Role == backends.RoleConcurrency:
		return 0
	case op.Action == algorithms.Refund:
		usedBefore += op.Units
	case result.isCharged:
		usedBefore -= op.Units
	}
	now := op.Result.Now
	if 2*usedBefore >= s.result.Used || 2*usedBefore >= s.computeMaxUsage(&op.Counter.Limit, now) {
		return 0
	}
	if expected := s.estimateUsage(now).sumUnits(); 2*usedBefore < expected {
		return expected
	}
	return 0
}

// isReplenished reports whether op was allowed although the last result would refuse it.
func (e *cacheEntry) isReplenished(op *backends.Op, result *outcome) bool {
	capacity := op.Counter.Limit.Capacity()
	switch {
	case !op.Result.Allowed || e.result.Used+op.Units <= capacity || op.Counter.Role == backends.RoleConcurrency:
		return false
	case e.isJustRestored(op):
		return true
	case !e.isNewerResult(op, result):
		return false
	case e.units == op.Units && e.result.RetryAt > op.Result.Now && hasSameLimit(e.counter, op.Counter):
		return true // another instance may have restored a part already
	}
	lostUnits := e.computeLostUsage(op, result)
	return lostUnits > 0 && lostUnits+op.Units > capacity
}

// isJustRestored reports whether op may have executed during the last restoration,
// by this instance or another.
func (e *cacheEntry) isJustRestored(op *backends.Op) bool {
	return e.isRestored && op.Result.Now < min(e.result.Now+cacheTTL, e.result.ResetAt)
}

// confirmDataLoss reports whether the backend has lost the states of the ops at
// indexes, which had been exhausted.
func (c *Client) confirmDataLoss(call *Call, ops []backends.Op, indexes []int) (isLost bool, err error) {
	op := &ops[indexes[0]]
	epochOps := c.appendEpochOp(nil, c.lookupShard(op.Key))
	if len(epochOps) == 0 {
		return false, nil
	}
	shard := c.cache.GetShard(&op.Key)
	isStale := func() bool {
		shard.Lock()
		defer shard.Unlock()
		slot := shard.Find(op.StateID())
		return slot != nil && (slot.Value.lossCount != c.epochs.getLossCount() || slot.Value.isJustRestored(op) || slot.Value.isRestoring())
	}
	if isStale() {
		return true, nil
	}
	lossCount := c.epochs.getLossCount()
	if failures := c.callBackend(call.ctx, call.deadline, epochOps); failures != nil {
		return false, failures[0]
	}
	isFirstToDetect := c.epochs.updateEpoch(&epochOps[0])
	if isFirstToDetect {
		// The other keys are restored after this decision has been refunded.
		call.lostShards = append(call.lostShards, c.lookupShard(op.Key))
	}
	return lossCount != c.epochs.getLossCount(), nil
}

// restoreShards queues the last known usage of every key of shards.
func (c *Client) restoreShards(shards []string) {
	now := c.getBackendTime()
	lossCount := c.epochs.getLossCount()
	c.updateAllEntries(func(slot *cacheSlot) {
		e := &slot.Value
		if e.lossCount != lossCount && slices.Contains(shards, c.lookupShard(e.key)) {
			c.queueRestoration(slot, &e.snapshot, now)
		}
		e.lossCount = lossCount
	})
	for _, s := range c.epochs.takeSnapshots(func(s *retainedSnapshot) bool { return slices.Contains(shards, c.lookupShard(s.key)) }) {
		op := backends.Op{Key: s.key, Counter: s.counter}
		c.updateEntry(&op, now, func(slot *cacheSlot) { c.queueRestoration(slot, &s.snapshot, now) })
	}
}

// restoreAfterDecision rolls back ops, a decision that was made on lost data, and
// then queues the last known usage of the ops at indexes. In the other order the
// refunds would remove restored units.
func (c *Client) restoreAfterDecision(call *Call, ops []backends.Op, indexes []int) {
	now := c.getBackendTime()
	snapshots := make([]snapshot, len(indexes))
	for j, i := range indexes {
		c.updateEntry(&ops[i], now, func(slot *cacheSlot) { snapshots[j] = slot.Value.copySnapshot() })
	}
	backends.RollBackOps(ops, func(refunds []backends.Op) error { return c.SendRefunds(call, refunds) })
	for j, i := range indexes {
		c.updateEntry(&ops[i], now, func(slot *cacheSlot) {
			slot.Value.snapshot = snapshots[j]
			slot.Value.lossCount = c.epochs.getLossCount()
			c.queueRestoration(slot, &snapshots[j], now)
		})
	}
	if shards := call.lostShards; len(shards) > 0 {
		call.lostShards = nil
		c.StartWorker(func() { c.restoreShards(shards) })
	}
}

func (s *snapshot) copySnapshot() snapshot {
	clone := *s
	clone.ownCharges = slices.Clone(s.ownCharges)
	return clone
}

// queueRestoration puts the usage of s before the other writes of slot. Each charge
// has a ceiling, so instances that restore the same usage do not multiply it. Permits
// are not restored: their next renewal charges them again.
func (c *Client) queueRestoration(slot *cacheSlot, s *snapshot, now int64) {
	if s.counter == nil || s.counter.Role == backends.RoleConcurrency {
		return
	}
	var writes []*Write
	ceiling := int64(0)
	for _, charge := range slices.Backward(s.estimateUsage(now)) {
		ceiling += charge.units
		writes = append(writes, &Write{
			counter: s.counter, request: newBackdatedCharge(charge.units, charge.resetAt),
			ceiling: ceiling, chargedAt: now, kind: restorationWrite, status: statusPending,
		})
	}
	if len(writes) == 0 {
		return
	}
	local := slot.Value.getLocalState(s.counter)
	local.writes = append(writes, local.writes...)
	extendExpiry(slot, s.result.ResetAt)
	c.enqueueState(slot, highPriority)
}

func (e *cacheEntry) isRestoring() bool {
	return e.local != nil && slices.ContainsFunc(e.local.writes, func(write *Write) bool { return write.kind == restorationWrite })
}

// isPartlyRestored reports whether write restores only a part of the last result,
// which therefore remains the better knowledge.
func (e *cacheEntry) isPartlyRestored(write *Write) bool {
	return write.kind == restorationWrite && e.local != nil &&
		slices.ContainsFunc(e.local.writes, func(other *Write) bool { return other != write && other.kind == restorationWrite })
}
