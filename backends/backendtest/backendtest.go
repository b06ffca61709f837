// Package backendtest verifies that a backend implements the contract of
// [backends.Backend].
package backendtest

import (
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

// Run runs the suite as sequential subtests of t.
//
// Each subtest calls newBackend once. It must return an empty backend that
// reads the time from now, which is safe for concurrent use and changes only
// when the test sets it. A subtest is skipped if the backend is a
// [backends.Validator] that rejects one of its limits.
func Run(t *testing.T, newBackend func(t *testing.T, now func() time.Time) backends.Backend) {
	runSubtest := func(name string, test func(*fixture)) {
		t.Run(name, func(t *testing.T) {
			manualClock := clock.NewManual(startTime)
			test(&fixture{t, newBackend(t, manualClock.Now), manualClock})
		})
	}
	for _, s := range slices.Concat(fixedWindowScenarios, slidingLogScenarios, slidingWindowScenarios, tokenBucketScenarios, calendarScenarios, backdatedScenarios) {
		runSubtest(s.name, s.runScenario)
	}
	runSubtest("CalendarWindow/ChangedBoundaryKeepsUsage", testChangedCalendarBoundary)
	runSubtest("CalendarWindow/RefusalChargesNoOtherLimit", testCalendarWithOtherLimit)
	for _, algorithm := range limitFactories {
		for _, c := range slices.Concat(arithmeticTests, backdatedTests, atomicityTests, concurrencyTests) {
			runSubtest(algorithm.name+"/"+c.name, func(f *fixture) { c.run(f, algorithm.newLimit) })
		}
	}
}

// A testCase runs once for each of limitFactories.
type testCase struct {
	name string
	run  func(*fixture, limitFactory)
}

type limitFactory func(n int, window time.Duration) algorithms.Limit

var limitFactories = []struct {
	name     string
	newLimit limitFactory
}{
	{"FixedWindow", algorithms.FixedWindow},
	{"FixedWindow.FromFirstRequest", func(n int, window time.Duration) algorithms.Limit {
		return algorithms.FixedWindow(n, window).FromFirstRequest()
	}},
	{"SlidingLog", algorithms.SlidingLog},
	{"SlidingWindow", algorithms.SlidingWindow},
	{"TokenBucket", algorithms.TokenBucket},
}
