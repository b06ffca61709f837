package goredis_test

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// startTake runs applyTakes on another goroutine, and returns its error.
func startTake(ctx context.Context, backend backends.Backend, deadline time.Time, keys ...string) <-chan error {
	errs := make(chan error, 1)
	go func() { errs <- backend.Apply(ctx, deadline, newTakes(keys...)) }()
	return errs
}

// A commandGate blocks each single script call of a client before it is written,
// while it is enabled.
type commandGate struct {
	isEnabled atomic.Bool
	// A blocked call sends on arrived, and then receives from proceed.
	arrived, proceed chan struct{}
}

func newCommandGate(rdb *redis.Client) *commandGate {
	gate := &commandGate{arrived: make(chan struct{}), proceed: make(chan struct{})}
	gate.isEnabled.Store(true)
	rdb.AddHook(redistest.ProcessHook(func(next redis.ProcessHook) redis.ProcessHook {
		return func(ctx context.Context, cmd redis.Cmder) error {
			if cmd.Name() == "evalsha" && gate.isEnabled.Load() {
				gate.arrived <- struct{}{}
				<-gate.proceed
			}
			return next(ctx, cmd)
		}
	}))
	return gate
}

func (g *commandGate) releaseAndDisable() {
	g.isEnabled.Store(false)
	g.proceed <- struct{}{}
}

func TestApply_TimeoutAfterSendReturnsLateReply(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]redis.Options{
		"default":                 {},
		"no read timeout":         {ReadTimeout: -1},
		"context timeout enabled": {ContextTimeoutEnabled: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			options.Addr = server.Addr
			backend := goredis.New(newClient(t, &options), "shop")
			assertUsageAfterTake(t, backend, "a", 1)
			server.Suspend(t)
			ctx, cancel := context.WithTimeout(t.Context(), longTimeout)
			ops, err := applyTakes(ctx, backend, shortTimeout, "a")
			cancel()
			assertErrorIs(t, err, os.ErrDeadlineExceeded)
			if errors.Is(err, backends.ErrKeyBusy) {
				t.Errorf("got %v from a suspended server, expected no ErrKeyBusy", err)
			}
			outcomes := subscribeToReply(requireLateReply(t, err))
			server.Resume(t)
			assertLateUsage(t, <-outcomes, 2)
			if ops[0].Result.Used != 0 {
				t.Errorf("the caller's op was modified after Apply returned: %+v", ops[0])
			}
			assertUsageAfterTake(t, backend, "a", 3)
		})
	}
}

func TestApply_CancelAfterSendReturnsLateReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	backend, verifier := goredis.New(proxy.Client(t), "shop"), goredis.New(server.Client(t), "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	assertUsageAfterTake(t, verifier, "a", 2)
	proxy.Set(redistest.Fault{Delay: time.Second})
	ctx, cancel := context.WithCancel(t.Context())
	errs := startTake(ctx, backend, time.Now().Add(longTimeout), "a")
	redistest.WaitUntil(t, "the call executes", func() bool { return getUsage(t, verifier, "a") == 3 })
	cancel()
	err := <-errs
	assertErrorIs(t, err, context.Canceled)
	reply := requireLateReply(t, err)
	// The callback is also called if it is registered after the reply.
	redistest.WaitUntil(t, "the reply arrives", func() bool { return backend.CountPendingOps() == 0 })
	assertLateUsage(t, <-subscribeToReply(reply), 3)
}

func TestLateReply_ReportsLostAndUnexecutedCalls(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb := server.Client(t)
	backend := goredis.New(rdb, "shop")
	startLateCall := func() <-chan lateOutcome {
		server.Suspend(t)
		_, err := applyTakes(t.Context(), backend, shortTimeout, "a")
		return subscribeToReply(requireLateReply(t, err))
	}

	assertUsageAfterTake(t, backend, "a", 1)
	runCommand(t, rdb, "SCRIPT", "FLUSH")
	outcomes := startLateCall()
	server.Resume(t)
	assertErrorIs(t, (<-outcomes).err, backends.ErrNotRun) // NOSCRIPT, and no resend
	assertUsageAfterTake(t, backend, "a", 2)

	outcomes = startLateCall()
	server.Kill()
	err := (<-outcomes).err
	if err == nil || errors.Is(err, backends.ErrNotRun) {
		t.Errorf("got the error %v, expected one with an unknown outcome", err)
	}
}

func TestApply_TimeoutBeforeSendNeverExecutes(t *testing.T) {
	t.Parallel()
	// With one connection for the backend, its calls execute in order.
	rdb := newClient(t, &redis.Options{Addr: redistest.Start(t).Addr, PoolSize: 2})
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	gate := newCommandGate(rdb)
	errs := startTake(t.Context(), backend, time.Now().Add(2*shortTimeout), "a")
	<-gate.arrived
	assertErrorIs(t, <-errs, os.ErrDeadlineExceeded, backends.ErrNotRun)
	gate.releaseAndDisable()
	assertUsageAfterTake(t, backend, "a", 2)
}

func TestApply_TimeoutDuringHandshakeWrapsErrNotRun(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	backend := goredis.New(newClient(t, &redis.Options{Addr: server.Addr, PoolSize: 2}), "shop")
	server.Suspend(t)
	_, err := applyTakes(t.Context(), backend, shortTimeout, "a")
	assertErrorIs(t, err, os.ErrDeadlineExceeded, backends.ErrNotRun)
	server.Resume(t)
	assertUsageAfterTake(t, backend, "a", 1)
}

func TestApply_EndedContextOrDeadlineNeverExecutes(t *testing.T) {
	t.Parallel()
	backend := goredis.New(redistest.Start(t).Client(t), "shop")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := applyTakes(ctx, backend, longTimeout, "a")
	assertErrorIs(t, err, context.Canceled, backends.ErrNotRun)
	_, err = applyTakes(t.Context(), backend, 0, "a")
	assertErrorIs(t, err, os.ErrDeadlineExceeded, backends.ErrNotRun, backends.ErrKeyBusy)
	assertUsageAfterTake(t, backend, "a", 1)
}

func TestApply_CancelBeforeSendExecutesOnlyTheRestOfTheBatch(t *testing.T) {
	t.Parallel()
	rdb := newClient(t, &redis.Options{Addr: redistest.Start(t).Addr, PoolSize: 2})
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "first", 1)
	gate, deadline := newCommandGate(rdb), time.Now().Add(longTimeout)
	firstErrs := startTake(t.Context(), backend, deadline, "first")
	<-gate.arrived

	queuedCtx, cancelQueued := context.WithCancel(t.Context())
	encodedCtx, cancelEncoded := context.WithCancel(t.Context())
	queuedErrs := startTake(queuedCtx, backend, deadline, "canceled while queued")
	encodedErrs := startTake(encodedCtx, backend, deadline, "canceled once encoded")
	keptErrs := startTake(t.Context(), backend, deadline, "kept")
	redistest.WaitUntil(t, "the second batch is queued", func() bool { return backend.CountPendingOps() == 4 })
	cancelQueued()
	assertErrorIs(t, <-queuedErrs, context.Canceled, backends.ErrNotRun)
	gate.proceed <- struct{}{}
	<-gate.arrived
	cancelEncoded()
	assertErrorIs(t, <-encodedErrs, context.Canceled, backends.ErrNotRun)
	gate.releaseAndDisable()

	if err := errors.Join(<-firstErrs, <-keptErrs); err != nil {
		t.Fatal(err)
	}
	assertUsageAfterTake(t, backend, "canceled while queued", 1)
	assertUsageAfterTake(t, backend, "canceled once encoded", 1)
	assertUsageAfterTake(t, backend, "kept", 2)
}

func TestApply_TimeoutWhileOtherCallsSucceedWrapsErrKeyBusy(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	gate := newCommandGate(rdb)
	errs := startTake(t.Context(), backend, time.Now().Add(time.Second), "a")
	<-gate.arrived
	gate.isEnabled.Store(false)
	assertUsageAfterTake(t, backend, "b", 1)
	assertErrorIs(t, <-errs, os.ErrDeadlineExceeded, backends.ErrNotRun, backends.ErrKeyBusy)
	gate.releaseAndDisable()
}

func TestApplyPerKey_LatePartAndRollbackAfterDeadline(t *testing.T) {
	t.Parallel()
	healthy, suspended := redistest.Start(t), redistest.Start(t)
	backend := goredis.New(newRing(t, healthy.Addr, suspended.Addr), "shop")
	keysByShard := map[string][]string{}
	for _, key := range newKeys(50) {
		shard := backend.Shard(backends.HashKey([]byte(key)))
		keysByShard[shard] = append(keysByShard[shard], key)
	}
	exhaustedKey, chargedKey, lateKey := keysByShard[healthy.Addr][0], keysByShard[healthy.Addr][1], keysByShard[suspended.Addr][0]
	for used := range int64(5) {
		assertUsageAfterTake(t, backend, exhaustedKey, used+1)
	}
	assertUsageAfterTake(t, backend, lateKey, 1)

	suspended.Suspend(t)
	_, err := applyTakes(t.Context(), backend, 5*shortTimeout, chargedKey, exhaustedKey, lateKey)
	failures, ok := errors.AsType[backends.PartialError](err)
	if !ok || failures[0] != nil || failures[1] != nil {
		t.Fatalf("got the error %#v, expected a PartialError for the last op only", err)
	}
	outcomes := subscribeToReply(requireLateReply(t, failures[2]))
	redistest.WaitUntil(t, "the charge is rolled back", func() bool { return getUsage(t, backend, chargedKey) == 0 })
	suspended.Resume(t)
	assertLateUsage(t, <-outcomes, 2)
}

func TestPool_SuspendedServerHoldsAtMostHalf(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]redis.Options{"PoolSize": {PoolSize: 8}, "MaxActiveConns": {PoolSize: 100, MaxActiveConns: 8}} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			options.Addr, options.ReadTimeout = server.Addr, -1
			rdb := newClient(t, &options)
			backend := goredis.New(embeddingWrapper{rdb}, "shop")
			assertUsageAfterTake(t, backend, "a", 1)
			server.Suspend(t)
			for range 10 {
				var callers sync.WaitGroup
				for range 20 {
					callers.Go(func() { _, _ = applyTakes(t.Context(), backend, 20*time.Millisecond, "a") })
				}
				callers.Wait()
			}
			if stats := rdb.PoolStats(); stats.TotalConns == 0 || stats.TotalConns > 4 {
				t.Errorf("the backend holds %d connections, expected 1 to 4", stats.TotalConns)
			}
		})
	}
}
