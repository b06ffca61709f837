package backendtest

import (
	"math"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
)

// arithmeticTests cover a single op.
var arithmeticTests = []testCase{
	{"Take_AdmitsNOfBurst", func(f *fixture, newLimit limitFactory) {
		for _, n := range []int64{0, 1, 5, 7} {
			c := f.newCounter(strconv.FormatInt(n, 10), "api", newLimit(int(n), time.Minute))
			for i := int64(1); i <= 20; i++ {
				f.assertResult(c.newTake(1), i <= n, min(i, n))
			}
		}
	}},
	{"Take_MoreThanOneUnitPerMillisecond", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(6000, sec))
		f.assertResult(c.newTake(5999), true, 5999)
		f.assertResult(c.newTake(1), true, 6000)
		f.assertResult(c.newTake(1), false, 6000)
	}},
	{"Take_LargestLimitIsExact", func(f *fixture, newLimit limitFactory) {
		var n int64 = min(1e12, math.MaxInt)
		if newLimit(int(n), day).Validate() != nil {
			n = 1e6
		}
		c := f.newDefaultCounter(newLimit(int(n), day))
		f.assertResult(c.newTake(n-1), true, n-1)
		f.assertResult(c.newTake(2), false, n-1)
		f.assertResult(c.newTake(1), true, n)
	}},
	{"Take_BothSidesOfBoundary", func(f *fixture, newLimit limitFactory) {
		for _, window := range []time.Duration{250 * ms, 31 * day} {
			c := f.newDefaultCounter(newLimit(2, window))
			f.setClock(0)
			f.assertAllowed(c.newTake(2))
			f.setClock(window - us)
			f.assertRefused(c.newTake(2))
			f.setClock(window)
			f.assertAllowed(c.newTake(2))
		}
	}},
	{"Take_ExcessiveCostIsNotCharged", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(10, time.Minute))
		f.assertResult(c.newTake(4), true, 4)
		result := f.assertResult(c.newTake(50), false, 4).Result
		if result.RetryAt != algorithms.RetryNever {
			f.Errorf("RetryAt = %d for a cost above the limit, expected RetryNever", result.RetryAt)
		}
		f.assertResult(c.newTake(7), false, 4)
		f.assertResult(c.newTake(6), true, 10)
	}},
	{"CheckAndZeroCost_DoNotModifyState", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(1, time.Minute))
		f.assertResult(c.newTake(0), true, 0)
		f.assertResult(c.newCheck(1), true, 0)
		f.assertResult(c.newTake(1), true, 1)
		f.setClock(30 * sec)
		f.assertResult(c.newTake(0), true, 1)
		f.assertResult(c.newCheck(1), false, 1)
		f.setClock(60 * sec)
		f.assertUsage(c, 0)
	}},
	{"Take_RefusalsDoNotDelayRecovery", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(3, 6*sec))
		f.assertAllowed(c.newTake(3))
		for offset := sec; offset < 6*sec; offset += sec {
			f.setClock(offset)
			f.assertRefused(c.newTake(3))
		}
		f.setClock(6 * sec)
		f.assertAllowed(c.newTake(3))
	}},
	{"RetryAt_IsExact", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(7, time.Minute))
		for range 60 {
			f.clock.Advance(1234 * ms)
			result := f.executeOps(c.newTake(2))[0].Result
			if !result.Allowed {
				f.clock.Set(time.UnixMicro(result.RetryAt - 1))
				f.assertRefused(c.newTake(2))
				f.clock.Advance(us)
				f.assertAllowed(c.newTake(2))
			}
		}
	}},
	{"Take_LongHistoryMatchesApplyRequest", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(100, time.Minute))
		var state algorithms.State
		for i := range 300 {
			f.clock.Advance(time.Duration(1+i%7) * 130 * ms)
			expected := c.counter.Limit.ApplyRequest(&state, f.clock.Now().UnixMicro(), algorithms.Request{Action: algorithms.Take, Units: 1})
			actual := f.executeOps(c.newTake(1))[0].Result
			if actual != expected {
				f.Fatalf("request %d:\n  actual %+v\nexpected %+v", i+1, actual, expected)
			}
		}
	}},
	{"Clock_GoingBackwardsFreesNothing", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(5, 10*sec))
		f.setClock(100 * sec)
		f.assertAllowed(c.newTake(5))
		for _, offset := range []time.Duration{90 * sec, 100 * sec} {
			f.setClock(offset)
			f.assertResult(c.newTake(1), false, 5)
		}
	}},
	{"Limit_ChangedCountKeepsUsage", func(f *fixture, newLimit limitFactory) {
		f.assertResult(f.newDefaultCounter(newLimit(10, time.Minute)).newTake(8), true, 8)
		f.assertResult(f.newDefaultCounter(newLimit(5, time.Minute)).newTake(1), false, 8)
		f.assertResult(f.newDefaultCounter(newLimit(20, time.Minute)).newTake(1), true, 9)
	}},
	{"ForceTake_RecordsOverage", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(100, time.Minute))
		f.assertResult(c.newTake(90), true, 90)
		overage := f.assertResult(c.newForceTake(50), false, 140)
		f.assertResult(c.newTake(1), false, 140)
		f.clock.Set(time.UnixMicro(overage.Result.ResetAt))
		f.assertUsage(c, 0)
	}},
	{"ForceTake_CapsUsageAtMaxUsed", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(100, time.Minute))
		f.assertResult(c.newForceTake(algorithms.MaxUsed-1), false, algorithms.MaxUsed-1)
		f.assertResult(c.newForceTake(algorithms.MaxUsed), false, algorithms.MaxUsed)
	}},
	{"Refund_FreesOnlyItsCharge", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(10, time.Minute))
		charge := f.assertResult(c.newTake(4), true, 4)
		forcedCharge := f.assertResult(c.newForceTake(3), true, 7)
		f.executeOps(forcedCharge.NewRefund(3))
		f.assertUsage(c, 4)
		f.executeOps(charge.NewRefund(1))
		f.assertUsage(c, 3)
		f.executeOps(charge.NewRefund(9))
		f.assertResult(c.newTake(10), true, 10)
		f.assertRefused(c.newTake(1))
	}},
	{"Refund_AfterExpiryFreesNothing", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(2, time.Minute))
		charge := f.assertResult(c.newTake(2), true, 2)
		f.setClock(time.Minute)
		f.executeOps(charge.NewRefund(2))
		f.assertResult(c.newTake(2), true, 2)
		f.executeOps(charge.NewRefund(2))
		f.assertUsage(c, 2)
	}},
	{"Reset_ClearsOneCounterOfOneKey", func(f *fixture, newLimit limitFactory) {
		limit := newLimit(3, time.Minute)
		c, otherName, otherKey := f.newDefaultCounter(limit), f.newCounter("alice", "login", limit), f.newCounter("bob", "api", limit)
		f.executeOps(c.newReset())
		for range 3 {
			f.assertAllowed(c.newTake(1), otherName.newTake(1), otherKey.newTake(1))
			f.clock.Advance(4 * sec)
		}
		used := f.executeOps(c.newReset())[0].Result.Used
		if used != 0 {
			f.Errorf("Used = %d after a Reset", used)
		}
		f.assertResult(c.newTake(3), true, 3)
		f.assertUsage(otherName, 3)
		f.assertUsage(otherKey, 3)
	}},
}
