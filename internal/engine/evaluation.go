package engine

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// An Evaluation is one decision: a check for each policy and key, and their ops.
// The zero value is an empty admission. It must not be copied.
type Evaluation struct {
	Kind Kind
	// Context carries values to the backend, and its end stops a wait in a queue.
	Context context.Context
	// IsCancelable lets the end of Context also stop a wait for the backend. It is
	// false for HTTP requests, or a client could bypass a limit by disconnecting.
	IsCancelable bool
	// Request is required if a policy has MaxWait.
	Request Request

	Checks []PolicyCheck
	Ops    []backends.Op

	// BackendWait is the total time that the store has waited for the backend.
	BackendWait time.Duration
	// Latency is the duration of the last Store.Execute.
	Latency time.Duration

	checkFlags
	permits *permitSet
	limits  []*limitCounters // the storage of the checks' dynamic and scaled limits
	keys    TextArena
	// recordedKeys holds the text of the checks' keys, if isRecorded is set.
	recordedKeys []byte

	// The slices start in here, since small allocations of their own would share
	// cache lines with data of other cores.
	inlineChecks [4]PolicyCheck
	inlineOps    [8]backends.Op
}

// checkFlags summarize the checks, so that an unused feature costs one branch.
type checkFlags struct {
	hasMaxWait, hasPermits, hasPendingLockouts, hasDryRun, needsCommit, isRecorded bool
	// isAwaitingBlocks is set if the block list loads during the decision.
	isAwaitingBlocks bool
}

// A Request is the origin of an evaluation, as a waiter requires it.
type Request interface {
	// AddChecks adds the request's checks, under the current policies, to its evaluation.
	AddChecks() error
	// GetShutdownSignal returns a channel that is closed when the request must stop waiting, or nil.
	GetShutdownSignal() <-chan struct{}
}

// A Kind is the purpose of an evaluation.
type Kind uint8

const (
	// Admission charges a request, and can be refused.
	Admission Kind = iota
	// Query only reads.
	Query
	// Correction follows an admission, and applies in every OutageMode.
	Correction
)

// A PolicyCheck is the part of an evaluation for one policy and key.
type PolicyCheck struct {
	Policy *Policy
	Key    backends.Key
	// KeyText is set only with [Options.RetainsKeys].
	KeyText string
	// Cost is the number of units reserved in each limit.
	Cost int64
	Execution
	// IsAggregate marks a check whose key groups the key of the preceding check with others.
	IsAggregate bool

	isCorrectable    bool
	isResettable     bool
	dryRunGroup      int32
	start, end       int32 // of the check's ops
	keyStart, keyEnd int32 // in Evaluation.recordedKeys
	finalCost        int64
	limits           []*limitCounters
}

// Clear makes eval an empty admission, and keeps its storage.
func (eval *Evaluation) Clear() {
	eval.clearChecks()
	eval.Kind = Admission
	eval.Context = nil
	eval.IsCancelable = false
	eval.BackendWait = 0
	eval.Latency = 0
	eval.permits = nil
}

func (eval *Evaluation) clearChecks() {
	eval.Checks = eval.Checks[:0]
	eval.Ops = eval.Ops[:0]
	eval.limits = eval.limits[:0]
	eval.checkFlags = checkFlags{}
}

// GetOps returns the ops of check.
func (eval *Evaluation) GetOps(check *PolicyCheck) []backends.Op {
	return eval.Ops[check.start:check.end]
}

// beginCheck appends a check without ops. The pointer is valid until the next call.
func (eval *Evaluation) beginCheck(policy *Policy) *PolicyCheck {
	if eval.Checks == nil {
		eval.Checks = eval.inlineChecks[:0]
		eval.Ops = eval.inlineOps[:0]
	}
	eval.Checks = append(eval.Checks, PolicyCheck{})
	check := &eval.Checks[len(eval.Checks)-1]
	check.Policy = policy
	check.start = int32(len(eval.Ops))
	check.end = check.start
	return check
}

// beginFollowUp appends a check without ops for the policy and key of original.
// It shares the limits of original, so it must add its ops before that is cleared.
func (eval *Evaluation) beginFollowUp(original *PolicyCheck) *PolicyCheck {
	check := eval.beginCheck(original.Policy)
	check.Key = original.Key
	check.KeyText = original.KeyText
	check.Cost = original.Cost
	check.limits = original.limits
	return check
}

// appendOp appends an op to check, which must be the last one.
func (eval *Evaluation) appendOp(check *PolicyCheck, counter *backends.Counter, action algorithms.Action, units int64) *backends.Op {
	eval.Ops = append(eval.Ops, backends.Op{})
	op := &eval.Ops[len(eval.Ops)-1] // filled in place: a copy would take a tenth of the decision's time
	op.Key = check.Key
	op.Counter = counter
	op.DryRunGroup = check.dryRunGroup
	op.Action = action
	op.Units = units
	check.end++
	return op
}

// isolateCheck puts the ops of check, which must be the last one and have none
// yet, in a group whose refusal does not affect the other checks.
func (eval *Evaluation) isolateCheck(check *PolicyCheck) {
	check.dryRunGroup = int32(len(eval.Checks))
}

func (eval *Evaluation) convertToQuery() {
	eval.Kind = Query
	for i := range eval.Ops {
		eval.Ops[i].Action = algorithms.Check
	}
}

// newQuery returns a copy of eval that only reads.
func (eval *Evaluation) newQuery() *Evaluation {
	query := &Evaluation{Context: eval.Context, IsCancelable: eval.IsCancelable, Checks: slices.Clone(eval.Checks), Ops: slices.Clone(eval.Ops)}
	query.convertToQuery()
	return query
}

// IsRefused reports whether an enforced policy refuses.
func (eval *Evaluation) IsRefused() bool { return backends.IsGroupRefused(eval.Ops, 0) }

// IsDegraded reports whether the OnOutage of any policy applied.
func (eval *Evaluation) IsDegraded() bool {
	for i := range eval.Checks {
		if eval.Checks[i].Source == SourceFallback {
			return true
		}
	}
	return false
}

// WasCharged reports whether the ops of check took effect, given that eval was not refused.
func (eval *Evaluation) WasCharged(check *PolicyCheck) bool {
	return check.Status != Bypassed && (check.dryRunGroup == 0 || !backends.IsGroupRefused(eval.Ops, check.dryRunGroup))
}

// HasOnlyLimits reports whether check has ops, and all of them are on limits.
func (eval *Evaluation) HasOnlyLimits(check *PolicyCheck) bool {
	ops := eval.GetOps(check)
	return len(ops) > 0 && !slices.ContainsFunc(ops, func(op backends.Op) bool { return op.Counter.Role != backends.RoleLimit })
}

// HasRefusedDryRun reports whether a DryRun policy would refuse, given that eval was not refused.
func (eval *Evaluation) HasRefusedDryRun() bool {
	for i := 0; eval.hasDryRun && i < len(eval.Ops); i++ {
		if !eval.Ops[i].Result.Allowed {
			return true
		}
	}
	return false
}

// NeedsCommit reports whether [Engine.Commit] has any work after [Engine.StartLockouts].
func (eval *Evaluation) NeedsCommit() bool { return eval.needsCommit }

// FindCheck returns the check of the named policy on key, or nil.
func (eval *Evaluation) FindCheck(policyName string, key backends.Key) *PolicyCheck {
	for i := range eval.Checks {
		if check := &eval.Checks[i]; check.Key == key && check.Policy.Name == policyName {
			return check
		}
	}
	return nil
}

// DependsOnStatus reports whether the status affects [Engine.Commit].
func (eval *Evaluation) DependsOnStatus() bool {
	for i := range eval.Checks {
		if policy := eval.Checks[i].Policy; policy.CountIf != nil || policy.ResetIf != nil {
			return true
		}
	}
	return false
}
