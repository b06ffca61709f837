package blocklist

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

const (
	// staleAfter is the time without a heartbeat after which the next decision
	// loads the list, as the first one does. An idle limiter has no heartbeat.
	staleAfter = 10 * time.Second
	// auditInterval is the number of heartbeats between the reads of one page,
	// which detect the eviction of a slot: that changes no version.
	auditInterval = 10
)

// A Heartbeat is a limiter's periodic call to its backend.
type Heartbeat interface {
	// RecordDecision starts the heartbeat, or keeps it running.
	RecordDecision()
	// StartWorker runs work on a goroutine, or returns false if the limiter is closed.
	StartWorker(work func()) bool
}

// Options configure a shared list.
type Options struct {
	Backend   backends.Backend
	Heartbeat Heartbeat
	// Timeout bounds each call to Backend.
	Timeout time.Duration
	// Clock replaces the system clock unless it is nil.
	Clock func() time.Time
}

// A poller schedules the reads of a shared list.
type poller struct {
	heartbeat Heartbeat
	isPolling atomic.Bool

	mu     sync.Mutex
	loaded chan struct{} // nil unless a load is in progress

	// Only the heartbeat uses these.
	staleTimer     *time.Timer
	sentAt         int64
	heartbeatCount int
	auditedIndex   int
}

// NewShared returns the list that is stored in options.Backend, without contacting
// that. The caller must add the list as a task of options.Heartbeat.
func NewShared(options Options) *List {
	l := NewInMemory(nil)
	l.replica = &replica{list: l, backend: options.Backend, timeout: options.Timeout, clock: clock.New(options.Clock), lost: map[Entry]bool{}}
	l.replica.publishedVersion.Store(new(version))
	l.now = l.replica.getBackendTime
	l.poller = &poller{heartbeat: options.Heartbeat}
	l.flags.Store(isStale)
	return l
}

// KeepPolling records a decision that did not involve the backend.
func (l *List) KeepPolling() {
	if l.poller != nil {
		l.poller.heartbeat.RecordDecision()
	}
}

// RefreshUnlessPolling calls Refresh unless the heartbeat keeps the list current.
func (l *List) RefreshUnlessPolling(ctx context.Context) error {
	if l.poller == nil || l.poller.isPolling.Load() && l.flags.Load()&isStale == 0 {
		return nil
	}
	return l.Refresh(ctx)
}

// StartLoad loads the list in the background if it is stale, and returns a channel
// that is closed when that has succeeded or failed. Otherwise it returns nil.
func (l *List) StartLoad() <-chan struct{} {
	if l.flags.Load()&isStale == 0 {
		return nil
	}
	p := l.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loaded != nil || l.flags.Load()&isStale == 0 {
		return p.loaded
	}
	isStarted := p.heartbeat.StartWorker(l.runLoad)
	if isStarted {
		p.loaded = make(chan struct{})
	}
	return p.loaded
}

func (l *List) runLoad() {
	_ = l.Refresh(context.Background()) // the heartbeat retries, and reports an outage
	p := l.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	l.flags.And(^uint32(isStale))
	close(p.loaded)
	p.loaded = nil
}

// AppendOps appends the read of the list's version to a heartbeat.
func (l *List) AppendOps(ops []backends.Op) []backends.Op {
	p := l.poller
	if p.staleTimer == nil {
		// A strong reference would keep a closed limiter's cache in memory until the timer fires.
		pointer := weak.Make(l)
		p.staleTimer = time.AfterFunc(staleAfter, func() {
			if list := pointer.Value(); list != nil {
				list.poller.isPolling.Store(false)
				list.flags.Or(isStale)
			}
		})
	}
	p.isPolling.Store(true)
	p.staleTimer.Reset(staleAfter)
	p.sentAt = l.replica.clock.Now()
	return append(ops, newReadOp(rootCounter))
}

// HandleResults reads the changes that the executed result of AppendOps announces,
// and restores what the backend has lost. The next heartbeat retries a failure.
func (l *List) HandleResults(ops []backends.Op) {
	r := l.replica
	p := l.poller
	r.updateSkew(ops[0].Result.Now, p.sentAt)
	l.semaphore <- struct{}{}
	defer l.releaseSemaphore()
	ctx := context.Background()
	// The version may be older than a change that this instance has made since,
	// so it is only a signal.
	if decodeVersion(&ops[0]) != r.version {
		if err := r.synchronize(ctx); err != nil {
			return
		}
	}
	p.heartbeatCount++
	if p.heartbeatCount%auditInterval == 0 {
		l.deleteExpired()
		p.auditNextPage(ctx, r)
	}
	_ = r.restoreLostData(ctx)
}

func (p *poller) auditNextPage(ctx context.Context, r *replica) {
	now := r.getBackendTime()
	for range pageCount {
		p.auditedIndex = (p.auditedIndex + 1) % pageCount
		if page := r.pages[p.auditedIndex]; page != nil && page.hasBlocks(now) {
			_ = r.readPages(ctx, p.auditedIndex) // a later audit retries
			return
		}
	}
}
