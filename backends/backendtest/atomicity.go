package backendtest

import (
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// atomicityTests cover decisions of several ops. A backend may decide each key
// separately and roll back, so where one key refuses another, these verify the
// usage afterwards and not the other key's Result.
var atomicityTests = []testCase{
	{"Decision_KeysAndCounterNamesAreIndependent", func(f *fixture, newLimit limitFactory) {
		var counters []testCounter
		for key := range 10 {
			for _, name := range []string{"api", "api2", "{api}", "}", "a b\n"} {
				counters = append(counters, f.newCounter(strconv.Itoa(key), name, newLimit(50, time.Minute)))
			}
		}
		for i, c := range counters {
			f.assertAllowed(c.newTake(int64(i)))
		}
		for i, c := range counters {
			f.assertUsage(c, int64(i))
		}
	}},
	{"Decision_ManyOpsEachGetResult", func(f *fixture, newLimit limitFactory) {
		var ops []backends.Op
		for i := range 24 {
			c := f.newCounter(strconv.Itoa(i%5), strconv.Itoa(i), newLimit(100, time.Minute))
			ops = append(ops, c.newTake(int64(i+1)))
		}
		for round := int64(1); round <= 2; round++ {
			for i, op := range f.assertAllowed(ops...) {
				if expected := round * op.Units; op.Result.Used != expected || op.Result.Now != offsetToMicros(0) {
					f.Fatalf("op %d: %+v, expected Used %d and Now %d", i, op.Result, expected, offsetToMicros(0))
				}
			}
		}
	}},
	{"Decision_RefusalChargesNoLimitOfKey", func(f *fixture, newLimit limitFactory) {
		highLimit, lowLimit := f.newDefaultCounter(algorithms.TokenBucket(10, time.Hour)), f.newDefaultCounter(newLimit(2, time.Minute))
		f.assertAllowed(highLimit.newTake(2), lowLimit.newTake(2))
		f.assertRefused(lowLimit.newTake(1), highLimit.newTake(1))
		ops := f.assertRefused(highLimit.newTake(1), lowLimit.newTake(1))
		if first, second := ops[0].Result, ops[1].Result; !first.Allowed || first.Used != 2 || second.Allowed || second.Used != 2 {
			f.Errorf("results %+v and %+v, expected Used 2 in both, and Allowed only in the first", first, second)
		}
		f.assertUsage(highLimit, 2)
		f.assertUsage(lowLimit, 2)
	}},
	{"Decision_RefusalChargesNoKey", func(f *fixture, newLimit limitFactory) {
		global, perUser := f.newCounter("global", "all", newLimit(10, time.Minute)), newLimit(2, time.Minute)
		alice, bob := f.newDefaultCounter(perUser), f.newCounter("bob", "api", perUser)
		f.assertAllowed(global.newTake(2), alice.newTake(2))
		for range 9 {
			f.assertRefused(global.newTake(1), alice.newTake(1))
			f.assertRefused(alice.newTake(1), global.newTake(1))
		}
		f.assertAllowed(global.newTake(2), bob.newTake(2))
		f.assertUsage(global, 4)
	}},
	{"Decision_CheckCanRefuse", func(f *fixture, newLimit limitFactory) {
		for _, key := range []string{"alice", "bob"} {
			c := f.newCounter("alice", "api of "+key, newLimit(5, time.Minute))
			lockout := f.newCounter(key, "lockout", algorithms.FixedWindow(1, time.Hour).FromFirstRequest())
			f.assertAllowed(c.newTake(1), lockout.newCheck(1))
			f.assertResult(lockout.newForceTake(1), true, 1)
			f.assertRefused(c.newTake(1), lockout.newCheck(1))
			f.assertUsage(c, 1)
		}
	}},
	{"Decision_RefusalStillExecutesOtherActions", func(f *fixture, newLimit limitFactory) {
		limit := newLimit(5, time.Minute)
		for _, key := range []string{"alice", "bob"} {
			forced, refunded, cleared := f.newCounter(key, "forced", limit), f.newCounter(key, "refunded", limit), f.newCounter(key, "reset", limit)
			charge := f.assertAllowed(refunded.newTake(3), cleared.newTake(3))[0]
			f.assertRefused(f.newDefaultCounter(limit).newTake(6), forced.newForceTake(2), charge.NewRefund(1), cleared.newReset())
			f.assertUsage(forced, 2)
			f.assertUsage(refunded, 2)
			f.assertUsage(cleared, 0)
		}
	}},
	{"Decision_ForceTakeCannotRefuse", func(f *fixture, newLimit limitFactory) {
		c, overdrawn := f.newDefaultCounter(newLimit(5, time.Minute)), f.newCounter("alice", "overage", newLimit(1, time.Minute))
		f.assertAllowed(overdrawn.newForceTake(9), c.newTake(1))
		f.assertUsage(c, 1)
		f.assertUsage(overdrawn, 9)
	}},
	{"DryRun_RefusesOnlyItsGroup", func(f *fixture, newLimit limitFactory) {
		limit := newLimit(10, time.Minute)
		for _, key := range []string{"alice", "bob"} {
			enforced := f.newCounter("alice", "api of "+key, limit)
			lowLimit, sameGroup := f.newCounter(key, "low", newLimit(1, time.Minute)), f.newCounter(key, "same group", limit)
			otherGroup := f.newCounter(key, "other", limit)
			for i := range 3 {
				ops := f.assertAllowed(sameGroup.newDryRunTake(1, 1), enforced.newTake(1), lowLimit.newDryRunTake(1, 1), otherGroup.newDryRunTake(2, 1))
				if backends.IsGroupRefused(ops, 1) != (i > 0) || backends.IsGroupRefused(ops, 2) {
					f.Fatalf("request %d: expected only the first dry run to refuse, from the second request on: %+v", i+1, ops)
				}
			}
			f.assertUsage(enforced, 3)
			f.assertUsage(lowLimit, 1)
			f.assertUsage(sameGroup, 1)
			f.assertUsage(otherGroup, 3)
		}
	}},
	{"DryRun_RefusedDecisionIsNotCharged", func(f *fixture, newLimit limitFactory) {
		limit := newLimit(2, time.Minute)
		for _, key := range []string{"alice", "bob"} {
			dryRun := f.newCounter(key, "dry", limit)
			f.assertRefused(dryRun.newDryRunTake(1, 1), f.newDefaultCounter(limit).newTake(3))
			f.assertUsage(dryRun, 0)
		}
	}},
	{"DryRun_SingleOpIsCharged", func(f *fixture, newLimit limitFactory) {
		c := f.newDefaultCounter(newLimit(1, time.Minute))
		f.assertResult(c.newDryRunTake(1, 1), true, 1)
		f.assertResult(c.newDryRunTake(1, 1), false, 1)
	}},
}
