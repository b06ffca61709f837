package backendtest

import (
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// A scenario is a sequence of requests to one key under one limit.
type scenario struct {
	name  string
	limit algorithms.Limit
	steps []step
}

// A step is a request and its expected result. Times are offsets from startTime.
type step struct {
	now     time.Duration
	request stepRequest
	allowed bool
	used    int64
	resetAt time.Duration
	retryAt time.Duration
}

const retryNever time.Duration = -1

type stepRequest struct {
	algorithms.Request
	// chargeStep, in a Refund, is the number of the step to refund, from 1.
	chargeStep int
}

func newTake(units int64) stepRequest  { return stepRequest{Action: algorithms.Take, Units: units} }
func newCheck(units int64) stepRequest { return stepRequest{Action: algorithms.Check, Units: units} }

func newForceTake(units int64) stepRequest {
	return stepRequest{Action: algorithms.ForceTake, Units: units}
}

func newRefundOfStep(chargeStep int, units int64) stepRequest {
	return stepRequest{Units: units, chargeStep: chargeStep}
}

func (s scenario) runScenario(f *fixture) {
	c := f.newDefaultCounter(s.limit)
	var executedOps []backends.Op
	for i, step := range s.steps {
		expected := algorithms.Result{
			Allowed: step.allowed,
			Used:    step.used,
			Now:     offsetToMicros(step.now),
			ResetAt: offsetToMicros(step.resetAt),
			RetryAt: offsetToMicros(step.retryAt),
		}
		if step.retryAt == retryNever {
			expected.RetryAt = algorithms.RetryNever
		}
		op := backends.Op{Key: c.key, Counter: c.counter, Request: step.request.Request}
		if step.request.chargeStep > 0 {
			op = executedOps[step.request.chargeStep-1].NewRefund(op.Units)
		}
		f.setClock(step.now)
		executedOps = append(executedOps, f.executeOps(op)...)
		if actual := executedOps[i].Result; actual != expected {
			f.Fatalf("%v, step %d at %v, %+v:\n  actual %+v\nexpected %+v", s.limit, i+1, step.now, op.Request, actual, expected)
		}
	}
}

var fixedWindowScenarios = []scenario{
	{"FixedWindow/RollsOverOnBoundary", algorithms.FixedWindow(3, time.Minute), []step{
		{10 * sec, newTake(2), true, 2, 60 * sec, 60 * sec},
		{20 * sec, newCheck(1), true, 2, 60 * sec, 20 * sec},
		{30 * sec, newTake(1), true, 3, 60 * sec, 60 * sec},
		{60*sec - us, newTake(1), false, 3, 60 * sec, 60 * sec},
		{60 * sec, newTake(1), true, 1, 120 * sec, 60 * sec},
		{61 * sec, newTake(4), false, 1, 120 * sec, retryNever},
		{500 * sec, newCheck(1), true, 0, 500 * sec, 500 * sec},
	}},
	{"FixedWindow/OverageEndsWithWindow", algorithms.FixedWindow(3, time.Minute), []step{
		{10 * sec, newForceTake(8), false, 8, 60 * sec, retryNever},
		{20 * sec, newRefundOfStep(1, 2), false, 6, 60 * sec, 60 * sec},
		{60 * sec, newTake(3), true, 3, 120 * sec, 120 * sec},
	}},
	{"FixedWindow.FromFirstRequest/StartsAtFirstCharge", algorithms.FixedWindow(2, time.Minute).FromFirstRequest(), []step{
		{5 * sec, newCheck(1), true, 0, 5 * sec, 5 * sec},
		{7 * sec, newTake(3), false, 0, 7 * sec, retryNever},
		{10 * sec, newTake(1), true, 1, 70 * sec, 10 * sec},
		{65 * sec, newTake(1), true, 2, 70 * sec, 70 * sec},
		{70*sec - us, newTake(1), false, 2, 70 * sec, 70 * sec},
		{95 * sec, newTake(1), true, 1, 155 * sec, 95 * sec},
	}},
}

var slidingLogScenarios = []scenario{
	{"SlidingLog/UnitExpiresAfterOneWindow", algorithms.SlidingLog(3, time.Minute), []step{
		{0, newTake(1), true, 1, 60 * sec, 0},
		{us, newTake(1), true, 2, 60*sec + us, us},
		{30 * sec, newTake(1), true, 3, 90 * sec, 60 * sec},
		{60*sec - us, newTake(1), false, 3, 90 * sec, 60 * sec},
		{60 * sec, newTake(2), false, 2, 90 * sec, 60*sec + us},
		{60 * sec, newTake(1), true, 3, 120 * sec, 60*sec + us},
		{90 * sec, newCheck(3), false, 1, 120 * sec, 120 * sec},
		{120 * sec, newCheck(3), true, 0, 120 * sec, 120 * sec},
	}},
	{"SlidingLog/RefundAppliesToEntryOfCharge", algorithms.SlidingLog(6, time.Minute), []step{
		{0, newTake(2), true, 2, 60 * sec, 0},
		{10 * sec, newTake(2), true, 4, 70 * sec, 10 * sec},
		{20 * sec, newTake(2), true, 6, 80 * sec, 60 * sec},
		{30 * sec, newRefundOfStep(2, 5), false, 4, 80 * sec, 80 * sec},
		{30 * sec, newRefundOfStep(2, 1), true, 4, 80 * sec, 30 * sec},
		{40 * sec, newRefundOfStep(3, 2), true, 2, 60 * sec, 40 * sec},
		{60 * sec, newCheck(1), true, 0, 60 * sec, 60 * sec},
	}},
	{"SlidingLog/LargeCostIsOneEntry", algorithms.SlidingLog(100_000, time.Minute), []step{
		{0, newTake(9000), true, 9000, 60 * sec, 0},
		{sec, newTake(91_001), false, 9000, 60 * sec, 60 * sec},
		{sec, newTake(91_000), true, 100_000, 61 * sec, 61 * sec},
	}},
}

var slidingWindowScenarios = []scenario{
	{"SlidingWindow/SliceExpiresOneWindowAfterLastCharge", algorithms.SlidingWindow(4, time.Minute), []step{
		{0, newTake(1), true, 1, 60 * sec, 0},
		{2 * sec, newTake(1), true, 2, 62 * sec, 2 * sec},
		{3 * sec, newTake(1), true, 3, 63 * sec, 3 * sec},
		{30 * sec, newTake(1), true, 4, 90 * sec, 62 * sec},
		{62*sec - us, newTake(1), false, 4, 90 * sec, 62 * sec},
		{62 * sec, newTake(3), false, 2, 90 * sec, 63 * sec},
		{62 * sec, newTake(2), true, 4, 122 * sec, 90 * sec},
		{122 * sec, newCheck(4), true, 0, 122 * sec, 122 * sec},
	}},
	{"SlidingWindow/CustomSliceCount", algorithms.SlidingWindow(3, time.Minute).Slices(2), []step{
		{0, newTake(1), true, 1, 60 * sec, 0},
		{29 * sec, newTake(1), true, 2, 89 * sec, 29 * sec},
		{30 * sec, newTake(1), true, 3, 90 * sec, 89 * sec},
		{88 * sec, newTake(1), false, 3, 90 * sec, 89 * sec},
		{89 * sec, newTake(1), true, 2, 149 * sec, 89 * sec},
	}},
	{"SlidingWindow/RefundAppliesToSliceOfCharge", algorithms.SlidingWindow(5, time.Minute), []step{
		{0, newTake(1), true, 1, 60 * sec, 0},
		{2 * sec, newTake(1), true, 2, 62 * sec, 2 * sec},
		{10 * sec, newTake(2), true, 4, 70 * sec, 62 * sec},
		{20 * sec, newRefundOfStep(1, 1), true, 3, 70 * sec, 20 * sec},
		{62 * sec, newCheck(1), true, 2, 70 * sec, 62 * sec},
	}},
}

var tokenBucketScenarios = []scenario{
	{"TokenBucket/RefillsContinuously", algorithms.TokenBucket(4, 4*sec), []step{
		{0, newTake(4), true, 4, 4 * sec, 4 * sec},
		{sec - us, newTake(1), false, 4, 4 * sec, sec},
		{sec, newTake(1), true, 4, 5 * sec, 2 * sec},
		{3500 * ms, newTake(3), false, 2, 5 * sec, 4 * sec},
		{3500 * ms, newTake(2), true, 4, 7 * sec, 5 * sec},
		{time.Hour, newTake(5), false, 0, time.Hour, retryNever},
	}},
	{"TokenBucket/DoesNotDrift", algorithms.TokenBucket(3, sec), []step{
		{0, newTake(3), true, 3, sec, sec},
		{333_333 * us, newTake(1), false, 3, sec, 333_334 * us},
		{333_334 * us, newTake(1), true, 3, 1_333_334 * us, 666_667 * us},
		{666_667 * us, newTake(1), true, 3, 1_666_667 * us, sec},
		{sec, newTake(1), true, 3, 2 * sec, 1_333_334 * us},
	}},
	{"TokenBucket/BurstOutlastsWindow", algorithms.TokenBucket(1, time.Minute).Burst(10), []step{
		{0, newTake(10), true, 10, 600 * sec, 600 * sec},
		{3 * sec, newTake(1), false, 10, 600 * sec, 60 * sec},
		{599 * sec, newTake(10), false, 1, 600 * sec, 600 * sec},
		{600 * sec, newTake(10), true, 10, 1200 * sec, 1200 * sec},
	}},
	{"TokenBucket/OverageRefillsAtRate", algorithms.TokenBucket(2, 2*sec), []step{
		{0, newForceTake(10), false, 10, 10 * sec, retryNever},
		{8 * sec, newTake(1), false, 2, 10 * sec, 9 * sec},
		{9 * sec, newTake(1), true, 2, 11 * sec, 10 * sec},
	}},
	{"TokenBucket/RefundOmitsRefilledUnits", algorithms.TokenBucket(10, 10*sec), []step{
		{0, newTake(4), true, 4, 4 * sec, 0},
		{3 * sec, newTake(3), true, 4, 7 * sec, 3 * sec},
		{3 * sec, newRefundOfStep(1, 4), true, 3, 6 * sec, 3 * sec},
	}},
}
