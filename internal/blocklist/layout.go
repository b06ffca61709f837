package blocklist

import (
	"fmt"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// The stored list is a table of slots, divided into pages. All its counters have
// one key, so a call on any of them is atomic on every backend:
//
//	:blocks/root:version    incremented by every change
//	:blocks/P:version       incremented by every change to page P
//	:blocks/P:lifts         incremented when a block of page P is lifted
//	:blocks/P:S.0 and S.1   the two words of the ID in slot S; they expire with the block
//
// Each page is a policy of its own to a bounded table, which evicts from the
// largest policy, and therefore not from a page.
const (
	slotsPerPage = 64
	// The slots beyond MaxBlocks hold replacements until the replaced block is lifted.
	pageCount = 160

	// A word is stored as wordOffset + word units. That is over half of
	// wordCapacity, so a Take on an occupied slot is refused.
	wordCapacity = 1_000_000_000_000
	wordOffset   = wordCapacity/2 + 1

	maxWindow = 366 * 24 * time.Hour
)

var (
	// listKey is also the key of the instance counts, so on Cluster a heartbeat reads both in one call.
	listKey   = backends.HashKey([]byte("ratelimit:epoch:0"))
	wordLimit = algorithms.FixedWindow(1, maxWindow).FromFirstRequest().WithCapacity(wordCapacity)
	// versionLimit slides, so that a version outlives every block that it covers.
	versionLimit = algorithms.SlidingWindow(1, maxWindow).Slices(1).WithCapacity(wordCapacity)
	rootCounter  = backends.NewCounter(":blocks/root:version", versionLimit)
)

const wordCount = len(ID{})

// pageCounters are created on first use.
type pageCounters struct {
	version, lifts *backends.Counter
	getWords       func() *[slotsPerPage][wordCount]*backends.Counter
}

var getPageCounters = sync.OnceValue(func() *[pageCount]pageCounters {
	pages := new([pageCount]pageCounters)
	for i := range pages {
		prefix := fmt.Sprintf(":blocks/%d:", i)
		pages[i] = pageCounters{
			version:  backends.NewCounter(prefix+"version", versionLimit),
			lifts:    backends.NewCounter(prefix+"lifts", versionLimit),
			getWords: sync.OnceValue(func() *[slotsPerPage][wordCount]*backends.Counter { return newWordCounters(prefix) }),
		}
	}
	return pages
})

func newWordCounters(prefix string) *[slotsPerPage][wordCount]*backends.Counter {
	counters := new([slotsPerPage][wordCount]*backends.Counter)
	for slot := range counters {
		for word := range wordCount {
			counters[slot][word] = backends.NewCounter(fmt.Sprintf("%s%d.%d", prefix, slot, word), wordLimit)
		}
	}
	return counters
}

func newReadOp(counter *backends.Counter) backends.Op {
	return backends.Op{Key: listKey, Counter: counter, Action: algorithms.Check}
}

func newIncrementOp(counter *backends.Counter) backends.Op {
	return backends.Op{Key: listKey, Counter: counter, Action: algorithms.ForceTake, Units: 1}
}

func getWordCounters(slotIndex int) [wordCount]*backends.Counter {
	return getPageCounters()[slotIndex/slotsPerPage].getWords()[slotIndex%slotsPerPage]
}

// appendSlotWrites appends the ops that store entry in its slot if that is empty
// (Take), or that clear the slot if it still holds entry (Refund). The ops of one
// group, unless it is 0, cannot refuse those of another.
func appendSlotWrites(ops []backends.Op, action algorithms.Action, entry Entry, group int) []backends.Op {
	for word, counter := range getWordCounters(entry.slotIndex) {
		ops = append(ops, backends.Op{
			Key: listKey, Counter: counter, DryRunGroup: int32(group),
			Action: action, Units: wordOffset + int64(entry.ID[word]), ChargeResetAt: entry.ExpiresAt,
		})
	}
	return ops
}

// A slot is the last known content of a stored slot. The zero slot is empty.
type slot struct {
	id        ID
	expiresAt int64
	// isValid is false if the slot is empty, or if one of its words was evicted.
	isValid bool
}

// decodeSlot reads the results of the executed ops on the words of one slot.
func decodeSlot(ops []backends.Op) slot {
	decoded := slot{isValid: ops[0].Result.ResetAt == ops[1].Result.ResetAt}
	for word := range wordCount {
		result := &ops[word].Result
		decoded.id[word] = uint64(result.Used - wordOffset)
		decoded.isValid = decoded.isValid && decoded.id[word] <= wordMask
		if result.Used > 0 {
			decoded.expiresAt = max(decoded.expiresAt, result.ResetAt)
		}
	}
	if !decoded.isValid {
		decoded.id = ID{}
	}
	return decoded
}

// A version is the state of a version counter. Its expiry distinguishes equal
// counts from before and after a loss of data. The zero version was never incremented.
type version struct{ count, expiresAt int64 }

func decodeVersion(op *backends.Op) version {
	if op.Result.Used == 0 {
		return version{}
	}
	return version{op.Result.Used, op.Result.ResetAt}
}

func (v version) isAfter(other version) bool {
	return v.expiresAt > other.expiresAt || v.expiresAt == other.expiresAt && v.count > other.count
}

// adoptIncrement sets v to the result of op if no other instance has changed the
// counter. Otherwise v stays out of date, so that the change is read.
func (v *version) adoptIncrement(op *backends.Op) {
	if op.Result.Used == v.count+1 {
		*v = decodeVersion(op)
	}
}
