// Package remote holds everything that surrounds a backend that can fail: a cache
// of its results, a circuit breaker for each shard, the local limiter, write-back,
// instance discovery, restoration after data loss, and leases.
//
// Times are Unix microseconds. Those from results, such as ResetAt, are on the
// backend's clock, and sentAt and receivedAt are on this instance's.
package remote

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/table"
)

// Options configure a [Client].
type Options struct {
	Backend backends.Backend
	Timeout time.Duration
	// Instances overrides the discovered instance count unless it is 0.
	Instances int
	// Clock replaces the system clock unless it is nil.
	Clock func() time.Time
	// OnOutage receives the cause of an outage that begins, and nil when it ends.
	OnOutage func(shard string, cause error)
}

// A Client is one limiter's access to its backend. It is safe for concurrent use.
type Client struct {
	options   Options
	sharded   backends.Sharded // or nil
	clock     clock.Clock
	startTime time.Time
	// skew is how far the backend's clock is ahead of this instance's.
	skew    atomic.Int64
	hasSkew atomic.Bool

	cache        *table.Table[cacheEntry]
	samples      trafficSamples
	breaker      breaker
	queue        writeQueue
	holdDeadline holdDeadline
	heartbeat    heartbeat
	discovery    discovery
	epochs       epochTracker
	leases       leaseRegistry

	// lifetime is canceled by Close, under workersMu.
	lifetime       context.Context
	cancelLifetime context.CancelFunc
	workersMu      sync.Mutex
	workers        sync.WaitGroup
}

// New returns a client. It does not contact the backend.
func New(options Options) *Client {
	c := &Client{options: options, clock: clock.New(options.Clock), startTime: time.Now(), cache: newCache()}
	c.sharded, _ = options.Backend.(backends.Sharded)
	c.queue.signal = make(chan struct{}, 1)
	c.lifetime, c.cancelLifetime = context.WithCancel(context.Background())
	return c
}

// CountKeys returns the number of cache entries.
func (c *Client) CountKeys() int { return c.cache.Len() }

func (c *Client) getBackendTime() int64 { return c.clock.Now() + c.skew.Load() }

func (c *Client) newDeadline() time.Time { return time.Now().Add(c.options.Timeout) }

func (c *Client) lookupShard(key backends.Key) string {
	if c.sharded == nil {
		return ""
	}
	return c.sharded.Shard(key)
}

func (c *Client) isClosed() bool { return c.lifetime.Err() != nil }

// StartWorker runs work on a goroutine that Close waits for. After Close it
// returns false instead.
func (c *Client) StartWorker(work func()) bool {
	c.workersMu.Lock()
	defer c.workersMu.Unlock()
	if c.isClosed() {
		return false
	}
	c.workers.Go(work)
	return true
}

// sleep reports whether duration elapsed before Close.
func (c *Client) sleep(duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-c.lifetime.Done():
		return false
	}
}

// Close stops the client's goroutines, releases its leases, leaves the instance
// count, and flushes the pending writes until a call fails. Afterwards no circuit
// opens: every call tries the backend, after the pending writes of its own keys.
func (c *Client) Close() {
	deadline := c.newDeadline()
	c.workersMu.Lock()
	c.cancelLifetime()
	c.workersMu.Unlock()
	c.heartbeat.stopTimer()
	c.workers.Wait()

	var leaving sync.WaitGroup
	leaving.Go(func() { c.leaveGroups(deadline) })
	c.releaseLeases()
	c.flushAll()
	leaving.Wait()
}
