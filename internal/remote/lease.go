package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

const (
	// minRequestsForLease is how many requests a key needs in one lease period to get
	// a lease. A key with fewer is decided by the backend, exactly.
	minRequestsForLease = 8
	// maxLeases bounds the timers, and the goroutines that they start.
	maxLeases = 4096
)

// A Lease is a block of units that the backend has charged in every limit of a
// policy, to be consumed in this process. The lock of its cache shard guards it.
type Lease struct {
	shard          *cacheShard
	ops            []backends.Op
	sentAt         int64
	expiresAt      int64
	remainingUnits int64
	// A released lease is not consumed, and an invalidated one is not refunded either.
	isReleased, isInvalidated bool
}

type leaseRegistry struct {
	mu     sync.Mutex
	timers map[*Lease]*time.Timer
	count  atomic.Int32
}

// requestRate is the recent traffic of a key, kept in the entry of its first limit.
type requestRate struct {
	periodStart                 int64
	currentCount, previousCount int64
	fetchingUntil               int64
	lease                       *Lease
}

func (r *requestRate) recordRequest(now, period int64) {
	if elapsed := now - r.periodStart; elapsed >= period {
		r.periodStart = now
		r.previousCount = r.currentCount
		r.currentCount = 0
		if elapsed >= 2*period {
			r.previousCount = 0
		}
	}
	r.currentCount++
}

// invalidateLease drops a lease whose units the backend has deleted.
func (e *cacheEntry) invalidateLease() {
	if e.rate != nil && e.rate.lease != nil {
		e.rate.lease.isInvalidated = true
	}
}

// TakeFromLease admits ops, the Takes of one policy and key, from a lease, and
// fetches one if the key is hot. Without a lease the backend must decide, unless
// hasFailed is set: the block then stands for ops, which must not be sent too.
func (c *Client) TakeFromLease(call *Call, ops []backends.Op, period time.Duration) (lease *Lease, hasFailed bool) {
	lease, stale, leaseSize := c.consumeLeasedUnits(ops, call.startedAt, period.Microseconds())
	if stale != nil {
		c.releaseLease(call, stale) // ops may require its units
	}
	if leaseSize == 0 || c.leases.count.Load() >= maxLeases || c.isClosed() {
		return lease, false
	}
	block := slices.Clone(ops)
	for i := range block {
		block[i].Units = leaseSize
		block[i].DryRunGroup = 0
	}
	if failures := c.ExecuteOps(call, block); failures != nil {
		return nil, true
	}
	if backends.IsGroupRefused(block, 0) {
		return nil, false
	}
	return c.createLease(block, ops, call.startedAt, period), false
}

// consumeLeasedUnits returns the lease that admitted ops. Otherwise it returns a
// lease that must be released, or nil, and the size of the block to fetch, or 0.
func (c *Client) consumeLeasedUnits(ops []backends.Op, now, period int64) (consumed, stale *Lease, leaseSize int64) {
	shard := c.cache.GetShard(&ops[0].Key)
	shard.Lock()
	defer shard.Unlock()
	slot := shard.Find(ops[0].StateID())
	if slot == nil || slot.Value.rate == nil && now-slot.Value.sentAt >= period {
		return nil, nil, 0
	}
	if slot.Value.rate == nil {
		slot.Value.rate = new(requestRate)
	}
	rate := slot.Value.rate
	rate.recordRequest(now, period)
	if rate.lease != nil && rate.lease.canAdmit(ops, now) {
		rate.lease.consumeUnits(ops, now)
		return rate.lease, nil, 0
	}
	stale = rate.lease
	rate.lease = nil
	leaseSize = rate.computeLeaseSize(shard, ops, now)
	if leaseSize > 0 {
		rate.fetchingUntil = now + period
	}
	return nil, stale, leaseSize
}

// computeLeaseSize returns the units to lease for the next period, or 0 for none.
func (r *requestRate) computeLeaseSize(shard *cacheShard, ops []backends.Op, now int64) int64 {
	requestCount, cost := max(r.currentCount, r.previousCount), ops[0].Units
	if requestCount < minRequestsForLease || now < r.fetchingUntil || cost == 0 || cost > algorithms.MaxUsed/requestCount {
		return 0
	}
	leaseSize := requestCount * cost * 5 / 4
	for i := range ops {
		slot := shard.Find(ops[i].StateID())
		if slot == nil {
			return 0
		}
		// Half of the remaining quota is left to other instances.
		leaseSize = min(leaseSize, (ops[i].Counter.Limit.Capacity()-slot.Value.result.Used)/2)
	}
	if leaseSize < 2*cost {
		return 0
	}
	return leaseSize
}

func (l *Lease) canAdmit(ops []backends.Op, now int64) bool {
	hasSameLimits := slices.EqualFunc(ops, l.ops, func(a, b backends.Op) bool { return hasSameLimit(a.Counter, b.Counter) })
	return hasSameLimits && !l.isReleased && !l.isInvalidated && now < l.expiresAt && l.remainingUnits >= ops[0].Units
}

func (l *Lease) consumeUnits(ops []backends.Op, now int64) {
	l.remainingUnits -= ops[0].Units
	for i := range ops {
		block := &l.ops[i].Result
		backendTime := block.Now + max(0, now-l.sentAt)
		ops[i].Result = algorithms.Result{Allowed: true, Used: max(0, block.Used-l.remainingUnits), Now: backendTime, ResetAt: block.ResetAt, RetryAt: backendTime}
	}
}

// createLease makes a lease of block, which the backend has charged, and admits ops from it.
func (c *Client) createLease(block, ops []backends.Op, sentAt int64, period time.Duration) *Lease {
	lease := &Lease{shard: c.cache.GetShard(&ops[0].Key), ops: block, sentAt: sentAt, expiresAt: sentAt + period.Microseconds(), remainingUnits: block[0].Units}
	lease.consumeUnits(ops, sentAt)
	c.updateEntry(&ops[0], block[0].Result.Now, func(slot *cacheSlot) {
		if rate := slot.Value.rate; rate != nil {
			rate.lease = lease
			rate.fetchingUntil = 0
		}
	})

	r := &c.leases
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timers == nil {
		r.timers = map[*Lease]*time.Timer{}
	}
	r.count.Add(1)
	r.timers[lease] = time.AfterFunc(period, func() {
		call := c.NewCall(context.Background(), c.options.Timeout)
		c.releaseLease(&call, lease)
		c.FinishCall(&call)
	})
	return lease
}

// ReturnLeasedUnits undoes TakeFromLease for a request that another check refused.
func (c *Client) ReturnLeasedUnits(call *Call, lease *Lease, ops []backends.Op) {
	lease.shard.Lock()
	lease.remainingUnits += ops[0].Units
	isRefundable := lease.isReleased && !lease.isInvalidated
	lease.shard.Unlock()
	if isRefundable {
		backends.RollBackOps(ops, func(refunds []backends.Op) error { return c.SendRefunds(call, refunds) })
	}
}

// releaseLease refunds the units that were not consumed.
func (c *Client) releaseLease(call *Call, lease *Lease) {
	var refunds []backends.Op
	lease.shard.Lock()
	if !lease.isReleased && !lease.isInvalidated && lease.remainingUnits > 0 {
		for i := range lease.ops {
			refunds = append(refunds, lease.ops[i].NewRefund(lease.remainingUnits))
		}
	}
	lease.isReleased = true
	lease.shard.Unlock()
	if len(refunds) > 0 {
		_ = c.SendRefunds(call, refunds) // which queues what it cannot send
	}

	r := &c.leases
	r.mu.Lock()
	defer r.mu.Unlock()
	if timer := r.timers[lease]; timer != nil {
		timer.Stop()
		delete(r.timers, lease)
		r.count.Add(-1)
	}
}

// releaseLeases queues the refunds of all leases for the final write-back.
func (c *Client) releaseLeases() {
	c.leases.mu.Lock()
	leases := slices.Collect(maps.Keys(c.leases.timers))
	c.leases.mu.Unlock()
	call := c.NewCall(context.Background(), 0)
	for _, lease := range leases {
		c.releaseLease(&call, lease)
	}
}
