package accesslog

import "github.com/ratelimit/ratelimit/internal/minheap"

// maxMeanLineBytes bounds the memory of a sortBuffer whose lines are very long.
const maxMeanLineBytes = 2048

// A record is an Entry with the length of the line that its strings reference.
type record struct {
	Entry
	lineBytes int
}

// A sortBuffer is a stable sort over a sliding window of lines. Bounding it by
// count instead of by time keeps its memory independent of the request rate,
// and keeps one timestamp far in the future from flushing it.
//
// Consecutive records with one timestamp form a run, which is one heap element.
type sortBuffer struct {
	maxLines             int
	lineCount, byteCount int
	pushCount            int64

	runs     minheap.Heap[*node] // the first node of each run
	lastNode *node               // the end of the newest run, or nil once that is popped
	freeList *node
}

type node struct {
	record
	next *node
}

func (b *sortBuffer) isFull() bool {
	return b.lineCount > b.maxLines || b.byteCount/maxMeanLineBytes > b.maxLines
}

func (b *sortBuffer) isEmpty() bool { return b.lineCount == 0 }

func (b *sortBuffer) pushRecord(r *record) {
	pushed := b.freeList
	if pushed == nil {
		pushed = new(node)
	}
	b.freeList = pushed.next
	pushed.record, pushed.next = *r, nil

	b.lineCount++
	b.byteCount += r.lineBytes
	b.pushCount++
	if b.lastNode != nil && b.lastNode.UnixMicros == r.UnixMicros {
		b.lastNode.next = pushed
	} else {
		b.runs.Push(minheap.Priority{Time: r.UnixMicros, Sequence: b.pushCount}, pushed)
	}
	b.lastNode = pushed
}

// popEarliest moves the earliest entry to entry.
func (b *sortBuffer) popEarliest(entry *Entry) {
	earliest := b.runs.Peek()
	if earliest.next != nil {
		b.runs.ReplaceValue(earliest.next)
	} else {
		b.runs.Pop()
	}
	if earliest == b.lastNode {
		b.lastNode = nil
	}
	*entry = earliest.Entry
	b.lineCount--
	b.byteCount -= earliest.lineBytes
	*earliest = node{next: b.freeList}
	b.freeList = earliest
}
