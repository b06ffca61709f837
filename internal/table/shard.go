package table

import (
	"iter"
	"math/bits"
	"slices"
	"sync"
)

// A Shard is an open-addressed array with linear probing. The caller of each
// method must hold its lock.
type Shard[V any] struct {
	// The first cache line holds all that a lookup reads.
	sync.Mutex
	slots       []Entry[V]
	entryCount  int32
	insertCount uint16 // wraps; the logical clock of Entry.lastUse
	sweptAt     int64
	table       *Table[V]
	salt        uint64 // a copy of table.salt

	byteCount int64
	// extendedCapacity, if not 0, replaces table.shardCapacity. See evictEntries.
	extendedCapacity int
	// isDense is set while the table is near its byte limit. See resizeSlots.
	isDense bool
	_       [cacheLineSize - 17]byte
}

// An Entry's address is valid until the next Insert or Delete on its shard, or
// until the shard is unlocked.
type Entry[V any] struct {
	id         uint64 // 0 in an empty slot
	Expiry     Expiry
	heapBytes  uint32
	policyHash uint16
	lastUse    uint16
	Value      V
}

// GetSweepTime returns when the shard last deleted expired entries. A caller
// that read the clock before locking must not use an earlier time.
func (s *Shard[V]) GetSweepTime() int64 { return s.sweptAt }

func (s *Shard[V]) getInitialIndex(id uint64) int {
	index, _ := bits.Mul64(bits.ReverseBytes64(id)*s.salt, uint64(len(s.slots)))
	return int(index)
}

func (s *Shard[V]) getNextIndex(index int) int {
	if index+1 == len(s.slots) {
		return 0
	}
	return index + 1
}

// findSlot returns the index of id's slot, or of the empty slot that ends its
// probe sequence.
func (s *Shard[V]) findSlot(id uint64) int {
	i := s.getInitialIndex(id)
	for s.slots[i].id != id && s.slots[i].id != 0 {
		i = s.getNextIndex(i)
	}
	return i
}

// Find returns the entry of id and marks it as recently used, or returns nil.
func (s *Shard[V]) Find(id uint64) *Entry[V] {
	if s.entryCount == 0 {
		return nil
	}
	entry := &s.slots[s.findSlot(id|1)]
	if entry.id == 0 {
		return nil
	}
	entry.lastUse = s.insertCount
	return entry
}

// Insert adds an entry for id, which must not have one. It always succeeds, and
// may delete other entries. policyHash is [backends.Counter.GetPolicyHash].
func (s *Shard[V]) Insert(id uint64, policyHash uint16, now int64) *Entry[V] {
	if s.isFull() || int(s.entryCount) >= s.getMaxLoad() || now >= s.sweptAt+sweepInterval {
		s.sweepAndResize(policyHash, now)
	}
	s.insertCount++
	s.entryCount++
	s.table.entryCount.Add(1)
	entry := &s.slots[s.findSlot(id|1)]
	entry.id, entry.policyHash, entry.lastUse = id|1, policyHash, s.insertCount
	return entry
}

// Delete removes the entry of id, which must have one.
func (s *Shard[V]) Delete(id uint64) {
	s.addBytes(-s.deleteSlot(s.findSlot(id | 1)))
	s.table.entryCount.Add(-1)
}

// All yields every entry. The loop must not call Insert or Delete.
func (s *Shard[V]) All() iter.Seq[*Entry[V]] {
	return func(yield func(*Entry[V]) bool) {
		for i := range s.slots {
			if s.slots[i].id != 0 && !yield(&s.slots[i]) {
				return
			}
		}
	}
}

// deleteFunc calls shouldDelete once for each entry, and deletes those for
// which it returns true.
func (s *Shard[V]) deleteFunc(shouldDelete func(*Entry[V]) bool) {
	previousCount, freedBytes := s.entryCount, int64(0)
	// A deletion moves only the entries between it and the next empty slot. In a
	// backward scan from an empty slot, those have already been visited.
	i := slices.IndexFunc(s.slots, func(entry Entry[V]) bool { return entry.id == 0 })
	for range s.slots {
		if i == 0 {
			i = len(s.slots)
		}
		i--
		if s.slots[i].id != 0 && shouldDelete(&s.slots[i]) {
			freedBytes += s.deleteSlot(i)
		}
	}
	s.table.entryCount.Add(int64(s.entryCount - previousCount))
	s.addBytes(-freedBytes)
}

// deleteSlot empties a slot by backward-shift deletion. The caller updates the
// table's counts.
func (s *Shard[V]) deleteSlot(emptyIndex int) (freedBytes int64) {
	freedBytes = int64(s.slots[emptyIndex].heapBytes)
	for i := s.getNextIndex(emptyIndex); s.slots[i].id != 0; i = s.getNextIndex(i) {
		if s.getProbeDistance(s.getInitialIndex(s.slots[i].id), i) >= s.getProbeDistance(emptyIndex, i) {
			s.slots[emptyIndex], emptyIndex = s.slots[i], i
		}
	}
	s.slots[emptyIndex] = Entry[V]{}
	s.entryCount--
	return freedBytes
}

func (s *Shard[V]) getProbeDistance(fromIndex, toIndex int) int {
	if toIndex < fromIndex {
		toIndex += len(s.slots)
	}
	return toIndex - fromIndex
}
