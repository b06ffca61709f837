package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"weak"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// A Charge is the part of a reservation for one policy and key.
type Charge struct {
	Policy string
	Key    string
	// Cost is the units to reserve. Zero means 1, or the policy's FixedCost.
	Cost int
}

// A Reservation is the decision on some work, and the units and permits that are
// held for it. It is safe for concurrent use. Call Commit or Cancel when the
// work ends; both do nothing on a refusal, or after the first call.
//
// If it is dropped instead, its units stay charged, and its permits are released
// after it has been garbage collected.
type Reservation struct {
	pending      pendingCommit
	headers      Headers
	result       engine.LimitResult
	results      []engine.LimitResult // only for the IETF headers
	decision     Decision
	inlineLimits [1]LimitStatus
}

// A pendingCommit holds an admission until it is committed or canceled.
type pendingCommit struct {
	mu        sync.Mutex
	admission *admission     // nil afterwards
	outer     *pendingCommit // of the next mount outwards, or nil
}

func (p *pendingCommit) takeAdmission() *admission {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.admission
	p.admission = nil
	return a
}

// inspect calls read with the admission, unless that is no longer pending.
func (p *pendingCommit) inspect(read func(*admission)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.admission != nil {
		read(p.admission)
	}
}

// Reserve is the middleware's decision for any transport. It makes all of charges
// or none, takes their concurrency permits, and waits as long as MaxWait and ctx
// allow. A refusal is not an error: check Decision().Allowed.
//
// After an error nothing is charged. In an outage [RefuseAll] returns [ErrUnavailable].
func (l *Limiter) Reserve(ctx context.Context, charges ...Charge) (*Reservation, error) {
	for i, charge := range charges {
		isSame := func(other Charge) bool { return other.Policy == charge.Policy && other.Key == charge.Key }
		if slices.ContainsFunc(charges[:i], isSame) {
			return nil, fmt.Errorf("ratelimit: two charges have the policy %q and the same key: add their costs", charge.Policy)
		}
	}
	a := l.acquireAdmission(ctx, engine.WithPermit)
	a.eval.IsCancelable = true
	a.charges = append(a.charges, charges...)
	return a.createReservation()
}

// ReserveRequest is [Limiter.Reserve] for the policies, keys and costs that
// [Limiter.Handler] would apply to r.
func (l *Limiter) ReserveRequest(r *http.Request) (*Reservation, error) {
	a := l.acquireAdmission(r.Context(), engine.WithPermit)
	a.request = r
	return a.createReservation()
}

func (a *admission) createReservation() (*Reservation, error) {
	if err := a.reserve(); err != nil {
		a.releaseToPool()
		return nil, err
	}
	res := &Reservation{headers: a.limiter.config.Headers, result: a.result}
	res.decision.Limits = res.inlineLimits[:0]
	a.fillDecision(&res.decision)
	if res.headers.hasIETF() {
		res.results = a.eval.AppendResults(nil)
	}
	if a.eval.HoldsPermits() {
		pointer := weak.Make(res)
		a.eval.ReleasePermitsUnless(func() bool { return pointer.Value() != nil })
	}
	a.reportDecision()
	if a.result.IsRefused {
		a.releaseToPool()
	} else {
		res.pending.admission = a
	}
	return res, nil
}

// Decision returns the decision, with Limits filled in. All calls share that slice.
func (res *Reservation) Decision() Decision { return res.decision }

// WriteHeaders sets the headers that the middleware would, with Retry-After on a refusal.
func (res *Reservation) WriteHeaders(header http.Header) {
	a := admissionPool.Get().(*admission) // for its arena
	defer admissionPool.Put(a)
	res.headers.writeLimitHeaders(header, &a.headers, &res.result, res.results)
	if res.result.IsRefused {
		writeRetryAfter(header, &a.headers, &res.result)
	}
}

// SetUnitCost is [SetUnitCost] for this reservation. The unit "" corrects the
// policies without a Unit that have a Cost, or whose Charge had one.
func (res *Reservation) SetUnitCost(unit string, n int) error {
	return res.pending.correctCost(unit, n)
}

// Commit makes the charges final. It applies corrected costs, passes status to
// CountIf and ResetIf, starts any Lockout, and releases the permits. Without HTTP,
// choose the status that describes the result, such as 200 or 401.
//
// As in the middleware, if the client of [Limiter.ReserveRequest] has disconnected,
// the request counts and resets nothing, whatever its status.
func (res *Reservation) Commit(status int) {
	a := res.pending.takeAdmission()
	if a == nil {
		return
	}
	if !a.eval.IsCancelable && errors.Is(a.eval.Context.Err(), context.Canceled) {
		status = engine.NoStatus
	}
	a.commitAndRelease(status)
}

// Cancel refunds the charges and releases the permits.
func (res *Reservation) Cancel() {
	a := res.pending.takeAdmission()
	if a != nil {
		a.limiter.engine.Cancel(&a.eval)
		a.releaseToPool()
	}
}
