//go:build unix

package goredis_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// newInlineBackend returns a backend with an open direct connection, on which
// the key "a" has a usage of 1.
func newInlineBackend(t *testing.T, rdb *redis.Client) *goredis.Backend {
	t.Helper()
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	backend.OpenDirectConn()
	if !backend.HasDirectConn() {
		t.Fatal("the direct connection did not open")
	}
	return backend
}

func countPoolUses(rdb *redis.Client) uint32 { return rdb.PoolStats().Hits + rdb.PoolStats().Misses }

func assertPoolUnused(t *testing.T, rdb *redis.Client, action func()) {
	t.Helper()
	priorCount := countPoolUses(rdb)
	action()
	if useCount := countPoolUses(rdb) - priorCount; useCount > 0 {
		t.Errorf("the pool was used %d times, expected 0", useCount)
	}
}

func TestInline_OpensUnderTrafficAndClosesWithClient(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	rdb := proxy.Client(t)
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	redistest.WaitUntil(t, "the direct connection opens", func() bool {
		for range 50 {
			getUsage(t, backend, "a")
		}
		return backend.HasDirectConn()
	})
	assertPoolUnused(t, rdb, func() { assertUsageAfterTake(t, backend, "a", 2) })
	rdb.Close()
	redistest.WaitUntil(t, "every connection is closed", func() bool { return proxy.CountConns() == 0 })
	_, err := applyTakes(t.Context(), backend, longTimeout, "a")
	assertErrorIs(t, err, redis.ErrClosed, backends.ErrNotRun)
}

func TestInline_TimeoutReturnsLateReply(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLS(t, "--requirepass", "secret")
	options.Password, options.DB, options.ReadTimeout = "secret", 3, -1
	rdb := newClient(t, options)
	backend := newInlineBackend(t, rdb)
	assertPoolUnused(t, rdb, func() {
		server.Suspend(t)
		_, err := applyTakes(t.Context(), backend, 5*shortTimeout, "a")
		assertErrorIs(t, err, os.ErrDeadlineExceeded)
		outcomes := subscribeToReply(requireLateReply(t, err))
		server.Resume(t)
		assertLateUsage(t, <-outcomes, 2)
		assertUsageAfterTake(t, backend, "a", 3)
	})
}

func TestInline_CancelReturnsLateReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	rdb := proxy.Client(t)
	backend, verifier := newInlineBackend(t, rdb), goredis.New(server.Client(t), "shop")
	assertUsageAfterTake(t, verifier, "a", 2)
	proxy.Set(redistest.Fault{Delay: time.Second})
	assertPoolUnused(t, rdb, func() {
		ctx, cancel := context.WithCancel(t.Context())
		errs := startTake(ctx, backend, time.Now().Add(longTimeout), "a")
		redistest.WaitUntil(t, "the call executes", func() bool { return getUsage(t, verifier, "a") == 3 })
		cancel()
		assertLateUsage(t, <-subscribeToReply(requireLateReply(t, <-errs)), 3)
	})
}

func TestInline_RestartOrScriptFlushFailsNoCall(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb := server.Client(t)
	backend := newInlineBackend(t, rdb)
	server.Restart(t)
	assertUsageAfterTake(t, backend, "a", 1)

	runCommand(t, rdb, "FLUSHALL")
	backend = newInlineBackend(t, rdb)
	runCommand(t, rdb, "SCRIPT", "FLUSH")
	assertUsageAfterTake(t, backend, "a", 2)
}

func TestInline_LostReplyIsNotResent(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	backend := newInlineBackend(t, proxy.Client(t))
	proxy.LoseReplyTo("evalsha")
	_, err := applyTakes(t.Context(), backend, longTimeout, "a")
	if err == nil || errors.Is(err, backends.ErrNotRun) || backend.HasDirectConn() {
		t.Errorf("got the error %v, expected an unknown outcome and a closed connection", err)
	}
	assertUsageAfterTake(t, backend, "a", 3)
}

func TestInline_RejectedCallWrapsErrNotRun(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	backend := newInlineBackend(t, rdb)
	runCommand(t, rdb, "CONFIG", "SET", "maxmemory", "1")
	assertPoolUnused(t, rdb, func() {
		_, err := applyTakes(t.Context(), backend, longTimeout, "a")
		assertErrorIs(t, err, backends.ErrNotRun)
	})
}

func TestInline_HookAddedLaterReceivesCalls(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	backend := newInlineBackend(t, rdb)
	callCount := countScriptCalls(rdb)
	redistest.WaitUntil(t, "the direct connection closes", func() bool { return !backend.HasDirectConn() })
	assertUsageAfterTake(t, backend, "a", 2)
	if callCount.Load() != 1 {
		t.Errorf("the hook saw %d calls, expected 1", callCount.Load())
	}
}

type permissiveLimiter struct{}

func (permissiveLimiter) Allow() error { return nil }

func (permissiveLimiter) ReportResult(error) {}

// A redirectHook dials its address instead of the client's.
type redirectHook struct {
	redis.Hook
	addr string
}

func (h redirectHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, _ string) (net.Conn, error) { return next(ctx, network, h.addr) }
}

func TestInline_DoesNotBypassClientConfiguration(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	hooked, redirected := server.Client(t), redistest.Start(t).Client(t)
	countScriptCalls(hooked)
	redirected.AddHook(redirectHook{redistest.ProcessHook(func(next redis.ProcessHook) redis.ProcessHook { return next }), server.Addr})
	sentinel := redistest.Start(t, "--sentinel", "--sentinel", "monitor", "main", "127.0.0.1", server.Addr[len("127.0.0.1:"):], "1")
	failover := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	defer failover.Close()
	dialWrapped := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return struct{ net.Conn }{conn}, err
	}

	for name, client := range map[string]redis.UniversalClient{
		"process hook":      hooked,
		"dial hook":         redirected,
		"Sentinel":          failover,
		"wrapper":           embeddingWrapper{server.Client(t)},
		"Limiter":           newClient(t, &redis.Options{Addr: server.Addr, Limiter: permissiveLimiter{}}),
		"MaxActiveConns":    newClient(t, &redis.Options{Addr: server.Addr, MaxActiveConns: 4}),
		"custom connection": newClient(t, &redis.Options{Addr: server.Addr, Dialer: dialWrapped}),
	} {
		backend := goredis.New(client, name)
		backend.OpenDirectConn()
		if backend.HasDirectConn() {
			t.Errorf("%s: the backend opened a direct connection", name)
		}
		assertUsageAfterTake(t, backend, "a", 1)
	}
}
