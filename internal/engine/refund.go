package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// Refund frees up to units of the newest usage in every limit of the first check
// of eval, with no fallback.
func (e *Engine) Refund(eval *Evaluation, units int) error {
	check := &eval.Checks[0]
	for _, counters := range check.limits {
		for _, counter := range [...]*backends.Counter{counters.charged, counters.committed} {
			if counter == nil {
				continue
			}
			r := refunder{engine: e, ctx: eval.Context, key: check.Key, counter: counter}
			if err := r.freeUnits(clampCost(units)); err != nil {
				return err
			}
		}
	}
	return nil
}

// A refunder frees units of one state, whose charges it does not know. A Refund op
// names the expiry of a charge, so it reads those first. The units of its ops sum
// to at most the requested amount, whatever is charged concurrently.
type refunder struct {
	engine  *Engine
	ctx     context.Context
	key     backends.Key
	counter *backends.Counter

	refunds []algorithms.Request
}

func (r *refunder) executeRequest(request algorithms.Request) (algorithms.Result, error) {
	if err := r.ctx.Err(); err != nil {
		return algorithms.Result{}, err
	}
	ops := []backends.Op{{Key: r.key, Counter: r.counter, Request: request}}
	err := r.engine.executeWithoutFallback(r.ctx, ops)
	return ops[0].Result, err
}

func (r *refunder) freeUnits(units int64) error {
	limit := &r.counter.Limit
	for units > 0 {
		state, err := r.executeRequest(algorithms.Request{Action: algorithms.Check})
		if err != nil || state.Used == 0 {
			return err
		}
		if units >= max(state.Used, limit.Capacity()) {
			_, err = r.executeRequest(algorithms.Request{Action: algorithms.Reset})
			return err
		}
		units = min(units, state.Used)
		if !limit.IsSliding() {
			_, err = r.executeRequest(limit.NewRefund(algorithms.Request{}, state, units))
			return err
		}
		// A Check locates only the newest units, up to the capacity.
		roundUnits := min(units, limit.Capacity()+1)
		if err := r.freeNewestUnits(roundUnits, &state); err != nil {
			return err
		}
		units -= roundUnits
	}
	return nil
}

// A unitExpiry is the expiry of a unit, whose position counts from 1 for the newest.
type unitExpiry struct{ position, expiresAt int64 }

func (r *refunder) freeNewestUnits(units int64, state *algorithms.Result) error {
	newest := unitExpiry{1, state.ResetAt}
	r.refunds = r.refunds[:0]
	r.planRefund(1, newest.expiresAt)
	if units > 1 {
		oldest, err := r.readExpiry(units)
		if err != nil {
			return err
		}
		if err := r.planRange(newest, oldest); err != nil {
			return err
		}
	}
	for _, refund := range r.refunds {
		refund.ChargedAt = state.Now
		if _, err := r.executeRequest(refund); err != nil {
			return err
		}
	}
	return nil
}

// readExpiry uses the retry time of a cost that is allowed once only the newer units remain.
func (r *refunder) readExpiry(position int64) (unitExpiry, error) {
	result, err := r.executeRequest(algorithms.Request{Action: algorithms.Check, Units: r.counter.Limit.Capacity() - position + 1})
	return unitExpiry{position, result.RetryAt}, err
}

// planRange plans the refunds of the units after newer, up to and including older, by bisection.
func (r *refunder) planRange(newer, older unitExpiry) error {
	if count := older.position - newer.position; count == 1 || newer.expiresAt == older.expiresAt {
		r.planRefund(count, older.expiresAt)
		return nil
	}
	middle, err := r.readExpiry((newer.position + older.position) / 2)
	if err != nil {
		return err
	}
	if err := r.planRange(newer, middle); err != nil {
		return err
	}
	return r.planRange(middle, older)
}

func (r *refunder) planRefund(units, expiresAt int64) {
	if last := len(r.refunds) - 1; last >= 0 && r.refunds[last].ChargeResetAt == expiresAt {
		r.refunds[last].Units += units
		return
	}
	r.refunds = append(r.refunds, algorithms.Request{Action: algorithms.Refund, Units: units, ChargeResetAt: expiresAt})
}
