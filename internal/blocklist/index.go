package blocklist

import (
	"iter"
	"slices"
	"sync/atomic"
)

const bucketCount = 1024

// An Entry is one block.
type Entry struct {
	ID ID
	// ExpiresAt is in Unix microseconds, on the backend's clock.
	ExpiresAt int64
	// Label is the label that was passed to [List.Block] in this process, or "".
	Label string

	slotIndex int
}

// An index is a hash table with lock-free reads, and one writer at a time. It
// has an entry for each slot, so concurrent Block calls can repeat an ID.
type index struct {
	buckets    [bucketCount]atomic.Pointer[[]Entry] // copied on write
	entryCount int
}

func (x *index) getBucket(id ID) *atomic.Pointer[[]Entry] { return &x.buckets[id[0]%bucketCount] }

func loadEntries(bucket *atomic.Pointer[[]Entry]) []Entry {
	if entries := bucket.Load(); entries != nil {
		return *entries
	}
	return nil
}

// findExpiry returns the latest expiry of id, or 0.
func (x *index) findExpiry(id ID) (expiresAt int64) {
	entries := loadEntries(x.getBucket(id))
	for i := range entries {
		if entries[i].ID == id {
			expiresAt = max(expiresAt, entries[i].ExpiresAt)
		}
	}
	return expiresAt
}

func (x *index) findEntries(id ID) []Entry {
	return slices.DeleteFunc(slices.Clone(loadEntries(x.getBucket(id))), func(e Entry) bool { return e.ID != id })
}

func (x *index) addEntry(entry Entry) {
	bucket := x.getBucket(entry.ID)
	bucket.Store(new(append(slices.Clip(loadEntries(bucket)), entry)))
	x.entryCount++
}

func (x *index) deleteFromBucket(bucket *atomic.Pointer[[]Entry], shouldDelete func(Entry) bool) {
	entries := loadEntries(bucket)
	if slices.ContainsFunc(entries, shouldDelete) {
		kept := slices.DeleteFunc(slices.Clone(entries), shouldDelete)
		bucket.Store(&kept)
		x.entryCount -= len(entries) - len(kept)
	}
}

// deleteEntry ignores the Label of entry.
func (x *index) deleteEntry(entry Entry) { x.deleteFromBucket(x.getBucket(entry.ID), entry.isSame) }

func (e Entry) isSame(other Entry) bool {
	return e.ID == other.ID && e.ExpiresAt == other.ExpiresAt && e.slotIndex == other.slotIndex
}

func (x *index) deleteExpired(now int64) {
	for i := range x.buckets {
		x.deleteFromBucket(&x.buckets[i], func(e Entry) bool { return e.ExpiresAt <= now })
	}
}

// iterateDistinct yields the entry with the latest expiry of each ID.
func (x *index) iterateDistinct() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for i := range x.buckets {
			entries := loadEntries(&x.buckets[i])
			for j, entry := range entries {
				isLater := func(other Entry) bool { return other.ID == entry.ID && other.ExpiresAt > entry.ExpiresAt }
				isEqual := func(other Entry) bool { return other.ID == entry.ID && other.ExpiresAt == entry.ExpiresAt }
				if !slices.ContainsFunc(entries, isLater) && !slices.ContainsFunc(entries[:j], isEqual) && !yield(entry) {
					return
				}
			}
		}
	}
}
