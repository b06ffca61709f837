package remote

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// maxFlushBatch bounds the ops of one call, and so the time that it blocks a server.
const maxFlushBatch = 128

// A flush is the write-back of one state. Its writes go one to a call, in order.
type flush struct {
	ref   stateRef
	local *localState
	// writeCount is the number of writes left to send. It is fixed at the start, so
	// that a flush ends although requests add more.
	writeCount int
}

func isPending(write *Write) bool { return write.status == statusPending }

// startFlush claims the pending writes of slot, unless there are none or another
// flush has them.
func startFlush(slot *cacheSlot, now int64) (_ flush, ok bool) {
	local := slot.Value.local
	if local == nil || local.flushDone != nil {
		return flush{}, false
	}
	local.dropExpiredWrites(now)
	writeCount := 0
	for _, write := range local.writes {
		if isPending(write) {
			writeCount++
		}
	}
	if writeCount == 0 {
		return flush{}, false
	}
	local.flushDone = make(chan struct{})
	return flush{newStateRef(slot), local, writeCount}, true
}

// takeNextWrite marks the next write of f as in flight, and returns it with its op.
func (c *Client) takeNextWrite(f *flush) (*Write, backends.Op) {
	shard := c.cache.GetShard(&f.ref.key)
	shard.Lock()
	defer shard.Unlock()
	index := slices.IndexFunc(f.local.writes, isPending)
	if index < 0 || f.writeCount == 0 {
		return nil, backends.Op{}
	}
	f.writeCount--
	write := f.local.writes[index]
	write.status = statusInFlight
	op := backends.Op{Key: f.ref.key, Counter: write.counter, Request: write.request}
	if write.ceiling > 0 {
		capped := *write.counter
		capped.Limit = capped.Limit.WithCapacity(write.ceiling)
		op.Counter = &capped
		op.Action = algorithms.Take
	}
	return write, op
}

func (c *Client) endFlush(f *flush) {
	shard := c.cache.GetShard(&f.ref.key)
	shard.Lock()
	defer shard.Unlock()
	close(f.local.flushDone)
	f.local.flushDone = nil
	if slot := shard.Find(f.ref.stateID); slot != nil && slot.Value.local == f.local && slices.ContainsFunc(f.local.writes, isPending) {
		c.enqueueState(slot, normalPriority)
	}
}

// runFlushes sends the first write of each flush, then the second, and so on. A
// flush ends at its first failure, and the last such error is returned.
func (c *Client) runFlushes(ctx context.Context, flushes []flush, getDeadline func() time.Time) (failure error) {
	ops := make([]backends.Op, 0, len(flushes))
	writes := make([]*Write, 0, len(flushes))
	for {
		ops, writes = ops[:0], writes[:0]
		active := flushes[:0]
		for _, f := range flushes {
			write, op := c.takeNextWrite(&f)
			if write == nil {
				c.endFlush(&f)
				continue
			}
			if op.Action == algorithms.Take {
				op.DryRunGroup = int32(len(ops) + 1) // so that its refusal affects no other op
			}
			active, ops, writes = append(active, f), append(ops, op), append(writes, write)
		}
		if len(ops) == 0 {
			return failure
		}

		failures := c.sendWrites(ctx, getDeadline(), ops, writes)
		flushes = active
		for i := range flushes {
			switch {
			case failures != nil && failures[i] != nil:
				failure = failures[i]
				flushes[i].writeCount = 0
			case ops[i].IsRefused(): // the part below the ceiling is pending again
				flushes[i].writeCount++
			}
		}
	}
}

func (c *Client) sendWrites(ctx context.Context, deadline time.Time, ops []backends.Op, writes []*Write) backends.PartialError {
	sentAt := c.clock.Now()
	failures := repeatErrorIfLate(deadline, len(ops))
	if failures == nil {
		failures = c.callBackend(ctx, deadline, ops)
	}
	receivedAt := c.clock.Now()

	var lateWrites map[backends.LateReply]map[uint64]*Write
	for i := range ops {
		var err error
		if failures != nil {
			err = failures[i]
		}
		reply, isLate := errors.AsType[backends.LateReply](err)
		if !isLate {
			c.completeWriteBack(ops[i], writes[i], outcome{err: err, sentAt: sentAt, receivedAt: receivedAt})
			continue
		}
		if lateWrites == nil {
			lateWrites = map[backends.LateReply]map[uint64]*Write{}
		}
		if lateWrites[reply] == nil {
			lateWrites[reply] = map[uint64]*Write{}
		}
		lateWrites[reply][ops[i].StateID()] = writes[i]
	}
	for reply, writesByState := range lateWrites {
		reply.OnReply(func(ops []backends.Op, err error) {
			for _, op := range ops {
				c.completeWriteBack(op, writesByState[op.StateID()], outcome{err: err, sentAt: sentAt, receivedAt: c.clock.Now()})
			}
		})
	}
	return failures
}

func repeatErrorIfLate(deadline time.Time, count int) backends.PartialError {
	if time.Until(deadline) > 0 {
		return nil
	}
	return repeatError(errNoTimeLeft, count)
}

func (c *Client) completeWriteBack(op backends.Op, write *Write, result outcome) {
	result.isWriteBack = true
	result.isUnsampled = write.kind != behindWrite
	result.isRestoration = write.kind == restorationWrite
	result.isCapped = op.Action == algorithms.Take
	result.isCharged = op.Action == algorithms.ForceTake || result.isCapped && op.Result.Allowed
	op.Counter = write.counter
	c.completeWrite(&op, write, result)
}

// flushBeforeRequest brings the backend up to date on the states of ops, so that
// they cannot overtake their own write-back and find quota that is already used.
func (c *Client) flushBeforeRequest(call *Call, ops []backends.Op) error {
	getDeadline := func() time.Time { return call.deadline }
	// Other requests keep adding write-behind charges, so those are awaited only twice.
	for attempt := 0; ; attempt++ {
		flushes, inProgress, err := c.startRequestFlushes(ops, attempt < 2)
		if len(flushes) == 0 && len(inProgress) == 0 {
			return err
		}
		err = errors.Join(err, c.runFlushes(context.WithoutCancel(call.ctx), flushes, getDeadline))
		if err != nil {
			return err
		}
		for _, done := range inProgress {
			select {
			case <-done:
			case <-call.ctx.Done():
				return call.ctx.Err()
			case <-time.After(time.Until(call.deadline)):
				return os.ErrDeadlineExceeded
			}
		}
	}
}

// startRequestFlushes claims the pending writes of ops, and returns the completion
// signals of those that other goroutines have claimed, and of late replies.
func (c *Client) startRequestFlushes(ops []backends.Op, includesWriteBehind bool) (flushes []flush, inProgress []<-chan struct{}, err error) {
	now := c.getBackendTime()
	isRequired := func(write *Write) bool { return includesWriteBehind || write.kind != behindWrite }
	inspectState := func(slot *cacheSlot, op *backends.Op) {
		local := slot.Value.local
		hasWrites := slices.ContainsFunc(local.writes, isRequired)
		circuit := c.findUnwritableCircuit(op.Key, slot.Value.receivedAt)
		switch lateReplies := c.getLateReplySignal(local, op); {
		case hasWrites && circuit != nil: // a write to an unresponsive server may never be confirmed
			err = circuit.getCause()
		case op.Action == algorithms.Take && c.isHeldLocally(local):
			err = errHeld
		case lateReplies != nil:
			inProgress = append(inProgress, lateReplies)
		case hasWrites && local.flushDone != nil:
			inProgress = append(inProgress, local.flushDone)
		case hasWrites:
			f, ok := startFlush(slot, now)
			if ok {
				flushes = append(flushes, f)
			}
		}
	}
	for i := range ops {
		shard := c.cache.GetShard(&ops[i].Key)
		shard.Lock()
		if slot := shard.Find(ops[i].StateID()); slot != nil && slot.Value.local != nil {
			inspectState(slot, &ops[i])
		}
		shard.Unlock()
	}
	return flushes, inProgress, err
}
