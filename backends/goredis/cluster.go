package goredis

import (
	"context"
	"encoding/base64"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
)

// A slotMap holds the primary of each Cluster slot. The client's own map is
// unsuitable: for the keys of a failed primary it returns an error, or on Redis 8
// a random healthy server, to which the failure would then be attributed.
//
// The client still routes every call, so a stale map misdirects nothing.
type slotMap struct {
	client      *redis.ClusterClient
	primaries   atomic.Pointer[primaryTable]
	refreshedAt atomic.Pointer[time.Time]

	firstFetchMu       sync.Mutex
	isCheckingFailover atomic.Bool
}

const (
	slotCount = 16384
	// slotRetryInterval applies until the first successful fetch.
	slotRefreshInterval, slotRetryInterval = 10 * time.Second, time.Second
	failoverCheckInterval                  = 100 * time.Millisecond
)

// A primaryTable holds the address of each slot's primary.
type primaryTable [slotCount]*string

// getAddr returns "" if t is nil or has no primary for key.
func (t *primaryTable) getAddr(key backends.Key) string {
	if t != nil {
		if addr := t[computeHashSlot(key)]; addr != nil {
			return *addr
		}
	}
	return ""
}

// lookupPrimary returns "" until the map is loaded.
func (m *slotMap) lookupPrimary(key backends.Key) string { return m.primaries.Load().getAddr(key) }

// refreshIfStale blocks only for the first fetch. Every caller waits for that, so
// that the first failure is attributed to the right shard.
func (m *slotMap) refreshIfStale() {
	if m.primaries.Load() == nil {
		m.firstFetchMu.Lock()
		defer m.firstFetchMu.Unlock()
		isStarted := m.primaries.Load() == nil && m.tryStartRefresh(slotRetryInterval)
		if isStarted {
			m.refreshPrimaries()
		}
		return
	}
	isStarted := m.tryStartRefresh(slotRefreshInterval)
	if isStarted {
		go m.refreshPrimaries()
	}
}

// reloadClusterState follows a failed call for key. It does not block.
func (b *Backend) reloadClusterState(key backends.Key) {
	m := b.slots
	if m == nil {
		return
	}
	// go-redis discovers a new primary during its retries, which are disabled.
	m.client.ReloadState(context.Background())
	if m.primaries.Load() == nil {
		return
	}
	// Failing keys keep their shard's name, and so its open circuit, until the
	// client has stopped sending to that primary.
	m.refreshedAt.Store(new(time.Now()))
	wasChecking := m.isCheckingFailover.Swap(true)
	if !wasChecking {
		go m.checkFailover(key)
	}
}

// checkFailover updates the map if the client and the cluster agree that key has
// a new primary. Its calls then no longer queue behind those to the old one.
func (m *slotMap) checkFailover(key backends.Key) {
	defer time.AfterFunc(failoverCheckInterval, func() { m.isCheckingFailover.Store(false) })
	oldAddr := m.lookupPrimary(key)
	node, err := m.client.MasterForKey(context.Background(), formatHashTag(key))
	if err != nil || node.Options().Addr == oldAddr {
		return
	}
	primaries := m.fetchPrimaries(node)
	if newAddr := primaries.getAddr(key); newAddr != "" && newAddr != oldAddr {
		m.primaries.Store(primaries)
	}
}

// tryStartRefresh reports true to one caller in each interval.
func (m *slotMap) tryStartRefresh(interval time.Duration) bool {
	last := m.refreshedAt.Load()
	return (last == nil || time.Since(*last) >= interval) && m.refreshedAt.CompareAndSwap(last, new(time.Now()))
}

func (m *slotMap) refreshPrimaries() {
	if primaries := m.fetchPrimaries(m.client); primaries != nil {
		m.primaries.Store(primaries)
	}
}

// fetchPrimaries returns nil on an error, whose cause the script calls report.
func (m *slotMap) fetchPrimaries(server redis.ClusterCmdable) *primaryTable {
	fetch := m.client.Options().ClusterSlots // set if the user assigns the slots
	if fetch == nil {
		fetch = func(ctx context.Context) ([]redis.ClusterSlot, error) { return server.ClusterSlots(ctx).Result() }
	}
	slotRanges, err := fetch(context.Background())
	if err != nil {
		return nil
	}
	primaries := new(primaryTable)
	for _, slotRange := range slotRanges {
		if len(slotRange.Nodes) == 0 {
			continue
		}
		addr := slotRange.Nodes[0].Addr
		for slot := max(slotRange.Start, 0); slot <= min(slotRange.End, slotCount-1); slot++ {
			primaries[slot] = &addr
		}
	}
	return primaries
}

// computeHashSlot returns Redis's CRC-16 of the key's hash tag, which go-redis does not export.
func computeHashSlot(key backends.Key) uint16 {
	var crc uint16
	for _, b := range base64.RawURLEncoding.AppendEncode(make([]byte, 0, 24), key[:]) {
		x := crc>>8 ^ uint16(b)
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc % slotCount
}
