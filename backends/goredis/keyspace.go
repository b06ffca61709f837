package goredis

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// A keyLayout is how keys are assigned to servers, which determines the keys
// that one script call may use.
type keyLayout int32

const (
	// layoutUnknown is treated as layoutProxied, which is exact on any deployment.
	layoutUnknown keyLayout = iota
	// layoutSingleServer has one keyspace, so a call may use any keys.
	layoutSingleServer
	// layoutHashTagged is Cluster or Ring: a call may use the counters of one key.
	layoutHashTagged
	// layoutProxied routes a call by its first key name, and perhaps by the whole
	// name, without checking the others.
	layoutProxied
)

const (
	// probeKeyCount makes it unlikely that a sharding proxy sends every probe key
	// to one server: 0.1% if that server has nine tenths of the keys.
	probeKeyCount = 64
	probeKeyTTL   = 10 * time.Second
	// The probe is repeated, because a proxy can gain shards.
	probeInterval, probeRetryInterval = time.Minute, time.Second
)

// routingCounter is never written. Its name has no policy, so no policy uses it.
var routingCounter = backends.NewCounter(":route", algorithms.FixedWindow(1, time.Second))

// newRoutingOps returns the decision to put first in a call for key, so that a
// proxy sends all of its counters to one server, or nil if there is no need.
func (l keyLayout) newRoutingOps(key backends.Key) []backends.Op {
	if !l.needsRoutingKey() {
		return nil
	}
	return []backends.Op{{Key: key, Counter: routingCounter, Action: algorithms.Check}}
}

func (l keyLayout) needsRoutingKey() bool { return l == layoutUnknown || l == layoutProxied }

func (l keyLayout) isSharded() bool { return l == layoutHashTagged || l == layoutProxied }

func (b *Backend) getRoutingKeyName(key backends.Key) string {
	return string(b.prefix.appendName(nil, &backends.Op{Key: key, Counter: routingCounter}))
}

// A keyspace is the layout, and the state of the probe that detects it.
type keyspace struct {
	layout atomic.Int32

	mu          sync.Mutex
	nextProbeAt time.Time
	probeDone   chan struct{} // of the latest probe
	probeCount  int           // in flight

	logOnce sync.Once
}

func (k *keyspace) getLayout() keyLayout { return keyLayout(k.layout.Load()) }

func (k *keyspace) setLayout(layout keyLayout) { k.layout.Store(int32(layout)) }

// resolveLayout returns the layout for batch, and refreshes it if that is due.
func (b *Backend) resolveLayout(batch *batch) keyLayout {
	if b.slots != nil {
		b.slots.refreshIfStale()
	}
	if layout := b.keyspace.getLayout(); layout == layoutHashTagged {
		return layout
	}
	probeDone := b.startProbeIfDue(batch.createdAt)
	if b.keyspace.getLayout() == layoutUnknown {
		// Waiting keeps a decision of several keys atomic on a single server. A
		// distant server leaves no time for it.
		select {
		case <-probeDone:
		case <-time.After(min(batch.timeout/2, probeRetryInterval)):
		}
	}
	return b.keyspace.getLayout()
}

// startProbeIfDue returns a channel that is closed when the latest probe ends.
func (b *Backend) startProbeIfDue(now time.Time) <-chan struct{} {
	k := &b.keyspace
	k.mu.Lock()
	defer k.mu.Unlock()
	// A second probe is allowed, in case the first is on a dead connection.
	if now.Before(k.nextProbeAt) || k.probeCount >= 2 {
		return k.probeDone
	}
	done := make(chan struct{})
	k.nextProbeAt, k.probeDone = now.Add(probeRetryInterval), done
	k.probeCount++
	go func() {
		defer close(done)
		layout := b.probeLayout()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.probeCount--
		if layout != layoutUnknown {
			k.nextProbeAt = now.Add(probeInterval)
			b.recordLayout(layout)
		}
	}()
	return done
}

// probeLayout writes keys with different hash tags, and has one script delete
// them. It finds them all only if they are on one server.
func (b *Backend) probeLayout() keyLayout {
	ctx := context.Background()
	pipeline := b.client.Pipeline()
	names := make([]string, probeKeyCount)
	for i := range names {
		names[i] = b.getRoutingKeyName(backends.HashKey([]byte(rand.Text())))
		pipeline.Set(ctx, names[i], "", probeKeyTTL)
	}
	deletion := pipeline.Eval(ctx, "return redis.call('UNLINK', unpack(KEYS))", names)
	_, err := pipeline.Exec(ctx)
	deletedCount, _ := deletion.Int()
	switch {
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		return layoutHashTagged
	case err != nil:
		return layoutUnknown
	case deletedCount == probeKeyCount:
		return layoutSingleServer
	}
	return layoutProxied
}

// recordLayout stores a layout that the client's type did not reveal.
func (b *Backend) recordLayout(layout keyLayout) {
	b.keyspace.setLayout(layout)
	if layout.isSharded() {
		b.keyspace.logOnce.Do(b.logHiddenShards)
	}
}
