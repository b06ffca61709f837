package remote

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

const (
	heartbeatInterval = time.Second
	// maxIdleHeartbeats stops the heartbeat of a limiter that is no longer used, so
	// that it can be collected without Close. The next decision restarts it.
	maxIdleHeartbeats = 3600
)

// A HeartbeatTask adds ops to the call that each instance makes once a second.
type HeartbeatTask interface {
	// AppendOps appends the task's ops, which cannot refuse any others.
	AppendOps(ops []backends.Op) []backends.Op
	// HandleResults receives those ops, if all of them executed.
	HandleResults(ops []backends.Op)
}

type heartbeat struct {
	// hasTraffic is set by decisions, and cleared by each heartbeat.
	hasTraffic atomic.Bool

	mu        sync.Mutex
	tasks     []HeartbeatTask
	isRunning bool
	timer     *time.Timer
	idleCount int
}

// AddHeartbeatTask adds task to every later heartbeat.
func (c *Client) AddHeartbeatTask(task HeartbeatTask) {
	h := &c.heartbeat
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tasks = append(h.tasks, task)
}

// RecordDecision starts the heartbeat, or keeps it running.
func (c *Client) RecordDecision() {
	h := &c.heartbeat
	if h.hasTraffic.Load() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasTraffic.Store(true)
	if !h.isRunning {
		h.isRunning = true
		c.StartWorker(c.runHeartbeat)
	}
}

func (h *heartbeat) stopTimer() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
	}
}

func (c *Client) runHeartbeat() {
	start := time.Now()
	c.sendHeartbeat()

	h := &c.heartbeat
	h.mu.Lock()
	defer h.mu.Unlock()
	h.idleCount++
	hadTraffic := h.hasTraffic.Swap(false)
	if hadTraffic {
		h.idleCount = 0
	}
	h.isRunning = h.idleCount < maxIdleHeartbeats && !c.isClosed()
	if !h.isRunning {
		c.discovery.unsettle()
		return
	}
	// A timer holds no goroutine, so a limiter that is not closed blocks no synctest bubble.
	h.timer = time.AfterFunc(max(heartbeatInterval-time.Since(start), heartbeatInterval/2), func() { c.StartWorker(c.runHeartbeat) })
}

// sendHeartbeat reads the instance counts, the epoch of each shard, and the ops of the tasks.
func (c *Client) sendHeartbeat() {
	c.heartbeat.mu.Lock()
	tasks := c.heartbeat.tasks
	c.heartbeat.mu.Unlock()

	groups := c.discovery.getGroups()
	parts := [][]backends.Op{newMembershipChecks(groups)}
	for _, task := range tasks {
		parts = append(parts, task.AppendOps(nil))
	}
	firstEpochPart := len(parts)
	for _, key := range c.findEpochKeys() {
		parts = append(parts, []backends.Op{newEpochOp(key)})
	}

	sentAt := c.clock.Now()
	c.executeParts(parts)
	c.checkEpochs(slices.Concat(parts[firstEpochPart:]...), sentAt)
	c.updateGroups(groups, parts[0])
	for i, task := range tasks {
		if ops := parts[1+i]; len(ops) > 0 {
			task.HandleResults(ops)
		}
	}
}

// executeParts runs in one call the parts whose shards are up, with each op as a
// decision of its own. It sets the parts that did not execute entirely to nil.
func (c *Client) executeParts(parts [][]backends.Op) {
	for i, part := range parts {
		if slices.ContainsFunc(part, func(op backends.Op) bool { return c.IsDown(op.Key) }) {
			parts[i] = nil
		}
	}
	ops := slices.Concat(parts...)
	if len(ops) == 0 {
		return
	}
	for i := range ops {
		ops[i].DryRunGroup = int32(i + 1)
	}
	failures := c.callBackend(context.Background(), c.newDeadline(), ops)
	if failures == nil {
		c.updateSkew(ops[0].Result.Now, c.clock.Now())
	}
	start := 0
	for i, part := range parts {
		end := start + len(part)
		parts[i] = ops[start:end]
		if failures != nil && slices.ContainsFunc(failures[start:end], func(err error) bool { return err != nil }) {
			parts[i] = nil
		}
		start = end
	}
}
