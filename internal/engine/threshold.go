package engine

import (
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

const (
	thresholdPercent = 80
	maxCachedMarkers = 100_000
)

// markerLimit holds one unit, backdated so that it expires with the usage that
// reached the threshold. The instance whose Take succeeds reports the event.
var markerLimit = algorithms.FixedWindow(1, 366*24*time.Hour).FromFirstRequest()

// A thresholdCrossing is a limit at its threshold, and the check that takes its marker.
type thresholdCrossing struct {
	result     LimitResult
	stateID    uint64
	checkIndex int
}

// A thresholdCache saves a round trip for each request above a reported threshold.
type thresholdCache struct {
	mu       sync.Mutex
	expiries map[uint64]int64 // by the state ID of the limit
}

func (c *thresholdCache) isReported(stateID uint64, now int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.expiries[stateID] > now
}

func (c *thresholdCache) markReported(stateID uint64, expiry int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expiries == nil || len(c.expiries) >= maxCachedMarkers {
		c.expiries = map[uint64]int64{}
	}
	c.expiries[stateID] = expiry
}

// appendThresholdMarkers takes a marker for each limit of original that the
// final cost leaves at or above the threshold.
func (c *Commit) appendThresholdMarkers(admitted *Evaluation, original *PolicyCheck, cost int64) {
	ops := admitted.GetOps(original)
	for i := range ops {
		op := &ops[i]
		capacity := op.Counter.Limit.Capacity()
		used := op.Result.Used - original.Cost + cost
		if op.Counter.Role != backends.RoleLimit || used*100 < capacity*thresholdPercent ||
			c.engine.thresholds.isReported(op.StateID(), op.Result.Now) {
			continue
		}
		crossing := thresholdCrossing{stateID: op.StateID(), checkIndex: len(c.Checks)}
		crossing.result.setFromCheck(original, op)
		crossing.result.Remaining = max(0, capacity-used)
		c.thresholds = append(c.thresholds, crossing)

		check := c.beginFollowUp(original)
		c.isolateCheck(check)
		marker := original.Policy.newCounter(op.Counter.Limit.ID()+"/threshold", markerLimit, backends.RoleMarker)
		take := c.appendOp(check, marker, algorithms.Take, 1)
		take.ChargeResetAt = op.Result.ResetAt
		if op.Result.Used == 0 { // nothing was reserved, so the result has no reset time
			take.ChargeResetAt = op.Result.Now + op.Counter.Limit.ComputeRecoveryTime(cost)
		}
	}
}

func (c *Commit) reportThresholds() {
	for _, crossing := range c.thresholds {
		check := &c.Checks[crossing.checkIndex]
		marker := &c.GetOps(check)[0].Result
		c.engine.thresholds.markReported(crossing.stateID, marker.ResetAt)
		if marker.Allowed {
			c.engine.options.OnThreshold(check.KeyText, crossing.result)
		}
	}
}
