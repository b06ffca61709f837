package filelock

import (
	"math"

	"github.com/ratelimit/ratelimit/internal/table"
)

// An eviction hint holds a slot's policy and last use, in bytes that the slot's
// state does not occupy. It is optional in format 1, and outside the checksum
// and the journal: a missing or stale hint affects only the eviction order.
const (
	hintIDOffset      = 0
	hintPolicyOffset  = 2
	hintLastUseOffset = 4
	hintSize          = 8
)

// getInsertCount returns the logical clock of the eviction hints. It wraps.
func (t *mappedTable) getInsertCount() uint32 { return byteOrder.Uint32(t.mapped[insertCountOffset:]) }

func (t *mappedTable) incrementInsertCount() {
	byteOrder.PutUint32(t.mapped[insertCountOffset:], t.getInsertCount()+1)
}

// getHintBytes returns the end of slot i's record or, if the state occupies
// that, the start of its overflow area.
func (t *mappedTable) getHintBytes(i slotIndex) []byte {
	r := t.getRecord(i)
	if size := r.getStateSize(); size > maxInlineStateSize-hintSize && size <= maxInlineStateSize {
		return t.overflows[i*maxStateSize:][:hintSize]
	}
	return r[recordSize-hintSize:]
}

func (t *mappedTable) writeEvictionHint(i slotIndex, policyHash uint16) {
	hint := t.getHintBytes(i)
	byteOrder.PutUint16(hint[hintIDOffset:], uint16(t.getRecord(i).getID()))
	byteOrder.PutUint16(hint[hintPolicyOffset:], policyHash)
	byteOrder.PutUint32(hint[hintLastUseOffset:], t.getInsertCount())
}

// readEvictionHint returns policy 0 and the maximum age if the hint is not for
// the slot's ID, as after an insertion by a process that writes no hints.
func (t *mappedTable) readEvictionHint(i slotIndex) (policyHash uint16, age uint32) {
	hint := t.getHintBytes(i)
	if byteOrder.Uint16(hint[hintIDOffset:]) != uint16(t.getRecord(i).getID()) {
		return 0, math.MaxUint32
	}
	return byteOrder.Uint16(hint[hintPolicyOffset:]), t.getInsertCount() - byteOrder.Uint32(hint[hintLastUseOffset:])
}

// evictEntries frees at least one slot of a full shard.
func (t *mappedTable) evictEntries(probe probeRange, insertingPolicy uint16, now int64) {
	hasExpiredEntries := false
	t.selector.Reset()
	for i := probe.firstIndex; i < probe.endIndex; i++ {
		r := t.getRecord(i)
		expiry := r.getExpiry()
		if expiry.IsExpired(now) {
			t.tags[i], hasExpiredEntries = 0, true
			continue
		}
		policyHash, age := t.readEvictionHint(i)
		t.selector.AddCandidate(table.Candidate{
			Handle:      uint64(i),
			Age:         age,
			ExpiresAt:   expiry.ExpiresAt,
			PolicyHash:  policyHash,
			UsageBucket: table.ComputeUsageBucket(r.getUsage()),
			Exhausted:   expiry.IsExhausted(now),
		})
	}
	if hasExpiredEntries {
		return
	}
	t.selector.SelectVictims(insertingPolicy)
	for i := range t.selector.Victims() {
		t.tags[i] = 0
	}
}
