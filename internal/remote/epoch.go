package remote

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// maxRetainedSnapshots bounds the memory of an epochTracker.
const maxRetainedSnapshots = 16_384

// epochCounter starts a window when a shard is first used. A window that ends at
// another time, before that one has ended, shows that the shard lost its data.
var epochCounter = backends.NewCounter(":epoch", algorithms.FixedWindow(1, 24*time.Hour).FromFirstRequest())

// epochKeys are enough keys to find one on each shard. All instances use the same.
var epochKeys = func() (keys [256]backends.Key) {
	for i := range keys {
		keys[i] = backends.HashKey([]byte("ratelimit:epoch:" + strconv.Itoa(i)))
	}
	return keys
}()

type epoch struct {
	endTime, readAt int64
	lossCount       int
}

// A retainedSnapshot was replaced by a result with much less usage. It is kept until
// the next heartbeat shows whether the cause was data loss.
type retainedSnapshot struct {
	snapshot
	replacedAt int64
}

// An epochTracker detects data loss. Its mutex is acquired after that of a cache shard.
type epochTracker struct {
	lossCount atomic.Uint32 // on any shard

	mu       sync.Mutex
	epochs   map[backends.Key]epoch
	retained []retainedSnapshot
}

func (t *epochTracker) getLossCount() uint16 { return uint16(t.lossCount.Load()) }

func (t *epochTracker) getKeyLossCount(key backends.Key) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.epochs[key].lossCount
}

func (t *epochTracker) retainSnapshot(s *snapshot, now int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.retained) < maxRetainedSnapshots {
		t.retained = append(t.retained, retainedSnapshot{s.copySnapshot(), now})
	}
}

// takeSnapshots removes and returns the retained snapshots that isSelected selects.
func (t *epochTracker) takeSnapshots(isSelected func(*retainedSnapshot) bool) (taken []retainedSnapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var kept []retainedSnapshot
	for i := range t.retained {
		if isSelected(&t.retained[i]) {
			taken = append(taken, t.retained[i])
		} else {
			kept = append(kept, t.retained[i])
		}
	}
	t.retained = kept
	return taken
}

// updateEpoch reports whether op, an executed epoch op, reveals a new data loss.
func (t *epochTracker) updateEpoch(op *backends.Op) (isLost bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	result := &op.Result
	known := t.epochs[op.Key]
	if result.Now < known.readAt && result.ResetAt < known.endTime { // a reply from before a known loss
		return false
	}
	isLost = known.endTime > result.Now && (result.Allowed || result.ResetAt != known.endTime)
	if isLost {
		known.lossCount++
		t.lossCount.Add(1)
	}
	if t.epochs == nil {
		t.epochs = map[backends.Key]epoch{}
	}
	t.epochs[op.Key] = epoch{result.ResetAt, result.Now, known.lossCount}
	return isLost
}

// findEpochKeys returns a key on each shard.
func (c *Client) findEpochKeys() (keys []backends.Key) {
	var shards []string
	for _, key := range epochKeys {
		shard := c.lookupShard(key)
		if !slices.Contains(shards, shard) {
			shards, keys = append(shards, shard), append(keys, key)
		}
		if shard == "" { // the only shard
			break
		}
	}
	return keys
}

func newEpochOp(key backends.Key) backends.Op {
	return backends.Op{Key: key, Counter: epochCounter, DryRunGroup: 1, Action: algorithms.Take, Units: 1}
}

// appendEpochOp appends the op that reads the epoch of shard, if it has one.
func (c *Client) appendEpochOp(ops []backends.Op, shard string) []backends.Op {
	for _, key := range c.findEpochKeys() {
		if c.lookupShard(key) == shard {
			return append(ops, newEpochOp(key))
		}
	}
	return ops
}

// checkEpochs restores the shards that have lost their data, given executed epoch ops.
func (c *Client) checkEpochs(ops []backends.Op, sentAt int64) {
	var intactShards, lostShards []string
	for i := range ops {
		shard := c.lookupShard(ops[i].Key)
		isLost := c.epochs.updateEpoch(&ops[i])
		if isLost {
			lostShards = append(lostShards, shard)
		} else {
			intactShards = append(intactShards, shard)
		}
	}
	if len(lostShards) > 0 {
		c.restoreShards(lostShards)
	}
	c.epochs.takeSnapshots(func(s *retainedSnapshot) bool {
		return s.replacedAt < sentAt && slices.Contains(intactShards, c.lookupShard(s.key))
	})
}
