package logreplay

import (
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/minheap"
)

// maxWaiterCount bounds memory. It exceeds the limiter's own bound, because it
// includes the waiters that the limiter would have refused on arrival.
const maxWaiterCount = 100_000

// A waitScheduler applies Policy.MaxWait on the log's clock. As in the limiter,
// each policy and key has a FIFO queue, whose head is retried at its retry time.
type waitScheduler struct {
	queues      map[queueKey]*waitQueue
	retries     minheap.Heap[*waitQueue]
	retryCount  int64
	waiterCount int
}

type queueKey struct {
	policy *policyStats
	key    string
}

type waitQueue struct {
	queueKey
	waiters      []waiter
	allowedCount int64
}

type waiter struct {
	entry accesslog.Entry
	// initialAllowedCount is the queue's allowedCount when the waiter was enqueued.
	initialAllowedCount int64
}

func (s *waitScheduler) scheduleRetry(queue *waitQueue, retryMicros int64) {
	s.retryCount++
	s.retries.Push(minheap.Priority{Time: retryMicros, Sequence: s.retryCount}, queue)
}

// canWait reports whether every policy that refused r.entry allows it to wait
// until the decision's retry time.
func (r *replayer) canWait(decision *ratelimit.Decision) bool {
	totalWait := time.Duration(r.nowMicros-r.entry.UnixMicros)*time.Microsecond + decision.RetryAfter
	if decision.RetryAfter <= 0 || totalWait > r.findMatch(decision.Policy).policy.MaxWait {
		return false
	}
	for _, limit := range decision.Limits {
		policy := r.findMatch(limit.Policy).policy
		if int64(limit.Remaining) < policy.cost && totalWait > policy.MaxWait {
			return false
		}
	}
	return true
}

// enqueueWaiter queues the refused r.entry, and reports false if it cannot wait.
func (r *replayer) enqueueWaiter(decision *ratelimit.Decision) bool {
	s := &r.waiters
	if s.waiterCount >= maxWaiterCount || !r.canWait(decision) {
		return false
	}
	match := r.findMatch(decision.Policy)
	queue := s.queues[queueKey{match.policy, match.key}]
	if queue == nil {
		queue = &waitQueue{queueKey: queueKey{match.policy, strings.Clone(match.key)}}
		s.queues[queue.queueKey] = queue
		s.scheduleRetry(queue, r.nowMicros+decision.RetryAfter.Microseconds())
	}
	queue.waiters = append(queue.waiters, waiter{*r.entry, queue.allowedCount})
	s.waiterCount++
	return true
}

// retryWaiters advances the clock through the retries that are due by endMicros.
func (r *replayer) retryWaiters(endMicros int64) error {
	retries := &r.waiters.retries
	for retries.Len() > 0 && retries.PeekPriority().Time <= endMicros {
		r.nowMicros = retries.PeekPriority().Time
		if err := r.drainQueue(retries.Pop()); err != nil {
			return err
		}
	}
	return nil
}

// drainQueue decides the waiters of queue, up to the first that must wait longer.
func (r *replayer) drainQueue(queue *waitQueue) error {
	for len(queue.waiters) > 0 {
		head := &queue.waiters[0]
		reservation, err := r.reserveEntry(&head.entry)
		if err != nil {
			return err
		}
		decision := reservation.Decision()
		switch {
		case queue.allowedCount-head.initialAllowedCount >= engine.MaxQueueLength: // the queue was full on arrival
			reservation.Cancel()
			r.recordRefusal(queue.policy.Name)
		case decision.Allowed:
			r.commitReservation(reservation)
			queue.allowedCount++
			r.totals.Delayed++
			queue.policy.recordDelay(r.nowMicros - head.entry.UnixMicros)
		case decision.Policy == queue.policy.Name && r.canWait(&decision):
			r.waiters.scheduleRetry(queue, r.nowMicros+decision.RetryAfter.Microseconds())
			return nil
		case !r.enqueueWaiter(&decision):
			r.recordRefusal(decision.Policy)
		}
		queue.waiters = queue.waiters[1:]
		r.waiters.waiterCount--
	}
	delete(r.waiters.queues, queue.queueKey)
	return nil
}
