package backendtest

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

const callerCount, callsPerCaller = 16, 20

// concurrencyTests cover concurrent callers.
var concurrencyTests = []testCase{
	{"Concurrency_AdmitsExactlyN", func(f *fixture, newLimit limitFactory) {
		const n = 100
		c := f.newDefaultCounter(newLimit(n, time.Minute))
		var used []int64
		admitted := f.runConcurrently(func(int) []backends.Op { return []backends.Op{c.newTake(1)} })
		for _, ops := range admitted {
			used = append(used, ops[0].Result.Used)
		}
		slices.Sort(used)
		if len(used) != n || used[0] != 1 || used[n-1] != n || len(slices.Compact(slices.Clone(used))) != n {
			f.Errorf("the admitted requests had Used = %v, expected each of 1 to %d once", used, n)
		}
	}},
	{"Concurrency_LimitsOfKeyAreChargedAtomically", func(f *fixture, newLimit limitFactory) {
		lowLimit, highLimit := f.newDefaultCounter(newLimit(40, time.Minute)), f.newDefaultCounter(newLimit(100, time.Hour))
		admitted := f.runConcurrently(func(int) []backends.Op { return []backends.Op{highLimit.newTake(1), lowLimit.newTake(1)} })
		if len(admitted) != 40 {
			f.Errorf("%d admitted, expected 40", len(admitted))
		}
		f.assertUsage(highLimit, 40)
	}},
	{"Concurrency_SeveralKeysAreChargedOnlyIfAdmitted", func(f *fixture, newLimit limitFactory) {
		const globalLimit, userLimit = 50, 4
		global := f.newCounter("global", "all", newLimit(globalLimit, time.Minute))
		var users [callerCount]testCounter
		for i := range users {
			users[i] = f.newCounter(strconv.Itoa(i), "api", newLimit(userLimit, time.Minute))
		}
		admitted := f.runConcurrently(func(caller int) []backends.Op {
			// Opposite orders deadlock a backend that locks keys in the order of the ops.
			if caller%2 == 0 {
				return []backends.Op{global.newTake(1), users[caller].newTake(1)}
			}
			return []backends.Op{users[caller].newTake(1), global.newTake(1)}
		})
		// A backend that rolls back can refuse a request while a rollback is pending.
		if len(admitted) == 0 || len(admitted) > globalLimit {
			f.Errorf("%d admitted, expected 1 to %d", len(admitted), globalLimit)
		}
		charged := map[backends.Key]int64{}
		for _, op := range slices.Concat(admitted...) {
			charged[op.Key]++
		}
		f.assertUsage(global, charged[global.key])
		for _, user := range users {
			f.assertUsage(user, charged[user.key])
			if charged[user.key] > userLimit {
				f.Errorf("a user was admitted %d times, expected at most %d", charged[user.key], userLimit)
			}
		}
	}},
}

// runConcurrently executes the decisions of all callers concurrently, and returns
// the admitted ones.
func (f *fixture) runConcurrently(buildOps func(caller int) []backends.Op) [][]backends.Op {
	var admitted [callerCount][][]backends.Op
	var group sync.WaitGroup
	for caller := range callerCount {
		group.Go(func() {
			for range callsPerCaller {
				ops := buildOps(caller)
				if err := f.callBackend(ops); err != nil {
					f.Errorf("Apply: %v", err)
					return
				}
				if !backends.IsGroupRefused(ops, 0) {
					admitted[caller] = append(admitted[caller], ops)
				}
			}
		})
	}
	group.Wait()
	return slices.Concat(admitted[:]...)
}
