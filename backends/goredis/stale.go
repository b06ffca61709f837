package goredis

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// minServerIdleTimeout is the lowest value of Redis's timeout directive.
const minServerIdleTimeout = time.Second

// A staleConnTracker predicts whether a batch would be written to a pooled
// connection that the server has closed. go-redis detects that before a write
// only without TLS, and the call cannot be resent afterwards.
type staleConnTracker struct {
	// hasStaleConns is set from the discovery of one until the rest are discarded.
	hasStaleConns atomic.Bool
	// usedAt[n] is when a batch last started with n others in flight. The pool is
	// a stack, so that batch used the same connection. It is used only with TLS,
	// and is guarded by batcher.mu.
	usedAt [maxInFlightBatches]time.Time
}

// recordUse reports whether b, which starts with inFlightCount others in flight,
// is likely to get a connection that has been idle.
func (t *staleConnTracker) recordUse(b *batch, inFlightCount int) (wasIdle bool) {
	idleTime := b.createdAt.Sub(t.usedAt[inFlightCount])
	t.usedAt[inFlightCount] = b.createdAt
	return idleTime >= minServerIdleTimeout
}

// A pingCall is a script that does nothing. Unlike PING, it is routed by key and
// needs no further permission.
type pingCall struct{ *redis.Cmd }

// NoRetry avoids the client's backoff between attempts.
func (pingCall) NoRetry() bool { return true }

// isConnClosedError reports whether the server had closed the connection.
func isConnClosedError(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// discardStaleConns pings the server of keyName until an idle connection works or
// none is left. go-redis has a separate pool for pipelines, which isPipeline selects.
func (q *batcher) discardStaleConns(keyName string, isPipeline bool) {
	defer q.conns.hasStaleConns.Store(false)
	ctx, client := context.Background(), q.backend.client
	stats := client.PoolStats()
	idleCount := stats.IdleConns
	if isPipeline && stats.PipelineStats != nil {
		idleCount = stats.PipelineStats.IdleConns
	}
	for range idleCount {
		ping := pingCall{redis.NewCmd(ctx, "eval", "return 1", 1, keyName)}
		ping.SetFirstKeyPos(3)
		var err error
		if isPipeline {
			_, err = client.Pipelined(ctx, func(pipeline redis.Pipeliner) error { return pipeline.Process(ctx, ping) })
		} else {
			err = client.Process(ctx, ping)
		}
		if !isConnClosedError(err) {
			return
		}
	}
}
