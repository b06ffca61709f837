package remote

import (
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	// cacheTTL is how long a cached result can refuse requests. A Reset or a refund
	// on another instance takes effect here after that.
	cacheTTL = 1e6
	// refreshAfter lets one request call the backend earlier, so that not all do.
	refreshAfter = 0.95e6
	// maxRetention is the longest time for which an entry outlives its usage, to
	// carry its traffic statistics into the next window.
	maxRetention = time.Minute
	// noUnits, as the units of a snapshot, matches no request.
	noUnits = -1
)

type (
	cacheShard = table.Shard[cacheEntry]
	cacheSlot  = table.Entry[cacheEntry]
)

// A snapshot is the last known state of one key and counter in the backend.
type snapshot struct {
	// ownCharges is the part of result.Used that this instance charged.
	ownCharges timeline
	key        backends.Key
	counter    *backends.Counter // nil before the first result
	units      int64             // of the request that gave result
	result     algorithms.Result
	// inherited is what other instances had charged before the first result.
	inherited charge
}

// A cacheEntry is all that this instance knows of one key and counter.
type cacheEntry struct {
	// These come first, in the cache line that a lookup has loaded.
	limiter *localLimiter // nil until a decision requires it, and without local
	local   *localState   // or nil
	rate    *requestRate  // nil unless the policy has a lease

	snapshot
	sentAt, receivedAt int64 // the result was computed between these
	// writtenBackAt is the backend's time at the last write-back of a fallback's charge.
	writtenBackAt int64
	traffic       traffic
	// lossCount is the client's count of data losses when the result was stored.
	lossCount    uint16
	isRefreshing bool
	isRestored   bool // whether the result is that of a restoration
}

func newCache() *table.Table[cacheEntry] {
	return table.New(table.Config[cacheEntry]{
		MaxEntries: table.DefaultMaxEntries,
		MaxBytes:   table.DefaultMaxBytes,
		GetUsage:   (*cacheEntry).getUsage,
		Compact:    (*cacheEntry).compact,
	})
}

func (e *cacheEntry) getUsage() int64 {
	if e.local == nil {
		return e.result.Used
	}
	return e.result.Used + e.local.sumCharges()
}

// Allocation sizes in bytes, rounded up to the allocator's size classes.
const (
	chargeBytes      = 16
	localStateBytes  = 128
	limiterBytes     = 176
	writeBytes       = 80 // with its pointer
	requestRateBytes = 48
)

func (e *cacheEntry) getHeapBytes() int {
	heapBytes := cap(e.ownCharges) * chargeBytes
	if e.rate != nil {
		heapBytes += requestRateBytes
	}
	if e.local != nil {
		heapBytes += localStateBytes + max(0, len(e.local.writes)-1)*writeBytes
	}
	if e.limiter != nil {
		heapBytes += limiterBytes + e.limiter.state.GetHeapBytes()
	}
	return heapBytes
}

// compact drops what can be derived again, and keeps the pending writes.
func (e *cacheEntry) compact() (heapBytes int) {
	if len(e.ownCharges) > 1 {
		e.ownCharges = timeline{{e.ownCharges.sumUnits(), e.ownCharges[len(e.ownCharges)-1].resetAt}}
	}
	e.limiter = nil
	return e.getHeapBytes()
}

func (e *cacheEntry) hasWrites() bool { return e.local != nil && len(e.local.writes) > 0 }

func findOrInsert(shard *cacheShard, op *backends.Op, now int64) *cacheSlot {
	if slot := shard.Find(op.StateID()); slot != nil {
		return slot
	}
	slot := shard.Insert(op.StateID(), op.Counter.GetPolicyHash(), now)
	slot.Value.key = op.Key
	extendExpiry(slot, now+2*cacheTTL)
	return slot
}

func extendExpiry(slot *cacheSlot, expiresAt int64) {
	slot.Expiry.ExpiresAt = max(slot.Expiry.ExpiresAt, uint32(min(expiresAt/1e6+1, 1<<32-1)))
}

// updateEntry calls update with the slot of op, under its lock.
func (c *Client) updateEntry(op *backends.Op, now int64, update func(*cacheSlot)) {
	shard := c.cache.GetShard(&op.Key)
	shard.Lock()
	slot := findOrInsert(shard, op, now)
	update(slot)
	shard.SetHeapBytes(slot, slot.Value.getHeapBytes())
	shard.Unlock()
	c.cache.EnforceByteLimit(now)
}

// updateAllEntries calls update with every slot, under its lock.
func (c *Client) updateAllEntries(update func(*cacheSlot)) {
	shards := c.cache.GetShards()
	for i := range shards {
		shard := &shards[i]
		shard.Lock()
		for slot := range shard.All() {
			update(slot)
			shard.SetHeapBytes(slot, slot.Value.getHeapBytes())
		}
		shard.Unlock()
	}
}

// LookupCachedRefusal reports whether the backend is certain to refuse ops, and
// if so fills in their results. It requires a recent result for every op, since
// an unknown one might have the longest delay.
func (c *Client) LookupCachedRefusal(call *Call, ops []backends.Op) bool {
	now := call.startedAt
	isRefused := false
	for i := range ops {
		op := &ops[i]
		op.Result = algorithms.Result{Allowed: true, Now: now, ResetAt: now, RetryAt: now}
		if op.DryRunGroup != 0 || op.Counter.Role == backends.RoleConcurrency {
			continue
		}
		shard := c.cache.GetShard(&op.Key)
		shard.Lock()
		slot := shard.Find(op.StateID())
		isKnown := slot != nil && slot.Value.loadCachedResult(op, now)
		shard.Unlock()
		if !isKnown {
			return false
		}
		isRefused = isRefused || op.IsRefused()
	}
	return isRefused
}

// loadCachedResult sets the result of op, if the last result determines it.
func (e *cacheEntry) loadCachedResult(op *backends.Op, now int64) bool {
	age := now - e.sentAt
	isQuery := op.Action == algorithms.Take || op.Action == algorithms.Check
	if !isQuery || e.counter == nil || age < 0 || age >= cacheTTL || e.hasWrites() || !hasSameLimit(e.counter, op.Counter) {
		return false
	}
	if age >= refreshAfter && !e.isRefreshing {
		e.isRefreshing = true
		return false
	}
	// The backend's clock now reads between these two. A refusal ends by the later
	// and its delay runs from the earlier, so neither is ever wrong.
	earliest := e.result.Now + max(0, now-e.receivedAt)
	latest := e.result.Now + age
	result := algorithms.Result{Used: e.result.Used, Now: earliest, ResetAt: max(e.result.ResetAt, earliest), RetryAt: earliest}
	switch capacity := op.Counter.Limit.Capacity(); {
	case op.Units > capacity:
		result.RetryAt = algorithms.RetryNever
	case op.Units == e.units && e.result.RetryAt > latest:
		result.RetryAt = e.result.RetryAt
	case op.Units == e.units || e.result.Used+op.Units <= capacity:
		result.Allowed = true
	default:
		return false
	}
	op.Result = result
	return true
}

func hasSameLimit(a, b *backends.Counter) bool { return a == b || a.Limit == b.Limit }
