package algorithms

import (
	"testing"
	"time"
)

func TestWithCapacity_KeepsIDAndRefillRate(t *testing.T) {
	for _, limit := range []Limit{FixedWindow(10, time.Hour), SlidingLog(10, time.Hour), SlidingWindow(10, time.Hour), TokenBucket(10, time.Hour), CalendarWindow(10, Month)} {
		derived := limit.WithCapacity(3)
		if derived.Capacity() != 3 || derived.ID() != limit.ID() || derived.ComputeRecoveryTime(2) != limit.ComputeRecoveryTime(2) || derived.Validate() != nil {
			t.Errorf("%v with capacity 3 is %v", limit, derived)
		}
	}
}

func TestIsSameSlice_UsesAtMostDefaultSliceCount(t *testing.T) {
	for limit, sliceMicros := range map[Limit]int64{
		SlidingLog(1, time.Minute):                3e6,
		SlidingWindow(1, time.Minute).Slices(4):   15e6,
		SlidingWindow(1, time.Minute).Slices(600): 3e6,
		FixedWindow(1, time.Minute):               1,
	} {
		if !limit.IsSameSlice(60e6+sliceMicros-1, 60e6) || limit.IsSameSlice(60e6, 60e6+sliceMicros) {
			t.Errorf("%v: expected slices of %d microseconds", limit, sliceMicros)
		}
	}
}
