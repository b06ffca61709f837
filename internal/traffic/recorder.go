// Package traffic summarizes the decisions of one policy in constant memory: their
// rates, and the keys with the most requests and the most refusals.
package traffic

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// MaxKeyBytes is the length of the longest key whose whole text is kept. One byte
// more is kept of a longer key, which shows that it is truncated.
const MaxKeyBytes = 2048

// TruncateKey returns the part of key that is kept.
func TruncateKey[T string | []byte](key T) T { return key[:min(len(key), MaxKeyBytes+1)] }

// An Outcome is the result of a request under one policy.
type Outcome uint8

const (
	// Allowed is a request that was served, and that the policy allowed.
	Allowed Outcome = iota
	// Refused is a request that the policy refused, or would have in a dry run.
	Refused
	// RefusedElsewhere is a request that only other policies refused.
	RefusedElsewhere
	outcomeCount
)

const (
	// samplesPerLevel decisions of each outcome are recorded exactly in every second.
	// After each further samplesPerLevel samples the sampling rate halves.
	samplesPerLevel = 4096
	maxSampleWeight = 128
	periodMicros    = 1e6

	// BucketDuration is the resolution of the rates.
	BucketDuration = 5 * time.Second
	bucketCount    = 120
	// generationDuration is the period at which the older half of the key counts is dropped.
	generationDuration = bucketCount / 2 * BucketDuration

	cacheLineBytes = 64
)

// A sampler selects the decisions of one outcome that are recorded.
type sampler struct {
	periodStart atomic.Int64
	// mask is one less than the weight of a sample, which is a power of two.
	mask atomic.Uint32
}

// A Recorder receives the decisions of one policy. The zero value is ready for
// use, and it is safe for concurrent use.
type Recorder struct {
	// Every request reads samplers, so they share no cache line with what samples write.
	samplers [outcomeCount]sampler
	_        [cacheLineBytes]byte

	mu           sync.Mutex
	sampleCounts [outcomeCount]int
	history      *history // nil until the first sample
}

// history is indexed by the time divided by a duration, modulo the array's length.
type history struct {
	buckets     [bucketCount]bucket
	generations [2]generation
}

type bucket struct {
	number int64
	counts [outcomeCount]int64
}

type generation struct {
	number           int64
	busiest, refused sketch
}

// SelectSample returns the number of decisions that this one represents, or 0 if it
// is not to be recorded. It takes no lock, except once a second. decidedAt is in
// microseconds, on any clock.
func (r *Recorder) SelectSample(outcome Outcome, decidedAt int64) (weight int64) {
	s := &r.samplers[outcome]
	if elapsed := decidedAt - s.periodStart.Load(); elapsed >= periodMicros || elapsed <= -periodMicros {
		r.startPeriod(outcome, decidedAt)
	}
	mask := s.mask.Load()
	if mask != 0 && rand.Uint32()&mask != 0 {
		return 0
	}
	return int64(mask) + 1
}

func (r *Recorder) startPeriod(outcome Outcome, startTime int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.samplers[outcome].periodStart.Store(startTime)
	r.samplers[outcome].mask.Store(0)
	r.sampleCounts[outcome] = 0
}

// A Sample is a decision that [Recorder.SelectSample] has selected.
type Sample struct {
	Outcome Outcome
	Weight  int64
	Key     backends.Key
	// Text is the result of [TruncateKey]. It is not retained.
	Text []byte
}

// RecordSample adds sample at now, in Unix microseconds.
func (r *Recorder) RecordSample(sample Sample, now int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sampleCounts[sample.Outcome]++
	if mask := &r.samplers[sample.Outcome].mask; r.sampleCounts[sample.Outcome]%samplesPerLevel == 0 {
		mask.Store(min(2*mask.Load()+1, maxSampleWeight-1))
	}
	if r.history == nil {
		r.history = new(history)
	}

	number := computeNumber(now, BucketDuration)
	b := &r.history.buckets[number%bucketCount]
	if b.number != number {
		*b = bucket{number: number}
	}
	b.counts[sample.Outcome] += sample.Weight

	number = computeNumber(now, generationDuration)
	g := &r.history.generations[number%2]
	if g.number != number {
		*g = generation{number: number}
	}
	g.busiest.addWeight(sample.Key, sample.Text, sample.Weight)
	if sample.Outcome == Refused {
		g.refused.addWeight(sample.Key, sample.Text, sample.Weight)
	}
}

// computeNumber returns the number of the interval that contains now.
func computeNumber(now int64, interval time.Duration) int64 {
	return max(0, now) / interval.Microseconds()
}
