package ratelimit

import (
	"errors"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// An Observer is notified of what a limiter does, for metrics and traces. Its
// methods run outside any lock, and delay the request while they run.
type Observer interface {
	// Decided is called once for each decision. A DryRun policy is a decision of
	// its own.
	Decided(Event)
	// OutageChanged is called when an outage begins, and when it ends. It may run
	// on the limiter's own goroutine, so it must not panic or call Close.
	OutageChanged(Outage)
}

// An Event is one decision.
type Event struct {
	// Policy is the one with the most restrictive limit.
	Policy  string
	Outcome Outcome
	Source  Source
	// Latency is the time taken to decide, without any wait in a queue.
	Latency time.Duration
	// TrackedKeys is the size of the limiter's table in this process.
	TrackedKeys int
	// Key is the rate-limit key under Policy. It is a client's text and may be a
	// credential, so do not log it or use it as a metric label.
	Key string
	// Instances is the number of limiters that share the backend.
	Instances int
}

// A ThresholdEvent reports that a key has reached 80% of a limit.
type ThresholdEvent struct {
	// Key may be a credential; see Event.Key.
	Key string
	LimitStatus
}

// An Outcome is the result of a decision.
type Outcome uint8

// The outcomes.
const (
	Allowed     Outcome = iota
	Refused             // 429
	WouldRefuse         // by a DryRun policy
	Unavailable         // 503, by RefuseAll
)

var outcomeLabels = []string{Allowed: "allowed", Refused: "refused", WouldRefuse: "would_refuse", Unavailable: "unavailable"}

// String returns a label such as "would_refuse".
func (o Outcome) String() string { return getLabel(outcomeLabels, "Outcome", int(o)) }

// A Source is the component that made a decision.
type Source uint8

const (
	// SourceBackend is the backend itself.
	SourceBackend = Source(engine.SourceBackend)
	// SourceLocalRefusal is a cached result that showed the key to be exhausted, or a block.
	SourceLocalRefusal = Source(engine.SourceLocalRefusal)
	// SourceLease is a Policy.Lease.
	SourceLease = Source(engine.SourceLease)
	// SourceFallback is Policy.OnOutage, because the backend failed.
	SourceFallback = Source(engine.SourceFallback)
	// SourceWriteBehind is this process, within Policy.MaxOvershoot.
	SourceWriteBehind = Source(engine.SourceWriteBehind)
)

var sourceLabels = []string{
	SourceBackend: "backend", SourceLocalRefusal: "local_refusal", SourceLease: "lease", SourceFallback: "fallback", SourceWriteBehind: "write_behind",
}

// String returns a label such as "local_refusal".
func (s Source) String() string { return getLabel(sourceLabels, "Source", int(s)) }

func getLabel(labels []string, typeName string, value int) string {
	if value < len(labels) {
		return labels[value]
	}
	return typeName + "(" + strconv.Itoa(value) + ")"
}

// An Outage is a change in the health of the backend.
type Outage struct {
	// Shard is the address of a Cluster or Ring server, and otherwise "".
	Shard string
	// Err is the cause of an outage that begins, and nil for one that ends.
	Err error
}

// reportDecision notifies the observer and the log of the enforced decision and of each dry run.
func (a *admission) reportDecision() {
	if a.result.IsRefused || a.limiter.config.Observer != nil || a.eval.HasRefusedDryRun() {
		a.reportChecks()
	}
}

func (a *admission) reportChecks() {
	for i := range a.eval.Checks {
		check := &a.eval.Checks[i]
		switch {
		case check == a.check:
			a.reportResult(check, &a.result, Refused)
		case check.Policy.DryRun && !check.IsAggregate && !a.result.IsRefused:
			result := a.eval.FindPolicyResult(i)
			a.reportResult(check, &result, WouldRefuse)
		}
	}
}

// reportResult reports refusalOutcome if result is refused.
func (a *admission) reportResult(check *engine.PolicyCheck, result *engine.LimitResult, refusalOutcome Outcome) {
	l := a.limiter
	if !result.IsRefused {
		a.notifyObserver(check, Allowed)
		return
	}
	a.notifyObserver(check, refusalOutcome)
	if l.config.Logger != nil || refusalOutcome == WouldRefuse {
		l.logger.logRefusal(result, Source(check.Source), a.formatClient)
	}
}

// formatClient returns the client's address, or "" if there is no inbound request.
func (a *admission) formatClient() string {
	if a.request == nil || a.isOutbound {
		return ""
	}
	return string(a.limiter.clientResolver.AppendKey(nil, a.resolveClient()))
}

func (a *admission) reportError(err error) {
	if !errors.Is(err, ErrUnavailable) {
		return
	}
	for i := range a.eval.Checks {
		check := &a.eval.Checks[i]
		if check.Status == engine.Bypassed && check.Policy.OnOutage == engine.RefuseAll && !check.Policy.DryRun {
			a.notifyObserver(check, Unavailable)
			return
		}
	}
}

func (a *admission) notifyObserver(check *engine.PolicyCheck, outcome Outcome) {
	l := a.limiter
	if l.config.Observer == nil {
		return
	}
	l.config.Observer.Decided(Event{
		Policy:      check.Policy.Name,
		Outcome:     outcome,
		Source:      Source(check.Source),
		Latency:     a.eval.Latency,
		TrackedKeys: l.store.CountKeys(),
		Key:         check.KeyText,
		Instances:   l.store.CountInstances(),
	})
}

// reportOutage receives the cause of an outage that begins, and nil when it ends.
func (l *Limiter) reportOutage(shard string, cause error) {
	if cause != nil {
		l.outages.Store(shard, cause)
	} else {
		l.outages.Delete(shard)
	}
	l.logger.logOutage(shard, cause)
	if l.config.Observer != nil {
		l.config.Observer.OutageChanged(Outage{Shard: shard, Err: cause})
	}
}

func (l *Limiter) reportThreshold(key string, result engine.LimitResult) {
	event := ThresholdEvent{Key: key}
	event.setLimitResult(&result)
	l.config.OnThreshold(event)
}
