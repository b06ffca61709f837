package algorithms

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// maxHeaderSize bounds the encoded size of a State without its history.
const maxHeaderSize = 7 + 2*binary.MaxVarintLen64

var errInvalidEncoding = errors.New("invalid state encoding")

// StateSize returns the bytes that [State.Encode] needs to store any state of l
// exactly, unless its usage exceeds the limit. l must be valid.
func (l Limit) StateSize() int {
	if l.algorithm == (tokenBucket{}) {
		return maxHeaderSize + maxEncodedMarksSize
	}
	if !l.IsSliding() {
		return maxHeaderSize
	}
	return maxHeaderSize + l.getMaxHistoryCount()*(computeVarintSize(l.window)+computeVarintSize(l.capacity))
}

func computeVarintSize(v int64) int { return (bits.Len64(uint64(v)|1) + 6) / 7 }

// Encode writes s to the start of buffer, which is at least as long as
// [Limit.StateSize], and returns the length. The encoding is part of stored formats.
//
// An overage can make a history too long for the buffer. Its oldest entries are
// then merged into a later one, so they expire later, which only admits less.
func (s *State) Encode(buffer []byte) int {
	size := 0
	writeValue := func(v int64) { size += binary.PutUvarint(buffer[size:], uint64(v)) }
	writeValue(s.used)
	writeValue(s.timestamp)
	writeValue(s.accumulator)
	if marks := s.getLowWaterMarks(); marks != nil && len(buffer)-size >= maxEncodedMarksSize {
		return len(marks.appendEncoding(buffer[:size], s.timestamp))
	}
	// The oldest entry's units are s.used minus those of the others, so a list
	// with the newest first can be truncated anywhere.
	later := entry{s.timestamp, s.accumulator}
	for i := s.history.getCount() - 1; i >= 0; i-- {
		e := s.getEntry(i)
		timeDelta, units := later.timestamp-e.timestamp, later.runningTotal-e.runningTotal
		if size+computeVarintSize(timeDelta)+computeVarintSize(units) > len(buffer) {
			break
		}
		writeValue(timeDelta)
		writeValue(units)
		later = e
	}
	return size
}

// Decode sets s from what [State.Encode] wrote, reusing the memory of s. Empty
// data gives an unused key's state, and so does an error.
func (s *State) Decode(data []byte) error {
	h := s.history
	if h == nil {
		h = new(history)
	}
	*h = history{buffer: h.buffer}
	*s = State{history: h}
	if len(data) == 0 {
		return nil
	}

	valid := true
	readValue := func() int64 {
		v, size := binary.Uvarint(data)
		if size <= 0 || v > 1<<62 {
			valid = false
			return 0
		}
		data = data[size:]
		return int64(v)
	}
	decoded := State{used: readValue(), timestamp: readValue(), accumulator: readValue(), history: h}
	if len(data) > 0 {
		if marks, ok := decodeLowWaterMarks(data, decoded.timestamp); ok {
			decoded, data = decoded.storeLowWaterMarks(&marks), nil
		}
	}
	e := entry{decoded.timestamp, decoded.accumulator}
	for valid && len(data) > 0 {
		timeDelta, units := readValue(), readValue()
		e = entry{e.timestamp - timeDelta, e.runningTotal - units}
		valid = valid && e.timestamp >= max(0, decoded.timestamp-maxPackedDelta) && e.runningTotal > decoded.accumulator-decoded.used
		h.prependEntry(e)
	}
	if !valid || decoded.used > MaxUsed {
		h.count, h.lowWater = 0, nil
		return errInvalidEncoding
	}
	*s = decoded
	return nil
}
