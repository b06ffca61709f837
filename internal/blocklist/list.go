// Package blocklist holds the keys that an operator has blocked. Requests read a
// copy in this process. With a shared backend, the list itself is stored in
// ordinary counters, and each instance polls its version.
package blocklist

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// MaxBlocks is the number of blocks that a list holds, under all policies.
	MaxBlocks = 10_000
	// MaxDuration is the longest block.
	MaxDuration = 365 * 24 * time.Hour
)

// ErrFull is returned for one block more than MaxBlocks.
var ErrFull = fmt.Errorf("the block list is full (%d blocks): lift a block with Reset, or wait until one expires", MaxBlocks)

// The bits of List.flags.
const (
	hasEntries = 1 << iota
	isStale
)

// A List is a set of blocks. It is safe for concurrent use.
type List struct {
	flags atomic.Uint32
	index atomic.Pointer[index] // nil until the first block
	now   func() int64

	// semaphore admits one writer, and is held during backend calls.
	semaphore chan struct{}
	replica   *replica // nil for a list in memory
	poller    *poller  // nil for a list in memory
	// lastLocalSlot distinguishes the entries of a list in memory.
	lastLocalSlot int
}

// NewInMemory returns a list that is stored nowhere else. now returns Unix microseconds.
func NewInMemory(now func() int64) *List { return &List{now: now, semaphore: make(chan struct{}, 1)} }

// IsActive reports whether the list has blocks, or may have some that are not loaded.
func (l *List) IsActive() bool { return l.flags.Load() != 0 }

// Now returns the time on the backend's clock, without calling a shared backend.
func (l *List) Now() int64 { return l.now() }

// FindBlock returns the time and the expiry of the block of id, if there is one.
func (l *List) FindBlock(id ID) (now, expiresAt int64, isBlocked bool) {
	if x := l.index.Load(); x != nil {
		expiresAt = x.findExpiry(id)
	}
	if expiresAt == 0 {
		return 0, 0, false
	}
	now = l.now()
	return now, expiresAt, expiresAt > now
}

// FindLabel returns the label of the block of id, or "".
func (l *List) FindLabel(id ID) (label string) {
	for _, entry := range l.findEntries(id) {
		label = max(label, entry.Label) // each is the same label, or ""
	}
	return label
}

// GetEntries returns the unexpired blocks, in no particular order.
func (l *List) GetEntries() []Entry {
	x := l.index.Load()
	if x == nil {
		return nil
	}
	now := l.now()
	return slices.DeleteFunc(slices.Collect(x.iterateDistinct()), func(e Entry) bool { return e.ExpiresAt <= now })
}

// runExclusive runs update as the only writer, after it has read the backend's changes.
func (l *List) runExclusive(ctx context.Context, update func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case l.semaphore <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer l.releaseSemaphore()
	if l.replica != nil {
		if err := l.replica.synchronize(ctx); err != nil {
			return err
		}
		// Other instances would take a lift in a page as the cause of its lost blocks.
		_ = l.replica.restoreLostData(ctx) // the blocks stay in the index, and the next call retries
	}
	return update()
}

func (l *List) releaseSemaphore() {
	if x := l.index.Load(); x != nil && x.entryCount == 0 {
		l.flags.And(^uint32(hasEntries))
	}
	if l.replica != nil {
		l.replica.publishedVersion.Store(new(l.replica.version))
	}
	<-l.semaphore
}

// Refresh reads the changes of other instances. If there are none, concurrent
// calls do not wait for each other.
func (l *List) Refresh(ctx context.Context) error {
	if l.replica == nil {
		return nil
	}
	stored, err := l.replica.readVersion(ctx)
	if err != nil || stored == *l.replica.publishedVersion.Load() {
		return err
	}
	return l.runExclusive(ctx, func() error { return nil })
}

// Block blocks id for duration, at most MaxDuration, in place of any earlier block of id.
func (l *List) Block(ctx context.Context, id ID, duration time.Duration, label string) error {
	return l.runExclusive(ctx, func() error {
		if l.isFull() && len(l.findEntries(id)) == 0 {
			return ErrFull
		}
		replaced := l.findEntries(id)
		entry := Entry{ID: id, ExpiresAt: l.now() + duration.Microseconds(), Label: label}
		if l.replica == nil {
			l.lastLocalSlot++
			entry.slotIndex = l.lastLocalSlot
			l.addEntry(entry)
		} else if err := l.replica.storeEntries(ctx, []Entry{entry}); err != nil {
			return err
		}
		return l.deleteEntries(ctx, replaced)
	})
}

// Lift removes the blocks of ids.
func (l *List) Lift(ctx context.Context, ids ...ID) error {
	err := l.Refresh(ctx)
	if err != nil || !slices.ContainsFunc(ids, func(id ID) bool { return len(l.findEntries(id)) > 0 }) {
		return err
	}
	return l.runExclusive(ctx, func() error {
		for _, id := range ids {
			if err := l.deleteEntries(ctx, l.findEntries(id)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *List) isFull() bool {
	x := l.index.Load()
	if x == nil || x.entryCount < MaxBlocks {
		return false
	}
	l.deleteExpired()
	return len(l.GetEntries()) >= MaxBlocks
}

func (l *List) findEntries(id ID) []Entry {
	if x := l.index.Load(); x != nil {
		return x.findEntries(id)
	}
	return nil
}

func (l *List) addEntry(entry Entry) {
	if l.index.Load() == nil {
		l.index.Store(new(index))
	}
	l.index.Load().addEntry(entry)
	l.flags.Or(hasEntries)
}

func (l *List) deleteEntries(ctx context.Context, entries []Entry) error {
	for _, entry := range entries {
		if l.replica != nil {
			if err := l.replica.clearSlot(ctx, entry); err != nil {
				return err
			}
		}
		l.index.Load().deleteEntry(entry)
	}
	return nil
}

func (l *List) deleteExpired() {
	if x := l.index.Load(); x != nil && x.entryCount > 0 {
		x.deleteExpired(l.now())
	}
}
