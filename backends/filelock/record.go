package filelock

import (
	"hash/crc32"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/table"
)

// A record describes one state. It starts with a checksum of the fields below
// and of the state.
type record []byte

const (
	stateSizeOffset      = 4
	idOffset             = 8
	expiresAtOffset      = 16
	exhaustedUntilOffset = 20
	usageOffset          = 24
	stateOffset          = 32

	recordSize         = 64 // a cache line
	maxInlineStateSize = recordSize - stateOffset
	// maxStateSize holds a log of 100 entries.
	maxStateSize = 720
)

var castagnoliTable = crc32.MakeTable(crc32.Castagnoli)

func (r record) getID() uint64   { return byteOrder.Uint64(r[idOffset:]) }
func (r record) getUsage() int64 { return int64(byteOrder.Uint64(r[usageOffset:])) }

func (r record) getStateSize() int {
	return int(min(byteOrder.Uint32(r[stateSizeOffset:]), maxStateSize))
}

func (r record) getExpiry() table.Expiry {
	return table.Expiry{
		ExpiresAt:      byteOrder.Uint32(r[expiresAtOffset:]),
		ExhaustedUntil: byteOrder.Uint32(r[exhaustedUntilOffset:]),
	}
}

func (r record) computeChecksum(state []byte) uint32 {
	return crc32.Update(crc32.Checksum(r[stateSizeOffset:stateOffset], castagnoliTable), castagnoliTable, state)
}

func (r record) verifyChecksum(state []byte) bool {
	return byteOrder.Uint32(r) == r.computeChecksum(state)
}

// encodeRecord sets every field of r, which must have maxStateSize bytes after
// stateOffset.
func (r record) encodeRecord(id uint64, expiry table.Expiry, state *algorithms.State) {
	size := state.Encode(r[stateOffset:][:maxStateSize])
	byteOrder.PutUint32(r[stateSizeOffset:], uint32(size))
	byteOrder.PutUint64(r[idOffset:], id)
	byteOrder.PutUint32(r[expiresAtOffset:], expiry.ExpiresAt)
	byteOrder.PutUint32(r[exhaustedUntilOffset:], expiry.ExhaustedUntil)
	byteOrder.PutUint64(r[usageOffset:], uint64(state.Used()))
	byteOrder.PutUint32(r, r.computeChecksum(r[stateOffset:][:size]))
}
