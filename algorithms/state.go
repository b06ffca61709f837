package algorithms

// MaxUsed is the most units that one state records. Overage beyond it is
// dropped, which keeps every sum exact in Lua's floating point.
const MaxUsed = 1 << 44

// RetryNever is the [Result.RetryAt] of a request whose units exceed the
// limit's capacity.
const RetryNever = -1

// State is one key's usage of one limit. The zero State is an unused key's. A
// copy shares memory with its original: keep only the one that was last passed
// to [Limit.ApplyRequest].
type State struct {
	used      int64 // as of the last write
	timestamp int64
	// accumulator is the running total of the sliding algorithms, and the refill
	// remainder of a token bucket.
	accumulator int64
	history     *history
}

// Used returns the unexpired units as of the last write to s.
func (s *State) Used() int64 { return s.used }

// An Action is what a [Request] does to a [State].
type Action uint8

// The Lua scripts depend on these values.
const (
	Take      Action = iota // charge the units if they are within the limit
	Check                   // only report whether they are within the limit
	ForceTake               // charge them even if they exceed the limit
	Refund                  // remove the unexpired part of an earlier Take or ForceTake
	Reset                   // clear the state
)

// A Request is one action on one state. Build a Refund with [Limit.NewRefund].
type Request struct {
	Action Action
	// Units is from 0 to MaxUsed.
	Units int64
	// ChargeResetAt is when the charge expires.
	//
	// In a Refund it identifies the charge, so that a late refund does not free
	// another request's units.
	//
	// In a Take or ForceTake, a value other than 0 backdates the charge: the units
	// count as though they had been admitted earlier, and expire at that time, but
	// no later than an ordinary charge could. If that time has passed, nothing is
	// charged. A fixed or calendar window that is in use keeps its end, and a token
	// bucket charges the part that would not have refilled yet.
	ChargeResetAt int64
	// ChargedAt, in a Refund, is the Now of the charge's result. Without it, a token
	// bucket returns as much as would refill until ChargeResetAt.
	ChargedAt int64
}

// A Result describes a state after a [Request]. Times are Unix microseconds on
// the clock that gave Now.
type Result struct {
	// Allowed reports whether the request's units were within the limit beforehand.
	Allowed bool
	// Used can exceed the limit's capacity, after a ForceTake or a lowered limit.
	Used int64
	Now  int64
	// ResetAt is when Used will be 0.
	ResetAt int64
	// RetryAt is when the same number of units will next be within the limit: Now,
	// a later time, or RetryNever.
	RetryAt int64
}

// ApplyRequest applies r to s at now, in Unix microseconds. l must be valid.
func (l *Limit) ApplyRequest(s *State, now int64, r Request) (result Result) {
	l.ApplyRequestInto(&result, s, now, r)
	return result
}

// ApplyRequestInto is [Limit.ApplyRequest] without the copy of the result, which
// is a tenth of an in-memory decision.
func (l *Limit) ApplyRequestInto(result *Result, s *State, now int64, r Request) {
	if l.isSlidingTakeWellWithinLimit(s, r) {
		*s, result.ResetAt = sliding{}.addUnits(l, *s, now, r.Units)
		result.Allowed, result.Used, result.Now, result.RetryAt = true, s.used, now, now
		return
	}
	if r.Action == Reset {
		*s = State{}
	}
	a, resetAt, retryAt := l.algorithm, now, now
	current, used := a.advanceState(l, *s, now)
	allowed := used+r.Units <= l.capacity
	units := min(r.Units, MaxUsed-used)
	isCharge := units > 0 && (r.Action == Take && allowed || r.Action == ForceTake)

	if isCharge && r.ChargeResetAt == 0 {
		current, resetAt = a.addUnits(l, current, now, units)
		*s, used = current, current.used
	} else {
		switch {
		case r.ChargeResetAt <= now:
		case isCharge:
			*s = a.addBackdatedUnits(l, current, now, units, r.ChargeResetAt)
			current, used = a.advanceState(l, *s, now)
		case r.Action == Refund && r.Units > 0 && used > 0:
			*s = a.refundUnits(l, *s, now, r)
			current, used = a.advanceState(l, *s, now)
		}
		if used > 0 {
			resetAt = a.computeReleaseTime(l, current, now, used)
		}
	}

	if r.Units > l.capacity {
		retryAt = RetryNever
	} else if excess := used + r.Units - l.capacity; excess > 0 {
		retryAt = a.computeReleaseTime(l, current, now, excess)
	}
	result.Allowed, result.Used, result.Now, result.ResetAt, result.RetryAt = allowed, used, now, resetAt, retryAt
}

// NewRefund returns the request that refunds units of charge, a Take or
// ForceTake of l that was executed and gave result.
func (l *Limit) NewRefund(charge Request, result Result, units int64) Request {
	refund := Request{Action: Refund, Units: units, ChargeResetAt: result.ResetAt, ChargedAt: result.Now}
	if charge.ChargeResetAt == 0 {
		return refund
	}
	if l.algorithm == (tokenBucket{}) {
		// The units are refunded as far as they would have refilled on their own.
		resetAt := min(charge.ChargeResetAt, result.Now+l.ComputeRecoveryTime(charge.Units))
		return Request{Action: Refund, Units: units, ChargeResetAt: resetAt}
	}
	// All the units of a fixed window expire together, backdated or not.
	_, isFixedWindow := l.algorithm.(interface{ isFixedWindow() })
	if !isFixedWindow || charge.ChargeResetAt <= result.Now {
		refund.ChargeResetAt = min(charge.ChargeResetAt, result.ResetAt)
	}
	return refund
}

// ComputeRecoveryTime returns the longest lifetime, in microseconds, of units
// that an unused key takes in one request. Daylight saving time can extend a
// calendar period beyond it. It is 0 for the zero Limit.
func (l *Limit) ComputeRecoveryTime(units int64) int64 {
	if l.algorithm == nil {
		return 0
	}
	return l.algorithm.computeRecoveryTime(l, units)
}
