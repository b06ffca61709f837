// Package minheap is a priority queue that, unlike container/heap, does not
// allocate for each element.
package minheap

// A Priority orders elements by time, and by sequence number within one time.
type Priority struct{ Time, Sequence int64 }

func (p Priority) isBefore(other Priority) bool {
	return p.Time < other.Time || p.Time == other.Time && p.Sequence < other.Sequence
}

// A Heap returns its elements in Priority order. The zero Heap is empty.
type Heap[T any] struct{ nodes []node[T] }

type node[T any] struct {
	priority Priority
	value    T
}

// Len returns the number of elements.
func (h *Heap[T]) Len() int { return len(h.nodes) }

// PeekPriority returns the priority of the first element. h must not be empty.
func (h *Heap[T]) PeekPriority() Priority { return h.nodes[0].priority }

// Peek returns the first element. h must not be empty.
func (h *Heap[T]) Peek() T { return h.nodes[0].value }

// ReplaceValue replaces the first element, and keeps its priority. h must not be empty.
func (h *Heap[T]) ReplaceValue(value T) { h.nodes[0].value = value }

// Push adds an element.
func (h *Heap[T]) Push(priority Priority, value T) {
	h.nodes = append(h.nodes, node[T]{})
	h.siftUp(len(h.nodes)-1, node[T]{priority, value})
}

// Pop removes and returns the first element. h must not be empty.
func (h *Heap[T]) Pop() T {
	value := h.nodes[0].value
	lastIndex := len(h.nodes) - 1
	// The last node usually belongs near the leaves, so first promote the
	// smaller child at each level.
	index := 0
	for child := 1; child < lastIndex; child = 2*index + 1 {
		if child+1 < lastIndex && h.nodes[child+1].priority.isBefore(h.nodes[child].priority) {
			child++
		}
		h.nodes[index] = h.nodes[child]
		index = child
	}
	h.siftUp(index, h.nodes[lastIndex])
	h.nodes[lastIndex] = node[T]{}
	h.nodes = h.nodes[:lastIndex]
	return value
}

// siftUp stores inserted at index, or at the ancestor where it keeps the order.
func (h *Heap[T]) siftUp(index int, inserted node[T]) {
	for index > 0 && inserted.priority.isBefore(h.nodes[(index-1)/2].priority) {
		h.nodes[index] = h.nodes[(index-1)/2]
		index = (index - 1) / 2
	}
	h.nodes[index] = inserted
}
