package remote

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

var (
	errHeld      = errors.New("the key stays on its local share until the other instances have written back")
	errOvertaken = errors.New("the call executed before the write-back of its key")
)

// A hold keeps the requests of one state from the backend shortly after a failed call,
// while the backend's usage is known to be wrong. Its times are uptimes, since an
// injected clock may stand still.
type hold struct {
	// lateReplyCount is the number of charges that may still have to be rolled back.
	// Until then they could make the backend refuse a request, so requests wait for
	// repliesDone, but not beyond awaitUntil.
	lateReplyCount int
	repliesDone    chan struct{}
	awaitUntil     time.Duration
	// localUntil keeps a key that has exhausted its share on the local limiter. Otherwise
	// it could take quota that other instances have used and not yet written back.
	localUntil time.Duration
}

// holdDeadline is when the last hold of a client ends, and 0 after that.
type holdDeadline struct{ uptime atomic.Int64 }

func (c *Client) getUptime() time.Duration { return time.Since(c.startTime) }

func (c *Client) hasHolds() bool {
	deadline := c.holdDeadline.uptime.Load()
	if deadline == 0 {
		return false
	}
	if c.getUptime() < time.Duration(deadline) {
		return true
	}
	c.holdDeadline.uptime.CompareAndSwap(deadline, 0)
	return false
}

// extendHold returns the hold of local, and the time until which it applies.
func (c *Client) extendHold(local *localState) (*hold, time.Duration) {
	if local.hold == nil {
		local.hold = new(hold)
	}
	until := c.getUptime() + c.options.Timeout + flushInterval
	c.holdDeadline.uptime.Store(int64(until + probeInterval)) // the most that holdOnLocalLimiter adds
	return local.hold, until
}

// holdForLateReply returns the function to call once the late charge op is reconciled.
func (c *Client) holdForLateReply(op *backends.Op) (release func()) {
	var h *hold
	c.updateEntry(op, c.getBackendTime(), func(slot *cacheSlot) {
		var until time.Duration
		h, until = c.extendHold(slot.Value.getLocalState(op.Counter))
		h.awaitUntil = until
		h.lateReplyCount++
		if h.repliesDone == nil {
			h.repliesDone = make(chan struct{})
		}
	})
	shard := c.cache.GetShard(&op.Key)
	return func() {
		shard.Lock()
		defer shard.Unlock()
		h.lateReplyCount--
		if h.lateReplyCount == 0 {
			close(h.repliesDone)
			h.repliesDone = nil
		}
	}
}

// holdOnLocalLimiter follows a local refusal after a failed call. While that refusal
// lasts, the hold also covers the next probe of instances whose circuits have opened.
func (c *Client) holdOnLocalLimiter(local *localState, refusal *algorithms.Result) {
	if c.CountInstances() > 1 {
		h, until := c.extendHold(local)
		retryAtMicros := c.getUptime().Microseconds() + refusal.RetryAt - refusal.Now
		h.localUntil = max(until, time.Duration(min(retryAtMicros, (until+probeInterval).Microseconds()))*time.Microsecond)
	}
}

func (c *Client) isHeldLocally(local *localState) bool {
	return local.hold != nil && c.getUptime() < local.hold.localUntil
}

// hasOvertakenWrites reports whether ops were admitted with quota that later requests,
// decided locally while ops waited for the backend, have probably used. The other
// instances are assumed to have as many pending units as this one.
func (c *Client) hasOvertakenWrites(ops []backends.Op) bool {
	isOvertaken := func(e *cacheEntry, op *backends.Op) bool {
		local := e.local
		capacity := op.Counter.Limit.Capacity()
		// A later result can drop the limiter and the local state before this one is checked.
		hadFallback := e.limiter != nil || e.writtenBackAt >= op.Result.Now
		if hadFallback && e.result.Now >= op.Result.Now && e.result.Used > capacity {
			return true // the write-back has executed since
		}
		if local == nil {
			return false
		}
		pendingUnits := int64(0)
		for _, write := range local.writes {
			if write.kind == fallbackWrite && write.isCharge() && (isPending(write) || local.flushDone != nil) {
				pendingUnits += write.request.Units
			}
		}
		return c.isHeldLocally(local) || op.Result.Used+pendingUnits*int64(c.CountInstances()) > capacity
	}
	for i := range ops {
		op := &ops[i]
		if op.Action != algorithms.Take || op.Counter.Role != backends.RoleLimit || op.Units == 0 || !wasCharged(ops, op) {
			continue
		}
		shard := c.cache.GetShard(&op.Key)
		shard.Lock()
		slot := shard.Find(op.StateID())
		hasOvertaken := slot != nil && isOvertaken(&slot.Value, op)
		shard.Unlock()
		if hasOvertaken {
			return true
		}
	}
	return false
}

// getLateReplySignal returns a channel that op must wait for, or nil.
func (c *Client) getLateReplySignal(local *localState, op *backends.Op) <-chan struct{} {
	if local.hold == nil || op.Action != algorithms.Take || c.getUptime() >= local.hold.awaitUntil {
		return nil
	}
	return local.hold.repliesDone
}
