package traffic

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/heaptest"
)

func newKey(number int) (key backends.Key) {
	binary.LittleEndian.PutUint64(key[:], uint64(number))
	return key
}

func recordRefusal(r *Recorder, keyNumber int, now int64) {
	weight := r.SelectSample(Refused, now)
	if weight > 0 {
		key := newKey(keyNumber)
		r.RecordSample(Sample{Outcome: Refused, Weight: weight, Key: key, Text: key[:]}, now)
	}
}

func TestRecorder_ListsEveryKeyAboveOnePercentOfMillionKeys(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	const lightKeyCount, heavyKeyCount = 1_000_000, 20
	const heavyRequestCount = 12_700 // 1.01%
	requests := make([]int32, 0, lightKeyCount+heavyKeyCount*heavyRequestCount)
	for i := range int32(lightKeyCount) {
		requests = append(requests, heavyKeyCount+i)
	}
	for i := range int32(heavyKeyCount * heavyRequestCount) {
		requests = append(requests, i%heavyKeyCount)
	}
	shuffled := slices.Clone(requests)
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	heavyFirst := slices.Concat(requests[lightKeyCount:], requests[:lightKeyCount])

	for _, test := range []struct {
		name              string
		requests          []int32
		requestsPerSecond int64
	}{
		{"shuffled", shuffled, 200_000}, {"heavy keys first", heavyFirst, 2_000_000}, {"heavy keys last", requests, 2_000_000},
	} {
		t.Run(test.name, func(t *testing.T) {
			heapBefore := heaptest.MeasureLiveHeap()
			r := new(Recorder)
			now := generationDuration.Microseconds() - 500_000 // both generations are used
			for i, keyNumber := range test.requests {
				recordRefusal(r, int(keyNumber), now+int64(i)*1e6/test.requestsPerSecond)
			}
			if growth := heaptest.MeasureLiveHeap() - heapBefore; growth > 1<<20 {
				t.Errorf("the heap grew by %d bytes, expected at most 1 MiB", growth)
			}
			busiest, refused := r.GetTopKeys(now + 10e6)
			assertHeavyKeys(t, busiest, heavyKeyCount, heavyRequestCount)
			assertHeavyKeys(t, refused, heavyKeyCount, heavyRequestCount)
			if total := int64(len(test.requests)); busiest.Total < total*9/10 || busiest.Total > total*11/10 {
				t.Errorf("Total = %d, expected about %d", busiest.Total, total)
			}
		})
	}
}

// assertHeavyKeys checks that list is exactly the keys below keyCount.
func assertHeavyKeys(t *testing.T, list KeyList, keyCount int, expectedCount int64) {
	t.Helper()
	if len(list.Keys) != keyCount {
		t.Errorf("%d keys are listed, expected %d", len(list.Keys), keyCount)
	}
	for _, key := range list.Keys {
		number := binary.LittleEndian.Uint64(key.Key[:])
		if number >= uint64(keyCount) || key.Text != string(key.Key[:]) || key.Count > 2*expectedCount {
			t.Errorf("key %d is listed with the count %d, expected only keys below %d with about %d", number, key.Count, keyCount, expectedCount)
		}
	}
}

func TestSketch_BoundsErrorOfEveryKey(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	zipf := rand.NewZipf(random, 1.05, 1, 1_000_000)
	var s sketch
	exactCounts := map[backends.Key]int64{}
	for range 100_000 {
		key, weight := newKey(int(zipf.Uint64())), 1+random.Int64N(8)
		s.addWeight(key, nil, weight)
		exactCounts[key] += weight
	}
	for key, exact := range exactCounts {
		var count int64
		if index, ok := s.indexes[key]; ok {
			count = s.getOwnCount(&s.entries[index])
		}
		if count > exact || exact-count > s.total/sketchCapacity {
			t.Fatalf("count = %d, expected at most %d below %d", count, s.total/sketchCapacity, exact)
		}
	}
	if len(s.entries) != sketchCapacity || len(s.indexes) != sketchCapacity {
		t.Errorf("%d entries and %d indexes, expected %d", len(s.entries), len(s.indexes), sketchCapacity)
	}
}

func TestRecorder_IsExactAgainAfterBurst(t *testing.T) {
	r := new(Recorder)
	for range 100_000 {
		recordRefusal(r, 1, 0)
	}
	now := BucketDuration.Microseconds()
	for range samplesPerLevel {
		recordRefusal(r, 2, now)
	}
	if rates := r.GetRates(now); rates.Refused[bucketCount-1] != samplesPerLevel {
		t.Errorf("count = %d, expected exactly %d", rates.Refused[bucketCount-1], samplesPerLevel)
	}
}
