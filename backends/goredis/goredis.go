// Package goredis is the backend for Redis 7 and later, and for Valkey, on a
// go-redis client: single server, Sentinel, Cluster, Ring or a sharding proxy.
//
// A decision takes one round trip, and callers that arrive during a round trip
// share the next one. The clock is the server's. No command is resent unless it
// certainly did not execute, whatever retry options the client has.
package goredis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

// Backend is a [backends.Backend] in Redis. It has nothing to close: its
// goroutines exit when it is idle.
type Backend struct {
	client redis.UniversalClient
	prefix keyPrefix
	clock  serverClock
	logger *slog.Logger // nil for the default

	budget  connBudget
	usesTLS bool

	keyspace keyspace
	slots    *slotMap    // nil except on Cluster
	ring     *redis.Ring // nil except on Ring

	defaultBatcher *batcher
	shardBatchers  sync.Map // a shard's address → *batcher
}

// An Option changes a default of [New].
type Option func(*Backend)

// Clock replaces the clock of the Redis server, for tests. Keys still expire by
// the server's clock, one hour later than they otherwise would.
func Clock(now func() time.Time) Option { return func(b *Backend) { b.clock.local = clock.New(now) } }

// Logger replaces [slog.Default] for the one warning that the backend can log:
// that Redis has shards which the client does not expose.
func Logger(logger *slog.Logger) Option { return func(b *Backend) { b.logger = logger } }

// New returns a backend that keeps its keys under prefix. Instances of one
// service pass the same prefix, and other services a different one. New does not
// contact Redis, and the backend never closes client.
//
// New panics if client is nil or a [redis.AutoPipeliner].
func New(client redis.UniversalClient, prefix string, opts ...Option) *Backend {
	if client == nil {
		panic("goredis: client is nil")
	}
	b := &Backend{client: client, prefix: newKeyPrefix(prefix), clock: serverClock{local: clock.New(nil)}}
	for _, opt := range opts {
		opt(b)
	}
	b.inspectClient()
	b.defaultBatcher = newBatcher(b)
	b.defaultBatcher.inline = newInlineExecutor(b.defaultBatcher)
	return b
}

// Shard implements [backends.Sharded]. It returns the address of the Cluster or
// Ring server that holds key, and otherwise "".
func (b *Backend) Shard(key backends.Key) string {
	if b.slots != nil {
		return b.slots.lookupPrimary(key)
	}
	if b.ring != nil {
		// If every shard is down, the script call reports it.
		if server, err := b.ring.GetShardClientForKey(formatHashTag(key)); err == nil {
			return server.Options().Addr
		}
	}
	return ""
}

// getBatcher returns the batcher of key's shard, so that an unresponsive shard
// delays only its own keys.
func (b *Backend) getBatcher(key backends.Key) *batcher {
	shard := b.Shard(key)
	if shard == "" {
		return b.defaultBatcher
	}
	found, ok := b.shardBatchers.Load(shard)
	if !ok {
		found, _ = b.shardBatchers.LoadOrStore(shard, newBatcher(b))
	}
	return found.(*batcher)
}

// Apply implements [backends.Backend].
func (b *Backend) Apply(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	switch {
	case len(ops) == 0:
		return nil
	case len(ops) > maxDecisionOps:
		return errTooManyOps
	case ctx.Err() != nil:
		return fmt.Errorf("goredis: %w (%w)", ctx.Err(), backends.ErrNotRun)
	case time.Until(deadline) <= 0:
		return errDeadlinePassed
	case b.keyspace.getLayout().isSharded() && hasMultipleKeys(ops):
		return b.applyPerKey(ctx, deadline, ops)
	}
	err := b.getBatcher(ops[0].Key).applyDecision(ctx, deadline, ops)
	if errors.Is(err, errCrossSlot) { // the layout was unknown, or has changed
		return b.applyPerKey(ctx, deadline, ops)
	}
	return err
}
