package ratelimit

import (
	"context"
	"errors"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// Allow is [Limiter.AllowN] for one unit.
func (l *Limiter) Allow(ctx context.Context, policy, key string) (decision Decision, err error) {
	err = l.allowUnits(ctx, &decision, policy, key, 1)
	return
}

// AllowN consumes n units for key if every limit of the named policy has at least n
// remaining; otherwise it consumes none. The charge is final, and takes no
// concurrency permit; see [Limiter.Reserve] for both.
//
// In an outage the error is nil and the Decision is Degraded, except that
// [RefuseAll] returns [ErrUnavailable]. If ctx is done, or ends while AllowN
// waits, it returns ctx's error. After an error nothing is charged.
func (l *Limiter) AllowN(ctx context.Context, policy, key string, n int) (decision Decision, err error) {
	err = l.allowUnits(ctx, &decision, policy, key, n)
	return
}

// allowUnits fills in decision in place, since copying one is measurable.
func (l *Limiter) allowUnits(ctx context.Context, decision *Decision, policyName, key string, n int) error {
	policy := l.policies.Load().findPolicy(policyName)
	var result engine.LimitResult
	if policy == nil || n < 0 || ctx.Err() != nil || !l.engine.TakeInProcess(&result, policy.core, key, n) {
		return l.allowSlowPath(ctx, decision, Charge{Policy: policyName, Key: key, Cost: n})
	}
	decision.Policy = policy.Name
	decision.setLimitResult(&result)
	if result.IsRefused && l.config.Logger != nil {
		l.logger.logRefusal(&result, SourceBackend, nil)
	}
	return nil
}

func (l *Limiter) allowSlowPath(ctx context.Context, decision *Decision, charge Charge) error {
	a := l.acquireAdmission(ctx, 0)
	defer a.releaseToPool()
	a.eval.IsCancelable = true
	a.hasZeroCost = true
	a.charges = append(a.charges, charge)
	if err := a.reserve(); err != nil {
		decision.Policy = charge.Policy
		decision.Degraded = errors.Is(err, ErrUnavailable)
		return err
	}
	if !a.result.IsRefused {
		l.engine.Commit(&a.eval, engine.NoStatus)
	}
	a.reportDecision()

	decision.Policy = charge.Policy
	decision.Degraded = a.eval.IsDegraded()
	if check := &a.eval.Checks[0]; check.Policy.DryRun {
		a.result = a.eval.FindCheckResult(check)
		a.result.IsRefused = false
	}
	decision.setLimitResult(&a.result)
	return nil
}
