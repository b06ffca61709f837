package blocklist

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

const (
	maxStoreAttempts = 32
	// entriesPerCall bounds the time for which one write occupies the backend.
	entriesPerCall = 64
)

// storeEntries writes each of entries to a free slot. It prefers the slot that an
// entry names, so that the instances which restore one block write it once.
func (r *replica) storeEntries(ctx context.Context, entries []Entry) error {
	for attempt := range maxStoreAttempts {
		if err := r.assignSlots(entries, attempt*slotsPerPage/4); err != nil {
			return err
		}
		if err := r.writeSlots(ctx, entries); err != nil {
			return err
		}
		now := r.getBackendTime()
		entries = slices.DeleteFunc(entries, func(e Entry) bool { return r.isStored(e) || e.ExpiresAt <= now })
		if len(entries) == 0 {
			return nil
		}
		if err := r.synchronize(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("other instances took the selected slot of the block list %d times", maxStoreAttempts)
}

func (r *replica) getSlot(slotIndex int) slot {
	if page := r.pages[slotIndex/slotsPerPage]; page != nil {
		return page.slots[slotIndex%slotsPerPage]
	}
	return slot{}
}

func (r *replica) isStored(entry Entry) bool {
	return r.getSlot(entry.slotIndex) == slot{entry.ID, entry.ExpiresAt, true}
}

// assignSlots gives entries distinct slots that are known to be free. It selects
// at random among extraCount more than it needs, to avoid the choice of other instances.
func (r *replica) assignSlots(entries []Entry, extraCount int) error {
	now := r.getBackendTime()
	isAssigned := map[int]bool{}
	var unassigned []*Entry
	for i := range entries {
		entry := &entries[i]
		if isAssigned[entry.slotIndex] || r.getSlot(entry.slotIndex).expiresAt > now {
			unassigned = append(unassigned, entry)
		}
		isAssigned[entry.slotIndex] = true
	}
	free := r.findFreeSlots(len(entries)+extraCount, now)
	free = slices.DeleteFunc(free, func(slotIndex int) bool { return isAssigned[slotIndex] })
	if len(free) < len(unassigned) {
		return ErrFull
	}
	rand.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	for i, entry := range unassigned {
		entry.slotIndex = free[i]
	}
	return nil
}

// findFreeSlots returns the lowest free slots, up to maxCount, so that a short
// list has few pages to read.
func (r *replica) findFreeSlots(maxCount int, now int64) (slotIndexes []int) {
	for pageIndex, page := range r.pages {
		if page != nil && page.fullUntil > now {
			continue
		}
		earliestExpiry := now + maxWindow.Microseconds()
		for slotIndex := pageIndex * slotsPerPage; slotIndex < (pageIndex+1)*slotsPerPage; slotIndex++ {
			expiresAt := r.getSlot(slotIndex).expiresAt
			earliestExpiry = min(earliestExpiry, expiresAt)
			if expiresAt <= now {
				slotIndexes = append(slotIndexes, slotIndex)
			}
			if len(slotIndexes) == maxCount {
				return slotIndexes
			}
		}
		if page != nil {
			page.fullUntil = earliestExpiry
		}
	}
	return slotIndexes
}

// writeSlots tries to store each entry, and records what its slot holds afterwards.
func (r *replica) writeSlots(ctx context.Context, entries []Entry) error {
	var ops []backends.Op
	var pageIndexes []int
	for i, entry := range entries {
		ops = appendSlotWrites(ops, algorithms.Take, entry, i+1)
		pageIndexes = append(pageIndexes, entry.slotIndex/slotsPerPage)
	}
	slices.Sort(pageIndexes)
	if err := r.executeChange(ctx, ops, slices.Compact(pageIndexes)); err != nil {
		return err
	}
	for i, entry := range entries {
		content := decodeSlot(ops[i*wordCount:])
		label := ""
		if content.id == entry.ID {
			label = entry.Label
		}
		expired, hasExpired := r.setSlot(entry.slotIndex, content, label)
		if hasExpired {
			r.list.index.Load().deleteEntry(expired)
		}
	}
	return nil
}

// executeChange executes ops together with the increments that announce them.
func (r *replica) executeChange(ctx context.Context, ops []backends.Op, pageIndexes []int) error {
	all := slices.Clone(ops)
	for _, pageIndex := range pageIndexes {
		all = append(all, newIncrementOp(getPageCounters()[pageIndex].version))
	}
	all = append(all, newIncrementOp(rootCounter))
	if err := r.executeOps(ctx, all); err != nil {
		return err
	}
	copy(ops, all)
	for i, pageIndex := range pageIndexes {
		r.getPage(pageIndex).version.adoptIncrement(&all[len(ops)+i])
	}
	r.version.adoptIncrement(&all[len(all)-1])
	return nil
}

// clearSlot lifts the stored block of entry. The caller deletes it from the index.
func (r *replica) clearSlot(ctx context.Context, entry Entry) error {
	pageIndex := entry.slotIndex / slotsPerPage
	var ops []backends.Op
	isStored := r.isStored(entry)
	if isStored {
		ops = appendSlotWrites(ops, algorithms.Refund, entry, 0)
	}
	ops = append(ops, newIncrementOp(getPageCounters()[pageIndex].lifts))
	if err := r.executeChange(ctx, ops, []int{pageIndex}); err != nil {
		return err
	}
	r.getPage(pageIndex).lifts.adoptIncrement(&ops[len(ops)-1])
	r.deleteLostEntry(entry)
	if isStored {
		r.setSlot(entry.slotIndex, decodeSlot(ops), "")
	}
	return nil
}

// restoreLostData stores the lost blocks again, and any version that was lost
// without its blocks.
func (r *replica) restoreLostData(ctx context.Context) error {
	now := r.getBackendTime()
	maps.DeleteFunc(r.lost, func(e Entry, _ bool) bool { return e.ExpiresAt <= now })
	lost := slices.SortedFunc(maps.Keys(r.lost), func(a, b Entry) int { return a.slotIndex - b.slotIndex })
	for entries := range slices.Chunk(lost, entriesPerCall) {
		// Another instance may have restored some since.
		entries = slices.DeleteFunc(entries, func(e Entry) bool { return !r.lost[e] })
		if len(entries) == 0 {
			continue
		}
		if err := r.storeEntries(ctx, entries); err != nil {
			return err
		}
	}

	var unannounced []int
	for i, page := range r.pages {
		if page != nil && (page.version == version{} || r.version == version{}) && page.hasBlocks(now) {
			unannounced = append(unannounced, i)
		}
	}
	if len(unannounced) == 0 {
		return nil
	}
	return r.executeChange(ctx, nil, unannounced)
}

func (p *page) hasBlocks(now int64) bool {
	return slices.ContainsFunc(p.slots[:], func(s slot) bool { return s.isValid && s.expiresAt > now })
}
