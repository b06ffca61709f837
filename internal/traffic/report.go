package traffic

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	// A list has its first minListLength keys, and every other key with at least
	// 1/listedShareDivisor of the total. That leaves a key with 1% a margin for the
	// errors of the sketch and of sampling.
	minListLength      = 10
	listedShareDivisor = 200
)

// Rates holds the decision counts of consecutive buckets, oldest first. The last
// bucket is still in progress.
type Rates struct{ Allowed, Refused [bucketCount]int64 }

// GetRates returns the counts up to now, in Unix microseconds.
func (r *Recorder) GetRates(now int64) (rates Rates) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.history == nil {
		return rates
	}
	firstNumber := computeNumber(now, BucketDuration) - bucketCount + 1
	for _, b := range r.history.buckets {
		if i := b.number - firstNumber; i >= 0 && i < bucketCount {
			rates.Allowed[i] = b.counts[Allowed]
			rates.Refused[i] = b.counts[Refused]
		}
	}
	return rates
}

// A KeyCount is the recent requests or refusals of one key.
type KeyCount struct {
	Key backends.Key
	// Text is the result of [TruncateKey].
	Text string
	// Count omits what the key received before it last entered the sketch.
	Count int64
}

// A KeyList holds the keys with the highest counts, in descending order.
type KeyList struct {
	Keys []KeyCount
	// Total is the count of all keys.
	Total int64
}

// GetTopKeys returns the keys with the most requests, and with the most refusals.
func (r *Recorder) GetTopKeys(now int64) (busiest, refused KeyList) {
	busiest = r.collectKeys(now, func(g *generation) *sketch { return &g.busiest })
	refused = r.collectKeys(now, func(g *generation) *sketch { return &g.refused })
	busiest.keepTopKeys()
	refused.keepTopKeys()
	return busiest, refused
}

// collectKeys merges the sketches of the generations that have not expired.
func (r *Recorder) collectKeys(now int64, selectSketch func(*generation) *sketch) (list KeyList) {
	// Samples wait for the lock, so the entries are only copied under it.
	r.mu.Lock()
	for i := 0; r.history != nil && i < len(r.history.generations); i++ {
		g := &r.history.generations[i]
		if g.number < computeNumber(now, generationDuration)-1 {
			continue
		}
		s := selectSketch(g)
		list.Total += s.total
		for j := range s.entries {
			entry := &s.entries[j]
			list.Keys = append(list.Keys, KeyCount{entry.key, string(entry.text), s.getOwnCount(entry)})
		}
	}
	r.mu.Unlock()

	merged := map[backends.Key]KeyCount{}
	for _, key := range list.Keys {
		key.Count += merged[key.Key].Count
		merged[key.Key] = key
	}
	list.Keys = slices.Collect(maps.Values(merged))
	return list
}

func (list *KeyList) keepTopKeys() {
	slices.SortFunc(list.Keys, func(a, b KeyCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), bytes.Compare(a.Key[:], b.Key[:]))
	})
	length := min(minListLength, len(list.Keys))
	for length < len(list.Keys) && list.Keys[length].Count*listedShareDivisor >= list.Total {
		length++
	}
	list.Keys = list.Keys[:length]
}

// FindKeys returns the keys in any sketch that isMatch selects, without their
// counts. A key can occur more than once.
func (r *Recorder) FindKeys(isMatch func(*backends.Key) bool) (keys []KeyCount) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := 0; r.history != nil && i < len(r.history.generations); i++ {
		g := &r.history.generations[i]
		for _, entries := range [...][]sketchEntry{g.busiest.entries, g.refused.entries} {
			for j := range entries {
				if entry := &entries[j]; isMatch(&entry.key) {
					keys = append(keys, KeyCount{Key: entry.key, Text: string(entry.text)})
				}
			}
		}
	}
	return keys
}
