package remote

import (
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

func assertTimeline(t *testing.T, actual, expected timeline) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Errorf("timeline %v, expected %v", actual, expected)
	}
}

func TestTimeline_MergesChargesOfOneSlice(t *testing.T) {
	limit := algorithms.SlidingLog(100, time.Minute)
	var charges timeline
	for _, resetAt := range []int64{70e6, 60e6, 62e6, 61e6, 65e6} {
		charges.addUnits(&limit, 1, resetAt)
	}
	assertTimeline(t, charges, timeline{{3, 62e6}, {1, 65e6}, {1, 70e6}})
	charges.removeUnits(1, 64e6)
	assertTimeline(t, charges, timeline{{3, 62e6}, {1, 70e6}})
	charges.dropExpired(62e6)
	assertTimeline(t, charges, timeline{{1, 70e6}})
}

func TestTimeline_ScalingKeepsDistributionAndTotal(t *testing.T) {
	charges := timeline{{10, 1}, {1, 2}, {29, 3}}
	assertTimeline(t, charges.scaleTo(40), charges)
	assertTimeline(t, charges.scaleTo(4), timeline{{1, 1}, {3, 3}})
	assertTimeline(t, charges.scaleTo(0), nil)
	assertTimeline(t, timeline{}.scaleTo(5), nil)
}

func TestSnapshot_EstimatesExpiryOfForeignUnits(t *testing.T) {
	counter := backends.NewCounter("api:sl1m", algorithms.SlidingLog(20, time.Minute))
	own := timeline{{2, 70e6}, {3, 100e6}}
	for name, test := range map[string]struct {
		used, retryAt int64
		inherited     charge
		expected      timeline
	}{
		"only own units":         {5, 40e6, charge{}, own},
		"concurrent units":       {15, 40e6, charge{}, timeline{{6, 70e6}, {9, 100e6}}},
		"units from before":      {15, 40e6, charge{10, 70e6}, timeline{{12, 70e6}, {3, 100e6}}},
		"a known time of expiry": {20, 80e6, charge{}, timeline{{1, 80e6}, {7, 80e6}, {12, 100e6}}},
	} {
		t.Run(name, func(t *testing.T) {
			result := algorithms.Result{Used: test.used, Now: 40e6, ResetAt: 100e6, RetryAt: test.retryAt}
			s := snapshot{counter: counter, units: 1, result: result, ownCharges: own, inherited: test.inherited}
			assertTimeline(t, s.estimateTimeline(), test.expected)
		})
	}
}
