package algorithms

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestApplyRequest_MatchesReferenceModel(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		model := newModel(t.limit)
		t.runSteps(func(units int64) {
			allowed := model.computeUsed(t.now)+units <= t.limit.capacity
			actual, isCharged := t.chargeUnits(units)
			if isCharged {
				model.addUnits(t.now, units)
			}
			if used := model.computeUsed(t.now); actual.Allowed != allowed || actual.Used != used {
				t.Fatalf("%v: got %+v, expected Allowed %t and Used %d", t.limit, actual, allowed, used)
			}
		})
	})
}

func TestSlidingWindow_NeverOverAdmitsAndReleasesWithinOneSlice(t *testing.T) {
	checkProperty(t, []algorithm{slidingWindow{}}, func(t *scenario) {
		l, admitted := t.limit, windowModel{}
		sliceLength := (l.window + l.slices - 1) / l.slices
		t.runSteps(func(units int64) {
			if t.applyRequest(Request{Action: Take, Units: units}).Allowed {
				admitted.addUnits(t.now, units)
			} else if admitted.sumUnitsSince(t.now-l.window-sliceLength)+units <= l.n {
				t.Fatalf("%v refused a caller within n per window and slice", l)
			}
			if actual := admitted.sumUnitsSince(t.now - l.window); actual > l.n {
				t.Fatalf("%v admitted %d in one window", l, actual)
			}
			if count := t.state.history.getCount(); int64(count) > l.slices {
				t.Fatalf("%v keeps %d entries besides the newest", l, count)
			}
		})
	})
}

func TestRetryAt_IsExactToTheMicrosecond(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		var refunds []Request
		t.runSteps(func(units int64) {
			t.applyRandomOps(units, &refunds)
			retry, at := Request{Action: Take, Units: units}, t.last.RetryAt
			switch {
			case (at == RetryNever) != (units > t.limit.capacity):
				t.Fatalf("%v: RetryAt is %d for %d units", t.limit, at, units)
			case at == RetryNever:
			case at < t.now || !t.simulateRequest(at, retry).Allowed:
				t.Fatalf("%v: a retry at %d fails", t.limit, at)
			case at > t.now && t.simulateRequest(at-1, retry).Allowed:
				t.Fatalf("%v: a retry before %d passes", t.limit, at)
			}
		})
	})
}

func TestResetAt_IsFirstTimeWithZeroUsage(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		var refunds []Request
		t.runSteps(func(units int64) {
			t.applyRandomOps(units, &refunds)
			if at := t.last.ResetAt; at < t.now || t.getUsedAt(at) != 0 || at > t.now && t.getUsedAt(at-1) == 0 {
				t.Fatalf("%v: ResetAt is %d, with %d used just before and %d then", t.limit, at, t.getUsedAt(at-1), t.getUsedAt(at))
			}
		})
	})
}

func TestApplyRequest_RefusalCheckAndZeroCostDoNotWrite(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		t.runSteps(func(units int64) {
			before := cloneState(t.state)
			overCapacity := max(1, t.limit.capacity-t.getUsedAt(t.now)+1)
			for _, r := range []Request{{Action: Take, Units: overCapacity}, {Action: Check, Units: units}, {Action: Take}, {Action: ForceTake}} {
				t.applyRequest(r)
				if !reflect.DeepEqual(t.state, before) {
					t.Fatalf("%v: %+v changed the state", t.limit, r)
				}
			}
			t.chargeUnits(units)
		})
	})
}

func TestRefund_ImmediateRefundRestoresUsage(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		t.runSteps(func(units int64) {
			before := t.getUsedAt(t.now)
			result, isCharged := t.chargeUnits(units)
			if isCharged && rapid.Bool().Draw(t.T, "refund") {
				if after := t.applyRequest(t.limit.NewRefund(Request{}, result, units)).Used; after != before {
					t.Fatalf("%v: %d used after the refund, expected %d", t.limit, after, before)
				}
			}
		})
	})
}

// A charge is an admission that can be refunded.
type charge struct {
	admission
	resetAt int64
}

// chargeAndSelect appends to charges, and half the time selects one of them to refund.
func (t *scenario) chargeAndSelect(units int64, charges *[]charge) (i int, ok bool) {
	if result, isCharged := t.chargeUnits(units); isCharged {
		*charges = append(*charges, charge{admission{t.now, units}, result.ResetAt})
	}
	if len(*charges) == 0 || rapid.Bool().Draw(t.T, "keep") {
		return 0, false
	}
	return rapid.IntRange(0, len(*charges)-1).Draw(t.T, "which"), true
}

func (t *scenario) refundCharge(c charge) (used int64) {
	before := t.getUsedAt(t.now)
	used = t.applyRequest(Request{Action: Refund, Units: c.units, ChargeResetAt: c.resetAt, ChargedAt: c.time}).Used
	if used > before || before-used > c.units {
		t.Fatalf("%v: refunding %d left %d of %d", t.limit, c.units, used, before)
	}
	return used
}

func TestRefund_WindowFreesOnlyTheChargesOwnUnits(t *testing.T) {
	checkProperty(t, []algorithm{fixedWindow{}, calendarWindow{}, slidingLog{}, slidingWindow{}}, func(t *scenario) {
		var outstanding []charge
		t.runSteps(func(units int64) {
			i, ok := t.chargeAndSelect(units, &outstanding)
			if !ok {
				return
			}
			used := t.refundCharge(outstanding[i])
			outstanding = slices.Delete(outstanding, i, i+1)

			outstandingUnits, latestResetAt := int64(0), t.now
			for _, c := range outstanding {
				if c.resetAt > t.now {
					outstandingUnits, latestResetAt = outstandingUnits+c.units, max(latestResetAt, c.resetAt)
				}
			}
			// A slice keeps its units for as long as its last admission's.
			isExact := t.limit.slices == 0
			if used < outstandingUnits || t.last.ResetAt < latestResetAt || isExact && (used != outstandingUnits || t.last.ResetAt != latestResetAt) {
				t.Fatalf("%v: %+v after a refund, but others hold %d until %d", t.limit, t.last, outstandingUnits, latestResetAt)
			}
		})
	})
}

func TestApplyRequest_ClockRegressionFreesNothing(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		t.runSteps(func(units int64) {
			t.chargeUnits(units)
			now, before := t.now, t.getUsedAt(t.now)
			t.now -= drawBetween(t.T, "jump", 1, 3*t.limit.window)
			if used := t.getUsedAt(t.now); used < before {
				t.Fatalf("%v: %d used became %d in the past", t.limit, before, used)
			}
			t.chargeUnits(t.drawUnits())
			t.now = now
			if t.getUsedAt(now) < before {
				t.Fatalf("%v: %d used became %d after a charge in the past", t.limit, before, t.getUsedAt(now))
			}
		})
	})
}

func TestApplyRequest_ChangedCountKeepsUsage(t *testing.T) {
	for _, newLimit := range []func(int, time.Duration) Limit{FixedWindow, SlidingLog, SlidingWindow, TokenBucket} {
		var state State
		for _, step := range []struct {
			n           int
			units, used int64
			allowed     bool
		}{{10, 8, 8, true}, {5, 1, 8, false}, {20, 1, 9, true}} {
			l := newLimit(step.n, time.Minute)
			if actual := l.ApplyRequest(&state, 1.7e15, Request{Units: step.units}); actual.Allowed != step.allowed || actual.Used != step.used {
				t.Errorf("%v: got %+v, expected %+v", l, actual, step)
			}
		}
	}
}

func TestReset_ClearsMaximumOverage(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		t.applyRequest(Request{Action: ForceTake, Units: MaxUsed})
		if actual := t.applyRequest(Request{Action: ForceTake, Units: MaxUsed}); actual.Used != MaxUsed || actual.ResetAt <= t.now {
			t.Fatalf("%v: got %+v, expected a usage of MaxUsed", t.limit, actual)
		}
		if actual := t.applyRequest(Request{Action: Reset}); actual.Used != 0 || t.state != (State{}) {
			t.Fatalf("%v: got %+v and state %+v after a reset", t.limit, actual, t.state)
		}
	})
}
