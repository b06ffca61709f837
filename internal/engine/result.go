package engine

import (
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

const (
	// InfiniteDelay is the retry delay of a cost that exceeds the capacity.
	InfiniteDelay = 1 << 62
	// defaultRetryDelay applies when other requests hold the capacity, whose end is unknown.
	defaultRetryDelay = 1e6
)

// A LimitResult is the result of one limit. Times are microseconds on the
// backend's clock. The zero value describes no limit, and is not refused.
type LimitResult struct {
	Policy    *Policy
	Counter   *backends.Counter
	Remaining int64
	Now       int64
	// ResetAt is when the quota is fully replenished.
	ResetAt int64
	// RetryDelay is the time until the same cost is allowed next.
	RetryDelay int64
	IsRefused  bool
	// HasSiblings is set if the policy's name alone does not identify the limit.
	HasSiblings bool
}

// HasLimit reports whether r describes a limit.
func (r *LimitResult) HasLimit() bool { return r.Counter != nil }

func (r *LimitResult) setFromOp(policy *Policy, counter *backends.Counter, result *algorithms.Result) {
	r.Policy = policy
	r.Counter = counter
	r.Remaining = max(0, counter.Limit.Capacity()-result.Used)
	r.Now = result.Now
	r.ResetAt = max(result.ResetAt, result.Now) // a leased unit can outlive its window
	r.IsRefused = !result.Allowed
	r.RetryDelay = result.RetryAt - result.Now
	if result.RetryAt == algorithms.RetryNever {
		r.RetryDelay = InfiniteDelay
	}
}

func (r *LimitResult) setFromCheck(check *PolicyCheck, op *backends.Op) {
	r.setFromOp(check.Policy, op.Counter, &op.Result)
	r.HasSiblings = len(check.limits) > 1
	if op.Counter.Role == backends.RoleConcurrency {
		r.HasSiblings = len(check.limits) > 0
		r.ResetAt = r.Now + defaultRetryDelay
		r.RetryDelay = defaultRetryDelay
	}
}

// IsMoreRestrictive orders results: a refusal first, by the longest delay, and
// then the least remaining, by the latest reset. Any limit precedes no limit.
func (r *LimitResult) IsMoreRestrictive(other *LimitResult) bool {
	switch {
	case !r.HasLimit() || !other.HasLimit():
		return r.HasLimit()
	case r.IsRefused != other.IsRefused:
		return r.IsRefused
	case r.IsRefused:
		return r.RetryDelay > other.RetryDelay
	case r.Remaining != other.Remaining:
		return r.Remaining < other.Remaining
	}
	return r.ResetAt > other.ResetAt
}

// FindCheckResult returns the most restrictive limit of check. A lockout or a
// concurrency cap counts only if it refuses, or if it is all that a query has.
func (eval *Evaluation) FindCheckResult(check *PolicyCheck) (result LimitResult) {
	eval.narrowResult(&result, check)
	return result
}

// FindPolicyResult returns the most restrictive limit of the check at index and
// of its aggregate checks.
func (eval *Evaluation) FindPolicyResult(index int) (result LimitResult) {
	eval.narrowResult(&result, &eval.Checks[index])
	for i := index + 1; i < len(eval.Checks) && eval.Checks[i].IsAggregate; i++ {
		eval.narrowResult(&result, &eval.Checks[i])
	}
	return result
}

// FindMostRestrictive sets result to the most restrictive limit of the enforced
// checks, and returns its check. Without a limit, that is the first enforced check, or nil.
func (eval *Evaluation) FindMostRestrictive(result *LimitResult) (found *PolicyCheck) {
	*result = LimitResult{}
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if check.Policy.DryRun {
			continue
		}
		isNarrower := eval.narrowResult(result, check)
		if isNarrower || found == nil {
			found = check
		}
	}
	return found
}

// narrowResult replaces mostRestrictive if check has a more restrictive limit, and
// reports whether it did. It works in place, since copying a result is measurable.
func (eval *Evaluation) narrowResult(mostRestrictive *LimitResult, check *PolicyCheck) (isReplaced bool) {
	if check.Status == Bypassed {
		return false
	}
	ops := eval.GetOps(check)
	for i := range ops {
		op := &ops[i]
		role := op.Counter.Role
		if role != backends.RoleLimit && op.Result.Allowed && !eval.isQueryOfCap(check, role) {
			continue
		}
		if !mostRestrictive.HasLimit() {
			mostRestrictive.setFromCheck(check, op)
			isReplaced = true
			continue
		}
		if op.Result.Allowed && op.Counter.Limit.Capacity()-op.Result.Used > mostRestrictive.Remaining {
			continue
		}
		var result LimitResult
		result.setFromCheck(check, op)
		if role == backends.RoleLockout {
			result.attributeToLimit(check, ops)
		}
		if result.IsMoreRestrictive(mostRestrictive) {
			*mostRestrictive = result
			isReplaced = true
		}
	}
	return isReplaced
}

func (eval *Evaluation) isQueryOfCap(check *PolicyCheck, role backends.Role) bool {
	return eval.Kind == Query && role == backends.RoleConcurrency && len(check.limits) == 0
}

// attributeToLimit makes r, a lockout, describe the limit among ops that caused it.
func (r *LimitResult) attributeToLimit(check *PolicyCheck, ops []backends.Op) {
	var cause, result LimitResult
	for i := range ops {
		result.setFromCheck(check, &ops[i])
		if result.Counter.Role == backends.RoleLimit && result.IsMoreRestrictive(&cause) {
			cause = result
		}
	}
	if cause.HasLimit() {
		r.Counter = cause.Counter
		r.ResetAt = max(r.ResetAt, cause.ResetAt)
	}
}

// AppendResults appends the result of every limit and concurrency cap of the
// enforced checks, or of all checks in a query. Aggregate checks are omitted.
func (eval *Evaluation) AppendResults(results []LimitResult) []LimitResult {
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if check.Policy.DryRun && eval.Kind != Query || check.IsAggregate || check.Status == Bypassed {
			continue
		}
		ops := eval.GetOps(check)
		for j := range ops {
			if ops[j].Counter.Role != backends.RoleLockout {
				results = append(results, LimitResult{})
				results[len(results)-1].setFromCheck(check, &ops[j])
			}
		}
	}
	return results
}

// HasExhaustedLimit reports whether a repetition of the request would be refused now.
func (eval *Evaluation) HasExhaustedLimit() bool {
	for i := range eval.Ops {
		if op := &eval.Ops[i]; isExhaustedLimit(op) && op.DryRunGroup == 0 {
			return true
		}
	}
	return false
}

func isExhaustedLimit(op *backends.Op) bool {
	return op.Result.RetryAt > op.Result.Now && op.Counter.Role == backends.RoleLimit
}

// FindRetryRefusal returns the refusal that a repetition of the admitted request
// would get once that has ended with status, or no limit.
func (eval *Evaluation) FindRetryRefusal(status int) (refusal LimitResult) {
	for i := range eval.Checks {
		check := &eval.Checks[i]
		policy := check.Policy
		if policy.DryRun || check.Status == Bypassed || policy.CountIf != nil && !policy.CountIf(status) {
			continue
		}
		ops := eval.GetOps(check)
		for j := range ops {
			if !isExhaustedLimit(&ops[j]) {
				continue
			}
			var result LimitResult
			result.setFromCheck(check, &ops[j])
			result.IsRefused = true
			result.RetryDelay = max(result.RetryDelay, policy.Lockout.Microseconds())
			result.ResetAt = max(result.ResetAt, result.Now+result.RetryDelay)
			if result.IsMoreRestrictive(&refusal) {
				refusal = result
			}
		}
	}
	return refusal
}
