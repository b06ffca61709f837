package algorithms

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

type expiringUnits struct{ units, resetAt int64 }

// collectEntries returns the unexpired units of s at now, oldest first.
func collectEntries(l Limit, s *State, now int64) (entries []expiringUnits) {
	current, used := l.algorithm.advanceState(&l, *s, now)
	if used == 0 {
		return nil
	}
	if !l.IsSliding() {
		return []expiringUnits{{used, l.algorithm.computeReleaseTime(&l, current, now, used)}}
	}
	for i := range current.history.getCount() + 1 {
		if e := current.getEntry(i); e.timestamp+l.window > now {
			entries = append(entries, expiringUnits{e.runningTotal - current.getTotalBefore(i), e.timestamp + l.window})
		}
	}
	return entries
}

func TestBackdatedCharge_EntriesRebuildStateInAnyOrder(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		t.runSteps(func(units int64) { t.chargeUnits(units) })
		var rebuilt State
		entries := collectEntries(t.limit, &t.state, t.now)
		for _, e := range rapid.Permutation(entries).Draw(t.T, "order") {
			t.limit.ApplyRequest(&rebuilt, t.now, Request{Action: ForceTake, Units: e.units, ChargeResetAt: e.resetAt})
		}
		actual := collectEntries(t.limit, &rebuilt, t.now)
		// A bucket's resetAt is rounded up to a microsecond, and capped.
		if t.limit.algorithm == (tokenBucket{}) && len(entries) == 1 && entries[0].resetAt-t.now >= maxRefillMicros {
			return
		}
		if !slices.Equal(actual, entries) {
			t.Fatalf("%v: rebuilt %v, expected %v", t.limit, actual, entries)
		}
	})
}

func TestBackdatedCharge_EqualsEarlierAdmission(t *testing.T) {
	checkProperty(t, []algorithm{slidingLog{}, slidingWindow{}}, func(t *scenario) {
		var charges []expiringUnits
		for range rapid.IntRange(1, 30).Draw(t.T, "charge count") {
			charge := expiringUnits{1 + t.drawUnits(), t.now + drawBetween(t.T, "lifetime", 1, t.limit.window)}
			t.applyRequest(Request{Action: ForceTake, Units: charge.units, ChargeResetAt: charge.resetAt})
			charges = append(charges, charge)
		}
		var inOrder State
		slices.SortFunc(charges, func(a, b expiringUnits) int { return cmp.Compare(a.resetAt, b.resetAt) })
		for _, c := range charges {
			t.limit.ApplyRequest(&inOrder, c.resetAt-t.limit.window, Request{Action: ForceTake, Units: c.units})
		}
		actual, expected := collectEntries(t.limit, &t.state, t.now), collectEntries(t.limit, &inOrder, t.now)
		if !slices.Equal(actual, expected) {
			t.Fatalf("%v: entries %v, expected %v", t.limit, actual, expected)
		}
	})
}

func TestBackdatedCharge_ExpiresNoLaterThanOrdinaryChargeAndIsRefundable(t *testing.T) {
	checkProperty(t, registeredAlgorithms, func(t *scenario) {
		t.runSteps(func(units int64) {
			t.chargeUnits(t.drawUnits())
			usedBefore := t.getUsedAt(t.now)
			ordinary := t.simulateRequest(t.now, Request{Action: ForceTake, Units: units})
			if t.limit.period != 0 { // under another anchor
				ordinary.ResetAt = max(ordinary.ResetAt, t.now+t.limit.window)
			}
			lifetime := drawBetween(t.T, "lifetime", -t.limit.window, 2*t.limit.window)
			charge := Request{Action: ForceTake, Units: units, ChargeResetAt: t.now + lifetime}
			result := t.applyRequest(charge)
			if result.Used > ordinary.Used || result.ResetAt > ordinary.ResetAt || lifetime <= 0 && result.Used != usedBefore {
				t.Fatalf("%v: %+v gave %+v; an ordinary charge gives %+v", t.limit, charge, result, ordinary)
			}
			if used := t.applyRequest(t.limit.NewRefund(charge, result, units)).Used; used != usedBefore {
				t.Fatalf("%v: Used is %d after the refund of %+v, expected %d", t.limit, used, charge, usedBefore)
			}
		})
	})
}

func TestBackdatedCharge_UnusedKey(t *testing.T) {
	const now, second = 1_800_000_010_000_000, 1_000_000
	for limit, expected := range map[Limit]expiringUnits{
		FixedWindow(60, time.Minute):                    {30, now + 50*second},
		FixedWindow(60, time.Minute).FromFirstRequest(): {30, now + 20*second},
		CalendarWindow(60, Month):                       {30, now + 20*second},
		SlidingLog(60, time.Minute):                     {30, now + 20*second},
		SlidingWindow(60, time.Minute):                  {30, now + 20*second},
		TokenBucket(60, time.Minute):                    {20, now + 20*second},
	} {
		result := limit.ApplyRequest(new(State), now, Request{Units: 30, ChargeResetAt: now + 20*second})
		if actual := (expiringUnits{result.Used, result.ResetAt}); actual != expected {
			t.Errorf("%v: got %+v, expected %+v", limit, actual, expected)
		}
	}
}
