package algorithms

import (
	"math/bits"
	"slices"
)

// An entry is the units admitted at one time (SlidingLog) or in one slice
// (SlidingWindow). They expire one window after the entry's timestamp.
type entry struct {
	timestamp int64
	// runningTotal includes this entry, so the units of any range of entries are
	// one subtraction.
	runningTotal int64
}

// A packedEntry holds the low 48 bits of each field of an entry. The rest
// follows from the newest entry, which is at most maxWindow (under 2^45 µs) and
// MaxUsed units ahead.
type packedEntry struct {
	timestampLow, totalLow   uint32
	timestampHigh, totalHigh uint16
}

const (
	maxPackedDelta = 1<<48 - 1

	// The heap sizes on a 64-bit platform.
	packedEntryBytes = 12
	historyBytes     = 48

	// A buffer with more than this many entries shrinks when it is mostly unused.
	maxIdleBufferLength = 512
	// Compact delays the expiry of a unit by at most 1/mergeDivisor of a window.
	mergeDivisor = 8
)

// A history is a ring buffer of the entries before the newest, oldest first.
type history struct {
	// oldestTimestamp is that of entry 0, if count > 0. With it, a request that
	// finds nothing expired does not read the buffer.
	oldestTimestamp int64
	head, count     int32
	buffer          []packedEntry
	// lowWater is the only field that a token bucket uses.
	lowWater *lowWaterMarks
}

// getCount returns the number of entries. h may be nil.
func (h *history) getCount() int {
	if h == nil {
		return 0
	}
	return int(h.count)
}

func (h *history) getBufferIndex(i int) int {
	i += int(h.head)
	if i >= len(h.buffer) {
		i -= len(h.buffer)
	}
	return i
}

// getEntry returns entry i of the history of s, or the newest entry if i is the
// history's count.
func (s State) getEntry(i int) entry {
	if i == s.history.getCount() {
		return entry{s.timestamp, s.accumulator}
	}
	p := s.history.getPackedEntry(i)
	return entry{p.getTimestamp(s.timestamp), p.getTotal(s.accumulator)}
}

func (h *history) getPackedEntry(i int) *packedEntry { return &h.buffer[h.getBufferIndex(i)] }

func (p *packedEntry) getTimestamp(newest int64) int64 {
	return restoreHighBits(p.timestampLow, p.timestampHigh, newest)
}

func (p *packedEntry) getTotal(newest int64) int64 {
	return restoreHighBits(p.totalLow, p.totalHigh, newest)
}

// restoreHighBits returns the largest value, at most newest, with these low 48 bits.
func restoreHighBits(low uint32, high uint16, newest int64) int64 {
	return newest - (newest-int64(high)<<32-int64(low))&maxPackedDelta
}

func (h *history) setEntry(i int, e entry) {
	p := h.getPackedEntry(i)
	p.timestampLow, p.timestampHigh = uint32(e.timestamp), uint16(e.timestamp>>32)
	p.totalLow, p.totalHigh = uint32(e.runningTotal), uint16(e.runningTotal>>32)
	if i == 0 {
		h.oldestTimestamp = e.timestamp
	}
}

// insertEntry inserts e at index i of the history of s, which may be nil.
func (s State) insertEntry(l *Limit, i int, e entry) State {
	if s.history == nil {
		s.history = new(history)
	}
	h := s.history
	if int(h.count) == len(h.buffer) {
		h.growBuffer(l.getMaxHistoryCount())
	}
	for j := int(h.count); j > i; j-- {
		*h.getPackedEntry(j) = *h.getPackedEntry(j - 1)
	}
	h.count++
	h.setEntry(i, e)
	return s
}

// prependEntry inserts e before the oldest entry, in constant amortized time.
func (h *history) prependEntry(e entry) {
	if int(h.count) == len(h.buffer) {
		h.growBuffer(0)
	}
	h.head = int32(h.getBufferIndex(len(h.buffer) - 1))
	h.count++
	h.setEntry(0, e)
}

// deleteEntry deletes entry i of the history of s. Its units, if it has any,
// move to the next entry.
func (s State) deleteEntry(i int) {
	h := s.history
	for ; i+1 < int(h.count); i++ {
		h.setEntry(i, s.getEntry(i+1))
	}
	h.count--
}

// dropOldestEntries deletes the first count entries of the history of s.
func (s State) dropOldestEntries(count int) {
	h := s.history
	h.head = int32(h.getBufferIndex(count))
	h.count -= int32(count)
	h.oldestTimestamp = h.buffer[h.head].getTimestamp(s.timestamp)
	if len(h.buffer) > maxIdleBufferLength && int(h.count) < len(h.buffer)/8 {
		h.resizeBuffer(2 * int(h.count))
	}
}

// growBuffer doubles the buffer, but stops at expectedMaxCount if it is shorter.
func (h *history) growBuffer(expectedMaxCount int) {
	length := max(2, 2*len(h.buffer))
	if len(h.buffer) < expectedMaxCount {
		length = min(length, expectedMaxCount)
	}
	h.resizeBuffer(length)
}

func (h *history) resizeBuffer(minLength int) {
	// Grow rounds the capacity up to the allocation's size.
	buffer := slices.Grow([]packedEntry(nil), minLength)
	buffer = buffer[:cap(buffer)]
	copiedCount := copy(buffer[:h.count], h.buffer[h.head:])
	copy(buffer[copiedCount:h.count], h.buffer)
	h.buffer, h.head = buffer, 0
}

// GetHeapBytes returns the size of the allocations that s references.
func (s *State) GetHeapBytes() int {
	if s.history == nil {
		return 0
	}
	if s.history.lowWater != nil {
		return historyBytes + lowWaterBytes
	}
	return historyBytes + len(s.history.buffer)*packedEntryBytes
}

// Compact frees some of the memory of s, and returns [State.GetHeapBytes].
// Repeated calls reduce a history of any length to about 30 entries.
//
// It merges old entries into later ones, so their units expire later, by at
// most an eighth of the window, and can no longer be refunded. The usage does
// not change. A history of up to 20 entries is never merged.
func (s *State) Compact() (heapBytes int) {
	if s.history.getCount() == 0 {
		s.history = nil
		return 0
	}
	h := s.history
	if h.count > defaultSlices {
		s.mergeOldEntries()
	}
	// The spare quarter keeps the next request from doubling the buffer.
	if count := int(h.count); len(h.buffer) > count+count/2+2 {
		h.resizeBuffer(count + count/4)
	}
	return s.GetHeapBytes()
}

// mergeOldEntries keeps only the last entry of each interval of 2^shift µs, in
// the oldest three quarters of the history. The newest entries are the likeliest
// to be refunded. The intervals are aligned, so they nest, and the delays of
// repeated merges do not add up.
func (s *State) mergeOldEntries() {
	h := s.history
	count, duration := int(h.count), uint64(s.timestamp-h.oldestTimestamp)
	// This is between two and four times the mean time between entries.
	shift := bits.Len64(2 * duration / uint64(count))
	shift = max(0, min(shift, bits.Len64(duration/mergeDivisor)-1))
	retainedCount := 0
	for i := range count {
		e := s.getEntry(i)
		if i >= count-count/4 || e.timestamp>>shift != s.getEntry(i+1).timestamp>>shift {
			h.setEntry(retainedCount, e)
			retainedCount++
		}
	}
	h.count = int32(retainedCount)
}
