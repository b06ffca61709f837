package blocklist

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

const (
	// pagesPerCall bounds the time for which one read occupies the backend.
	pagesPerCall = 4
	opsPerPage   = 2 + slotsPerPage*wordCount
)

// A replica is the last known state of the stored list. It keeps the index of its
// List equal to that, plus the blocks that the backend has lost. The
// semaphore of the List guards the fields from version on.
type replica struct {
	list    *List
	backend backends.Backend
	timeout time.Duration
	clock   clock.Clock
	// skew is how far the backend's clock is ahead of this instance's.
	skew atomic.Int64
	// publishedVersion is version as of the last release of the semaphore.
	publishedVersion atomic.Pointer[version]

	version version
	pages   [pageCount]*page // nil for one that has never been used
	// lost holds the blocks that left their slots without being lifted, without labels.
	lost map[Entry]bool
}

type page struct {
	version, lifts version
	slots          [slotsPerPage]slot
	// fullUntil caches the time before which no slot is free, or is 0.
	fullUntil int64
}

func (r *replica) getPage(pageIndex int) *page {
	if r.pages[pageIndex] == nil {
		r.pages[pageIndex] = new(page)
	}
	return r.pages[pageIndex]
}

func (r *replica) getBackendTime() int64 { return r.clock.Now() + r.skew.Load() }

// updateSkew makes the least change that agrees with a reading of the backend's
// clock, so that latency does not move the end of a block.
func (r *replica) updateSkew(backendTime, sentAt int64) {
	r.skew.Store(min(max(r.skew.Load(), backendTime-r.clock.Now()), backendTime-sentAt))
}

func (r *replica) executeOps(ctx context.Context, ops []backends.Op) error {
	sentAt := r.clock.Now()
	err := r.backend.Apply(ctx, time.Now().Add(r.timeout), ops)
	if err == nil {
		r.updateSkew(ops[0].Result.Now, sentAt)
	}
	return err
}

func (r *replica) readVersion(ctx context.Context) (version, error) {
	ops := []backends.Op{newReadOp(rootCounter)}
	err := r.executeOps(ctx, ops)
	return decodeVersion(&ops[0]), err
}

// synchronize reads the pages that have changed.
func (r *replica) synchronize(ctx context.Context) error {
	rootVersion, err := r.readVersion(ctx)
	if err != nil || rootVersion == r.version {
		return err
	}
	ops := make([]backends.Op, pageCount)
	for i := range ops {
		ops[i] = newReadOp(getPageCounters()[i].version)
	}
	if err := r.executeOps(ctx, ops); err != nil {
		return err
	}
	var changedIndexes []int
	for i, page := range r.pages {
		stored := decodeVersion(&ops[i])
		if page == nil && stored != (version{}) || page != nil && stored != page.version {
			changedIndexes = append(changedIndexes, i)
		}
	}
	for pageIndexes := range slices.Chunk(changedIndexes, pagesPerCall) {
		if err := r.readPages(ctx, pageIndexes...); err != nil {
			return err
		}
	}
	r.version = rootVersion
	return nil
}

func (r *replica) readPages(ctx context.Context, pageIndexes ...int) error {
	ops := make([]backends.Op, 0, len(pageIndexes)*opsPerPage)
	for _, pageIndex := range pageIndexes {
		counters := &getPageCounters()[pageIndex]
		ops = append(ops, newReadOp(counters.version), newReadOp(counters.lifts))
		for _, words := range counters.getWords() {
			ops = append(ops, newReadOp(words[0]), newReadOp(words[1]))
		}
	}
	if err := r.executeOps(ctx, ops); err != nil {
		return err
	}
	for i, pageIndex := range pageIndexes {
		r.updatePage(pageIndex, ops[i*opsPerPage:][:opsPerPage])
	}
	return nil
}

func (r *replica) updatePage(pageIndex int, ops []backends.Op) {
	page := r.getPage(pageIndex)
	lifts := decodeVersion(&ops[1])
	hasNewLifts := lifts.isAfter(page.lifts)
	page.version = decodeVersion(&ops[0])
	page.lifts = lifts

	// Additions come first, so that a replaced block has no gap.
	var missing []Entry
	for i := range slotsPerPage {
		previous, hasPrevious := r.setSlot(pageIndex*slotsPerPage+i, decodeSlot(ops[2+i*wordCount:]), "")
		if hasPrevious {
			missing = append(missing, previous)
		}
	}
	for _, entry := range missing {
		if hasNewLifts || entry.ExpiresAt <= ops[0].Result.Now {
			r.list.index.Load().deleteEntry(entry)
		} else {
			r.lost[entry] = true
		}
	}
}

// setSlot records the content of a slot, and adds its block to the index. It
// returns the block that the slot no longer holds, which stays in the index.
func (r *replica) setSlot(slotIndex int, content slot, label string) (previous Entry, hasPrevious bool) {
	page := r.getPage(slotIndex / slotsPerPage)
	known := page.slots[slotIndex%slotsPerPage]
	if known == content {
		return Entry{}, false
	}
	page.slots[slotIndex%slotsPerPage] = content
	page.fullUntil = 0
	if content.isValid {
		r.addStoredEntry(Entry{ID: content.id, ExpiresAt: content.expiresAt, Label: label, slotIndex: slotIndex})
	}
	return Entry{ID: known.id, ExpiresAt: known.expiresAt, slotIndex: slotIndex}, known.isValid
}

// addStoredEntry adds added to the index, in place of the lost blocks of its ID.
func (r *replica) addStoredEntry(added Entry) {
	known := r.list.findEntries(added.ID)
	added.Label = cmp.Or(added.Label, r.list.FindLabel(added.ID))
	if !slices.ContainsFunc(known, added.isSame) {
		r.list.addEntry(added)
	}
	for _, entry := range known {
		wasLost := r.deleteLostEntry(entry)
		if wasLost && !entry.isSame(added) {
			r.list.index.Load().deleteEntry(entry)
		}
	}
}

func (r *replica) deleteLostEntry(entry Entry) (wasLost bool) {
	entry.Label = ""
	wasLost = r.lost[entry]
	delete(r.lost, entry)
	return wasLost
}
