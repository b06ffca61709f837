package algorithms

import (
	_ "embed"
	"fmt"
	"math/bits"
	"time"
)

// TokenBucket starts full, with n units unless [Limit.Burst] sets another size,
// and refills continuously at n per window. It suits a steady rate with short
// bursts.
func TokenBucket(n int, window time.Duration) Limit { return newLimit(tokenBucket{}, n, window) }

// Burst sets how many units a [TokenBucket] holds.
func (l Limit) Burst(burst int) Limit { return l.withCapacity(int64(burst)) }

func (l Limit) withCapacity(burst int64) Limit {
	l.capacity = burst
	l.options |= withBurst
	if l.algorithm == (tokenBucket{}) && l.capacity == l.n && l.n > 0 {
		l.options &^= withBurst // equivalent limits compare equal
	}
	return l
}

const (
	maxBurstRefillMicros = 3653 * 86400e6 // ten years
	// maxRefillMicros caps the refill time of an overage, which can overflow an int64.
	maxRefillMicros = 2 * maxBurstRefillMicros
)

func (l Limit) validateBurst() error {
	switch {
	case l.capacity < 1 || l.capacity > maxUnits:
		return fmt.Errorf("burst (%d) must be between 1 and %d", l.capacity, int64(maxUnits))
	case l.n == 0:
		return fmt.Errorf("burst (%d) requires a count above 0", l.capacity)
	case l.ComputeRecoveryTime(l.capacity) > maxBurstRefillMicros:
		return fmt.Errorf("burst (%d) must refill within ten years", l.capacity)
	}
	return nil
}

//go:embed tokenbucket.lua
var tokenBucketLua string

var tokenBucketMetadata = metadata{
	name: "token-bucket", idPrefix: "tb", maxCount: maxUnits, supportedOptions: withBurst, luaSource: tokenBucketLua,
}

// tokenBucket stores the time of the last write in State.timestamp, and in
// State.accumulator the refilled fraction of the next unit, in 1/window units.
// Carrying that remainder prevents drift.
type tokenBucket struct{}

func (tokenBucket) getMetadata() *metadata { return &tokenBucketMetadata }

func (tokenBucket) advanceState(l *Limit, s State, now int64) (State, int64) {
	if now > s.timestamp {
		refilledUnits, remainder := mulDiv(now-s.timestamp, l.n, s.accumulator, l.window)
		if refilledUnits >= s.used {
			return State{timestamp: now}, 0
		}
		s = State{used: s.used - refilledUnits, timestamp: now, accumulator: remainder, history: s.history}
	}
	return s, s.used
}

func (tokenBucket) addUnits(l *Limit, s State, _, units int64) (State, int64) {
	recordLowWaterMark(l, s)
	s.used += units
	return s, s.timestamp + computeRefillTime(l, s.used, s.accumulator)
}

func recordLowWaterMark(l *Limit, s State) {
	if marks := s.getLowWaterMarks(); marks != nil && s.used > 0 {
		marks.recordCharge(s.timestamp, computeRefillTime(l, s.used, s.accumulator))
	}
}

// computeRefill returns how much of units refills in micros, in whole units and
// 1/window units.
func computeRefill(l *Limit, units, micros int64) (wholeUnits, fraction int64) {
	wholeUnits, fraction = mulDiv(max(0, micros), l.n, 0, l.window)
	if wholeUnits >= units {
		return units, 0
	}
	return wholeUnits, fraction
}

func (tokenBucket) addBackdatedUnits(l *Limit, s State, _, units, resetAt int64) State {
	recordLowWaterMark(l, s)
	wholeUnits, fraction := computeRefill(l, units, resetAt-s.timestamp)
	s.used, s.accumulator = s.used+wholeUnits, s.accumulator-fraction
	if s.accumulator < 0 {
		s.used, s.accumulator = s.used+1, s.accumulator+l.window
	}
	return s
}

// refundUnits returns what the low-water marks allow, or without a ChargedAt, what
// would refill until ChargeResetAt.
func (a tokenBucket) refundUnits(l *Limit, s State, now int64, refund Request) State {
	marks := s.getLowWaterMarks()
	if marks == nil {
		// The level before the last write is unknown, and may have been zero.
		marks = &lowWaterMarks{count: 1}
		marks.array[0].timestamp = s.timestamp
	}
	updated := *marks // stays on the stack if the refund fills the bucket
	s, _ = a.advanceState(l, s, now)
	level := computeRefillTime(l, refund.Units, 0)
	if refund.ChargedAt != 0 {
		level = updated.computeRefundLevel(refund.ChargedAt, level)
	} else {
		level = min(level, max(0, refund.ChargeResetAt-s.timestamp))
	}
	updated.recordRefund(refund.ChargedAt, level)
	wholeUnits, fraction := computeRefill(l, refund.Units, level)
	s.used, s.accumulator = s.used-wholeUnits, s.accumulator+fraction
	if s.accumulator >= l.window {
		s.used, s.accumulator = s.used-1, s.accumulator-l.window
	}
	if s.used <= 0 {
		return State{}
	}
	return s.storeLowWaterMarks(&updated)
}

func (tokenBucket) computeReleaseTime(l *Limit, s State, _, units int64) int64 {
	return s.timestamp + computeRefillTime(l, units, s.accumulator)
}

func (tokenBucket) computeRecoveryTime(l *Limit, units int64) int64 {
	if units <= 0 {
		return 0
	}
	return computeRefillTime(l, units, 0)
}

// computeRefillTime returns how long units take to refill, rounded up, when
// remainder/window of the first has already refilled.
func computeRefillTime(l *Limit, units, remainder int64) int64 {
	if l.n == 0 {
		return l.window // nothing refills, but the state must expire
	}
	micros, _ := mulDiv(units-1, l.window, l.window-remainder+l.n-1, l.n)
	return min(micros, maxRefillMicros)
}

// mulDiv returns the quotient and remainder of (a*b + c) / d, for non-negative
// arguments. The quotient saturates at 2^62.
func mulDiv(a, b, c, d int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	high += carry
	if high >= uint64(d) {
		return 1 << 62, 0
	}
	q, r := bits.Div64(high, low, uint64(d))
	return int64(min(q, 1<<62)), int64(r)
}
