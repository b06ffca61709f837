package filelock

import (
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/table"
)

// A journal holds one record before it is copied to its slot, which prevents
// torn writes. A writer that is killed before it sets the pending flag has
// changed nothing; after that, the next lock holder completes the write.
type journal []byte

const (
	pendingFlagOffset  = 0
	targetIndexOffset  = 4
	stagedRecordOffset = 8
)

func (t *mappedTable) writeRecord(i slotIndex, id uint64, expiry table.Expiry, state *algorithms.State) {
	t.journal.stageRecord(i, id, expiry, state)
	t.applyJournal()
}

func (j journal) stageRecord(i slotIndex, id uint64, expiry table.Expiry, state *algorithms.State) {
	byteOrder.PutUint32(j[targetIndexOffset:], uint32(i))
	record(j[stagedRecordOffset:]).encodeRecord(id, expiry, state)
	j[pendingFlagOffset] = 1
}

// applyJournal copies a pending record to its slot. It is idempotent.
func (t *mappedTable) applyJournal() {
	if t.journal[pendingFlagOffset] == 0 {
		return
	}
	if targetIndex := byteOrder.Uint32(t.journal[targetIndexOffset:]); int64(targetIndex) < t.getSlotCount() {
		i, staged := slotIndex(targetIndex), record(t.journal[stagedRecordOffset:])
		copy(t.getRecord(i), staged[:stateOffset])
		copy(t.getStateBytes(i, staged.getStateSize()), staged[stateOffset:])
	}
	t.journal[pendingFlagOffset] = 0
}
