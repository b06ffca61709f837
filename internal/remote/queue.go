package remote

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// flushInterval is the delay of writes at normal priority, in which they merge.
const flushInterval = 100 * time.Millisecond

type queuePriority uint8

const (
	notQueued queuePriority = iota
	normalPriority
	highPriority
)

// A stateRef identifies a cache entry without keeping it in memory.
type stateRef struct {
	key     backends.Key
	stateID uint64
}

func newStateRef(slot *cacheSlot) stateRef {
	op := backends.Op{Key: slot.Value.key, Counter: slot.Value.local.counter}
	return stateRef{op.Key, op.StateID()}
}

// A writeQueue lists the states with pending writes. Its mutex is acquired after
// that of a cache shard.
type writeQueue struct {
	// isActive is set from the first write until the worker has flushed the last.
	isActive atomic.Bool
	signal   chan struct{} // wakes the worker for states at high priority

	mu           sync.Mutex
	normal, high []stateRef
	isStopped    bool // after the final write-back, when nothing would drain the lists
}

// enqueueState schedules the write-back of slot, whose shard is locked.
func (c *Client) enqueueState(slot *cacheSlot, priority queuePriority) {
	if local := slot.Value.local; local.priority < priority {
		local.priority = priority
		c.enqueueRefs(priority, newStateRef(slot))
	}
}

// enqueuePendingStates schedules the write-back of every state with pending writes.
func (c *Client) enqueuePendingStates() {
	c.updateAllEntries(func(slot *cacheSlot) {
		local := slot.Value.local
		if local == nil {
			return
		}
		local.priority = notQueued // a deferred state has left the queue
		if slices.ContainsFunc(local.writes, isPending) {
			c.enqueueState(slot, highPriority)
		}
	})
}

func (c *Client) enqueueRefs(priority queuePriority, refs ...stateRef) {
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.isStopped:
	case priority == normalPriority:
		q.normal = append(q.normal, refs...)
	default:
		q.high = append(q.high, refs...)
		select {
		case q.signal <- struct{}{}:
		default:
		}
	}
	if !q.isActive.Load() {
		q.isActive.Store(true)
		c.StartWorker(c.runWriteBack)
	}
}

func (q *writeQueue) takeRefs(list *[]stateRef) []stateRef {
	q.mu.Lock()
	defer q.mu.Unlock()
	refs := *list
	*list = nil
	return refs
}

func (q *writeQueue) deactivateIfEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	isEmpty := len(q.normal) == 0 && len(q.high) == 0
	q.isActive.Store(!isEmpty)
	return isEmpty
}

// stopQueue leaves the writes that remain to the next request of their key.
func (q *writeQueue) stopQueue() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isStopped = true
	q.isActive.Store(true)
}

// runWriteBack flushes the queue until it is empty.
func (c *Client) runWriteBack() {
	q := &c.queue
	timer := time.NewTimer(flushInterval)
	defer timer.Stop()
	for {
		select {
		case <-c.lifetime.Done():
			return
		case <-q.signal:
			c.flushRefs(q.takeRefs(&q.high), func() {})
		case <-timer.C:
			c.flushRefs(q.takeRefs(&q.normal), func() { c.flushRefs(q.takeRefs(&q.high), func() {}) })
			isEmpty := q.deactivateIfEmpty()
			if isEmpty {
				return
			}
			timer.Reset(flushInterval)
		}
	}
}

// flushRefs flushes refs in batches, and calls afterBatch between them. It drops
// the states of a shard that is not writable, whose recovery queues them again.
func (c *Client) flushRefs(refs []stateRef, afterBatch func()) {
	for batch := range slices.Chunk(refs, maxFlushBatch) {
		if c.isClosed() {
			c.enqueueRefs(normalPriority, batch...)
			continue
		}
		_ = c.flushBatch(slices.DeleteFunc(batch, c.deferIfUnwritable)) // a write that fails is queued again
		afterBatch()
	}
}

func (c *Client) flushBatch(refs []stateRef) error {
	now := c.getBackendTime()
	flushes := make([]flush, 0, len(refs))
	for _, ref := range refs {
		shard := c.cache.GetShard(&ref.key)
		shard.Lock()
		if slot := shard.Find(ref.stateID); slot != nil && slot.Value.local != nil {
			slot.Value.local.priority = notQueued
			f, ok := startFlush(slot, now)
			if ok {
				flushes = append(flushes, f)
			} else if slot.Value.local.flushDone != nil { // keeps the queue active during a request's flush
				c.enqueueState(slot, normalPriority)
			}
		}
		shard.Unlock()
	}
	return c.runFlushes(context.Background(), flushes, c.newDeadline)
}

// flushAll is the final write-back. Each shard gets batches until one fails, also
// a shard in an outage, which may just have recovered.
func (c *Client) flushAll() {
	for _, circuit := range c.breaker.getCircuits() {
		c.closeCircuit(circuit)
	}
	refsByShard := map[string][]stateRef{}
	for _, ref := range slices.Concat(c.queue.takeRefs(&c.queue.high), c.queue.takeRefs(&c.queue.normal)) {
		shard := c.lookupShard(ref.key)
		refsByShard[shard] = append(refsByShard[shard], ref)
	}
	c.queue.stopQueue()
	var shards sync.WaitGroup
	for _, refs := range refsByShard {
		shards.Go(func() {
			for batch := range slices.Chunk(refs, maxFlushBatch) {
				if err := c.flushBatch(batch); err != nil {
					return
				}
			}
		})
	}
	shards.Wait()
}
