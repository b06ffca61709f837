package ratelimit

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// PerIP returns middleware that allows each client address n requests in any
// span of window, counted in memory. Behind proxies, list their addresses or
// CIDRs. There is nothing to close. PerIP panics on an invalid argument.
func PerIP(n int, window time.Duration, trustedProxies ...string) func(http.Handler) http.Handler {
	l, err := New(Config{
		TrustedProxies: trustedProxies,
		Policies:       []Policy{{Name: "per-ip", Limits: []algorithms.Limit{algorithms.SlidingWindow(n, window)}}},
	})
	if err != nil {
		panic(err)
	}
	return l.Handler
}

// Handler applies every policy that matches a request, except Manual ones, as one
// decision. Wrap a router in it, or pass it to chi's Use. A request that passes
// through it twice is charged once for each policy and key.
func (l *Limiter) Handler(next http.Handler) http.Handler {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.getMount("").wrapHandler(next)
}

// Middleware applies one Manual policy, as a decision of its own. It panics if
// there is no such policy, or if Handler would charge it too.
func (l *Limiter) Middleware(policy string) func(http.Handler) http.Handler {
	l.mu.Lock()
	defer l.mu.Unlock()
	compiled := l.policies.Load().findPolicy(policy)
	if compiled == nil {
		panic(newUnknownPolicyError(policy))
	}
	if !compiled.Manual {
		panic(fmt.Errorf("ratelimit: policy %q must be Manual to be mounted by name, or Handler would charge it too", policy))
	}
	return l.getMount(policy).wrapHandler
}

// A mount is the middleware for one Manual policy, or for all the others.
type mount struct {
	limiter    *Limiter
	policyName string
	// handlerCount above 1 means that a request may pass through the mount twice.
	handlerCount atomic.Int64
}

// getMount requires l.mu.
func (l *Limiter) getMount(policyName string) *mount {
	if l.mounts[policyName] == nil {
		l.mounts[policyName] = &mount{limiter: l, policyName: policyName}
	}
	return l.mounts[policyName]
}

func (m *mount) wrapHandler(next http.Handler) http.Handler {
	m.handlerCount.Add(1)
	if _, isProxy := next.(*httputil.ReverseProxy); isProxy {
		next = MergeHeaders(next)
	}
	return &mountedHandler{mount: m, next: next}
}

// A mountedHandler is a mount around one handler.
type mountedHandler struct {
	*mount
	next http.Handler
}

func (h *mountedHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l := h.limiter
	a := l.acquireAdmission(r.Context(), engine.WithPermit)
	a.request = r
	a.next = h.next
	a.policyName = h.policyName
	canNest := h.handlerCount.Load() > 1
	if canNest {
		a.outer = h.findOuterPass(r)
	}

	if err := a.reserve(); err != nil {
		a.writeError(w, err)
		a.releaseToPool()
		return
	}
	if a.result.IsRefused {
		a.reportDecision()
		a.writeRefusal(w)
		a.releaseToPool()
		return
	}

	l.engine.StartLockouts(&a.eval)
	needsContext := len(a.eval.Checks) > 0 && (canNest || l.config.DecisionInContext || a.eval.HasExhaustedLimit())
	if needsContext || a.eval.NeedsCommit() {
		h.serveAndCommit(w, a, needsContext || a.eval.HasCorrectableCost())
		return
	}
	a.reportDecision()
	a.writeHeaders(w.Header())
	a.releaseToPool()
	h.next.ServeHTTP(w, r)
}

// serveAndCommit calls the handler of an admitted request, and then commits it,
// also if the handler or a callback panics.
func (h *mountedHandler) serveAndCommit(w http.ResponseWriter, a *admission, needsContext bool) {
	original := a.request
	r := original
	var mounted *mountContext
	var recorder *statusRecorder
	defer func() {
		status := engine.NoStatus
		if recorder != nil {
			status = recorder.getFinalStatus()
		}
		if mounted != nil {
			mounted.reservation.takeAdmission() // the context can outlive the request
		}
		a.commitAndRelease(status)
	}()

	a.reportDecision()
	a.writeHeaders(w.Header())
	if a.eval.DependsOnStatus() {
		recorder = &statusRecorder{ResponseWriter: w, requestContext: r.Context()}
		w = recorder.exposeInterfaces()
	}
	if needsContext {
		mounted = h.newMountContext(a)
		r = &mounted.request
	}
	h.next.ServeHTTP(w, r)
	if recorder != nil {
		recorder.hasReturned = true
	}
	if r != original && r.Pattern != original.Pattern { // outer middleware reads what a ServeMux set
		original.Pattern = r.Pattern
	}
}

func (a *admission) commitAndRelease(status int) {
	defer a.releaseToPool()
	a.limiter.engine.Commit(&a.eval, status)
}
