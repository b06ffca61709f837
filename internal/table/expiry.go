package table

import (
	"math"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// An Expiry holds the deadlines of an entry, in Unix seconds, rounded up.
type Expiry struct {
	// ExpiresAt is when the entry may be deleted.
	ExpiresAt uint32
	// ExhaustedUntil is when the entry's key has remaining capacity again.
	ExhaustedUntil uint32
}

// UpdateExpiry sets the deadlines from op's result, unless it has no usage. If
// op did not modify the state, as in a refusal at a lowered limit, the
// deadlines are only extended.
func (e *Expiry) UpdateExpiry(op *backends.Op, stateModified bool) {
	result := &op.Result
	updated := Expiry{ExpiresAt: ceilUnixSeconds(result.ResetAt)}
	switch capacity := op.Counter.Limit.Capacity(); {
	case result.Used == 0:
		return
	case result.RetryAt > result.Now && (result.Used >= capacity || op.Action == algorithms.Take):
		updated.ExhaustedUntil = ceilUnixSeconds(result.RetryAt)
	case result.Used >= capacity:
		updated.ExhaustedUntil = updated.ExpiresAt
	}
	if !stateModified {
		updated = Expiry{max(e.ExpiresAt, updated.ExpiresAt), max(e.ExhaustedUntil, updated.ExhaustedUntil)}
	}
	*e = updated
}

// IsExpired reports whether the entry may be deleted at now, in Unix microseconds.
func (e Expiry) IsExpired(now int64) bool { return int64(e.ExpiresAt)*1e6 <= now }

// IsExhausted reports whether the entry's key is refused at now, in Unix microseconds.
func (e Expiry) IsExhausted(now int64) bool { return int64(e.ExhaustedUntil)*1e6 > now }

func ceilUnixSeconds(micros int64) uint32 { return uint32(min((micros+1e6-1)/1e6, math.MaxUint32)) }
