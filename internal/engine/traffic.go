package engine

import (
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/traffic"
)

// StartRecording makes the engine pass all later decisions to [Policy.Traffic].
func (e *Engine) StartRecording() { e.isRecording.Store(true) }

// GetTrafficTime returns the time on the clock of [Policy.Traffic].
func (e *Engine) GetTrafficTime() int64 { return e.clock.Now() }

// recordKey keeps the text of the key of check until the decision is recorded.
func (eval *Evaluation) recordKey(check *PolicyCheck, key []byte) {
	if !eval.isRecorded {
		eval.isRecorded = true
		eval.recordedKeys = eval.recordedKeys[:0]
	}
	check.keyStart = int32(len(eval.recordedKeys))
	eval.recordedKeys = append(eval.recordedKeys, traffic.TruncateKey(key)...)
	check.keyEnd = int32(len(eval.recordedKeys))
}

// recordDecision reads the clock only for a sample, or if no result has a time.
func (e *Engine) recordDecision(eval *Evaluation) {
	var decidedAt int64
	if len(eval.Ops) > 0 {
		decidedAt = eval.Ops[len(eval.Ops)-1].Result.Now
	}
	if decidedAt == 0 {
		decidedAt = e.clock.Now()
	}
	isRefused := eval.IsRefused()
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if check.IsAggregate {
			continue
		}
		outcome := traffic.Allowed
		if isRefused {
			outcome = traffic.RefusedElsewhere
		}
		// As for an Observer, a dry run refuses only requests that are served.
		if isRefused != check.Policy.DryRun && eval.isPolicyRefused(i) {
			outcome = traffic.Refused
		}
		weight := check.Policy.Traffic.SelectSample(outcome, decidedAt)
		if weight > 0 {
			text := eval.recordedKeys[check.keyStart:check.keyEnd]
			check.Policy.Traffic.RecordSample(traffic.Sample{Outcome: outcome, Weight: weight, Key: check.Key, Text: text}, e.clock.Now())
		}
	}
}

// isPolicyRefused reports whether the check at index, or one of its aggregate checks, refuses.
func (eval *Evaluation) isPolicyRefused(index int) bool {
	for i := index; i < len(eval.Checks) && (i == index || eval.Checks[i].IsAggregate); i++ {
		check := &eval.Checks[i]
		ops := eval.GetOps(check)
		if check.Status != Bypassed && len(ops) > 0 && backends.IsGroupRefused(ops, check.dryRunGroup) {
			return true
		}
	}
	return false
}

// recordOp records a decision that consists of op.
func (e *Engine) recordOp(policy *Policy, op *backends.Op, key string) {
	outcome := traffic.Allowed
	if !op.Result.Allowed {
		outcome = traffic.Refused
	}
	weight := policy.Traffic.SelectSample(outcome, op.Result.Now)
	if weight > 0 {
		policy.Traffic.RecordSample(traffic.Sample{Outcome: outcome, Weight: weight, Key: op.Key, Text: []byte(traffic.TruncateKey(key))}, e.clock.Now())
	}
}
