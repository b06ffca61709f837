//go:build chaos

package chaos

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A testEnvironment is a Redis server whose data survives a crash, and its clients.
type testEnvironment struct {
	t           testing.TB
	server      *redistest.Server
	proxy       *redistest.Proxy // nil unless fault.needsProxy is set
	rdb         *redis.Client    // for the limiter
	adminClient *redis.Client    // bypasses proxy
}

func newTestEnvironment(t testing.TB, f fault) *testEnvironment {
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no", "--enable-debug-command", "yes",
		"--loading-process-events-interval-bytes", "1024")
	env := &testEnvironment{t: t, server: server, rdb: server.Client(t)}
	env.adminClient = redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { env.adminClient.Close() })
	if f.needsProxy {
		env.proxy = redistest.NewProxy(t, server.Addr)
		env.rdb = env.proxy.Client(t)
	}
	return env
}

func (env *testEnvironment) runCommand(args ...any) {
	requireSuccess(env.t, env.adminClient.Do(env.t.Context(), args...))
}

// A fault is one failure mode of a testEnvironment.
type fault struct {
	name       string
	needsProxy bool
	inject     func(*testEnvironment) (clearFault func())
}

var (
	killFault = fault{name: "killed", inject: func(env *testEnvironment) func() {
		env.server.Kill()
		return func() { env.server.Restart(env.t) }
	}}
	suspendFault = fault{name: "suspended", inject: func(env *testEnvironment) func() {
		env.server.Suspend(env.t)
		return func() { env.server.Resume(env.t) }
	}}
	outOfMemoryFault = newConfigFault("out of memory", "maxmemory", "1", "0")

	allFaults = []fault{
		killFault,
		suspendFault,
		newNetworkFault("high latency", redistest.Fault{Delay: 2 * shortTimeout}),
		newNetworkFault("connection reset", redistest.Fault{Reset: true}),
		newNetworkFault("reset after each command", redistest.Fault{ResetOnReply: true}),
		newNetworkFault("dropped replies", redistest.Fault{DropReplies: true}),
		outOfMemoryFault,
		newConfigFault("too few replicas", "min-replicas-to-write", "1", "0"),
		{name: "read-only", inject: demoteToReplica},
		{name: "loading", inject: startSlowReload},
		{name: "authentication failure", inject: changePassword},
	}
)

func newNetworkFault(name string, proxyFault redistest.Fault) fault {
	return fault{name: name, needsProxy: true, inject: func(env *testEnvironment) func() {
		env.proxy.Set(proxyFault)
		return func() { env.proxy.Set(redistest.Fault{}) }
	}}
}

func newConfigFault(name, parameter, faultyValue, healthyValue string) fault {
	return fault{name: name, inject: func(env *testEnvironment) func() {
		env.runCommand("CONFIG", "SET", parameter, faultyValue)
		return func() { env.runCommand("CONFIG", "SET", parameter, healthyValue) }
	}}
}

func demoteToReplica(env *testEnvironment) func() {
	primary := redistest.Start(env.t)
	primary.Suspend(env.t) // prevents a full synchronization, which would replace the data
	host, port, _ := net.SplitHostPort(primary.Addr)
	env.runCommand("REPLICAOF", host, port)
	return func() { env.runCommand("REPLICAOF", "NO", "ONE") }
}

func startSlowReload(env *testEnvironment) func() {
	env.runCommand("DEBUG", "POPULATE", 20_000)
	env.runCommand("CONFIG", "SET", "key-load-delay", 1000)
	ctx, reloadResult := env.t.Context(), make(chan *redis.Cmd, 1)
	go func() { reloadResult <- env.adminClient.Do(ctx, "DEBUG", "RELOAD") }()
	redistest.WaitUntil(env.t, "Redis is loading", func() bool { return redis.IsLoadingError(env.adminClient.Get(ctx, "key:1").Err()) })
	return func() {
		env.runCommand("CONFIG", "SET", "key-load-delay", 0)
		requireSuccess(env.t, <-reloadResult)
	}
}

func changePassword(env *testEnvironment) func() {
	env.runCommand("CONFIG", "SET", "requirepass", "changed")
	env.runCommand("CLIENT", "KILL", "TYPE", "normal")
	return func() { env.runCommand("CONFIG", "SET", "requirepass", "") }
}

// A dialCounter is a go-redis hook that counts the connections that a client opens.
type dialCounter struct{ atomic.Int32 }

func (c *dialCounter) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err == nil {
			c.Add(1)
		}
		return conn, err
	}
}

func (*dialCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*dialCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
