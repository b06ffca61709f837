package minheap

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestHeap_PopsInPriorityOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var heap Heap[int64]
	var expected []int64
	for sequence := range int64(10_000) {
		if heap.Len() == 0 || random.IntN(5) < 3 {
			priority := Priority{Time: random.Int64N(50), Sequence: sequence}
			value := priority.Time<<32 | sequence
			heap.Push(priority, value)
			index, _ := slices.BinarySearch(expected, value)
			expected = slices.Insert(expected, index, value)
			continue
		}
		peeked, popped := heap.Peek(), heap.Pop()
		if peeked != expected[0] || popped != expected[0] {
			t.Fatalf("Peek = %x, Pop = %x, expected %x", peeked, popped, expected[0])
		}
		expected = expected[1:]
	}
}
