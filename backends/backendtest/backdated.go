package backendtest

import (
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
)

// backdatedTests cover a Take or ForceTake with a ChargeResetAt, which is how
// usage from an outage is written back.
var backdatedTests = []testCase{
	{"BackdatedCharge_ExpiresAtChargeResetAt", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(3, time.Minute))
		f.setClock(45 * sec)
		charge := f.assertResult(backdateOp(c.newForceTake(1), 60*sec), true, 1)
		if charge.Result.ResetAt != offsetToMicros(60*sec) {
			f.Errorf("ResetAt = %d, expected %d", charge.Result.ResetAt, offsetToMicros(60*sec))
		}
		f.setClock(60*sec - us)
		f.assertUsage(c, 1)
		f.setClock(60 * sec)
		f.assertUsage(c, 0)
	}},
	{"BackdatedCharge_AlreadyExpiredIsIgnored", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(3, time.Minute))
		f.setClock(30 * sec)
		f.assertResult(backdateOp(c.newForceTake(2), 30*sec), true, 0)
		f.assertResult(c.newTake(1), true, 1)
		expired := f.assertResult(backdateOp(c.newTake(2), 10*sec), true, 1)
		f.executeOps(expired.NewRefund(2))
		f.assertUsage(c, 1)
	}},
	{"BackdatedCharge_ExpiresNoLaterThanOrdinaryCharge", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(3, time.Minute))
		f.assertResult(backdateOp(c.newForceTake(3), day), true, 3)
		f.setClock(time.Minute)
		f.assertUsage(c, 0)
	}},
	{"BackdatedTake_RepeatedDoesNotExceedLimit", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(3, time.Minute))
		f.setClock(sec)
		f.assertResult(backdateOp(c.newTake(3), time.Minute), true, 3)
		f.assertResult(backdateOp(c.newTake(3), time.Minute), false, 3)
	}},
	{"BackdatedTake_RefusedDecisionIsNotCharged", func(f *fixture, newLimit limitFactory) {
		limit := newLimit(3, time.Minute)
		for _, key := range []string{"alice", "bob"} {
			c := f.newCounter(key, "backdated", limit)
			f.assertRefused(backdateOp(c.newTake(1), 30*sec), f.newDefaultCounter(limit).newTake(4))
			f.assertUsage(c, 0)
		}
	}},
	{"BackdatedCharge_IsRefundable", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(60, time.Minute))
		f.setClock(30 * sec)
		f.assertResult(c.newTake(1), true, 1)
		charge := f.assertResult(backdateOp(c.newForceTake(2), 50*sec), true, 3)
		f.executeOps(charge.NewRefund(2))
		f.assertUsage(c, 1)
	}},
}

func newBackdatedCharge(units int64, resetOffset time.Duration) stepRequest {
	request := newForceTake(units)
	request.ChargeResetAt = offsetToMicros(resetOffset)
	return request
}

var backdatedScenarios = []scenario{
	{"FixedWindow/BackdatedCharge_KeepsWindowEnd", algorithms.FixedWindow(5, time.Minute).FromFirstRequest(), []step{
		{20 * sec, newTake(1), true, 1, 80 * sec, 20 * sec},
		{30 * sec, newBackdatedCharge(2, 65*sec), true, 3, 80 * sec, 30 * sec},
		{70 * sec, newCheck(3), false, 3, 80 * sec, 80 * sec},
	}},
	{"SlidingLog/BackdatedCharge_IsInsertedInOrder", algorithms.SlidingLog(6, time.Minute), []step{
		{20 * sec, newTake(1), true, 1, 80 * sec, 20 * sec},
		{40 * sec, newTake(1), true, 2, 100 * sec, 40 * sec},
		{50 * sec, newBackdatedCharge(1, 90*sec), true, 3, 100 * sec, 50 * sec},
		{50 * sec, newBackdatedCharge(2, 70*sec), true, 5, 100 * sec, 70 * sec},
		{50 * sec, newBackdatedCharge(2, 80*sec), false, 7, 100 * sec, 80 * sec},
		{70 * sec, newCheck(1), true, 5, 100 * sec, 70 * sec},
		{80 * sec, newCheck(5), false, 2, 100 * sec, 90 * sec},
		{90 * sec, newCheck(6), false, 1, 100 * sec, 100 * sec},
	}},
	{"SlidingWindow/BackdatedCharge_JoinsItsSlice", algorithms.SlidingWindow(6, time.Minute), []step{
		{22 * sec, newTake(1), true, 1, 82 * sec, 22 * sec},
		{40 * sec, newTake(1), true, 2, 100 * sec, 40 * sec},
		{50 * sec, newBackdatedCharge(1, 81*sec), true, 3, 100 * sec, 50 * sec},
		{50 * sec, newBackdatedCharge(1, 83*sec), true, 4, 100 * sec, 50 * sec},
		{50 * sec, newBackdatedCharge(2, 70*sec), true, 6, 100 * sec, 70 * sec},
		{82 * sec, newCheck(3), false, 4, 100 * sec, 83 * sec},
		{83 * sec, newCheck(5), true, 1, 100 * sec, 83 * sec},
	}},
	{"TokenBucket/BackdatedCharge_OmitsRefilledUnits", algorithms.TokenBucket(10, 10*sec), []step{
		{6 * sec, newBackdatedCharge(8, 8*sec), true, 2, 8 * sec, 6 * sec},
		{7 * sec, newCheck(10), false, 1, 8 * sec, 8 * sec},
	}},
}
