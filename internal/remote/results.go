package remote

import (
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// An outcome describes how the backend handled one op.
type outcome struct {
	err                error // nil if the op executed
	isCharged          bool
	sentAt, receivedAt int64
	// isWriteBack marks an op of this instance's own pending writes.
	isWriteBack bool
	// isUnsampled marks a charge that does not reflect how requests are routed.
	isUnsampled bool
	// isCapped marks a Take under another capacity than its counter's.
	isCapped bool
	// isRestoration marks an op that restores lost usage.
	isRestoration bool
}

// storeResults caches the results of ops, an executed decision. It skips those that
// show an exhausted key to have lost its usage, and returns their indexes.
func (c *Client) storeResults(ops []backends.Op, sentAt int64) (replenished []int) {
	receivedAt := c.clock.Now()
	c.updateSkew(ops[0].Result.Now, receivedAt)
	isRepeatable := true
	for i := range ops {
		isRepeatable = isRepeatable && (ops[i].Action == algorithms.Take || ops[i].Action == algorithms.Check)
	}
	for i := range ops {
		op := &ops[i]
		result := outcome{isCharged: wasCharged(ops, op), sentAt: sentAt, receivedAt: receivedAt}
		c.updateEntry(op, op.Result.Now, func(slot *cacheSlot) {
			if isRepeatable && slot.Value.isReplenished(op, &result) {
				replenished = append(replenished, i)
				return
			}
			c.storeResult(slot, op, &result)
		})
	}
	return replenished
}

// overwriteResults caches the results that storeResults skipped.
func (c *Client) overwriteResults(ops []backends.Op, indexes []int, sentAt int64) {
	for _, i := range indexes {
		op := &ops[i]
		result := outcome{isCharged: wasCharged(ops, op), sentAt: sentAt, receivedAt: c.clock.Now()}
		c.updateEntry(op, op.Result.Now, func(slot *cacheSlot) { c.storeResult(slot, op, &result) })
	}
}

// storeResult records one executed op. Results arrive in any order.
func (c *Client) storeResult(slot *cacheSlot, op *backends.Op, result *outcome) {
	e := &slot.Value
	isNewest := e.isNewerResult(op, result)
	if isNewest && e.computeLostUsage(op, result) > 0 {
		c.epochs.retainSnapshot(&e.snapshot, result.receivedAt)
	}
	if op.Action == algorithms.Reset {
		e.invalidateLease()
	}

	previous := e.result
	isFirst := e.counter == nil
	isIndependent := result.sentAt >= e.receivedAt || op.Result.Now > previous.Now
	if isNewest {
		e.setResult(op, result)
		e.lossCount = c.epochs.getLossCount()
	}
	e.updateOwnCharges(op, result.isCharged)
	if isFirst {
		e.inherited = charge{e.result.Used - e.ownCharges.sumUnits(), e.result.ResetAt}
	}
	isRequest := !result.isUnsampled && op.Units > 0 && (op.Action == algorithms.Take || result.isWriteBack && result.isCharged)
	o := observation{op: op, previous: &previous, isCharged: result.isCharged, isNewest: isNewest, isRequest: isRequest, isIndependent: isIndependent}
	isSampleDue := !result.isRestoration && e.sampleTraffic(&o)
	if isSampleDue {
		c.samples.record(op, &e.traffic)
	}
	if !isNewest {
		return
	}

	if e.local != nil {
		c.updateLocalState(e, op, result)
	}
	expiresAt := slot.Expiry.ExpiresAt
	slot.Expiry.ExhaustedUntil = 0
	slot.Expiry.UpdateExpiry(op, true)
	extendExpiry(slot, e.result.ResetAt+2*cacheTTL+min(op.Counter.Limit.Window(), maxRetention).Microseconds())
	if e.local != nil {
		slot.Expiry.ExpiresAt = max(slot.Expiry.ExpiresAt, expiresAt)
	}
}

func isCredit(action algorithms.Action) bool {
	return action == algorithms.Refund || action == algorithms.Reset
}

func (e *cacheEntry) isNewerResult(op *backends.Op, result *outcome) bool {
	switch {
	case e.counter == nil || result.sentAt > e.receivedAt:
		return true
	case op.Result.Now != e.result.Now:
		return op.Result.Now > e.result.Now || result.sentAt == e.receivedAt
	case e.units == noUnits:
		return isCredit(op.Action) || result.sentAt == e.receivedAt
	}
	// Within one microsecond only the usage shows the order, and a refund hides it.
	return isCredit(op.Action) || op.Result.Used >= e.result.Used
}

func (e *cacheEntry) setResult(op *backends.Op, result *outcome) {
	e.counter = op.Counter
	e.units = op.Units
	e.result = op.Result
	e.sentAt = result.sentAt
	e.receivedAt = result.receivedAt
	e.isRefreshing = false
	e.isRestored = result.isRestoration
	if isCredit(op.Action) || result.isCapped {
		e.units = noUnits
		e.result.RetryAt = e.result.Now
	}
}

func (s *snapshot) updateOwnCharges(op *backends.Op, isCharged bool) {
	limit := &op.Counter.Limit
	if limit.IsTokenBucket() { // its last result is its whole state
		return
	}
	s.ownCharges.dropExpired(s.result.Now)
	switch {
	case isCharged && op.Units > 0:
		resetAt := limit.NewRefund(op.Request, op.Result, op.Units).ChargeResetAt
		s.ownCharges.addUnits(limit, op.Units, resetAt)
		s.ownCharges.dropExpired(s.result.Now)
	case op.Action == algorithms.Refund && op.ChargeResetAt > op.Result.Now:
		s.ownCharges.removeUnits(op.Units, op.ChargeResetAt)
	}
	s.ownCharges.removeUnits(s.ownCharges.sumUnits()-s.result.Used, 0)
}

// updateSkew follows the backend's clock, given one of its readings.
func (c *Client) updateSkew(backendTime, receivedAt int64) {
	skew := backendTime - receivedAt
	// Most changes are jitter, and not worth a write that every core must load.
	if change := skew - c.skew.Load(); max(change, -change) > 1000 {
		c.skew.Store(skew)
	}
	if c.hasSkew.Load() {
		return
	}
	hadSkew := c.hasSkew.Swap(true)
	if !hadSkew && max(skew, -skew) > 1e6 {
		// The backend has been down from the start, so all times are this instance's.
		c.updateAllEntries(func(slot *cacheSlot) { shiftLocalState(slot, skew) })
	}
}
