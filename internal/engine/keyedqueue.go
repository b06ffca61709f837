package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	// MaxQueueLength is the maximum number of waiters for one key of one policy.
	MaxQueueLength = 1_000
	// MaxWaiters is the maximum number of waiters in one engine.
	MaxWaiters = 10_000
)

type queueKey struct {
	policy string
	key    backends.Key
}

// A keyedQueue keeps a FIFO queue of waiters for each key. The zero value is empty.
type keyedQueue struct {
	waiterCount atomic.Int64
	mu          sync.Mutex
	queues      map[queueKey][]*waiter
}

type waiter struct {
	// ready is closed when the waiter is at the head of its queue.
	ready chan struct{}
	units int64
}

func (q *keyedQueue) hasWaiters(key queueKey) bool {
	if q.waiterCount.Load() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.queues[key]) > 0
}

// enqueueWaiter appends a waiter for units, or returns nil if the queue is full.
func (q *keyedQueue) enqueueWaiter(key queueKey, units int64) *waiter {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.queues[key]
	if len(queue) >= MaxQueueLength || q.waiterCount.Load() >= MaxWaiters {
		return nil
	}
	w := &waiter{ready: make(chan struct{}), units: units}
	if len(queue) == 0 {
		close(w.ready)
	}
	if q.queues == nil {
		q.queues = map[queueKey][]*waiter{}
	}
	q.queues[key] = append(queue, w)
	q.waiterCount.Add(1)
	return w
}

// sumEarlierUnits returns the units of the waiters before w, or of all waiters if w is nil.
func (q *keyedQueue) sumEarlierUnits(key queueKey, w *waiter) (units int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, earlier := range q.queues[key] {
		if earlier == w {
			break
		}
		units += earlier.units
	}
	return units
}

func (q *keyedQueue) removeWaiter(key queueKey, w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	index := slices.Index(q.queues[key], w)
	queue := slices.Delete(q.queues[key], index, index+1)
	q.waiterCount.Add(-1)
	if len(queue) == 0 {
		delete(q.queues, key)
		return
	}
	q.queues[key] = queue
	if index == 0 {
		close(queue[0].ready)
	}
}
