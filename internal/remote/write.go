package remote

import (
	"errors"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// maxWritesPerState bounds the refunds that cannot be merged. Dropping one leaves
// its key overcharged until the units expire.
const maxWritesPerState = 1024

// A Write is a change to one state that took effect in this process before the
// backend confirmed it. The lock of its cache shard guards it.
type Write struct {
	counter *backends.Counter
	// request is a ForceTake, a Refund or a Reset. Once a charge is written, it is
	// the refund of that charge.
	request algorithms.Request
	// ceiling, unless it is 0, is the usage above which units are not charged.
	ceiling   int64
	chargedAt int64
	kind      writeKind
	status    writeStatus
}

type writeKind uint8

const (
	fallbackWrite    writeKind = iota // decided locally because the backend failed
	behindWrite                       // decided locally under MaxOvershoot
	rollbackWrite                     // the refund of a charge that the last result does not include
	restorationWrite                  // usage that the backend has lost
)

type writeStatus uint8

const (
	// statusInFlight means sent, with a reply still to come.
	statusInFlight writeStatus = iota
	// statusPending means certainly not executed, so it is to be sent.
	statusPending
	// statusUnknown means possibly executed, so it is never sent again.
	statusUnknown
	// statusWritten means executed.
	statusWritten
	// statusDiscarded means expired, refunded, or superseded by a reset.
	statusDiscarded
)

func (w *Write) isCharge() bool { return w.request.Action == algorithms.ForceTake }

// isObsolete reports whether w would have no effect at now.
func (w *Write) isObsolete(now int64) bool {
	request := &w.request
	return request.Action != algorithms.Reset && (request.Units <= 0 || request.ChargeResetAt != 0 && request.ChargeResetAt <= now)
}

// A localState holds what the last result of a cache entry does not reflect.
type localState struct {
	counter *backends.Counter // identifies the state, but may have an outdated limit
	writes  []*Write          // in the order of execution
	// flushDone is closed when a write-back in progress ends, and nil without one.
	flushDone chan struct{}
	hold      *hold // or nil
	priority  queuePriority

	// The first write is stored here, since each further allocation is a cache miss.
	inlineWrites [1]*Write
	firstWrite   Write
}

func (e *cacheEntry) getLocalState(counter *backends.Counter) *localState {
	if e.local == nil {
		e.local = &localState{counter: counter}
		e.local.writes = e.local.inlineWrites[:0]
	}
	return e.local
}

func (l *localState) appendWrite(write *Write) *Write {
	added := &l.firstWrite
	if added.counter != nil { // never reused, since a request may still refund it
		added = new(Write)
	}
	*added = *write
	l.writes = append(l.writes, added)
	return added
}

func (l *localState) sumCharges() (units int64) {
	for _, write := range l.writes {
		if write.isCharge() {
			units += write.request.Units
		}
	}
	return units
}

// dropExpiredWrites keeps those in flight, which may have to be rolled back.
func (l *localState) dropExpiredWrites(now int64) {
	l.discardWrites(func(write *Write) bool { return write.status != statusInFlight && write.isObsolete(now) })
}

func (l *localState) discardWrites(shouldDiscard func(*Write) bool) {
	l.writes = slices.DeleteFunc(l.writes, func(write *Write) bool {
		if !shouldDiscard(write) {
			return false
		}
		write.status = statusDiscarded
		return true
	})
}

// updateLocalState follows a newer result of op.
func (c *Client) updateLocalState(e *cacheEntry, op *backends.Op, result *outcome) {
	local := e.local
	local.discardWrites(func(write *Write) bool { return write.status == statusUnknown })
	// These results may lack other instances' usage of the outage, so dividing their
	// remaining quota again would grant a second share.
	if result.isWriteBack || op.Action == algorithms.Take && c.isHeldLocally(local) {
		return
	}
	e.limiter = nil
	if op.Action == algorithms.Reset {
		sentAt := op.Result.Now - (result.receivedAt - result.sentAt)
		local.discardWrites(func(write *Write) bool { return write.chargedAt < sentAt })
	}
	if len(local.writes) == 0 && local.flushDone == nil && (local.hold == nil || local.hold.lateReplyCount == 0) {
		e.local = nil
	}
}

// recordCharge adds the write of op, which the local limiter has charged as localOp.
func (c *Client) recordCharge(sent indeterminateOps, slot *cacheSlot, op, localOp *backends.Op) *Write {
	limit := &op.Counter.Limit
	resetAt := limit.NewRefund(localOp.Request, localOp.Result, op.Units).ChargeResetAt
	write := Write{counter: op.Counter, request: newBackdatedCharge(op.Units, resetAt), chargedAt: localOp.Result.Now}
	switch role := op.Counter.Role; {
	case limit.IsTokenBucket():
		write.ceiling = computeBucketCeiling(limit)
	case op.Action == algorithms.Take && (role == backends.RoleLockout || role == backends.RoleMarker):
		write.ceiling = limit.Capacity()
	}
	added := c.addWrite(slot, &write, sent.findOp(op))
	if limit.IsTokenBucket() && added.status == statusPending {
		added.request.Units = min(added.request.Units, localOp.Result.Used) // the others have refilled
	}
	return added
}

// computeBucketCeiling returns the most usage at which a unit is available within one window.
func computeBucketCeiling(limit *algorithms.Limit) int64 {
	capacity := max(1, limit.Capacity())
	unitsPerWindow := float64(capacity) * float64(limit.Window().Microseconds()) / float64(limit.ComputeRecoveryTime(capacity))
	return min(capacity+max(0, int64(unitsPerWindow)-1), algorithms.MaxUsed)
}

// recordCredit adds the write of op, a Refund or a Reset that the backend has not confirmed.
func (c *Client) recordCredit(sent indeterminateOps, slot *cacheSlot, op *backends.Op, now int64) {
	local := slot.Value.getLocalState(op.Counter)
	slot.Value.limiter = nil
	if op.Action == algorithms.Reset {
		local.discardWrites(func(*Write) bool { return true })
		slot.Value.invalidateLease()
		extendExpiry(slot, now+op.Counter.Limit.ComputeRecoveryTime(op.Counter.Limit.Capacity()))
	}
	if len(local.writes) < maxWritesPerState {
		c.addWrite(slot, &Write{counter: op.Counter, request: op.Request, chargedAt: now}, sent.findOp(op))
	}
}

func (c *Client) queueRefund(call *Call, refund *backends.Op) {
	now := c.getBackendTime()
	c.updateEntry(refund, now, func(slot *cacheSlot) { c.recordCredit(call.indeterminate, slot, refund, now) })
}

// queueRollback follows a charge whose result has not been cached.
func (c *Client) queueRollback(refund *backends.Op) {
	now := c.getBackendTime()
	c.updateEntry(refund, now, func(slot *cacheSlot) {
		c.addWrite(slot, &Write{counter: refund.Counter, request: refund.Request, chargedAt: now, kind: rollbackWrite}, nil)
	})
}

// addWrite appends write to the entry of slot, or merges it into a pending one, and
// returns the result. sent is the op that may already have executed it, or nil.
func (c *Client) addWrite(slot *cacheSlot, write *Write, sent *indeterminateOp) *Write {
	local := slot.Value.getLocalState(write.counter)
	extendExpiry(slot, max(write.request.ChargeResetAt, write.chargedAt+maxRetention.Microseconds()))
	if sent == nil {
		write.status = statusPending
		c.enqueueState(slot, normalPriority)
		merged := local.mergeWrite(write)
		if merged != nil {
			return merged
		}
	}
	local.dropExpiredWrites(write.chargedAt)
	added := local.appendWrite(write)
	if sent != nil {
		sent.write = added
		if sent.reply == nil {
			added.status = statusUnknown
		}
	}
	return added
}

// mergeWrite adds write to an equivalent pending one and returns that, or nil.
// Each write of a state takes a round trip, so charges merge within a slice.
func (l *localState) mergeWrite(write *Write) *Write {
	request := &write.request
	limit := &write.counter.Limit
	for _, other := range slices.Backward(l.writes) {
		if other.status != statusPending || other.kind != write.kind || other.request.Action != request.Action {
			continue
		}
		isEquivalent := false
		switch {
		case limit.IsTokenBucket():
			isEquivalent = write.isCharge()
		case write.isCharge() || write.counter.Role == backends.RoleConcurrency: // whose entries are slices
			isEquivalent = limit.IsSameSlice(request.ChargeResetAt, other.request.ChargeResetAt)
		default:
			isEquivalent = request.ChargeResetAt == other.request.ChargeResetAt
		}
		if isEquivalent {
			other.request.Units = min(other.request.Units+request.Units, algorithms.MaxUsed)
			other.request.ChargeResetAt = max(other.request.ChargeResetAt, request.ChargeResetAt)
			other.chargedAt = write.chargedAt
			return other
		}
	}
	return nil
}

// completeWrite reconciles write with the outcome of op, which was sent for it.
func (c *Client) completeWrite(op *backends.Op, write *Write, result outcome) {
	now := c.getBackendTime()
	c.updateEntry(op, now, func(slot *cacheSlot) {
		e := &slot.Value
		if result.err == nil && write.kind == fallbackWrite && write.isCharge() {
			e.writtenBackAt = max(e.writtenBackAt, op.Result.Now)
		}
		if result.err == nil && !e.isPartlyRestored(write) {
			if write.kind == restorationWrite {
				result.isCharged = false // ownCharges has these units already
			}
			defer c.storeResult(slot, op, &result)
		}
		switch {
		case write.status == statusDiscarded:
		case errors.Is(result.err, backends.ErrNotRun):
			c.requeueWrite(slot, write, normalPriority)
		case result.err != nil:
			write.status = statusUnknown
		case op.Action == algorithms.Take && !wasTaken(op, write, &result):
			if write.ceiling > 0 {
				write.request.Units = min(write.request.Units, write.ceiling-op.Result.Used)
			}
			c.requeueWrite(slot, write, highPriority)
		default:
			c.acknowledgeWrite(slot, op, write, now)
		}
	})
}

func wasTaken(op *backends.Op, write *Write, result *outcome) bool {
	return result.isCharged || write.kind == restorationWrite && op.Result.Allowed
}

// requeueWrite handles a write that certainly had no effect on the backend.
func (c *Client) requeueWrite(slot *cacheSlot, write *Write, priority queuePriority) {
	write.status = statusPending
	if local := slot.Value.local; local != nil {
		local.discardWrites(func(other *Write) bool { return other == write && write.isObsolete(0) })
		c.enqueueState(slot, priority)
	}
}

// acknowledgeWrite handles an executed write, and rolls back the units of op that
// were refused or refunded after it was sent.
func (c *Client) acknowledgeWrite(slot *cacheSlot, op *backends.Op, write *Write, now int64) {
	if local := slot.Value.local; local != nil {
		local.discardWrites(func(other *Write) bool { return other == write })
	}
	write.status = statusWritten
	if op.Action != algorithms.Take && op.Action != algorithms.ForceTake {
		return
	}
	excessUnits := op.Units - write.request.Units
	write.request = op.NewRefund(write.request.Units).Request
	if excessUnits > 0 {
		refund := op.NewRefund(excessUnits)
		c.recordRollback(slot, &refund, now)
	}
}

// recordRollback adds the refund of units that the local limiter does not count.
func (c *Client) recordRollback(slot *cacheSlot, refund *backends.Op, now int64) {
	limiter := slot.Value.limiter
	c.recordCredit(nil, slot, refund, now)
	slot.Value.limiter = limiter
	c.enqueueState(slot, highPriority)
}

// shiftLocalState moves the writes of slot to a clock that is offset ahead.
func shiftLocalState(slot *cacheSlot, offset int64) {
	e := &slot.Value
	if e.local == nil || e.counter != nil {
		return
	}
	e.limiter = nil
	for _, write := range e.local.writes {
		write.chargedAt += offset
		if write.request.ChargeResetAt != 0 {
			write.request.ChargeResetAt += offset
		}
	}
	extendExpiry(slot, int64(slot.Expiry.ExpiresAt)*1e6+offset)
}
