package remote

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// shareRetryDelay is the retry delay of a cost that exceeds only this instance's
// share, since the backend may have recovered by then.
const shareRetryDelay = 1e6

// A localLimiter enforces this instance's share of one key's limit. It is derived
// from the last result and the writes since, so it can be dropped at any time.
type localLimiter struct {
	counter *backends.Counter
	share   backends.Counter // counter with the limit of this instance
	state   algorithms.State
	// unshared is the usage of the last result that state leaves to other instances.
	unshared charge
}

func (c *Client) getLocalLimiter(e *cacheEntry, counter *backends.Counter, policy *Policy, now int64) *localLimiter {
	if e.limiter == nil || !hasSameLimit(e.limiter.counter, counter) {
		e.getLocalState(counter).dropExpiredWrites(now)
		e.limiter = newLocalLimiter(e, counter, c.computeShare(e, counter, policy), policy.HasEvenShare, now)
	}
	return e.limiter
}

// newLocalLimiter starts from share of the quota that remained in the last result.
func newLocalLimiter(e *cacheEntry, counter *backends.Counter, share float64, roundsDown bool, now int64) *localLimiter {
	l := &localLimiter{counter: counter, share: *counter}
	l.share.Limit = scaleLimit(counter.Limit, share, roundsDown)
	limit := &l.share.Limit

	writes := e.local.writes
	known := e.estimateTimeline()
	for i, write := range e.local.writes {
		if write.request.Action == algorithms.Reset {
			known = nil
			writes = e.local.writes[i+1:]
		}
	}
	initial := known
	if len(known) > 0 && share < 1 {
		remaining := counter.Limit.Capacity() - e.result.Used
		initial = known.scaleTo(max(0, limit.Capacity()-roundUp(float64(remaining)*share)))
		l.unshared = charge{e.result.Used - initial.sumUnits(), e.result.ResetAt}
	}
	for _, write := range writes {
		if write.request.Action == algorithms.Refund && write.kind != rollbackWrite && !limit.IsTokenBucket() {
			initial.removeUnits(write.request.Units, write.request.ChargeResetAt)
		}
	}
	for _, c := range initial {
		limit.ApplyRequest(&l.state, min(now, e.result.Now), newBackdatedCharge(c.units, c.resetAt))
	}
	for _, write := range writes {
		l.replayWrite(write, now)
	}
	return l
}

func (l *localLimiter) replayWrite(write *Write, now int64) {
	limit := &l.share.Limit
	request := write.request
	switch {
	case write.kind == restorationWrite, write.kind == rollbackWrite: // the last result is the state after it
	case request.Action == algorithms.ForceTake && limit.IsTokenBucket():
		request.ChargeResetAt = 0
		limit.ApplyRequest(&l.state, write.chargedAt, request)
	case request.Action == algorithms.ForceTake || limit.IsTokenBucket():
		limit.ApplyRequest(&l.state, now, request)
	}
}

// roundUp disregards the representation error of a product such as 100 * 0.1.
func roundUp(value float64) int64 { return int64(math.Ceil(value - 1e-9)) }

// scaleLimit returns share of limit, and at least one unit per window.
func scaleLimit(limit algorithms.Limit, share float64, roundsDown bool) algorithms.Limit {
	capacity := limit.Capacity()
	if share >= 1 || capacity == 0 {
		return limit
	}
	scaledCapacity := roundUp(float64(capacity) * share)
	if roundsDown {
		scaledCapacity = max(1, -roundUp(-float64(capacity)*share))
	}
	if !limit.IsTokenBucket() {
		return limit.WithCapacity(scaledCapacity)
	}
	// Lengthening the window scales the refill rate without rounding it.
	const maxRefillMicros = 200 * 365 * 86400e6 // within a time.Duration
	refillMicros := min(float64(limit.ComputeRecoveryTime(capacity))/share, float64(capacity)*float64(limit.Window().Microseconds()), maxRefillMicros)
	return algorithms.TokenBucket(int(capacity), time.Duration(refillMicros)*time.Microsecond).WithCapacity(scaledCapacity)
}

// convertResult expresses the result of localOp in terms of the whole limit, on the
// assumption that the other instances have used their shares as this one has.
func (l *localLimiter) convertResult(result *algorithms.Result, localOp *backends.Op, reportsKnownUsage bool) {
	*result = localOp.Result
	capacity, localCapacity := l.counter.Limit.Capacity(), l.share.Limit.Capacity()
	if capacity == localCapacity {
		return
	}
	if result.RetryAt == algorithms.RetryNever && localOp.Units <= capacity {
		result.RetryAt = result.Now + shareRetryDelay
	}
	switch {
	case !reportsKnownUsage || localOp.IsRefused():
		result.Used = min(roundUp(float64(result.Used)*float64(capacity)/float64(localCapacity)), algorithms.MaxUsed)
	case l.unshared.resetAt > result.Now:
		result.Used += l.unshared.units
	}
}
