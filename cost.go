package ratelimit

import (
	"context"
	"errors"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// SetCost is [SetUnitCost] for the policies that have a Cost and no Unit. It
// also returns an error if those reserved different amounts, since they then
// count different things.
func SetCost(ctx context.Context, n int) error { return SetUnitCost(ctx, "", n) }

// SetUnitCost corrects the cost of the request that ctx belongs to, in every
// policy with that Unit. When the handler returns or panics, a lower cost is
// refunded and a higher one is charged, even above the limit. The last call wins.
//
// It returns an error, and changes nothing, if n is negative, no such policy
// applies to the request, or the handler has returned.
func SetUnitCost(ctx context.Context, unit string, n int) error {
	var innermost *pendingCommit
	if c := findMountContext(ctx); c != nil {
		innermost = &c.reservation
	}
	return innermost.correctCost(unit, n)
}

// correctCost corrects p, which may be nil, and its outer reservations: all or none.
func (p *pendingCommit) correctCost(unit string, n int) error {
	if n < 0 {
		return fmt.Errorf("ratelimit: %w (%d)", ErrNegativeCost, n)
	}
	for pending := p; pending != nil; pending = pending.outer {
		pending.mu.Lock() // always inner before outer, so there is no deadlock
	}
	defer func() {
		for pending := p; pending != nil; pending = pending.outer {
			pending.mu.Unlock()
		}
	}()

	var costs engine.CostRange
	for pending := p; pending != nil; pending = pending.outer {
		if pending.admission == nil {
			return errors.New("ratelimit: the cost cannot be corrected: the request is already committed, canceled or refused")
		}
		pending.admission.eval.ExtendCostRange(&costs, unit)
	}
	switch {
	case !costs.HasAny && unit == "":
		return errors.New("ratelimit: no policy with a Policy.Cost and no Policy.Unit applies to this request")
	case !costs.HasAny:
		return fmt.Errorf("ratelimit: no policy with Policy.Unit %q applies to this request", unit)
	case costs.Min != costs.Max && unit == "":
		return fmt.Errorf("ratelimit: the cost %d is ambiguous: the policies reserved %d and %d; set Policy.Unit and call SetUnitCost", n, costs.Min, costs.Max)
	}
	for pending := p; pending != nil; pending = pending.outer {
		pending.admission.eval.CorrectCost(unit, n)
	}
	return nil
}
