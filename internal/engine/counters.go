package engine

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// limitCounters are the counters of one limit.
type limitCounters struct {
	charged *backends.Counter
	// committed excludes reservations, which must not start a lockout. It is nil
	// unless the policy has both.
	committed *backends.Counter
	scaled    [scaleCount]atomic.Pointer[limitCounters]
}

// A Scale multiplies the limits of a key that aggregates other keys.
type Scale uint8

// The scales.
const (
	Unscaled Scale = iota
	Scale8
	Scale64
	scaleCount
)

var scaleFactors = [scaleCount]int64{Unscaled: 1, Scale8: 8, Scale64: 64}

func (p *Policy) validateLimit(limit algorithms.Limit) error {
	err := limit.Validate()
	if err == nil && p.validator != nil {
		return p.validator.Validate(limit)
	}
	return err
}

// newCounter creates the counter "<policy>:<id>". No id contains a colon, so
// the counters of different policies never share a name.
func (p *Policy) newCounter(id string, limit algorithms.Limit, role backends.Role) *backends.Counter {
	counter := backends.NewCounter(p.Name+":"+id, limit)
	counter.Role = role
	return counter
}

func (p *Policy) newLimitCounters(limit algorithms.Limit) *limitCounters {
	id := limit.ID()
	counters := &limitCounters{charged: p.newCounter(id, limit, backends.RoleLimit)}
	if p.Lockout != 0 && p.usesReservation {
		counters.committed = p.newCounter(id+"/settled", limit, backends.RoleCommitted)
	}
	return counters
}

// appendLimitCounters appends the counters of limits, except unlimited ones.
func (p *Policy) appendLimitCounters(dst []*limitCounters, limits []algorithms.Limit) ([]*limitCounters, error) {
	start := len(dst)
	for _, limit := range limits {
		if limit.IsUnlimited() {
			continue
		}
		counters, err := p.getLimitCounters(limit)
		if err != nil {
			return nil, err
		}
		for _, other := range dst[start:] {
			if other.charged.Name == counters.charged.Name {
				return nil, fmt.Errorf("limits %q and %q have the same algorithm and window, so they would share one counter", other.charged.Limit, limit)
			}
		}
		dst = append(dst, counters)
	}
	return dst, nil
}

func (p *Policy) getLimitCounters(limit algorithms.Limit) (*limitCounters, error) {
	if counters, ok := p.limitCache.load(limit); ok {
		return counters, nil
	}
	if err := p.validateLimit(limit); err != nil {
		return nil, err
	}
	counters := p.newLimitCounters(limit)
	if p.LimitsFor != nil {
		p.limitCache.store(limit, counters)
		p.usedLimits.store(counters.charged.Name, counters)
	}
	return counters, nil
}

func (p *Policy) getScaledCounters(counters *limitCounters, scale Scale) *limitCounters {
	if scaled := counters.scaled[scale].Load(); scaled != nil {
		return scaled
	}
	base := counters.charged.Limit
	factor := scaleFactors[scale]
	limit := base.Multiply(factor)
	if limit.Capacity() < base.Capacity()*factor || p.validateLimit(limit) != nil {
		// A log of this size exceeds a bound, and a sliding window has constant size.
		limit = algorithms.SlidingWindow(int(base.Capacity()), base.Window()).Multiply(factor)
	}
	scaled := p.newLimitCounters(limit)
	counters.scaled[scale].Store(scaled)
	return scaled
}

func (p *Policy) getConcurrencyCounter(maxInFlight int) (*backends.Counter, error) {
	if counter, ok := p.concurrencyCache.load(maxInFlight); ok {
		return counter, nil
	}
	limit := algorithms.SlidingWindow(maxInFlight, permitTTL)
	if err := p.validateLimit(limit); err != nil {
		return nil, err
	}
	counter := p.newCounter("slots", limit, backends.RoleConcurrency)
	p.concurrencyCache.store(maxInFlight, counter)
	return counter, nil
}

// scaleConcurrency returns nil if counter is nil, or the backend cannot hold the scaled cap.
func (p *Policy) scaleConcurrency(counter *backends.Counter, scale Scale) *backends.Counter {
	if counter == nil || scale == Unscaled {
		return counter
	}
	scaled, _ := p.getConcurrencyCounter(int(min(counter.Limit.Capacity()*scaleFactors[scale], math.MaxInt32)))
	return scaled
}

const maxCacheEntries = 4096

// A boundedCache keeps the first maxCacheEntries values that are stored.
type boundedCache[K comparable, V any] struct {
	entries    sync.Map
	entryCount atomic.Int32
}

func (c *boundedCache[K, V]) load(key K) (V, bool) {
	entry, _ := c.entries.Load(key)
	value, ok := entry.(V)
	return value, ok
}

func (c *boundedCache[K, V]) store(key K, value V) {
	if c.entryCount.Load() >= maxCacheEntries {
		return
	}
	_, existed := c.entries.LoadOrStore(key, value)
	if !existed {
		c.entryCount.Add(1)
	}
}

func (c *boundedCache[K, V]) appendValues(dst []V) []V {
	for _, entry := range c.entries.Range {
		dst = append(dst, entry.(V))
	}
	return dst
}
