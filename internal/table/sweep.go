package table

import (
	"slices"
	"sync"
)

const (
	sweepInterval      = 60e6 // microseconds
	minSlotCount       = 8
	maxSparseSlotCount = 256
	maxAge             = 1 << 15 // half the range of Entry.lastUse
)

var selectorPool = sync.Pool{New: func() any { return new(EvictionSelector) }}

// isFull is false for a shard below its own capacity: the table's count may
// include expired entries that other shards have not swept yet.
func (s *Shard[V]) isFull() bool {
	t := s.table
	return int(s.entryCount) >= t.shardCapacity && int(s.entryCount) >= s.extendedCapacity && t.Len() >= t.config.MaxEntries
}

// getMaxSlotCount returns the array length of a shard in a full table.
func (s *Shard[V]) getMaxSlotCount() int {
	return s.table.shardCapacity + s.table.shardCapacity*3/10 + 2
}

// getMaxLoad returns how many entries the array may hold. A small array is
// sparse for speed, and a larger one is denser to save memory.
func (s *Shard[V]) getMaxLoad() int {
	switch slotCount := len(s.slots); {
	case s.isDense || slotCount >= s.getMaxSlotCount():
		return slotCount - slotCount/8 - 1
	case slotCount > maxSparseSlotCount:
		return slotCount - slotCount/4
	default:
		return slotCount / 2
	}
}

// sweepAndResize prepares the shard for an insertion by insertingPolicy.
func (s *Shard[V]) sweepAndResize(insertingPolicy uint16, now int64) {
	previousCount := s.entryCount
	s.deleteExpired(now)
	if s.entryCount == previousCount && s.isFull() {
		s.evictEntries(insertingPolicy)
	}
	s.isDense = s.isDense && s.table.GetByteCount() > s.table.config.MaxBytes/2
	s.resizeSlots()
}

func (s *Shard[V]) deleteExpired(now int64) {
	// Entries expire on whole seconds.
	isNewSecond := now/1e6 != s.sweptAt/1e6
	s.sweptAt = now
	if !isNewSecond {
		return
	}
	s.deleteFunc(func(entry *Entry[V]) bool {
		s.clampAge(entry)
		return entry.Expiry.IsExpired(now)
	})
	if int(s.entryCount) < s.table.shardCapacity {
		s.extendedCapacity = 0
	}
}

// clampAge keeps an idle entry from appearing recently used when insertCount wraps.
func (s *Shard[V]) clampAge(entry *Entry[V]) {
	if s.insertCount-entry.lastUse > maxAge {
		entry.lastUse = s.insertCount - maxAge
	}
}

// evictEntries evicts one batch for an insertion by insertingPolicy. The shard
// extends its capacity once before it evicts exhausted entries, so that they do
// not compete with the recently used entries that the selector protects.
func (s *Shard[V]) evictEntries(insertingPolicy uint16) {
	selector := selectorPool.Get().(*EvictionSelector)
	defer selectorPool.Put(selector)
	s.loadCandidates(selector, anyPolicy)
	exhausted := selector.SelectVictims(insertingPolicy)
	if reserve := ComputeReserve(int(s.entryCount)); exhausted && s.extendedCapacity == 0 && reserve > 0 {
		s.extendedCapacity = int(s.entryCount) + reserve
		return
	}
	for id := range selector.Victims() {
		s.Delete(id)
	}
}

// anyPolicy is not the hash of a policy, and matches all of them.
const anyPolicy = 0

// loadCandidates sets the candidates of selector to the entries of policy.
func (s *Shard[V]) loadCandidates(selector *EvictionSelector, policy uint16) {
	selector.Reset()
	for entry := range s.All() {
		if policy != anyPolicy && entry.policyHash != policy {
			continue
		}
		s.clampAge(entry)
		selector.AddCandidate(Candidate{
			Handle:      entry.id,
			Age:         uint32(s.insertCount - entry.lastUse),
			ExpiresAt:   entry.Expiry.ExpiresAt,
			PolicyHash:  entry.policyHash,
			UsageBucket: ComputeUsageBucket(s.table.config.GetUsage(&entry.Value)),
			Exhausted:   entry.Expiry.IsExhausted(s.sweptAt),
		})
	}
}

// resizeSlots leaves enough free slots to amortize the next sweep.
func (s *Shard[V]) resizeSlots() {
	entryCount := int(s.entryCount)
	// An array at its maximum load doubles, unless the shard is dense.
	slotCount, shrinkThreshold := max(minSlotCount, entryCount*4), len(s.slots)/2
	switch {
	case s.isDense:
		slotCount, shrinkThreshold = entryCount+entryCount/3+minSlotCount, len(s.slots)-len(s.slots)/4
	case entryCount > maxSparseSlotCount/2:
		slotCount = entryCount * 8 / 3
	}
	if slotCount > s.getMaxSlotCount() {
		slotCount = max(s.getMaxSlotCount(), entryCount+entryCount/4+3)
	}
	mustGrow := entryCount+entryCount/16 >= s.getMaxLoad() && slotCount > len(s.slots)
	if !mustGrow && slotCount >= shrinkThreshold {
		return
	}
	previous := s.slots
	// Grow rounds the capacity up to the allocation's size, so the count is exact.
	s.slots = slices.Grow([]Entry[V](nil), slotCount)[:slotCount]
	s.addBytes(int64(cap(s.slots)-cap(previous)) * s.table.entryBytes)
	for i := range previous {
		if previous[i].id != 0 {
			s.slots[s.findSlot(previous[i].id)] = previous[i]
		}
	}
}
