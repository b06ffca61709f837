package algorithms

import (
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"
)

const historyTestStart = 1_800_000_000_000_000

func TestGetHeapBytes_MatchesTypeSizes(t *testing.T) {
	if strconv.IntSize < 64 {
		t.Skip("the constants are those of a 64-bit platform")
	}
	// The allocator's size classes above 32 bytes are multiples of 16.
	entrySize, historySize := reflect.TypeFor[packedEntry]().Size(), (reflect.TypeFor[history]().Size()+15)/16*16
	if entrySize != packedEntryBytes || historySize != historyBytes {
		t.Errorf("an entry has %d bytes and a history %d, expected %d and %d", entrySize, historySize, packedEntryBytes, historyBytes)
	}
}

func TestHistory_FullSlidingWindowHasOneEntryPerSlice(t *testing.T) {
	limit := SlidingWindow(100, time.Minute)
	var state State
	for second := range int64(300) {
		limit.ApplyRequest(&state, historyTestStart+second*1e6, Request{Units: 1})
	}
	if expected := historyBytes + defaultSlices*packedEntryBytes; state.GetHeapBytes() != expected {
		t.Errorf("GetHeapBytes = %d, expected %d", state.GetHeapBytes(), expected)
	}
}

func TestHistory_PackedFieldsWrapAround(t *testing.T) {
	limit := SlidingLog(10, maxWindow)
	const units = MaxUsed / 4
	interval := limit.window / 3
	var state State
	// The timestamp and the running total both pass several multiples of 2^48.
	for i := range int64(200) {
		now := historyTestStart + i*interval
		result := limit.ApplyRequest(&state, now, Request{Action: ForceTake, Units: units})
		entryCount := min(i+1, 3)
		expectedResetAt := now - (entryCount-1)*interval + limit.window
		for _, entry := range collectEntries(limit, &state, now) {
			if result.Used != entryCount*units || entry.units != units || entry.resetAt != expectedResetAt {
				t.Fatalf("step %d: Used = %d, and %d units expire at %d; expected %d at %d", i, result.Used, entry.units, entry.resetAt, int64(units), expectedResetAt)
			}
			expectedResetAt += interval
		}
	}
}

func TestHistory_BufferShrinksAfterBurst(t *testing.T) {
	limit := SlidingLog(10_000, time.Minute)
	var state State
	for i := range int64(10_000) {
		limit.ApplyRequest(&state, historyTestStart+i, Request{Units: 1})
	}
	limit.ApplyRequest(&state, historyTestStart+limit.window+9_990, Request{Units: 1})
	if state.Used() != 10 || state.GetHeapBytes() > 500 {
		t.Errorf("%d units in %d bytes, expected 10 in at most 500", state.Used(), state.GetHeapBytes())
	}
}

// The usage of a compacted log lies between those of two exact logs: one of the
// same window, and one whose window is longer by the maximum delay.
func TestCompact_DelaysExpiryByBoundedTime(t *testing.T) {
	limit, longerLimit := SlidingLog(1000, time.Hour), SlidingLog(1000, time.Hour+time.Hour/mergeDivisor)
	for _, compactionInterval := range []int{1, 7, 300} {
		random := rand.New(rand.NewPCG(1, uint64(compactionInterval)))
		var exact, compacted, delayed State
		now, wasStricter := int64(historyTestStart), false
		for step := range 5000 {
			now += random.Int64N(1 << random.IntN(27))
			request := Request{Action: ForceTake, Units: random.Int64N(3)}
			lower, upper := limit.ApplyRequest(&exact, now, request), longerLimit.ApplyRequest(&delayed, now, request)
			actual := limit.ApplyRequest(&compacted, now, request)
			if actual.Used < lower.Used || actual.Used > upper.Used || actual.ResetAt != lower.ResetAt {
				t.Fatalf("step %d: %+v, expected Used from %d to %d and ResetAt %d", step, actual, lower.Used, upper.Used, lower.ResetAt)
			}
			wasStricter = wasStricter || actual.Used > lower.Used
			if step%compactionInterval == 0 {
				compacted.Compact()
			}
		}
		if !wasStricter {
			t.Error("Compact never merged entries")
		}
	}
}

func TestCompact_ConvergesAndKeepsNewestEntriesRefundable(t *testing.T) {
	for name, getInterval := range map[string]func(i int64) int64{
		"uniform":    func(int64) int64 { return 3e6 },
		"bursts":     func(i int64) int64 { return 1 + (i+1)%100/99*300e6 },
		"one burst":  func(int64) int64 { return 1 },
		"increasing": func(i int64) int64 { return 1 + i*i*10 },
	} {
		limit, now := SlidingLog(1000, time.Hour), int64(historyTestStart)
		var state State
		var refunds []Request
		for i := range int64(1000) {
			now += getInterval(i)
			charge := Request{Units: 1}
			refunds = append(refunds, limit.NewRefund(charge, limit.ApplyRequest(&state, now, charge), 1))
		}
		for previousBytes := 0; previousBytes != state.GetHeapBytes(); {
			previousBytes = state.GetHeapBytes()
			state.Compact()
		}
		if state.GetHeapBytes() > 480 {
			t.Errorf("%s: %d entries in %d bytes, expected at most 480 bytes", name, state.history.count, state.GetHeapBytes())
		}
		for _, refund := range refunds[len(refunds)-3:] {
			limit.ApplyRequest(&state, now, refund)
		}
		if state.Used() != 997 {
			t.Errorf("%s: Used = %d after 3 refunds, expected 997", name, state.Used())
		}
	}
}

func TestCompact_DefaultSlidingWindowIsUnchanged(t *testing.T) {
	limit, random := SlidingWindow(100, time.Minute), rand.New(rand.NewPCG(3, 4))
	var exact, compacted State
	now := int64(historyTestStart)
	for step := range 3000 {
		now += random.Int64N(1e6)
		expected, actual := limit.ApplyRequest(&exact, now, Request{Units: 1}), limit.ApplyRequest(&compacted, now, Request{Units: 1})
		if actual != expected {
			t.Fatalf("step %d: %+v, expected %+v", step, actual, expected)
		}
		compacted.Compact()
	}
}
