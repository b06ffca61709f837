package goredis_test

import (
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// fillPoolWithStaleConns leaves 10 idle connections in the pool of rdb, all
// closed by server.
func fillPoolWithStaleConns(t *testing.T, rdb *redis.Client, server *redistest.Server) {
	t.Helper()
	conns := make([]*redis.Conn, 10)
	for i := range conns {
		conns[i] = rdb.Conn()
		if err := conns[i].Ping(t.Context()).Err(); err != nil {
			t.Fatal(err)
		}
	}
	for _, conn := range conns {
		conn.Close()
	}
	runCommand(t, server.Client(t), "CLIENT", "KILL", "TYPE", "normal")
}

func TestTLS_IdleConnectionsAreTestedBeforeACall(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLS(t)
	rdb := newClient(t, options)
	fillPoolWithStaleConns(t, rdb, server)
	assertUsageAfterTake(t, goredis.New(rdb, "shop"), "a", 1)
	if stats := rdb.PoolStats(); stats.TotalConns != 1 {
		t.Errorf("the pool has %d connections, expected 1", stats.TotalConns)
	}
}

func TestTLS_StaleConnectionsFailAtMostOneCall(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLS(t)
	rdb := newClient(t, options)
	backend := goredis.New(opaqueWrapper{rdb}, "shop") // hides TLS, so no connection is tested first
	assertUsageAfterTake(t, backend, "a", 1)
	fillPoolWithStaleConns(t, rdb, server)
	_, err := applyTakes(t.Context(), backend, longTimeout, "a")
	if err == nil || errors.Is(err, backends.ErrNotRun) {
		t.Errorf("got the error %v, expected one with an unknown outcome", err)
	}
	assertUsageAfterTake(t, backend, "a", 2)
	redistest.WaitUntil(t, "the stale connections are discarded", func() bool { return rdb.PoolStats().TotalConns <= 2 })
}
