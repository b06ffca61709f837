package filelock

import (
	"bytes"
	"encoding/binary"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	insertCountOffset = 40
	journalOffset     = 64
	tagsOffset        = 4096

	// minShardKeys makes each shard a representative sample of the table, so that
	// eviction within one shard approximates the global order.
	minShardKeys = 1024
)

// A mappedTable is the hash table in the mapped file. A slot is a tag, a record
// and an overflow area. The tag is one byte of the ID's hash, or 0 in a free
// slot, so a one-byte write inserts or deletes a key, and no record ever moves.
type mappedTable struct {
	header
	mapped      []byte
	headerBytes []byte // as read by Open

	journal                  journal
	tags, records, overflows []byte

	selector table.EvictionSelector
}

type slotIndex int

const noSlot slotIndex = -1

func (h header) getSlotCount() int64 { return int64(h.ShardCount) * int64(h.SlotsPerShard) }

func (h header) getRecordsOffset() int64 {
	return tagsOffset + (h.getSlotCount()+recordSize-1)/recordSize*recordSize
}

func (h header) getOverflowsOffset() int64 { return h.getRecordsOffset() + h.getSlotCount()*recordSize }

func (h header) getFileSize() int64 { return h.getOverflowsOffset() + h.getSlotCount()*maxStateSize }

func newMappedTable(h header, mapped []byte) *mappedTable {
	return &mappedTable{
		header:      h,
		mapped:      mapped,
		headerBytes: bytes.Clone(mapped[:binary.Size(h)]),
		journal:     journal(mapped[journalOffset:tagsOffset]),
		tags:        mapped[tagsOffset:][:h.getSlotCount()],
		records:     mapped[h.getRecordsOffset():h.getOverflowsOffset()],
		overflows:   mapped[h.getOverflowsOffset():],
	}
}

func (t *mappedTable) isHeaderChanged() bool { return !bytes.HasPrefix(t.mapped, t.headerBytes) }

func (t *mappedTable) countEntries() int { return len(t.tags) - bytes.Count(t.tags, []byte{0}) }

func (t *mappedTable) getRecord(i slotIndex) record {
	return record(t.records[i*recordSize:][:recordSize])
}

// getStateBytes returns where slot i stores a state of this size. Small states
// never touch the overflow areas, which are most of the file.
func (t *mappedTable) getStateBytes(i slotIndex, size int) []byte {
	if size <= maxInlineStateSize {
		return t.getRecord(i)[stateOffset:][:size]
	}
	return t.overflows[i*maxStateSize:][:size]
}

// A probeRange holds the bounds of an ID's shard, the index at which the search
// starts, and the ID's tag.
type probeRange struct {
	firstIndex, startIndex, endIndex slotIndex
	tag                              byte
}

func (t *mappedTable) computeProbeRange(id uint64) probeRange {
	hash := id ^ t.Salt // then the finalizer of SplitMix64
	hash = (hash ^ hash>>30) * 0xbf58476d1ce4e5b9
	hash = (hash ^ hash>>27) * 0x94d049bb133111eb
	hash ^= hash >> 31
	slotCount := uint64(t.SlotsPerShard)
	firstIndex := (hash >> 32) * uint64(t.ShardCount) >> 32 * slotCount
	startIndex := firstIndex + uint64(uint16(hash>>8))*slotCount>>16
	return probeRange{slotIndex(firstIndex), slotIndex(startIndex), slotIndex(firstIndex + slotCount), max(1, byte(hash))}
}

// findSlot returns the first slot of probe, wrapping around from its
// startIndex, that has tag and, unless tag is 0, id.
func (t *mappedTable) findSlot(probe probeRange, tag byte, id uint64) slotIndex {
	for _, bounds := range [...][2]slotIndex{{probe.startIndex, probe.endIndex}, {probe.firstIndex, probe.startIndex}} {
		for i, endIndex := bounds[0], bounds[1]; ; i++ {
			offset := bytes.IndexByte(t.tags[i:endIndex], tag)
			if offset < 0 {
				break
			}
			i += slotIndex(offset)
			if tag == 0 || t.getRecord(i).getID() == id {
				return i
			}
		}
	}
	return noSlot
}

// loadState decodes the state of id into state, and returns its slot or noSlot.
func (t *mappedTable) loadState(id uint64, state *algorithms.State) slotIndex {
	probe := t.computeProbeRange(id)
	i := t.findSlot(probe, probe.tag, id)
	if i != noSlot {
		r := t.getRecord(i)
		data := t.getStateBytes(i, r.getStateSize())
		if r.verifyChecksum(data) && state.Decode(data) == nil {
			return i
		}
		// A power failure can persist one page of a write and lose another. The key
		// restarts at zero usage.
		t.tags[i] = 0
	}
	_ = state.Decode(nil) // cannot fail
	return noSlot
}

// updateState stores the state that results from op in slot i.
func (t *mappedTable) updateState(i slotIndex, op *backends.Op, state *algorithms.State, stateModified bool) {
	if state.Used() == 0 {
		t.tags[i] = 0
		return
	}
	expiry := t.getRecord(i).getExpiry()
	expiry.UpdateExpiry(op, stateModified)
	if stateModified || expiry != t.getRecord(i).getExpiry() {
		t.writeRecord(i, op.StateID(), expiry, state)
	}
	t.writeEvictionHint(i, op.Counter.GetPolicyHash())
}

// insertState stores the state that results from op, which has no slot. It
// always succeeds.
func (t *mappedTable) insertState(op *backends.Op, state *algorithms.State) {
	probe := t.computeProbeRange(op.StateID())
	i := t.findSlot(probe, 0, 0)
	if i == noSlot {
		t.evictEntries(probe, op.Counter.GetPolicyHash(), op.Result.Now)
		i = t.findSlot(probe, 0, 0)
	}
	var expiry table.Expiry
	expiry.UpdateExpiry(op, true)
	t.writeRecord(i, op.StateID(), expiry, state)
	t.incrementInsertCount()
	t.writeEvictionHint(i, op.Counter.GetPolicyHash())
	t.tags[i] = probe.tag
}
