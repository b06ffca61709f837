package algorithms

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const bucketStart = 1_800_000_000_000_000

// The other charges must count at least as they would have without the refunded
// ones, apart from one microsecond of rounding for each refund.
func TestTokenBucket_RefundInAnyOrderFreesOnlyItsOwnUnits(t *testing.T) {
	checkProperty(t, []algorithm{tokenBucket{}}, func(t *scenario) {
		var outstanding []charge
		var roundingMicros int64
		t.runSteps(func(units int64) {
			i, ok := t.chargeAndSelect(units, &outstanding)
			if !ok {
				return
			}
			used := t.refundCharge(outstanding[i])
			outstanding = slices.Delete(outstanding, i, i+1)
			roundingMicros++
			model := newModel(t.limit)
			for _, c := range outstanding {
				model.addUnits(c.time, c.units)
			}
			if minUsed := model.computeUsed(t.now + roundingMicros); used < minUsed {
				t.Fatalf("%v: Used is %d after a refund, expected at least %d", t.limit, used, minUsed)
			}
		})
	})
}

func takeUntilRefused(l Limit, state *State, now int64) (refunds []Request) {
	for {
		result := l.ApplyRequest(state, now, Request{Units: 1})
		if !result.Allowed {
			return refunds
		}
		refunds = append(refunds, l.NewRefund(Request{}, result, 1))
	}
}

func TestTokenBucket_OldestFirstRefundsDoNotExceedBurst(t *testing.T) {
	limit, state := TokenBucket(100, 100*time.Second), new(State)
	refunds := takeUntilRefused(limit, state, bucketStart)
	for _, refund := range refunds[:50] {
		limit.ApplyRequest(state, bucketStart, refund)
	}
	const now = bucketStart + 50e6 // the other 50 have refilled
	admittedCount := len(takeUntilRefused(limit, state, now))
	for _, refund := range refunds[50:] {
		limit.ApplyRequest(state, now, refund)
		admittedCount += len(takeUntilRefused(limit, state, now))
	}
	if admittedCount != 100 {
		t.Errorf("admitted %d at one instant, expected the burst of 100", admittedCount)
	}
}

func TestTokenBucket_OverlappingBurstIsRefunded(t *testing.T) {
	for name, reorder := range map[string]func([]Request){"oldest first": func([]Request) {}, "newest first": slices.Reverse[[]Request]} {
		limit, state, now := TokenBucket(100, time.Minute), new(State), int64(bucketStart)
		var refunds []Request
		for range 100 {
			now += 20
			refunds = append(refunds, limit.NewRefund(Request{}, limit.ApplyRequest(state, now, Request{Units: 1}), 1))
		}
		reorder(refunds)
		var result Result
		for _, refund := range refunds {
			result = limit.ApplyRequest(state, now+1e6, refund)
		}
		if result.Used != 0 {
			t.Errorf("%s: Used is %d after all refunds, expected 0", name, result.Used)
		}
	}
}

// A refund that assumed the worst would leak more than the bucket refills.
func TestTokenBucket_SteadyOverlappingRefundsCauseNoRefusal(t *testing.T) {
	for name, workload := range map[string]struct {
		limit                  Limit
		interval, maxDuration  time.Duration
		reservedCost, realCost int64
	}{
		"40 in flight, none counted":      {TokenBucket(10, time.Second).Burst(100), 5 * time.Millisecond, 400 * time.Millisecond, 1, 0},
		"10 in flight at 90% of the rate": {TokenBucket(100_000, time.Minute), time.Second, 20 * time.Second, 4000, 1500},
	} {
		type scheduledRefund struct {
			dueAt   int64
			request Request
		}
		var inFlight []scheduledRefund
		random, limit, state := rand.New(rand.NewPCG(1, 2)), workload.limit, new(State)
		buffer := make([]byte, limit.StateSize())
		for i := range int64(10_000) {
			now := bucketStart + i*workload.interval.Microseconds()
			inFlight = slices.DeleteFunc(inFlight, func(r scheduledRefund) bool {
				if r.dueAt <= now {
					limit.ApplyRequest(state, now, r.request)
				}
				return r.dueAt <= now
			})
			result := limit.ApplyRequest(state, now, Request{Units: workload.reservedCost})
			if !result.Allowed {
				t.Fatalf("%s: request %d was refused, with %d in flight and Used %d", name, i, len(inFlight), result.Used)
			}
			refund := limit.NewRefund(Request{}, result, workload.reservedCost-workload.realCost)
			inFlight = append(inFlight, scheduledRefund{now + random.Int64N(workload.maxDuration.Microseconds()), refund})

			expected := cloneState(*state).getLowWaterMarks()
			if err := state.Decode(buffer[:state.Encode(buffer)]); err != nil {
				t.Fatal(err)
			}
			if expected != nil && !slices.Equal(state.getLowWaterMarks().getMarks(), expected.getMarks()) {
				t.Fatalf("%s: decoded the marks %v, expected %v", name, state.getLowWaterMarks(), expected)
			}
		}
	}
}
