package algorithms

// IsSliding reports whether each charge expires separately, one window after it
// was made: l is a [SlidingLog] or a [SlidingWindow].
func (l *Limit) IsSliding() bool {
	// A type switch is inlined, and == on an interface calls the runtime.
	switch l.algorithm.(type) {
	case slidingWindow, slidingLog:
		return true
	}
	return false
}

// IsTokenBucket reports whether l is a [TokenBucket].
func (l *Limit) IsTokenBucket() bool { return l.algorithm == (tokenBucket{}) }

// WithCapacity returns l with another capacity, which must not be negative. The
// result has the same ID, and a token bucket keeps its refill rate.
func (l Limit) WithCapacity(capacity int64) Limit {
	if l.IsTokenBucket() {
		return l.withCapacity(capacity)
	}
	l.n = capacity
	l.capacity = capacity
	return l
}

// IsSameSlice reports whether two charges with these expiry times are in one slice
// of a sliding limit. A limit without slices, or with more than the default, is
// divided into the default number. For other algorithms the times must be equal.
func (l *Limit) IsSameSlice(resetAt, otherResetAt int64) bool {
	if !l.IsSliding() {
		return resetAt == otherResetAt
	}
	sliced := Limit{window: l.window, slices: defaultSlices}
	if l.slices != 0 {
		sliced.slices = min(l.slices, defaultSlices)
	}
	return isSameEntry(&sliced, min(resetAt, otherResetAt), max(resetAt, otherResetAt))
}
