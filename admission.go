package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// ErrUnavailable is returned in an outage for a policy with [RefuseAll].
var ErrUnavailable = engine.ErrUnavailable

// ErrNegativeCost is returned, wrapped, for a cost below zero.
var ErrNegativeCost = errors.New("negative cost")

// An admission is the state of one call, through any entry point, from the
// selection of its policies to its commit.
type admission struct {
	limiter *Limiter
	eval    engine.Evaluation

	// The checks come from the request, if that is set, and otherwise from charges.
	requestState
	charges      []Charge
	hasZeroCost  bool // a Cost of 0 means 0, not the default
	checkOptions engine.CheckOptions

	// result is the most restrictive limit, and check the check that it belongs to.
	result  engine.LimitResult
	check   *engine.PolicyCheck
	results []engine.LimitResult // storage for the results of all limits

	key       []byte
	inlineKey [maxPooledKeyBytes]byte
	headers   headerValueArena

	addressKeyCount uint // kept in the pool, for sampling
}

const maxPooledKeyBytes = 256

var admissionPool = sync.Pool{New: func() any {
	a := new(admission)
	a.eval.Request = a
	a.key = a.inlineKey[:0]
	return a
}}

func (l *Limiter) acquireAdmission(ctx context.Context, options engine.CheckOptions) *admission {
	a := admissionPool.Get().(*admission)
	a.limiter = l
	a.eval.Context = ctx
	a.checkOptions = options
	return a
}

func (a *admission) releaseToPool() {
	if cap(a.key) > maxPooledKeyBytes {
		a.key = a.inlineKey[:0]
	}
	a.eval.Clear()
	a.limiter = nil
	a.requestState = requestState{}
	a.hasZeroCost = false
	clear(a.charges)
	a.charges = a.charges[:0]
	admissionPool.Put(a)
}

// reserve is the admission path of every entry point. Unless it returns an error
// or a.result is refused, the caller must commit or cancel a.eval.
func (a *admission) reserve() error {
	if err := a.AddChecks(); err != nil {
		return err
	}
	if a.eval.IsCancelable && a.eval.Context.Err() != nil {
		return a.eval.Context.Err()
	}
	if err := a.limiter.engine.Reserve(&a.eval); err != nil {
		a.reportError(err)
		return err
	}
	a.check = a.eval.FindMostRestrictive(&a.result)
	return nil
}

// AddChecks implements [engine.Request].
func (a *admission) AddChecks() error {
	if a.request != nil {
		return a.addMatchingPolicies()
	}
	return a.addCharges()
}

func (a *admission) addCharges() error {
	policies := a.limiter.policies.Load()
	for _, charge := range a.charges {
		policy := policies.findPolicy(charge.Policy)
		switch {
		case policy == nil:
			return newUnknownPolicyError(charge.Policy)
		case charge.Cost < 0:
			return newNegativeCostError(policy, charge.Cost)
		case len(policy.Limits) == 0 && a.checkOptions&engine.WithPermit == 0:
			return fmt.Errorf("ratelimit: policy %q has only MaxInFlight, which requires Reserve or an HTTP request", policy.Name)
		}
		options := a.checkOptions
		cost := charge.Cost
		if cost > 0 && policy.FixedCost == 0 {
			options |= engine.WithEstimatedCost
		} else if cost == 0 && !a.hasZeroCost {
			cost = policy.defaultCost
		}
		a.key = append(a.key[:0], charge.Key...)
		a.limiter.engine.AddCheck(&a.eval, policy.core, a.key, cost, engine.Unscaled, options)
	}
	return nil
}

func newNegativeCostError(policy *compiledPolicy, cost int) error {
	return fmt.Errorf("ratelimit: policy %q: %w (%d)", policy.Name, ErrNegativeCost, cost)
}

// GetShutdownSignal implements [engine.Request]. Without it, Server.Shutdown
// would wait for every queued request.
func (a *admission) GetShutdownSignal() <-chan struct{} {
	server, ok := a.eval.Context.Value(http.ServerContextKey).(*http.Server)
	if !ok || a.eval.IsCancelable { // Shutdown lets the calls of a running handler finish
		return nil
	}
	stored, isRegistered := a.limiter.shutdownSignals.LoadOrStore(server, make(chan struct{}))
	signal := stored.(chan struct{})
	if !isRegistered {
		server.RegisterOnShutdown(sync.OnceFunc(func() { close(signal) }))
	}
	return signal
}
