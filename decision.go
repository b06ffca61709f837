package ratelimit

import (
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// A Decision is the result of a request. It describes the most restrictive limit:
// the refusing one with the longest delay, or else the one with the least remaining.
type Decision struct {
	Allowed bool
	// Degraded is set if the backend failed, and Policy.OnOutage applied.
	Degraded bool
	// Policy is the name of the policy that the limit belongs to.
	Policy string
	// Limit is the limit's n, or a token bucket's burst. It and Remaining are 0 if
	// no limit applied, as for an unlimited key or under [AllowAll].
	Limit     int
	Remaining int
	// ResetAfter is the time until the quota is fully replenished.
	ResetAfter time.Duration
	// RetryAfter is the time until the same request would be allowed: zero if it
	// was, and negative if it never will be.
	RetryAfter time.Duration
	// Limits has each limit that applied, in the order of the policies. Only
	// [Limiter.Allow] and [Limiter.AllowN], which do not allocate, leave it nil.
	Limits []LimitStatus
}

// A LimitStatus is the status of a key in one limit.
type LimitStatus struct {
	Limit      algorithms.Limit
	Remaining  int
	ResetAfter time.Duration
	// Policy and Unit are the Name and Unit of the limit's policy.
	Policy, Unit string
}

func microsToDuration(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond }

func (d *Decision) setLimitResult(result *engine.LimitResult) {
	d.Allowed = !result.IsRefused
	if !result.HasLimit() {
		return
	}
	d.Limit = int(result.Counter.Limit.Capacity())
	d.Remaining = int(result.Remaining)
	d.ResetAfter = microsToDuration(result.ResetAt - result.Now)
	switch {
	case d.Allowed:
	case result.RetryDelay == engine.InfiniteDelay:
		d.RetryAfter = -1
	default:
		d.RetryAfter = microsToDuration(result.RetryDelay)
	}
}

func (s *LimitStatus) setLimitResult(result *engine.LimitResult) {
	s.Limit = result.Counter.Limit
	s.Remaining = int(result.Remaining)
	s.ResetAfter = microsToDuration(result.ResetAt - result.Now)
	s.Policy = result.Policy.Name
	s.Unit = result.Policy.Unit
}

// fillDecision sets decision from a.result and a.check. It uses the storage of
// decision.Limits if that is large enough.
func (a *admission) fillDecision(decision *Decision) {
	decision.Degraded = a.eval.IsDegraded()
	decision.setLimitResult(&a.result)
	if a.result.HasLimit() {
		decision.Policy = a.result.Policy.Name
	} else if a.check != nil {
		decision.Policy = a.check.Policy.Name
	}

	a.results = a.eval.AppendResults(a.results[:0])
	limitCount := 0
	for i := range a.results {
		if a.results[i].Counter.Role == backends.RoleLimit {
			limitCount++
		}
	}
	limits := decision.Limits[:0]
	if limitCount > cap(limits) {
		limits = make([]LimitStatus, 0, limitCount)
	}
	for i := range a.results {
		if a.results[i].Counter.Role == backends.RoleLimit {
			limits = limits[:len(limits)+1]
			limits[len(limits)-1].setLimitResult(&a.results[i])
		}
	}
	decision.Limits = limits
}

func (a *admission) buildDecision() (decision Decision) {
	a.fillDecision(&decision)
	return decision
}
