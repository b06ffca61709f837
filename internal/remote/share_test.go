package remote

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

func TestTraffic_DeviatesFromEvenShareOnlyIfSignificant(t *testing.T) {
	const inconclusive = -1
	for name, test := range map[string]struct {
		traffic  traffic
		expected float64
	}{
		"one request":              {traffic{}, inconclusive},
		"a short run":              {traffic{own: 2, sampleCount: 2}, inconclusive},
		"a long run":               {traffic{own: 3, sampleCount: 3}, 1},
		"one large cost":           {traffic{own: 500, sampleCount: 1}, inconclusive},
		"only foreign requests":    {traffic{foreign: 50, sampleCount: 1}, 0.25},
		"noise":                    {traffic{own: 30, foreign: 70, sampleCount: 30}, 0.25},
		"most requests":            {traffic{own: 75, foreign: 25, sampleCount: 75}, 0.75},
		"few requests":             {traffic{own: 100, foreign: 700, sampleCount: 100}, 0.125},
		"very few requests":        {traffic{own: 5, foreign: 995, sampleCount: 5}, 0.0625},
		"a partly observed window": {traffic{own: 5, foreign: 995, sampleCount: 5, isLowerBound: true}, 0.25},
	} {
		share, ok := test.traffic.computeShare(4)
		if !ok {
			share = inconclusive
		}
		if share != test.expected {
			t.Errorf("%s: share %v, expected %v", name, share, test.expected)
		}
	}
}

func TestTrafficSamples_UsualShareIsMedianOfKeys(t *testing.T) {
	counter := backends.NewCounter("api:fw1m", algorithms.FixedWindow(10, time.Minute))
	var samples trafficSamples
	keyCount := 0
	assertUsualShare := func(sample traffic, addedKeyCount int, expected float64) {
		t.Helper()
		for range addedKeyCount {
			keyCount++
			samples.record(&newTestOp(counter, keyCount, algorithms.Take)[0], &sample)
		}
		if share := samples.computeUsualShare(counter.GetPolicyHash(), 4); share != expected {
			t.Errorf("after %d keys the usual share is %v, expected %v", keyCount, share, expected)
		}
	}
	sticky, spread := traffic{own: 1, sampleCount: 1}, traffic{own: 1, foreign: 3, sampleCount: 1}
	assertUsualShare(sticky, 0, 0.25)
	assertUsualShare(sticky, 2, 0.25)
	assertUsualShare(sticky, 1, 1)
	assertUsualShare(spread, 3, 0.25)
	assertUsualShare(sticky, sampledKeyCount, 1)
	assertUsualShare(spread, sampledKeyCount/2+1, 0.25)
}

func TestScaleLimit_KeepsAtLeastOneUnitPerWindow(t *testing.T) {
	for _, test := range []struct {
		limit              algorithms.Limit
		roundsDown         bool
		expectedCapacity   int64
		expectedRefillTime time.Duration
	}{
		{algorithms.SlidingLog(100, time.Minute), false, 10, time.Minute},
		{algorithms.FixedWindow(15, time.Minute), false, 2, time.Minute},
		{algorithms.FixedWindow(15, time.Minute), true, 1, time.Minute},
		{algorithms.FixedWindow(5, time.Minute), true, 1, time.Minute},
		{algorithms.FixedWindow(0, time.Minute), true, 0, time.Minute},
		{algorithms.TokenBucket(15, time.Minute), false, 2, 40 * time.Second},
		{algorithms.TokenBucket(1, time.Second).Burst(50), false, 5, time.Second},
	} {
		scaled := scaleLimit(test.limit, 0.1, test.roundsDown)
		refillTime := time.Duration(scaled.ComputeRecoveryTime(1)) * time.Microsecond
		if scaled.Capacity() != test.expectedCapacity || refillTime != test.expectedRefillTime {
			t.Errorf("a tenth of %v has capacity %d and refill time %v, expected %d and %v", test.limit, scaled.Capacity(), refillTime, test.expectedCapacity, test.expectedRefillTime)
		}
	}
}
