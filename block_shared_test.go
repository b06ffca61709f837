package ratelimit_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/filelock"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func newManualLimiter(t *testing.T, backend backends.Backend) *ratelimit.Limiter {
	t.Helper()
	return newLimiter(t, backend, ratelimit.Policy{Name: "p", Manual: true, Limits: []algorithms.Limit{algorithms.SlidingWindow(1000, time.Minute)}})
}

// blockKeys blocks the keys from "0" for an hour, with concurrent calls on instances.
func blockKeys(t *testing.T, keyCount int, instances ...*ratelimit.Limiter) {
	t.Helper()
	var callers sync.WaitGroup
	for first, lim := range instances {
		callers.Go(func() {
			for i := first; i < keyCount; i += len(instances) {
				if err := lim.Block(t.Context(), "p", strconv.Itoa(i), time.Hour); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
}

func countBlockedKeys(t *testing.T, lim *ratelimit.Limiter, keyCount int) (blockedCount int) {
	t.Helper()
	for i := range keyCount {
		decision, err := lim.Allow(t.Context(), "p", strconv.Itoa(i))
		requireNoError(t, err)
		if decision.RetryAfter > time.Minute {
			blockedCount++
		}
	}
	return blockedCount
}

func assertBlockedKeys(t *testing.T, lim *ratelimit.Limiter, keyCount, expected int) {
	t.Helper()
	if blockedCount := countBlockedKeys(t, lim, keyCount); blockedCount != expected {
		t.Errorf("%d of %d keys are blocked, expected %d", blockedCount, keyCount, expected)
	}
}

func TestBlock_ReachesOtherInstanceWithoutExtraCalls(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		first, second := newManualLimiter(t, backend), newManualLimiter(t, backend)
		assertBlockedKeys(t, second, 1, 0)
		blockKeys(t, 100, first)
		synctest.Sleep(2 * time.Second)

		before := backend.GetStats()
		assertBlockedKeys(t, second, 110, 100)
		after := backend.GetStats()
		if after.CallCount != before.CallCount+10 || after.ControlCallCount != before.ControlCallCount || after.MaxBatchSize != 1 {
			t.Errorf("calls changed from %+v to %+v, expected one op for each of the 10 other keys", before, after)
		}
		requireNoError(t, first.Reset(t.Context(), "p", "7"))
		synctest.Sleep(2 * time.Second)
		assertBlockedKeys(t, second, 100, 99)
		synctest.Sleep(time.Minute) // a lifted block is not restored
		assertBlockedKeys(t, newManualLimiter(t, backend), 100, 99)
	})
}

func TestBlock_DoesNotSerializePeekAndReset(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		lim := newManualLimiter(t, backend)
		blockKeys(t, 1, lim)
		if decision, err := newManualLimiter(t, backend).Peek(t.Context(), "p", "0"); err != nil || decision.RetryAfter != time.Hour {
			t.Errorf("Peek on a new instance = %+v (error %v), expected the block", decision, err)
		}
		assertBlockedKeys(t, lim, 1, 1)
		synctest.Wait()

		backend.SetLatency(time.Millisecond)
		start := time.Now()
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				_, err := lim.Peek(t.Context(), "p", "other")
				if err := errors.Join(err, lim.Reset(t.Context(), "p", "other")); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if elapsed := time.Since(start); elapsed != 3*time.Millisecond {
			t.Errorf("the calls took %v, expected one round trip for Peek and two for Reset (3ms)", elapsed)
		}
	})
}

func TestBlock_ReachesIdleInstance(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		idle := newManualLimiter(t, backend)
		assertBlockedKeys(t, idle, 1, 0)
		synctest.Sleep(2 * time.Hour) // its heartbeat stops
		blockKeys(t, 1, newManualLimiter(t, backend))
		assertBlockedKeys(t, idle, 1, 1)
	})
}

func TestBlock_HoldsDuringOutage(t *testing.T) {
	t.Parallel()
	for _, mode := range []ratelimit.OutageMode{ratelimit.FallBack, ratelimit.AllowAll, ratelimit.RefuseAll} {
		synctest.Test(t, func(t *testing.T) {
			policy := newPerMinutePolicy(5)
			policy.OnOutage = mode
			backend := limittest.NewFakeBackend(nil)
			lim := newLimiter(t, backend, policy)
			handler := lim.Handler(limittest.OKHandler)
			requireNoError(t, lim.Block(t.Context(), "p", testClientIP, 100*time.Second))
			backend.SetFault(limittest.FaultRejected)
			assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "100")
			synctest.Sleep(70 * time.Second) // the limit can now outlast the block
			assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "30")
			assertErrorContains(t, lim.Block(t.Context(), "p", "192.0.2.2", time.Hour), limittest.ErrInjected.Error())
		})
	}
}

func TestBlock_FirstLoadSharesTimeoutWithDecision(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		blockKeys(t, 1, newManualLimiter(t, backend))
		backend.SetLatency(60 * time.Millisecond) // a load takes four calls
		lim := limittest.NewLimiter(t, ratelimit.Config{Backend: backend, Policies: []ratelimit.Policy{newPerMinutePolicy(5)}, Timeout: 100 * time.Millisecond})
		start := time.Now()
		assertRetryAfter(t, lim, "other", 0)
		if elapsed := time.Since(start); elapsed > 100*time.Millisecond {
			t.Errorf("the first decision took %v, expected at most Timeout (100ms)", elapsed)
		}
		synctest.Sleep(200 * time.Millisecond)
		assertBlockedKeys(t, lim, 1, 1)
		backend.SetLatency(0)
	})
}

func TestBlock_IsRestoredAfterDataLoss(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		first, second := newManualLimiter(t, backend), newManualLimiter(t, backend)
		blockKeys(t, 200, first, second)
		requireNoError(t, first.Reset(t.Context(), "p", "0"))
		assertBlockedKeys(t, first, 200, 199)
		assertBlockedKeys(t, second, 200, 199)
		synctest.Sleep(1500 * time.Millisecond)

		backend.LoseData()
		requireNoError(t, newManualLimiter(t, backend).Block(t.Context(), "p", "200", time.Hour)) // takes a lost slot
		synctest.Sleep(2 * time.Second)
		for _, lim := range []*ratelimit.Limiter{first, second, newManualLimiter(t, backend)} {
			assertBlockedKeys(t, lim, 201, 200)
		}
		for i := range 201 {
			requireNoError(t, second.Reset(t.Context(), "p", strconv.Itoa(i)))
		}
		synctest.Sleep(2 * time.Second)
		assertBlockedKeys(t, first, 201, 0)
	})
}

func TestBlock_ConcurrentCallsLoseNothing(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend := fixture.NewBackend()
		policy := newPerMinutePolicy(5)
		policy.Manual = true
		newInstance := func() *ratelimit.Limiter { return newFixtureLimiter(t, fixture, backend, policy) }
		blockKeys(t, 18, newInstance(), newInstance(), newInstance())
		assertBlockedKeys(t, newInstance(), 20, 18)
	})
}

func TestBlock_HoldsTenThousand(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	for name, backend := range map[string]backends.Backend{"memory": memory.New(), "shared": limittest.NewFakeBackend(nil)} {
		t.Run(name, func(t *testing.T) {
			lim := newManualLimiter(t, backend)
			blockKeys(t, 10_000, lim)
			other := newManualLimiter(t, backend)
			assertErrorContains(t, other.Block(t.Context(), "p", "10000", time.Hour), "full (10000 blocks)")
			requireNoError(t, other.Block(t.Context(), "p", "1", 2*time.Hour)) // a replacement
			requireNoError(t, other.Reset(t.Context(), "p", "0"))
			requireNoError(t, other.Block(t.Context(), "p", "10000", time.Hour))
			assertBlockedKeys(t, other, 10_002, 10_000)
		})
	}
}

func TestBlock_SurvivesEviction(t *testing.T) {
	t.Parallel()
	stores := map[string]backends.Backend{"memory": memory.New(memory.MaxKeys(1000))}
	if runtime.GOOS == "linux" || runtime.GOOS == "darwin" {
		file, err := filelock.Open(filepath.Join(t.TempDir(), "table"), filelock.MaxKeys(1000))
		requireNoError(t, err)
		t.Cleanup(func() { file.Close() })
		stores["filelock"] = file
	}
	for name, backend := range stores {
		t.Run(name, func(t *testing.T) {
			lim := newManualLimiter(t, backend)
			blockKeys(t, 200, lim)
			requireNoError(t, lim.Close()) // it must not restore anything
			writer := newLimiter(t, backend, ratelimit.Policy{Name: "other", Limits: limittest.PerHour(1)})
			requireNoError(t, writer.Close())
			for i := range 5000 {
				_, err := writer.Allow(t.Context(), "other", strconv.Itoa(i))
				requireNoError(t, err)
			}
			assertBlockedKeys(t, newManualLimiter(t, backend), 200, 200)
		})
	}
}

func TestBlock_OnRedisServerAndCluster(t *testing.T) {
	t.Parallel()
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		assertBlocksPropagate(t, redistest.StartCluster(t, 3, 0).Client(t))
	})
	t.Run("server", func(t *testing.T) {
		t.Parallel()
		rdb := redistest.Start(t).Client(t)
		assertBlocksPropagate(t, rdb)
		for _, name := range rdb.Keys(t.Context(), "*:blocks/*").Val() {
			if ttl := rdb.TTL(t.Context(), name).Val(); ttl <= 0 {
				t.Errorf("the TTL of %s is %v", name, ttl)
			}
		}

		requireNoError(t, rdb.FlushAll(t.Context()).Err())
		redistest.WaitUntil(t, "the blocks are restored", func() bool {
			names := rdb.Keys(t.Context(), "*:blocks/*").Val()
			return strings.Count(strings.Join(names, " ")+" ", ".0 ") >= 99
		})
		assertBlockedKeys(t, newManualLimiter(t, goredis.New(rdb, "test")), 100, 99)
	})
}

// assertBlocksPropagate leaves the keys from "1" to "99" blocked.
func assertBlocksPropagate(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	first, second := newManualLimiter(t, goredis.New(rdb, "test")), newManualLimiter(t, goredis.New(rdb, "test"))
	reader := newManualLimiter(t, goredis.New(rdb, "test"))
	assertBlockedKeys(t, reader, 1, 0)
	blockKeys(t, 100, first, second)
	requireNoError(t, first.Reset(t.Context(), "p", "0"))
	redistest.WaitUntil(t, "the third instance has 99 blocks", func() bool {
		return countBlockedKeys(t, reader, 1) == 0 && countBlockedKeys(t, reader, 100) == 99
	})
}
