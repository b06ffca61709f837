package goredis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

// ApplyTogether executes decisions in order in one script call, as if their
// callers had arrived during one round trip.
func (b *Backend) ApplyTogether(decisions [][]backends.Op) (err error) {
	combined := &batch{batcher: b.defaultBatcher, ctx: context.Background(), createdAt: time.Now(), timeout: time.Minute}
	for _, ops := range decisions {
		combined.decisions = append(combined.decisions, decision{start: len(combined.ops), end: len(combined.ops) + len(ops)})
		combined.ops = append(combined.ops, ops...)
	}
	b.keyspace.setLayout(layoutSingleServer)
	b.keyspace.nextProbeAt = time.Now().Add(time.Hour)
	newExecutor(b.defaultBatcher).executeBatch(combined)
	for i, ops := range decisions {
		err = errors.Join(err, pendingResult{combined, i}.copyResults(ops))
	}
	return err
}

// ListDeniedCommands returns the commands of the batch script that the client's
// user may not run.
func (b *Backend) ListDeniedCommands() ([]string, error) {
	return b.listDeniedCommands(backends.Key{}, listCommands(batchScripts[allAlgorithms]()))
}

// CountPendingOps returns the number of ops in queued batches, and in those that
// are in flight and not expired.
func (b *Backend) CountPendingOps() int {
	q := b.defaultBatcher
	q.mu.Lock()
	defer q.mu.Unlock()
	return countOps(q.queued) + countOps(q.active)
}

// HasDirectConn reports whether the connection for inline execution is open.
func (b *Backend) HasDirectConn() bool {
	x := b.defaultBatcher.inline
	if x == nil {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.conn != nil
}

// OpenDirectConn does immediately what sustained traffic would cause.
func (b *Backend) OpenDirectConn() {
	<-b.startProbeIfDue(time.Now())
	if x := b.defaultBatcher.inline; x != nil {
		x.state, x.lastUsedAt = inlineOpen, time.Now()
		x.openConn()
	}
}

// ListScriptHashes returns the SHA-1 of each script that a call can select.
func ListScriptHashes() map[string]any {
	hashes := map[string]any{}
	for variant := range batchScripts {
		hashes[fmt.Sprint("batch ", variant)] = batchScripts[variant]().sha
		if variant != allAlgorithms {
			hashes[fmt.Sprint("single ", variant)] = singleScripts[variant]().sha
		}
	}
	return hashes
}

// SetLocalTime simulates a host whose clock reads now.
func (b *Backend) SetLocalTime(now time.Time) { b.clock.synchronize(now.UnixMicro()) }
