package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// NoStatus is the status of work whose result is unknown or irrelevant: it is
// counted regardless of CountIf, and resets nothing.
const NoStatus = -1

// A Commit is a set of corrections, sent in one round trip.
type Commit struct {
	Evaluation
	engine     *Engine
	thresholds []thresholdCrossing
}

var commitPool = sync.Pool{New: func() any { return new(Commit) }}

func (e *Engine) acquireCommit(ctx context.Context) *Commit {
	commit := commitPool.Get().(*Commit)
	commit.engine = e
	commit.Kind = Correction
	commit.Context = ctx
	return commit
}

func (c *Commit) releaseToPool() {
	c.Clear()
	c.engine = nil
	c.thresholds = nil
	commitPool.Put(c)
}

// Run executes the commit, starts the lockouts that it triggers, and recycles it.
func (c *Commit) Run() {
	defer c.releaseToPool()
	_ = c.engine.options.Store.Execute(&c.Evaluation) // a correction never fails
	c.reportThresholds()
	if !c.hasPendingLockouts {
		return
	}
	lockouts := c.engine.acquireCommit(c.Context)
	for i := range c.Checks {
		lockouts.appendLockoutIfExhausted(&c.Evaluation, &c.Checks[i])
	}
	if len(lockouts.Ops) == 0 {
		lockouts.releaseToPool()
		return
	}
	lockouts.Run()
}

// submit hands the commit to the store, within the backend time that admitted has left.
func (c *Commit) submit(admitted *Evaluation) {
	if len(c.Ops) == 0 {
		c.releaseToPool()
		return
	}
	c.BackendWait = admitted.BackendWait
	admitted.BackendWait += c.engine.options.Store.RunCommit(c)
}

// Commit makes the charges of an admitted evaluation final: it applies corrected
// costs, CountIf, ResetIf and Lockout, and releases the permits.
func (e *Engine) Commit(admitted *Evaluation, status int) {
	if !admitted.needsCommit && !admitted.hasPendingLockouts {
		return
	}
	commit := e.acquireCommit(admitted.Context)
	defer commit.submit(admitted) // releases the permits even if CountIf or ResetIf panics
	e.permits.releasePermits(admitted, commit)
	for i := range admitted.Checks {
		if check := &admitted.Checks[i]; len(check.limits) > 0 && admitted.WasCharged(check) {
			commit.appendCorrections(admitted, check, status)
		}
	}
}

// Cancel refunds all charges of an admitted evaluation, and releases the permits.
func (e *Engine) Cancel(admitted *Evaluation) {
	commit := e.acquireCommit(admitted.Context)
	e.permits.releasePermits(admitted, commit)
	for i := range admitted.Checks {
		if original := &admitted.Checks[i]; admitted.WasCharged(original) {
			commit.appendCostChange(commit.beginFollowUp(original), admitted, original, -original.Cost)
		}
	}
	commit.submit(admitted)
}

func (c *Commit) appendCorrections(admitted *Evaluation, original *PolicyCheck, status int) {
	policy := original.Policy
	cost := original.finalCost
	if status != NoStatus && policy.CountIf != nil && !policy.CountIf(status) {
		cost = 0
	}
	if status != NoStatus && policy.ResetIf != nil && original.isResettable && policy.ResetIf(status) {
		c.appendResets(c.beginFollowUp(original))
		return
	}

	if cost != original.Cost || policy.lockoutCounter != nil {
		check := c.beginFollowUp(original)
		check.Cost = cost
		c.appendCostChange(check, admitted, original, cost-original.Cost)
		c.appendCommittedCharges(check)
	}
	if admitted.hasPendingLockouts && cost == original.Cost {
		c.appendLockoutIfExhausted(admitted, original)
	}
	if c.engine.options.OnThreshold != nil && cost > 0 {
		c.appendThresholdMarkers(admitted, original, cost)
	}
}

// appendCostChange charges delta more units to every limit of original, or refunds -delta.
func (c *Commit) appendCostChange(check *PolicyCheck, admitted *Evaluation, original *PolicyCheck, delta int64) {
	ops := admitted.GetOps(original)
	for i := range ops {
		switch {
		case ops[i].Counter.Role != backends.RoleLimit:
		case delta < 0:
			c.appendRefund(check, original, &ops[i], -delta)
		case delta > 0:
			c.appendOp(check, ops[i].Counter, algorithms.ForceTake, delta)
		}
	}
}

// appendRefund refunds units of charge, an op of original.
func (c *Commit) appendRefund(check, original *PolicyCheck, charge *backends.Op, units int64) {
	refund := c.appendOp(check, charge.Counter, algorithms.Refund, units)
	refund.Request = charge.NewRefund(units).Request
	c.engine.options.Store.AdjustRefund(original, refund)
	if refund.Units == 0 {
		c.Ops = c.Ops[:len(c.Ops)-1]
		check.end--
	}
}

// appendResets deletes the key's usage under every limit that the policy is known
// to have used, since LimitsFor may have returned other limits for it before.
func (eval *Evaluation) appendResets(check *PolicyCheck) {
	policy := check.Policy
	limits := check.limits
	if policy.LimitsFor != nil {
		limits = policy.usedLimits.appendValues(slices.Concat(limits, policy.limits))
	}
	for _, counters := range limits {
		hasSameName := func(op backends.Op) bool { return op.Counter.Name == counters.charged.Name }
		if slices.ContainsFunc(eval.GetOps(check), hasSameName) {
			continue
		}
		eval.appendOp(check, counters.charged, algorithms.Reset, 0)
		if counters.committed != nil {
			eval.appendOp(check, counters.committed, algorithms.Reset, 0)
		}
	}
}
