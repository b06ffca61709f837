package ratelimit

import (
	"context"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// A mountContext makes a mount's reservation available to the handler and to
// inner mounts. A request gets one only if some feature requires it.
type mountContext struct {
	context.Context
	outer       *mountContext
	handler     *mountedHandler
	requestURI  string
	reservation pendingCommit
	decision    *Decision // for FromContext, or nil
	// request is the handler's copy, stored here to share the allocation.
	request http.Request
}

type mountContextKey struct{}

func (c *mountContext) Value(key any) any {
	if key == (mountContextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// findMountContext returns the innermost one, or nil.
func findMountContext(ctx context.Context) *mountContext {
	c, _ := ctx.Value(mountContextKey{}).(*mountContext)
	return c
}

// findOuterPass returns the context of the mounts that r has already passed, or
// nil. A subrequest that a handler makes with its own context is a new request.
func (h *mountedHandler) findOuterPass(r *http.Request) *mountContext {
	innermost := findMountContext(r.Context())
	for c := innermost; c != nil; c = c.outer {
		if c.handler == h || c.requestURI != r.RequestURI {
			return nil
		}
	}
	return innermost
}

func (h *mountedHandler) newMountContext(a *admission) *mountContext {
	c := &mountContext{Context: a.request.Context(), handler: h, requestURI: a.request.RequestURI}
	c.outer = findMountContext(c.Context)
	c.reservation.admission = a
	c.request = *a.request.WithContext(c)
	if c.outer != nil {
		c.decision = c.outer.decision
		c.reservation.outer = &c.outer.reservation
	}
	if a.limiter.config.DecisionInContext && a.result.HasLimit() {
		c.decision = mergeDecisions(c.decision, a.buildDecision())
	}
	return c
}

// mergeDecisions returns the more restrictive decision, with the limits of both.
func mergeDecisions(outer *Decision, inner Decision) *Decision {
	if outer == nil {
		return &inner
	}
	merged := inner
	if outer.Remaining < inner.Remaining {
		merged = *outer
	}
	merged.Limits = slices.Concat(outer.Limits, inner.Limits)
	return &merged
}

// hasCharged reports whether c or an outer mount of limiter has made check.
func (c *mountContext) hasCharged(limiter *Limiter, check *engine.PolicyCheck) (found bool) {
	for ; c != nil && !found; c = c.outer {
		c.reservation.inspect(func(a *admission) {
			found = a.limiter == limiter && a.eval.FindCheck(check.Policy.Name, check.Key) != nil
		})
	}
	return found
}

// findRetryRefusal returns the longest refusal that c, which may be nil, or an outer
// mount would give to the retry of a request that an inner mount refuses.
func (c *mountContext) findRetryRefusal() (longest engine.LimitResult) {
	for ; c != nil; c = c.outer {
		c.reservation.inspect(func(a *admission) {
			if refusal := a.eval.FindRetryRefusal(http.StatusTooManyRequests); refusal.IsMoreRestrictive(&longest) {
				longest = refusal
			}
		})
	}
	return longest
}

// FromContext returns the decision that admitted a request. Under stacked
// middlewares it is the most restrictive one, with the Limits of all. It requires
// Config.DecisionInContext, and reports false if no limit applied.
func FromContext(ctx context.Context) (Decision, bool) {
	if c := findMountContext(ctx); c != nil && c.decision != nil {
		return *c.decision, true
	}
	return Decision{}, false
}
