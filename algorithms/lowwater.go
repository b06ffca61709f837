package algorithms

import (
	"encoding/binary"
	"slices"
)

// A token bucket's level is the time until it is full again. Without a charge,
// the level would have been lower by the charge's units, but never below zero, so
// a refund may return at most the lowest level since that charge. The rest has
// refilled already, and returning it would admit more than the burst.
//
// A bucket records those levels from its first refund until it is full again.
const (
	maxLowWaterMarks = 8
	// maxMarkLevel, over two years, keeps the sum of the encoded marks below a timestamp.
	maxMarkLevel = 1 << 46
	// lowWaterBytes is the heap size of lowWaterMarks.
	lowWaterBytes = 160
)

// A lowWaterMark is a lower bound on the level, in microseconds, from the
// previous mark until just before a charge at timestamp.
type lowWaterMark struct{ timestamp, level int64 }

// lowWaterMarks are in order of time. The last is at the latest charge.
type lowWaterMarks struct {
	count int
	array [maxLowWaterMarks + 1]lowWaterMark
}

func (m *lowWaterMarks) getMarks() []lowWaterMark { return m.array[:m.count] }

func (s State) getLowWaterMarks() *lowWaterMarks {
	if s.history == nil {
		return nil
	}
	return s.history.lowWater
}

func (s State) storeLowWaterMarks(marks *lowWaterMarks) State {
	if s.history == nil {
		s.history = new(history)
	}
	if s.history.lowWater == nil {
		s.history.lowWater = new(lowWaterMarks)
	}
	*s.history.lowWater = *marks
	return s
}

// recordCharge appends a mark. If there are then too many, it merges the two
// adjacent ones with the closest levels.
func (m *lowWaterMarks) recordCharge(timestamp, level int64) {
	marks := m.getMarks()
	if marks[len(marks)-1].timestamp >= timestamp {
		return
	}
	marks = append(marks, lowWaterMark{timestamp, min(level, maxMarkLevel)})
	for i := len(marks) - 2; i >= 0; i-- {
		if marks[i].level >= marks[i+1].level {
			marks = slices.Delete(marks, i, i+1)
		}
	}
	if len(marks) > maxLowWaterMarks {
		closest := 0
		for i := range len(marks) - 1 {
			if marks[i+1].level-marks[i].level < marks[closest+1].level-marks[closest].level {
				closest = i
			}
		}
		marks[closest+1].level = marks[closest].level
		marks = slices.Delete(marks, closest, closest+1)
	}
	m.count = len(marks)
}

// computeRefundLevel returns how much of chargeLevel, charged at chargedAt, may be
// refunded.
func (m *lowWaterMarks) computeRefundLevel(chargedAt, chargeLevel int64) int64 {
	marks, level := m.getMarks(), chargeLevel
	// The charge alone kept the level this high until the latest charge.
	ownLevel := chargeLevel - (marks[len(marks)-1].timestamp - chargedAt)
	for _, mark := range marks {
		if mark.timestamp > chargedAt {
			level = min(level, max(mark.level, ownLevel))
		}
	}
	return level
}

func (m *lowWaterMarks) recordRefund(chargedAt, level int64) {
	for i, mark := range m.getMarks() {
		if mark.timestamp > chargedAt {
			m.array[i].level = max(0, mark.level-level)
		}
	}
}

// maxEncodedMarksSize allows two values a mark, each of 8 bytes and a zero.
const maxEncodedMarksSize = maxLowWaterMarks * 2 * 9

// appendEncoding writes each value as a history entry of no units. No sliding
// state has one, and format 1 readers that lack the marks accept and drop it.
func (m *lowWaterMarks) appendEncoding(dst []byte, timestamp int64) []byte {
	for _, mark := range slices.Backward(m.getMarks()) {
		dst = append(binary.AppendUvarint(dst, uint64(timestamp-mark.timestamp)), 0)
		dst = append(binary.AppendUvarint(dst, uint64(mark.level)), 0)
		timestamp = mark.timestamp
	}
	return dst
}

// decodeLowWaterMarks reports false if data is not the output of appendEncoding.
func decodeLowWaterMarks(data []byte, timestamp int64) (m lowWaterMarks, ok bool) {
	for ; len(data) > 0; m.count++ {
		var values [2]int64
		for i := range values {
			value, size := binary.Uvarint(data)
			if size <= 0 || size == len(data) || data[size] != 0 || value > 1<<53 || m.count == maxLowWaterMarks {
				return m, false
			}
			values[i], data = int64(value), data[size+1:]
		}
		timestamp -= values[0]
		m.array[m.count] = lowWaterMark{timestamp, values[1]}
	}
	slices.Reverse(m.getMarks())
	return m, m.count > 0
}
