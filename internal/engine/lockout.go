package engine

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// MaxPause is the longest duration of [Engine.Pause].
const MaxPause = 24 * time.Hour

// StartLockouts starts the lockouts that the charges of admitted trigger, for the
// policies without reservations. Otherwise Commit starts them.
func (e *Engine) StartLockouts(admitted *Evaluation) {
	if admitted.hasPendingLockouts {
		e.submitLockouts(admitted)
	}
}

func (e *Engine) submitLockouts(admitted *Evaluation) {
	admitted.hasPendingLockouts = false
	commit := e.acquireCommit(admitted.Context)
	for i := range admitted.Checks {
		commit.appendLockoutIfExhausted(admitted, &admitted.Checks[i])
	}
	commit.submit(admitted)
}

// appendCommittedCharges records the final cost in the counters that trigger a lockout.
func (c *Commit) appendCommittedCharges(check *PolicyCheck) {
	c.hasPendingLockouts = c.hasPendingLockouts || check.Policy.lockoutCounter != nil
	for _, counters := range check.limits {
		if counters.committed != nil && check.Cost > 0 {
			c.appendOp(check, counters.committed, algorithms.ForceTake, check.Cost)
		}
	}
}

// appendLockoutIfExhausted locks the key of original out if a final charge in
// executed has left less than its cost. The Take fails during a lockout, so
// nothing extends one.
func (c *Commit) appendLockoutIfExhausted(executed *Evaluation, original *PolicyCheck) {
	policy := original.Policy
	if policy.lockoutCounter == nil || original.Cost == 0 || !executed.WasCharged(original) {
		return
	}
	finalRole := backends.RoleLimit
	if policy.usesReservation {
		finalRole = backends.RoleCommitted
	}
	ops := executed.GetOps(original)
	for i := range ops {
		op := &ops[i]
		isCharge := op.Action == algorithms.Take || op.Action == algorithms.ForceTake
		if isCharge && op.Counter.Role == finalRole && op.Result.Used+original.Cost > op.Counter.Limit.Capacity() {
			check := c.beginFollowUp(original)
			c.isolateCheck(check)
			c.appendOp(check, policy.lockoutCounter, algorithms.Take, 1)
			return
		}
	}
}

func (eval *Evaluation) appendLockoutResets(check *PolicyCheck) {
	if lockout := check.Policy.lockoutCounter; lockout != nil {
		eval.appendOp(check, lockout, algorithms.Reset, 0)
	}
	eval.appendOp(check, check.Policy.pauseCounter, algorithms.Reset, 0)
}

// Pause refuses the checks with the policy and key of original that have [WithPause] for duration, at most
// [MaxPause], on every instance. It never shortens a pause.
func (e *Engine) Pause(ctx context.Context, original *PolicyCheck, duration time.Duration) {
	// The first call reads the backend's clock, on which the pause ends.
	eval := &Evaluation{Kind: Correction, Context: ctx}
	check := eval.beginFollowUp(original)
	eval.isolateCheck(check)
	op := eval.appendOp(check, check.Policy.pauseCounter, algorithms.Check, 0)
	_ = e.execute(eval) // a correction never fails

	endTime := op.Result.Now + min(duration, MaxPause).Microseconds()
	if endTime > op.Result.ResetAt {
		op.Request = algorithms.Request{Action: algorithms.ForceTake, Units: 1, ChargeResetAt: endTime}
		_ = e.execute(eval)
	}
}
