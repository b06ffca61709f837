package algorithms_test

import (
	"encoding/hex"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
)

const encodingEpoch = 1_800_000_000_000_000

// roundTripState encodes and decodes s through a buffer of the given size.
func roundTripState(t *testing.T, s *algorithms.State, size int) {
	t.Helper()
	buffer := make([]byte, size)
	if err := s.Decode(buffer[:s.Encode(buffer)]); err != nil {
		t.Fatal(err)
	}
}

func TestEncode_RoundTripChangesNoResult(t *testing.T) {
	const year = 366 * 24 * time.Hour
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(math.MaxInt32, year),
		algorithms.TokenBucket(7, time.Minute).Burst(50),
		algorithms.SlidingLog(1, time.Second),
		algorithms.SlidingLog(100, 100*time.Microsecond<<7),
		algorithms.SlidingLog(300, year),
		algorithms.SlidingWindow(math.MaxInt32, year),
		algorithms.SlidingWindow(50, time.Minute).Slices(1),
		algorithms.SlidingWindow(5, time.Minute).Slices(1000),
	} {
		random := rand.New(rand.NewPCG(1, 2))
		var reference, decoded algorithms.State
		var resetTimes [8]int64
		now := int64(encodingEpoch)
		for i := range 3000 {
			maxInterval := limit.Window().Microseconds() / min(limit.Capacity(), 300)
			now += random.Int64N(maxInterval) - maxInterval/20
			request := algorithms.Request{Units: 1 + random.Int64N(1+limit.Capacity()/400)}
			if random.IntN(10) == 0 {
				request.Action, request.ChargeResetAt = algorithms.Refund, resetTimes[random.IntN(len(resetTimes))]
			}
			expected := limit.ApplyRequest(&reference, now, request)
			actual := limit.ApplyRequest(&decoded, now, request)
			if actual != expected {
				t.Fatalf("%v, step %d: actual %+v, expected %+v", limit, i, actual, expected)
			}
			resetTimes[i%len(resetTimes)] = expected.ResetAt
			roundTripState(t, &decoded, limit.StateSize())
		}
	}
}

func TestEncode_OversizedHistoryIsStricter(t *testing.T) {
	limit := algorithms.SlidingLog(5, time.Minute)
	random := rand.New(rand.NewPCG(3, 4))
	var reference, decoded algorithms.State
	now, wasStricter := int64(encodingEpoch), false
	for i := range 3000 {
		request := algorithms.Request{Action: algorithms.ForceTake, Units: 1 + random.Int64N(3)}
		if i%200 > 100 {
			request.Action = algorithms.Check
		}
		now += random.Int64N(2e6)
		expected, actual := limit.ApplyRequest(&reference, now, request), limit.ApplyRequest(&decoded, now, request)
		if actual.Used < expected.Used || actual.Allowed != expected.Allowed || actual.ResetAt != expected.ResetAt {
			t.Fatalf("step %d: actual %+v, expected %+v or a higher Used", i, actual, expected)
		}
		wasStricter = wasStricter || actual.Used > expected.Used
		roundTripState(t, &decoded, limit.StateSize())
	}
	if !wasStricter {
		t.Error("the history never exceeded its buffer")
	}
}

func TestEncode_FormatIsStable(t *testing.T) {
	limit := algorithms.SlidingLog(10, time.Minute)
	var state algorithms.State
	limit.ApplyRequest(&state, 1000, algorithms.Request{Units: 1})
	limit.ApplyRequest(&state, 1005, algorithms.Request{Units: 2})
	limit.ApplyRequest(&state, 1012, algorithms.Request{Units: 3})
	buffer := make([]byte, limit.StateSize())
	actual, expected := hex.EncodeToString(buffer[:state.Encode(buffer)]), "06f40706"+"0703"+"0502"
	if actual != expected {
		t.Errorf("encoded as %s, expected %s", actual, expected)
	}
}

func TestDecode_InvalidEncoding(t *testing.T) {
	for name, text := range map[string]string{
		"truncated header":          "06f407",
		"truncated varint":          "06f4",
		"truncated entry":           "06f4070607",
		"entries exceed the total":  "06f407060707",
		"entry before the epoch":    "0601060703",
		"usage above MaxUsed":       "8080808080808001" + "0101",
		"entry 2^48 µs older":       "02" + "8080808080808001" + "02" + "80808080808040" + "01",
		"number overflows an int64": "01" + "ffffffffffffffffff01" + "01",
	} {
		data, err := hex.DecodeString(text)
		if err != nil {
			t.Fatal(err)
		}
		var state algorithms.State
		err = state.Decode(data)
		if err == nil || state.Used() != 0 {
			t.Errorf("%s: error %v and Used %d, expected an error and an unused state", name, err, state.Used())
		}
	}
}
