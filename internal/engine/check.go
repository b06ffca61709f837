package engine

import (
	"fmt"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// CheckOptions select the optional parts of a check.
type CheckOptions uint8

const (
	// WithPermit takes a concurrency permit, if the policy limits those.
	WithPermit CheckOptions = 1 << iota
	// WithPause refuses while the key is paused; see [Engine.Pause].
	WithPause
	// WithEstimatedCost makes the cost correctable under any policy.
	WithEstimatedCost
	// WithoutReset disables ResetIf.
	WithoutReset
)

func clampCost(cost int) int64 { return min(int64(cost), algorithms.MaxUsed) }

// AddCheck adds to eval the ops that charge cost, which must not be negative, to key.
func (e *Engine) AddCheck(eval *Evaluation, policy *Policy, key []byte, cost int, scale Scale, options CheckOptions) {
	check := e.beginKeyCheck(eval, policy, key)
	check.Cost = clampCost(cost)
	check.finalCost = check.Cost
	check.isCorrectable = policy.HasEstimatedCost || options&WithEstimatedCost != 0
	check.isResettable = options&WithoutReset == 0
	check.limits = policy.limits
	if policy.LimitsFor != nil {
		check.limits = e.resolveLimits(eval, policy, key)
	}
	if scale != Unscaled {
		check.limits = eval.scaleLimits(check, scale)
	}
	if policy.DryRun {
		eval.isolateCheck(check)
		eval.hasDryRun = true
	}
	eval.appendLimitOps(check)
	if options&WithPause != 0 {
		eval.appendOp(check, policy.pauseCounter, algorithms.Check, 1)
	}
	if options&WithPermit != 0 && (policy.concurrencyCounter != nil || policy.MaxInFlightFor != nil) {
		eval.appendPermitOp(check, policy.scaleConcurrency(e.resolveConcurrency(eval, policy, key), scale))
	}
	eval.hasMaxWait = eval.hasMaxWait || policy.hasMaxWait
	eval.needsCommit = eval.needsCommit || policy.usesReservation || e.options.OnThreshold != nil
}

// AddHashedCheck adds a query of the default limits of a key whose text is unknown.
func (eval *Evaluation) AddHashedCheck(policy *Policy, key backends.Key) {
	check := eval.beginCheck(policy)
	check.Key = key
	check.Cost = 1
	check.limits = policy.limits
	eval.appendLimitOps(check)
	eval.appendPermitOp(check, policy.concurrencyCounter)
}

// AddAggregateCheck repeats the check at baseIndex for key, with its limits
// multiplied by scale.
func (e *Engine) AddAggregateCheck(eval *Evaluation, baseIndex int, key []byte, scale Scale) {
	policy := eval.Checks[baseIndex].Policy
	check := e.beginKeyCheck(eval, policy, key)
	base := &eval.Checks[baseIndex]
	check.IsAggregate = true
	check.Cost = base.Cost
	check.finalCost = base.Cost
	check.isCorrectable = base.isCorrectable
	check.isResettable = base.isResettable
	check.dryRunGroup = base.dryRunGroup
	check.limits = eval.scaleLimits(base, scale)
	eval.appendLimitOps(check)
	if permit := eval.findPermitOp(base); permit != nil {
		eval.appendPermitOp(check, policy.scaleConcurrency(permit.Counter, scale))
	}
}

func (eval *Evaluation) scaleLimits(check *PolicyCheck, scale Scale) []*limitCounters {
	start := len(eval.limits)
	for _, counters := range check.limits {
		eval.limits = append(eval.limits, check.Policy.getScaledCounters(counters, scale))
	}
	return eval.limits[start:]
}

// RemoveChecks removes the checks from index on.
func (eval *Evaluation) RemoveChecks(index int) {
	eval.Ops = eval.Ops[:eval.Checks[index].start]
	eval.Checks = eval.Checks[:index]
}

func (e *Engine) beginKeyCheck(eval *Evaluation, policy *Policy, key []byte) *PolicyCheck {
	check := eval.beginCheck(policy)
	e.options.Store.HashKey(&check.Key, key)
	if e.options.RetainsKeys {
		check.KeyText = eval.keys.CopyString(key)
	}
	if e.isRecording.Load() {
		eval.recordKey(check, key)
	}
	return check
}

func (eval *Evaluation) appendLimitOps(check *PolicyCheck) {
	for _, counters := range check.limits {
		eval.appendOp(check, counters.charged, algorithms.Take, check.Cost)
	}
	if lockout := check.Policy.lockoutCounter; lockout != nil && len(check.limits) > 0 {
		eval.appendOp(check, lockout, algorithms.Check, 1)
		eval.hasPendingLockouts = true
	}
}

func (eval *Evaluation) appendPermitOp(check *PolicyCheck, counter *backends.Counter) {
	if counter != nil {
		eval.appendOp(check, counter, algorithms.Take, 1)
		eval.hasPermits = true
		eval.needsCommit = true
	}
}

// findPermitOp returns the op of check on its concurrency counter, or nil.
func (eval *Evaluation) findPermitOp(check *PolicyCheck) *backends.Op {
	ops := eval.GetOps(check)
	for i := range ops {
		if ops[i].Counter.Role == backends.RoleConcurrency {
			return &ops[i]
		}
	}
	return nil
}

func (e *Engine) resolveLimits(eval *Evaluation, policy *Policy, key []byte) []*limitCounters {
	limits := policy.LimitsFor(eval.Context, eval.keys.CopyString(key))
	if len(limits) == 0 {
		return policy.limits
	}
	start := len(eval.limits)
	counters, err := policy.appendLimitCounters(eval.limits, limits)
	if err != nil {
		e.options.OnInvalidLimit(policy, fmt.Errorf("Policy.LimitsFor: %w", err))
		return policy.limits
	}
	eval.limits = counters
	return counters[start:]
}

// resolveConcurrency returns the concurrency counter of key, or nil if it has no cap.
func (e *Engine) resolveConcurrency(eval *Evaluation, policy *Policy, key []byte) *backends.Counter {
	if policy.MaxInFlightFor == nil {
		return policy.concurrencyCounter
	}
	maxInFlight := policy.MaxInFlightFor(eval.Context, eval.keys.CopyString(key))
	if maxInFlight == 0 {
		return policy.concurrencyCounter
	}
	counter, err := policy.getConcurrencyCounter(maxInFlight)
	if err != nil {
		e.options.OnInvalidLimit(policy, fmt.Errorf("Policy.MaxInFlightFor (%d): %w", maxInFlight, err))
		return policy.concurrencyCounter
	}
	return counter
}
