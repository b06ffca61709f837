package remote

import (
	"math"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	// minLikelihoodRatio is how much better a measured share must explain a key's
	// traffic than the even share, to replace it.
	minLikelihoodRatio = 64
	// maxSampleSize keeps small deviations from the even share insignificant.
	maxSampleSize = 256
	// minShareOfEven leaves some quota to a key that has mostly used other instances.
	minShareOfEven = 0.25
	// sampledKeyCount is the number of keys that define a policy's usual share.
	sampledKeyCount = 31
	// minIdleIntervals is the number of intervals that establish a request rate.
	minIdleIntervals = 8
	// rateHeadroom is the share, as a multiple of its own rate, of a steady client.
	rateHeadroom = 1.25
)

// computeShare returns this instance's part of the traffic, which is the even share
// unless the difference is significant, or false if the traffic is inconclusive.
func (t *traffic) computeShare(instanceCount int) (share float64, ok bool) {
	even := 1 / float64(instanceCount)
	if t.own < 2 && t.foreign > 0 {
		return even, true
	}
	sampleSize := min(float64(t.own), float64(t.sampleCount), maxSampleSize)
	if t.foreign == 0 {
		return 1, isSignificantRun(sampleSize, instanceCount)
	}
	share = float64(t.own / (t.own + t.foreign))
	logRatio := sampleSize * (math.Log(share/even) + float64(t.foreign/t.own)*math.Log((1-share)/(1-even)))
	switch {
	case logRatio < math.Log(minLikelihoodRatio), t.isLowerBound && share < even:
		return even, true
	}
	return max(share, even*minShareOfEven), true
}

// isSignificantRun reports whether even routing is unlikely to send requestCount
// consecutive requests to one instance.
func isSignificantRun(requestCount float64, instanceCount int) bool {
	return math.Pow(float64(instanceCount), requestCount) >= minLikelihoodRatio
}

// computeShare returns the fraction of a quota that the local limiter may admit.
func (c *Client) computeShare(e *cacheEntry, counter *backends.Counter, policy *Policy) float64 {
	instanceCount := c.countPolicyInstances(policy.Name)
	switch {
	case instanceCount == 1 || counter.Role == backends.RoleLockout || counter.Role == backends.RoleMarker:
		return 1
	case policy.HasEvenShare:
		return 1 / float64(instanceCount)
	}
	share, ok := e.traffic.computeShare(instanceCount)
	if !ok {
		share = c.samples.computeUsualShare(counter.GetPolicyHash(), instanceCount)
	}
	if t := &e.traffic; t.idleIntervalCount >= minIdleIntervals {
		share = max(share, min(1, rateHeadroom/float64(t.idleInterval)))
	}
	return share
}

// trafficSamples holds the traffic of each policy's most recently sampled keys.
type trafficSamples struct {
	mu       sync.Mutex
	policies map[uint16]*sampleRing // by policy hash
}

type sampleRing struct {
	stateIDs  [sampledKeyCount]uint64
	samples   [sampledKeyCount]traffic
	nextIndex int
}

func (s *trafficSamples) record(op *backends.Op, sample *traffic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ring := s.policies[op.Counter.GetPolicyHash()]
	if ring == nil {
		if s.policies == nil {
			s.policies = map[uint16]*sampleRing{}
		}
		ring = new(sampleRing)
		s.policies[op.Counter.GetPolicyHash()] = ring
	}
	index := slices.Index(ring.stateIDs[:], op.StateID())
	if index < 0 {
		index = ring.nextIndex
		ring.nextIndex = (index + 1) % sampledKeyCount
	}
	ring.stateIDs[index] = op.StateID()
	ring.samples[index] = *sample
}

// computeUsualShare returns the median share of a policy's sampled keys.
func (s *trafficSamples) computeUsualShare(policyHash uint16, instanceCount int) float64 {
	even := 1 / float64(instanceCount)
	s.mu.Lock()
	defer s.mu.Unlock()
	ring := s.policies[policyHash]
	if ring == nil {
		return even
	}
	shares := make([]float64, 0, sampledKeyCount)
	exclusiveRequests := 0.0
	for i := range ring.samples {
		switch sample := &ring.samples[i]; {
		case sample.foreign > 0:
			share, _ := sample.computeShare(instanceCount)
			shares = append(shares, share)
		case sample.own > 0 && sample.sampleCount > 0: // inconclusive runs are significant together
			shares = append(shares, 1)
			exclusiveRequests += min(float64(sample.own), float64(sample.sampleCount))
		}
	}
	if len(shares) == 0 {
		return even
	}
	slices.Sort(shares)
	median := shares[(len(shares)-1)/2]
	if median == 1 && !isSignificantRun(exclusiveRequests, instanceCount) {
		return even
	}
	return median
}
