package remote

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
)

// inheritedChargeCount is the resolution of usage whose timing is unknown.
const inheritedChargeCount = 16

// A charge is units that expire together.
type charge struct{ units, resetAt int64 }

// A timeline is charges in order of expiry, with at most one for each slice of
// the window.
type timeline []charge

func (t timeline) sumUnits() (units int64) {
	for _, c := range t {
		units += c.units
	}
	return units
}

// addUnits merges units into their slice, which expires with its newest unit.
func (t *timeline) addUnits(limit *algorithms.Limit, units, resetAt int64) {
	if units <= 0 {
		return
	}
	charges := *t
	i := len(charges)
	for i > 0 && charges[i-1].resetAt > resetAt {
		i--
	}
	switch {
	case i > 0 && limit.IsSameSlice(charges[i-1].resetAt, resetAt):
		charges[i-1] = charge{charges[i-1].units + units, resetAt}
	case i < len(charges) && limit.IsSameSlice(charges[i].resetAt, resetAt):
		charges[i].units += units
	default:
		*t = slices.Insert(charges, i, charge{units, resetAt})
	}
}

func (t *timeline) dropExpired(now int64) {
	count := 0
	for count < len(*t) && (*t)[count].resetAt <= now {
		count++
	}
	if count > 0 {
		*t = slices.Delete(*t, 0, count)
	}
}

// removeUnits removes the oldest units among those that expire at resetAt or later.
func (t *timeline) removeUnits(units, resetAt int64) {
	if units <= 0 {
		return
	}
	for i := range *t {
		if c := &(*t)[i]; c.resetAt >= resetAt {
			removed := min(units, c.units)
			c.units -= removed
			units -= removed
		}
	}
	*t = slices.DeleteFunc(*t, func(c charge) bool { return c.units == 0 })
}

// scaleTo returns a timeline with the same distribution, and totalUnits in all.
func (t timeline) scaleTo(totalUnits int64) timeline {
	factor := float64(totalUnits) / float64(t.sumUnits())
	var scaled timeline
	var sum, scaledSum int64
	for _, c := range t {
		sum += c.units
		units := int64(math.Round(float64(sum)*factor)) - scaledSum
		if units > 0 {
			scaled = append(scaled, charge{units, c.resetAt})
			scaledSum += units
		}
	}
	return scaled
}

// estimateTimeline returns the usage of the last result with its expiry times. A
// result has only the last of them, so other instances' units are assumed to have
// the same timing as this one's.
func (s *snapshot) estimateTimeline() timeline {
	result := &s.result
	if s.counter == nil || result.Used == 0 {
		return nil
	}
	limit := &s.counter.Limit
	if !limit.IsSliding() {
		return timeline{{result.Used, result.ResetAt}}
	}

	inheritedUnits, isExpiring := s.estimateInheritedUnits()
	estimate := s.ownCharges.scaleTo(result.Used - inheritedUnits)
	if isExpiring {
		var uniform timeline
		for i := range int64(inheritedChargeCount) {
			uniform = append(uniform, charge{1, result.Now + (s.inherited.resetAt-result.Now)*(i+1)/inheritedChargeCount})
		}
		for _, c := range uniform.scaleTo(inheritedUnits) {
			estimate.addUnits(limit, c.units, c.resetAt)
		}
	} else {
		estimate.addUnits(limit, inheritedUnits, s.inherited.resetAt)
	}
	estimate.addUnits(limit, result.Used-estimate.sumUnits(), result.ResetAt)

	// A RetryAt is the exact expiry of the units that the request has to wait for.
	blockingUnits := int64(0)
	if result.RetryAt > result.Now {
		blockingUnits = min(result.Used, result.Used+s.units-limit.Capacity())
	}
	estimate.removeUnits(blockingUnits, 0)
	for i := range estimate {
		estimate[i].resetAt = min(max(estimate[i].resetAt, result.RetryAt), result.ResetAt)
	}
	if blockingUnits > 0 {
		estimate = slices.Insert(estimate, 0, charge{blockingUnits, result.RetryAt})
	}
	return estimate
}

// estimateInheritedUnits returns how many units from before the first result are
// still in the last one. Once some have been seen to expire, the others are assumed
// to expire at a constant rate.
func (s *snapshot) estimateInheritedUnits() (units int64, isExpiring bool) {
	foreignUnits := s.result.Used - s.ownCharges.sumUnits()
	lifetime := s.inherited.resetAt - s.result.Now
	switch {
	case lifetime <= 0:
		return 0, false
	case foreignUnits >= s.inherited.units:
		return s.inherited.units, false
	}
	fraction := float64(lifetime) / float64(s.counter.Limit.Window().Microseconds())
	return min(foreignUnits, int64(math.Ceil(float64(s.inherited.units)*fraction))), true
}

// estimateUsage returns the unexpired part of estimateTimeline at now.
func (s *snapshot) estimateUsage(now int64) timeline {
	estimate := s.estimateTimeline()
	estimate.dropExpired(now)
	if len(estimate) > 0 && s.counter.Limit.IsTokenBucket() {
		estimate[0].units = s.computeMaxUsage(&s.counter.Limit, now)
	}
	return estimate
}

// computeMaxUsage returns an upper bound at now on the usage of the last result.
func (s *snapshot) computeMaxUsage(limit *algorithms.Limit, now int64) int64 {
	if s.result.ResetAt <= now {
		return 0
	}
	if !limit.IsTokenBucket() {
		return s.result.Used
	}
	var state algorithms.State
	return limit.ApplyRequest(&state, now, newBackdatedCharge(s.result.Used, s.result.ResetAt)).Used
}

func newBackdatedCharge(units, resetAt int64) algorithms.Request {
	return algorithms.Request{Action: algorithms.ForceTake, Units: units, ChargeResetAt: resetAt}
}
