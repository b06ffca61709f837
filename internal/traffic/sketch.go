package traffic

import "github.com/ratelimit/ratelimit/backends"

// sketchCapacity bounds the error of a count at 1/sketchCapacity of the total.
const sketchCapacity = 1024

// A sketch is the weighted Space-Saving algorithm (Metwally, Agrawal and El Abbadi,
// 2005). It holds every key with more than 1/sketchCapacity of the total weight.
// The zero sketch is empty.
type sketch struct {
	total   int64
	entries []sketchEntry
	// heap is a min-heap by count.
	heap    []heapNode
	indexes map[backends.Key]int32 // in entries
}

type sketchEntry struct {
	key  backends.Key
	text []byte
	// inheritedCount is the part of the count that belonged to evicted keys.
	inheritedCount int64
	heapIndex      int32
}

type heapNode struct {
	count      int64
	entryIndex int32
}

// addWeight copies text only if key is not in the sketch.
func (s *sketch) addWeight(key backends.Key, text []byte, weight int64) {
	s.total += weight
	entryIndex, exists := s.indexes[key]
	if !exists {
		entryIndex = s.insertKey(key, text)
	}
	heapIndex := s.entries[entryIndex].heapIndex
	s.heap[heapIndex].count += weight
	s.siftDown(heapIndex)
}

// insertKey adds key with a count of 0, or in place of the key with the lowest count.
func (s *sketch) insertKey(key backends.Key, text []byte) (entryIndex int32) {
	if s.indexes == nil {
		s.indexes = map[backends.Key]int32{}
	}
	if len(s.entries) < sketchCapacity {
		entryIndex = int32(len(s.entries))
		s.entries = append(s.entries, sketchEntry{})
		s.heap = append(s.heap, heapNode{})
		for i := entryIndex; i > 0; i = (i - 1) / 2 {
			s.setNode(i, s.heap[(i-1)/2])
		}
		s.setNode(0, heapNode{entryIndex: entryIndex})
	} else {
		entryIndex = s.heap[0].entryIndex
		delete(s.indexes, s.entries[entryIndex].key)
	}
	entry := &s.entries[entryIndex]
	entry.key = key
	entry.text = append(entry.text[:0], text...)
	entry.inheritedCount = s.heap[0].count
	s.indexes[key] = entryIndex
	return entryIndex
}

func (s *sketch) setNode(heapIndex int32, node heapNode) {
	s.heap[heapIndex] = node
	s.entries[node.entryIndex].heapIndex = heapIndex
}

func (s *sketch) siftDown(heapIndex int32) {
	node := s.heap[heapIndex]
	for {
		child := 2*heapIndex + 1
		if int(child)+1 < len(s.heap) && s.heap[child+1].count < s.heap[child].count {
			child++
		}
		if int(child) >= len(s.heap) || s.heap[child].count >= node.count {
			break
		}
		s.setNode(heapIndex, s.heap[child])
		heapIndex = child
	}
	s.setNode(heapIndex, node)
}

// getOwnCount returns the weight that entry has received since its insertion.
func (s *sketch) getOwnCount(entry *sketchEntry) int64 {
	return s.heap[entry.heapIndex].count - entry.inheritedCount
}
