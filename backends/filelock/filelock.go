// Package filelock is the backend for the processes of one host. They share a
// table in a memory-mapped file, under a lock that the operating system
// releases when its holder exits. Usage persists across restarts.
//
// It runs on Linux and macOS, on a local file system, and starts no goroutine.
package filelock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// Backend is a [backends.Backend] in a file.
type Backend struct {
	path      string
	now       func() time.Time
	closeOnce func() error

	lock  *fileLock // guards the fields below
	table *mappedTable
	// These buffers have an element for each op of a decision.
	slotIndexes  []slotIndex
	loadedStates []algorithms.State
	states       []algorithms.State
}

// An Option changes a default of [Open].
type Option func(*options)

type options struct {
	maxKeys int
	now     func() time.Time
}

// Clock replaces the system clock, for tests.
func Clock(now func() time.Time) Option { return func(o *options) { o.now = now } }

const (
	defaultMaxKeys = 100_000
	maxKeysLimit   = 100_000_000
)

// MaxKeys sets how many keys a new file holds without eviction, 100,000 by
// default. A key counts once for each limit that it uses, and takes under 1 KB.
// An existing file keeps its size and its contents.
//
// A full table still accepts every new key. It evicts in the same order as the
// memory backend.
func MaxKeys(n int) Option { return func(o *options) { o.maxKeys = n } }

// Open opens the file at path. If the file is missing or empty, Open creates
// the table and preallocates its space. Any number of processes may do so
// concurrently. A file with other contents is rejected and not modified.
func Open(path string, opts ...Option) (*Backend, error) {
	o := options{maxKeys: defaultMaxKeys}
	for _, opt := range opts {
		opt(&o)
	}
	if o.maxKeys < 1 || o.maxKeys > maxKeysLimit {
		return nil, fmt.Errorf("filelock: MaxKeys(%d) must be between 1 and %d", o.maxKeys, maxKeysLimit)
	}
	if o.now == nil {
		// Wall time is the only clock that processes share across a reboot.
		o.now = time.Now
	}
	b := &Backend{path: path, now: o.now}
	var err error
	b.lock, b.table, err = openFile(path, o.maxKeys)
	if err != nil {
		return nil, b.wrapError(err)
	}
	b.closeOnce = sync.OnceValue(func() error {
		if err := errors.Join(b.lock.closeFile(), unmapFile(b.table.mapped)); err != nil {
			return b.wrapError(err)
		}
		return nil
	})
	return b, nil
}

func (b *Backend) wrapError(err error) error { return fmt.Errorf("filelock: %s: %w", b.path, err) }

// Close releases the file. Calls that wait for the lock, and later calls, fail.
func (b *Backend) Close() error { return b.closeOnce() }

// Len returns the number of keys, as [MaxKeys] counts them, including expired
// ones whose slots have not been reused. It can exceed MaxKeys by a fifth, and
// is 0 if the file is closed or unreadable.
func (b *Backend) Len() (entryCount int) {
	if err := b.lock.acquireSemaphore(context.Background()); err != nil {
		return 0
	}
	defer b.lock.releaseSemaphore()
	_ = recoverFromFault(func() error {
		entryCount = b.table.countEntries()
		return nil
	})
	return entryCount
}

// Validate implements [backends.Validator]: a state must not exceed its slot.
func (b *Backend) Validate(limit algorithms.Limit) error {
	if size := limit.StateSize(); size > maxStateSize {
		return fmt.Errorf("filelock: limit %q requires up to %d bytes per key, and a slot has %d: "+
			"use SlidingWindow with at most its default of 20 slices", limit, size, maxStateSize)
	}
	return nil
}

// Apply implements [backends.Backend].
func (b *Backend) Apply(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	if err := b.lock.acquireLock(ctx, deadline); err != nil {
		return b.wrapError(fmt.Errorf("%w: %w", backends.ErrNotRun, err))
	}
	defer b.lock.releaseLock()
	if err := recoverFromFault(func() error { return b.executeOps(ops) }); err != nil {
		return b.wrapError(err)
	}
	return nil
}

func (b *Backend) executeOps(ops []backends.Op) error {
	if b.table.isHeaderChanged() {
		return fmt.Errorf("%w: the file was overwritten while open", backends.ErrNotRun)
	}
	b.table.applyJournal()

	for len(b.states) < len(ops) {
		b.slotIndexes = append(b.slotIndexes, noSlot)
		b.loadedStates = append(b.loadedStates, algorithms.State{})
		b.states = append(b.states, algorithms.State{})
	}
	for i := range ops {
		b.slotIndexes[i] = b.table.loadState(ops[i].StateID(), &b.loadedStates[i])
		b.states[i] = b.loadedStates[i]
	}

	backends.Decide(ops, b.states, b.now().UnixMicro())

	for i := range ops {
		if b.slotIndexes[i] != noSlot {
			b.table.updateState(b.slotIndexes[i], &ops[i], &b.states[i], b.states[i] != b.loadedStates[i])
		}
	}
	// Insertions come last, because an eviction can free a slot in slotIndexes.
	for i := range ops {
		if b.slotIndexes[i] == noSlot && b.states[i].Used() > 0 {
			b.table.insertState(&ops[i], &b.states[i])
		}
	}
	return nil
}
