package ratelimit

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/remote"
)

// An OutageMode is the behaviour of a policy while its backend fails.
type OutageMode uint8

const (
	// FallBack limits in this process, from each key's last known state, and
	// writes the usage back afterwards.
	FallBack = OutageMode(engine.FallBack)
	// AllowAll admits every request, uncounted.
	AllowAll = OutageMode(engine.AllowAll)
	// RefuseAll answers 503, and makes Allow and Reserve return [ErrUnavailable].
	RefuseAll = OutageMode(engine.RefuseAll)
)

// maxBackgroundCommits bounds the goroutines that finish commits.
const maxBackgroundCommits = 1024

// A fallbackStore is the store for a backend that can fail.
type fallbackStore struct {
	client                *remote.Client
	timeout               time.Duration
	backgroundCommitCount atomic.Int32
}

func newFallbackStore(config *Config, reportOutage func(shard string, cause error)) *fallbackStore {
	options := remote.Options{Backend: config.Backend, Timeout: config.Timeout, Instances: config.Instances, Clock: config.Clock, OnOutage: reportOutage}
	return &fallbackStore{client: remote.New(options), timeout: config.Timeout}
}

// Execute decides each check by the first of these steps that applies: a lease or
// write-behind, a cached refusal, the backend, and the policy's OnOutage.
func (s *fallbackStore) Execute(eval *engine.Evaluation) error {
	ctx := eval.Context
	if !eval.IsCancelable && ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	timeout := s.timeout
	if eval.Kind == engine.Correction {
		timeout -= eval.BackendWait
	}
	s.client.RecordDecision()
	call := s.client.NewCall(ctx, timeout)

	for i := range eval.Checks {
		check := &eval.Checks[i]
		check.Execution = s.takeInAdvance(&call, eval, check)
	}
	if ops := collectOps(eval, engine.SourceBackend); len(ops) > 0 {
		isRefused := s.lookupCachedRefusal(&call, eval, ops)
		if !isRefused {
			s.callBackend(&call, eval, ops)
		}
	}
	var err error
	if eval.IsDegraded() {
		err = s.applyOutageModes(ctx, eval)
		if err == nil {
			s.evaluateLocally(&call, eval)
		}
	}
	if err != nil || eval.IsRefused() {
		s.rollBackCharges(&call, eval)
	}
	s.client.FinishCall(&call)
	if eval.MayCallAgain() {
		eval.BackendWait += call.GetWaitTime()
	}
	return err
}

// takeInAdvance admits check from a lease or by write-behind if it can, and
// otherwise returns the source that is to decide it.
func (s *fallbackStore) takeInAdvance(call *remote.Call, eval *engine.Evaluation, check *engine.PolicyCheck) engine.Execution {
	policy, ops := check.Policy, eval.GetOps(check)
	switch {
	case len(ops) > 0 && s.client.IsDown(check.Key):
		return engine.Execution{Source: engine.SourceFallback}
	case policy.Lease == 0 && policy.MaxOvershoot == 0, eval.Kind != engine.Admission, !eval.HasOnlyLimits(check):
	case policy.Lease > 0:
		lease, hasFailed := s.client.TakeFromLease(call, ops, policy.Lease)
		if hasFailed {
			return engine.Execution{Source: engine.SourceFallback}
		}
		if lease != nil {
			return engine.Execution{Source: engine.SourceLease, Handle: lease}
		}
	default:
		charges := s.client.TakeWriteBehind(call, ops, policy.Name, policy.MaxOvershoot)
		if charges != nil {
			return engine.Execution{Source: engine.SourceWriteBehind, Handle: charges}
		}
	}
	return engine.Execution{Source: engine.SourceBackend}
}

func (s *fallbackStore) lookupCachedRefusal(call *remote.Call, eval *engine.Evaluation, ops []backends.Op) bool {
	isRefused := eval.Kind != engine.Correction && s.client.LookupCachedRefusal(call, ops)
	if isRefused {
		copyResults(eval, engine.SourceBackend, ops, func(check *engine.PolicyCheck, _ int) { check.Source = engine.SourceLocalRefusal })
	}
	return isRefused
}

// callBackend leaves the checks that the backend fails to their OnOutage.
func (s *fallbackStore) callBackend(call *remote.Call, eval *engine.Evaluation, ops []backends.Op) {
	failures := s.client.ExecuteOps(call, ops)
	copyResults(eval, engine.SourceBackend, ops, func(check *engine.PolicyCheck, firstIndex int) {
		if failures != nil && failures[firstIndex] != nil {
			check.Source = engine.SourceFallback
		}
	})
}

// applyOutageModes bypasses the undecided checks that are not for the local limiter.
func (s *fallbackStore) applyOutageModes(ctx context.Context, eval *engine.Evaluation) error {
	err := ctx.Err()
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if check.Source != engine.SourceFallback {
			continue
		}
		ops := eval.GetOps(check)
		for j := range ops {
			ops[j].Result = algorithms.Result{Allowed: true}
		}
		if check.Policy.OnOutage == engine.FallBack || eval.Kind == engine.Correction {
			continue
		}
		check.Status = engine.Bypassed
		if err == nil && check.Policy.OnOutage == engine.RefuseAll && !check.Policy.DryRun {
			err = ErrUnavailable
		}
	}
	return err
}

// evaluateLocally decides the remaining checks on this instance's share of their limits.
func (s *fallbackStore) evaluateLocally(call *remote.Call, eval *engine.Evaluation) {
	ops := collectOps(eval, engine.SourceFallback)
	policies := make([]remote.Policy, 0, 4)
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if !hasSource(eval, check, engine.SourceFallback) {
			continue
		}
		hasLockout := check.Policy.Lockout > 0
		for range eval.GetOps(check) {
			policies = append(policies, remote.Policy{Name: check.Policy.Name, HasEvenShare: hasLockout || check.Policy.CountIf != nil, HasLockout: hasLockout})
		}
	}
	writes := append(make([]*remote.Write, 0, 4), make([]*remote.Write, len(ops))...)
	s.client.EvaluateLocally(call, ops, policies, writes, eval.IsRefused())
	copyResults(eval, engine.SourceFallback, ops, func(check *engine.PolicyCheck, firstIndex int) {
		check.Handle = remote.NewCharges(writes[firstIndex : firstIndex+len(eval.GetOps(check))])
	})
}

// rollBackCharges refunds what was charged for a decision that failed in another part.
func (s *fallbackStore) rollBackCharges(call *remote.Call, eval *engine.Evaluation) {
	sendRefunds := func(refunds []backends.Op) error { return s.client.SendRefunds(call, refunds) }
	for i := range eval.Checks {
		switch check := &eval.Checks[i]; check.Source {
		case engine.SourceLease:
			s.client.ReturnLeasedUnits(call, check.Handle.(*remote.Lease), eval.GetOps(check))
		case engine.SourceWriteBehind:
			s.client.RollBackWriteBehind(call, check.Handle.(remote.Charges), eval.GetOps(check))
		}
	}
	if ops := collectOps(eval, engine.SourceBackend); len(ops) > 0 {
		backends.RollBackOps(ops, sendRefunds)
		copyResults(eval, engine.SourceBackend, ops, func(*engine.PolicyCheck, int) {})
	}
}

func hasSource(eval *engine.Evaluation, check *engine.PolicyCheck, source engine.Source) bool {
	return check.Source == source && check.Status != engine.Bypassed && len(eval.GetOps(check)) > 0
}

// collectOps returns the ops that source is to decide: usually eval.Ops itself.
func collectOps(eval *engine.Evaluation, source engine.Source) (ops []backends.Op) {
	count := 0
	for i := range eval.Checks {
		if check := &eval.Checks[i]; hasSource(eval, check, source) {
			count += len(eval.GetOps(check))
		}
	}
	if count == 0 || count == len(eval.Ops) {
		return eval.Ops[:count]
	}
	for i := range eval.Checks {
		if check := &eval.Checks[i]; hasSource(eval, check, source) {
			ops = append(ops, eval.GetOps(check)...)
		}
	}
	return ops
}

// copyResults copies collected ops back, and calls visit with each check that they
// belong to and the index of its first op among them.
func copyResults(eval *engine.Evaluation, source engine.Source, ops []backends.Op, visit func(check *engine.PolicyCheck, firstIndex int)) {
	firstIndex := 0
	for i := range eval.Checks {
		if check := &eval.Checks[i]; hasSource(eval, check, source) {
			if len(ops) < len(eval.Ops) {
				copy(eval.GetOps(check), ops[firstIndex:])
			}
			visit(check, firstIndex)
			firstIndex += len(eval.GetOps(check))
		}
	}
}

func (s *fallbackStore) ExecuteWithoutFallback(ctx context.Context, ops []backends.Op) error {
	call := s.client.NewCall(ctx, s.timeout)
	defer s.client.FinishCall(&call)
	if failures := s.client.ExecuteOps(&call, ops); failures != nil {
		return fmt.Errorf("ratelimit: %w", failures)
	}
	return nil
}

func (s *fallbackStore) AdjustRefund(original *engine.PolicyCheck, refund *backends.Op) {
	if charges, isLocal := original.Handle.(remote.Charges); isLocal {
		s.client.RefundLocalCharge(charges, refund)
	}
}

// RunCommit waits only for the time that the request has left. On the request's own
// goroutine, a commit that exceeds it is applied locally and written back. A commit
// that is likely to, or that can start a lockout and so requires the backend's
// results, continues on another goroutine with a timeout of its own.
func (s *fallbackStore) RunCommit(commit *engine.Commit) time.Duration {
	start := time.Now()
	requiresWorker := slices.ContainsFunc(commit.Checks, func(check engine.PolicyCheck) bool {
		return (commit.BackendWait > s.timeout/4 || check.Policy.Lockout > 0) && !s.client.IsDown(check.Key)
	})
	timeLeft := s.timeout - commit.BackendWait
	var done <-chan struct{}
	if requiresWorker {
		done = s.startCommitWorker(commit)
	}
	if done == nil {
		commit.Run()
		return time.Since(start)
	}
	timer := time.NewTimer(timeLeft)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
	return time.Since(start)
}

// startCommitWorker returns a channel that is closed when commit has run, or nil if
// no goroutine is available.
func (s *fallbackStore) startCommitWorker(commit *engine.Commit) <-chan struct{} {
	done := make(chan struct{})
	workerCount := s.backgroundCommitCount.Add(1)
	isStarted := workerCount <= maxBackgroundCommits && s.client.StartWorker(func() {
		defer close(done)
		defer s.backgroundCommitCount.Add(-1)
		commit.BackendWait = 0
		commit.Run()
	})
	if !isStarted {
		s.backgroundCommitCount.Add(-1)
		return nil
	}
	return done
}

func (s *fallbackStore) SetPolicies(policies []*engine.Policy) {
	limits := make(map[string][]algorithms.Limit, len(policies))
	for _, policy := range policies {
		limits[policy.Name] = policy.Limits
	}
	s.client.SetPolicies(limits)
}

func (*fallbackStore) HashKey(dst *backends.Key, text []byte) { *dst = backends.HashKey(text) }

func (s *fallbackStore) CountKeys() int      { return s.client.CountKeys() }
func (s *fallbackStore) CountInstances() int { return s.client.CountInstances() }
func (s *fallbackStore) Close()              { s.client.Close() }
