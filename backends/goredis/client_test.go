package goredis_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

type (
	embeddingWrapper struct{ redis.UniversalClient }

	// An opaqueWrapper cannot be unwrapped, because its field is not exported.
	opaqueWrapper    struct{ unexportedClient }
	unexportedClient interface{ redis.UniversalClient }
)

// assertExactUnderConcurrency has 32 callers on each backend take from 40 keys,
// each with a limit of 5.
func assertExactUnderConcurrency(t *testing.T, instances ...backends.Backend) {
	t.Helper()
	keys := newKeys(40)
	var allowedCount atomic.Int64
	var callers sync.WaitGroup
	for caller := range 32 * len(instances) {
		callers.Go(func() {
			for i := range keys {
				ops, err := applyTakes(t.Context(), instances[caller%len(instances)], longTimeout, keys[(caller*7+i)%len(keys)])
				if err != nil {
					t.Error(err)
					return
				}
				if ops[0].Result.Allowed {
					allowedCount.Add(1)
				}
			}
		})
	}
	callers.Wait()
	if allowedCount.Load() != 200 {
		t.Errorf("%d requests were allowed, expected 200", allowedCount.Load())
	}
}

func TestTwemproxy_LimitsAreExact(t *testing.T) {
	t.Parallel()
	for name, hashTag := range map[string]string{"hash tag": "{}", "no hash tag": ""} {
		t.Run(name, func(t *testing.T) {
			rdb := redistest.StartTwemproxy(t, hashTag, redistest.Start(t), redistest.Start(t), redistest.Start(t))
			var log limittest.Log
			backend := goredis.New(rdb, "shop", goredis.Logger(log.NewLogger()))
			assertExactUnderConcurrency(t, backend, goredis.New(rdb, "shop", discardLogs))
			if lines := log.FindLines("sharded behind a proxy"); len(lines) != 1 {
				t.Errorf("got the log lines %q, expected one", lines)
			}
		})
	}
}

func TestTwemproxy_CountersOfOneKeyShareAServer(t *testing.T) {
	t.Parallel()
	backend := goredis.New(redistest.StartTwemproxy(t, "", redistest.Start(t), redistest.Start(t)), "shop", discardLogs)
	for _, key := range newKeys(20) {
		ops := newTakes(key, key)
		ops[0].Counter = backends.NewCounter("other", fivePerHour)
		if err := backend.Apply(t.Context(), time.Now().Add(longTimeout), ops); err != nil {
			t.Fatal(err)
		}
		assertUsageAfterTake(t, backend, key, 2)
	}
}

func TestWrappedClient_SingleServerUsesOneCallForSeveralKeys(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for name, wrap := range map[string]func(*redis.Client) redis.UniversalClient{
		"unwrapped": func(rdb *redis.Client) redis.UniversalClient { return rdb },
		"embedding": func(rdb *redis.Client) redis.UniversalClient { return &embeddingWrapper{embeddingWrapper{rdb}} },
		"opaque":    func(rdb *redis.Client) redis.UniversalClient { return opaqueWrapper{rdb} },
	} {
		t.Run(name, func(t *testing.T) {
			rdb := server.Client(t)
			runCommand(t, rdb, "FLUSHALL")
			runCommand(t, rdb, "SCRIPT", "FLUSH")
			callCount := countScriptCalls(rdb)
			var log limittest.Log
			backend := goredis.New(wrap(rdb), "shop", goredis.Logger(log.NewLogger()))
			ops, err := applyTakes(t.Context(), backend, longTimeout, newKeys(10)...)
			if err != nil || slices.ContainsFunc(ops, func(op backends.Op) bool { return op.Result.Used != 1 }) {
				t.Fatalf("got %v and %+v", err, ops)
			}
			keyCount := rdb.DBSize(t.Context()).Val()
			if callCount.Load() != 2 || keyCount != 10 || len(log.FindLines("goredis")) > 0 {
				t.Errorf("got %d calls, %d keys and the log %q; expected EVALSHA and EVAL, 10 keys and no log",
					callCount.Load(), keyCount, log.FindLines("goredis"))
			}
		})
	}
}

func TestWrappedClient_RingIsExact(t *testing.T) {
	t.Parallel()
	ring := newRing(t, redistest.Start(t).Addr, redistest.Start(t).Addr)
	embedding := goredis.New(embeddingWrapper{ring}, "shop")
	assertExactUnderConcurrency(t, goredis.New(ring, "shop"), embedding, goredis.New(opaqueWrapper{ring}, "shop", discardLogs))
	if embedding.Shard(backends.Key{}) == "" {
		t.Error("Shard does not name the server of an embedded Ring")
	}
}

func TestNew_RejectsAutoPipeliner(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	for _, newPipeliner := range []func() (*redis.AutoPipeliner, error){rdb.AutoPipeline, rdb.AsyncAutoPipeline} {
		pipeliner, err := newPipeliner()
		if err != nil {
			t.Fatal(err)
		}
		for _, client := range []redis.UniversalClient{pipeliner, embeddingWrapper{pipeliner}} {
			message := capturePanic(func() { goredis.New(client, "shop") })
			if !strings.Contains(message, "*redis.AutoPipeliner") {
				t.Errorf("New(%T) panicked with %q, expected the type's name", client, message)
			}
		}
	}
	assertUsageAfterTake(t, goredis.New(rdb, "shop"), "a", 1)
}

func capturePanic(fn func()) (message string) {
	defer func() { message = fmt.Sprint(recover()) }()
	fn()
	return ""
}

func TestApply_ContextValuesReachClientHooks(t *testing.T) {
	t.Parallel()
	type spanKey struct{}
	rdb := redistest.Start(t).Client(t)
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	contexts := make(chan context.Context, 1)
	rdb.AddHook(redistest.ProcessHook(func(next redis.ProcessHook) redis.ProcessHook {
		return func(ctx context.Context, cmd redis.Cmder) error {
			contexts <- ctx
			return next(ctx, cmd)
		}
	}))
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), spanKey{}, "span"))
	_, err := applyTakes(ctx, backend, longTimeout, "a")
	cancel()
	hookCtx := <-contexts
	if err != nil || hookCtx.Value(spanKey{}) != "span" || hookCtx.Err() != nil {
		t.Errorf("got %v and the context %v, expected the value without the cancellation", err, hookCtx)
	}
}
