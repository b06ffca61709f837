package engine

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// A queuedRequest is an evaluation that may wait. Only the head of a queue calls
// the backend again, at the retry time of its last result.
type queuedRequest struct {
	engine    *Engine
	eval      *Evaluation
	startTime time.Time
}

func (c *PolicyCheck) getQueueKey() queueKey { return queueKey{c.Policy.Name, c.Key} }

// executeWithWait accepts a nil loaded; see [Engine.applyBlocks].
func (e *Engine) executeWithWait(eval *Evaluation, loaded <-chan struct{}) error {
	request := queuedRequest{engine: e, eval: eval, startTime: time.Now()}
	check, err := request.findFirstQueue()
	for check != nil && err == nil {
		check, err = request.waitInQueue(check)
	}
	if loaded != nil || e.options.Blocks.IsActive() { // the key may have been blocked during the wait
		return e.applyBlocks(eval, loaded, err)
	}
	return err
}

// findFirstQueue returns the check in whose queue the request must wait, or
// decides the request and returns nil.
func (r *queuedRequest) findFirstQueue() (*PolicyCheck, error) {
	for i := range r.eval.Checks {
		check := &r.eval.Checks[i]
		if check.canWait() && r.engine.queues.hasWaiters(check.getQueueKey()) {
			return check, nil
		}
	}
	if err := r.engine.execute(r.eval); err != nil {
		return nil, err
	}
	check, _ := r.findWaitableCheck()
	return check, nil
}

// canWait excludes a cost above a capacity, which would distort the delay
// estimates of later waiters.
func (c *PolicyCheck) canWait() bool {
	exceedsCapacity := func(counters *limitCounters) bool { return c.Cost > counters.charged.Limit.Capacity() }
	return c.Policy.hasMaxWait && c.end > c.start && !slices.ContainsFunc(c.limits, exceedsCapacity)
}

// waitInQueue waits in the queue of check until the request is decided. If another
// check has a longer delay it returns that one, so as not to block this queue.
func (r *queuedRequest) waitInQueue(check *PolicyCheck) (*PolicyCheck, error) {
	queues := &r.engine.queues
	key := check.getQueueKey()
	waiter := queues.enqueueWaiter(key, check.Cost)
	if waiter == nil {
		return nil, r.refuseWaiter(check, queues.sumEarlierUnits(key, nil))
	}
	defer queues.removeWaiter(key, waiter)

	for {
		next, isRetired, err := r.waitUnderPolicy(check, waiter)
		if !isRetired {
			return next, err
		}
		// The waiter keeps its position under the new policies.
		r.eval.clearChecks()
		if err := r.eval.Request.AddChecks(); err != nil {
			return nil, err
		}
		check = r.eval.FindCheck(key.policy, key.key)
		if check == nil || !check.canWait() || check.Cost != waiter.units {
			return r.findFirstQueue()
		}
	}
}

// waitUnderPolicy is waitInQueue until the policy of check is retired.
func (r *queuedRequest) waitUnderPolicy(check *PolicyCheck, waiter *waiter) (next *PolicyCheck, isRetired bool, err error) {
	eval := r.eval
	if queuedUnits := r.engine.queues.sumEarlierUnits(check.getQueueKey(), waiter); queuedUnits > 0 {
		if err := r.estimateDelay(check, queuedUnits); err != nil {
			return nil, false, err
		}
		next, _ = r.findWaitableCheck()
		if next != check && eval.IsRefused() {
			return next, false, nil
		}
	}

	shutdown := eval.Request.GetShutdownSignal()
	timer := time.NewTimer(check.Policy.MaxWait - time.Since(r.startTime))
	defer timer.Stop()
	for ready := waiter.ready; ; ready = nil {
		select {
		case <-eval.Context.Done():
		case <-ready:
		case <-timer.C:
		case <-check.Policy.retired:
		case <-r.engine.closed:
			return nil, false, r.refuseWaiter(check, 0)
		case <-shutdown:
			return nil, false, r.refuseWaiter(check, 0)
		}
		switch {
		case eval.Context.Err() != nil:
			return nil, false, eval.Context.Err()
		case isClosed(check.Policy.retired):
			return nil, true, nil
		case !isClosed(waiter.ready):
			return nil, false, r.refuseWaiter(check, 0)
		}
		if err := r.engine.execute(eval); err != nil {
			return nil, false, err
		}
		next, delay := r.findWaitableCheck()
		if next != check {
			return next, false, nil
		}
		timer.Reset(delay)
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// findWaitableCheck returns the check with the longest retry delay. It returns nil
// if the request is allowed, or cannot wait that long.
func (r *queuedRequest) findWaitableCheck() (*PolicyCheck, time.Duration) {
	eval := r.eval
	var longest LimitResult
	longestCheck := eval.FindMostRestrictive(&longest)
	if !longest.IsRefused || longest.RetryDelay == InfiniteDelay {
		return nil, 0
	}
	delay := time.Duration(longest.RetryDelay) * time.Microsecond
	if deadline, ok := eval.Context.Deadline(); ok && time.Until(deadline) < delay {
		return nil, 0
	}
	totalWait := time.Since(r.startTime) + delay
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if check.Policy.DryRun || !eval.FindCheckResult(check).IsRefused {
			continue
		}
		permit := eval.findPermitOp(check)
		if totalWait > check.Policy.MaxWait || permit != nil && permit.IsRefused() {
			return nil, 0
		}
	}
	return longestCheck, delay
}

// estimateDelay sets the results that the request would get if queuedUnits were
// charged to check first. It charges nothing.
func (r *queuedRequest) estimateDelay(check *PolicyCheck, queuedUnits int64) error {
	eval := r.eval
	query := eval.newQuery()

	// A limit reports the retry time of at most its capacity. Each further cycle of
	// the capacity adds one recovery time.
	ops := query.GetOps(check)
	cycleCounts := make([]int64, len(ops))
	units := queuedUnits + check.Cost
	for i := range ops {
		capacity := ops[i].Counter.Limit.Capacity()
		if ops[i].Counter.Role == backends.RoleLimit && capacity > 0 && units > 0 {
			cycleCounts[i] = (units - 1) / capacity
			ops[i].Units = units - cycleCounts[i]*capacity
		}
	}
	err := r.engine.execute(query)
	eval.adoptResults(query)
	if err != nil || check.Status == Bypassed {
		return err
	}
	for i, cycleCount := range cycleCounts {
		if cycleCount > 0 {
			result := &eval.GetOps(check)[i].Result
			result.Allowed = false
			result.RetryAt = computeQueuedRetryTime(&ops[i], cycleCount)
		}
	}
	return nil
}

func (eval *Evaluation) adoptResults(query *Evaluation) {
	eval.Latency = query.Latency
	for i := range eval.Checks {
		eval.Checks[i].Execution = query.Checks[i].Execution
	}
	for i := range eval.Ops {
		eval.Ops[i].Result = query.Ops[i].Result
	}
}

// computeQueuedRetryTime returns when the units of op are allowed after cycleCount
// cycles of the limit's whole capacity.
func computeQueuedRetryTime(op *backends.Op, cycleCount int64) int64 {
	limit := &op.Counter.Limit
	cycleTime := limit.ComputeRecoveryTime(limit.Capacity())
	// The second term is earlier for a bucket that has more than op.Units remaining.
	firstCycleEnd := min(op.Result.RetryAt+cycleTime, op.Result.ResetAt+limit.ComputeRecoveryTime(op.Units))
	return firstCycleEnd + min(cycleCount-1, MaxQueueLength)*cycleTime
}

// refuseWaiter refuses a request that cannot wait any longer, or at all.
func (r *queuedRequest) refuseWaiter(check *PolicyCheck, queuedUnits int64) error {
	err := r.estimateDelay(check, queuedUnits)
	if err != nil || r.eval.IsRefused() {
		return err
	}
	if check.Status == Bypassed { // AllowAll applies, so no limit refuses
		return r.engine.execute(r.eval)
	}
	// The remaining capacity belongs to earlier waiters.
	ops := r.eval.GetOps(check)
	for i := range ops {
		if ops[i].Counter.Role != backends.RoleConcurrency {
			ops[i].Result.Allowed = false
			ops[i].Result.RetryAt = ops[i].Result.Now + defaultRetryDelay
			break
		}
	}
	return nil
}
