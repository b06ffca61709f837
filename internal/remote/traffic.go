package remote

import (
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// traffic measures which part of a key's requests reach this instance.
type traffic struct {
	// own and foreign are request counts. A key's first request is no evidence of
	// routing, so own excludes it.
	own, foreign float32
	cost         float32 // of the last request
	// idleInterval is the mean time between requests that found a token bucket
	// full, as a multiple of their refill time. Such a bucket has no other evidence.
	idleInterval      float32
	lastRequestAt     int64
	sampleCount       uint16
	idleIntervalCount uint8
	// isLowerBound is set if foreign includes requests from an unobserved period.
	isLowerBound bool
}

// An observation is one stored result, as evidence of routing.
type observation struct {
	op        *backends.Op
	previous  *algorithms.Result
	isCharged bool
	isNewest  bool
	// isRequest is set for a request's charge, or its refusal. Other results only show
	// the requests of other instances.
	isRequest bool
	// isIndependent is false for a result from the same batch as the previous one.
	isIndependent bool
}

// sampleTraffic updates e.traffic after a result has been stored, and reports whether
// it is time to pass it to trafficSamples.
func (e *cacheEntry) sampleTraffic(o *observation) bool {
	if role := o.op.Counter.Role; role != backends.RoleLimit && role != backends.RoleConcurrency {
		return false
	}
	t := &e.traffic
	wasExclusive := t.foreign == 0
	if o.isRequest {
		t.cost = float32(o.op.Units)
	}
	if o.op.Counter.Limit.IsTokenBucket() {
		t.sampleBucket(o)
	} else {
		t.sampleWindow(&e.snapshot, o.isRequest)
	}
	switch {
	case t.own == 0 && t.foreign == 0:
		return false
	case o.isRequest && o.isIndependent:
		t.sampleCount++
		if t.sampleCount == 2*maxSampleSize {
			t.sampleCount = maxSampleSize
		}
	}
	return wasExclusive != (t.foreign == 0) || o.isRequest && (t.sampleCount < 32 || t.sampleCount%16 == 0)
}

// sampleWindow compares this instance's unexpired units with the total.
func (t *traffic) sampleWindow(s *snapshot, isRequest bool) {
	ownUnits := s.ownCharges.sumUnits()
	foreignUnits := s.result.Used - ownUnits
	inheritedUnits, isExpiring := s.estimateInheritedUnits()
	if isExpiring {
		foreignUnits -= inheritedUnits
	}
	cost := max(1, t.cost)
	own := max(0, float32(ownUnits)/cost-1)
	foreign := float32(foreignUnits) / cost
	switch {
	case own == 0 && foreign == 0:
	case !isRequest && (foreign == 0 || t.foreign > 0): // it can only end an exclusive run
	case foreign == 0 && t.foreign == 0:
		t.own = max(own, min(t.own+1, maxSampleSize))
	case t.foreign == 0 || t.isLowerBound || own+foreign >= t.own+t.foreign:
		t.own = own
		t.foreign = foreign
		t.isLowerBound = inheritedUnits > 0 || !isRequest
	default: // a window that has just begun is less evidence than the previous one
		t.own *= 15.0 / 16
		t.foreign *= 15.0 / 16
	}
}

// sampleBucket derives the requests between two results from the change of ResetAt.
func (t *traffic) sampleBucket(o *observation) {
	op, previous := o.op, o.previous
	result, limit := &op.Result, &op.Counter.Limit
	refillTime := float32(limit.ComputeRecoveryTime(max(1, int64(t.cost))))
	ownChange := int64(0)
	switch {
	case o.isCharged:
		ownChange = limit.ComputeRecoveryTime(op.Units)
	case op.Action == algorithms.Refund:
		ownChange = -min(limit.ComputeRecoveryTime(op.Units), max(0, op.ChargeResetAt-result.Now))
	}
	own := float32(0)
	if o.isRequest && o.isCharged {
		own = 1
	}
	if !o.isNewest { // a newer result has counted this change as foreign
		t.own += own
		t.setBucketForeign(t.foreign - float32(ownChange)/refillTime)
		return
	}

	const roundingMicros = 2
	foreign := float32(max(0, result.ResetAt-max(previous.ResetAt, result.Now)-ownChange-roundingMicros)) / refillTime
	if result.Used == 0 {
		foreign = 0
	}
	if previous.ResetAt <= result.Now {
		own = 0
		if o.isRequest && t.lastRequestAt != 0 {
			t.idleIntervalCount = min(t.idleIntervalCount+1, 2*minIdleIntervals)
			t.idleInterval += (float32(result.Now-t.lastRequestAt)/refillTime - t.idleInterval) / float32(t.idleIntervalCount)
		}
	}
	if o.isRequest {
		t.lastRequestAt = result.Now
	}
	if own > 0 {
		t.own = t.own*(63.0/64) + own
		t.foreign *= 63.0 / 64
	}
	t.setBucketForeign(t.foreign + foreign)
	t.isLowerBound = t.isLowerBound || previous.Now == 0 && foreign > 0
}

// setBucketForeign disregards what remains of old requests, and rounding errors.
func (t *traffic) setBucketForeign(foreign float32) {
	t.foreign = foreign
	if foreign < 0.05 {
		t.foreign = 0
	}
}
