//go:build chaos

package chaos

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestOutage_ServesThroughEachFault(t *testing.T) {
	// faultDuration spans several probes and about 10,000 requests, so a goroutine
	// or a connection per request would exceed these bounds.
	const faultDuration, maxGoroutineCount, maxDialCount = 2 * time.Second, 150, 80
	for _, f := range allFaults {
		t.Run(f.name, func(t *testing.T) {
			env, dialCount := newTestEnvironment(t, f), new(dialCounter)
			env.rdb.AddHook(dialCount)
			inst := newHighLimitInstance(t, env.rdb, shortTimeout)
			idleGoroutineCount := runtime.NumGoroutine()
			load := inst.startLoad(t)
			inst.waitForRedisDecision(t, monitorKey)

			clearFault := f.inject(env)
			inst.waitForOutage(t)
			recoveryCount := inst.recoveryCount.Load()
			time.Sleep(faultDuration)
			if inst.recoveryCount.Load() != recoveryCount {
				t.Error("the outage ended before the fault was cleared")
			}
			clearFault()

			inst.assertRecovers(t, monitorKey)
			load.assertChargedOnce(t, 1)
			assertKeysHaveTTL(t, env.adminClient)
			goroutineCount := int(load.peakGoroutineCount.Load()) - idleGoroutineCount - loadClientCount
			t.Logf("%d additional goroutines, %d connections", goroutineCount, dialCount.Load())
			if goroutineCount > maxGoroutineCount || dialCount.Load() > maxDialCount {
				t.Errorf("expected at most %d additional goroutines and %d connections", maxGoroutineCount, maxDialCount)
			}
		})
	}
}

// A call without a reply holds its connection for the client's ReadTimeout of 5 s.
func TestOutage_RecoversAfterClientReadTimeouts(t *testing.T) {
	t.Parallel()
	proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
	inst := newHighLimitInstance(t, proxy.Client(t), defaultTimeout)
	load := inst.startLoad(t)
	inst.waitForRedisDecision(t, monitorKey)
	proxy.Set(redistest.Fault{DropReplies: true})
	time.Sleep(12 * time.Second)
	proxy.Set(redistest.Fault{})
	inst.assertRecovers(t, monitorKey)
	load.assertChargedOnce(t, 1)
}

func TestOutage_ServesIfRedisIsDownAtStartup(t *testing.T) {
	env := newTestEnvironment(t, killFault)
	clearFault := killFault.inject(env)
	inst := newHighLimitInstance(t, env.rdb, shortTimeout)
	load := inst.startLoad(t)
	inst.waitForOutage(t)
	time.Sleep(time.Second)
	clearFault()
	inst.assertRecovers(t, monitorKey)
	load.assertChargedOnce(t, 0)
}

func TestScriptFlush_StartsNoOutage(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	inst := newHighLimitInstance(t, rdb, longTimeout)
	load := inst.startLoad(t)
	for range 50 {
		time.Sleep(10 * time.Millisecond)
		requireSuccess(t, rdb.ScriptFlush(t.Context()))
	}
	load.assertChargedOnce(t, 0)
	inst.assertNoOutage(t)
}

func TestConnection_ReusedIfHandshakeExceedsTimeout(t *testing.T) {
	server, dialCount := redistest.Start(t), new(dialCounter)
	// The limiter may use two connections of this pool, and one for pipelines.
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 4, OnConnect: func(context.Context, *redis.Conn) error {
		time.Sleep(shortTimeout + shortTimeout/2)
		return nil
	}})
	defer rdb.Close()
	rdb.AddHook(dialCount)
	inst := newInstance(t, rdb, ratelimit.Config{Timeout: shortTimeout}, newDailyLimit(10))
	decision := inst.sendRequest(t, "first")
	if !decision.Allowed || !decision.Degraded {
		t.Errorf("first decision = %+v, expected Allowed and Degraded", decision)
	}
	inst.waitForRedisDecision(t, monitorKey)
	if usage := inst.fetchUsage(t, "first"); usage != 1 || dialCount.Load() > 3 {
		t.Errorf("usage %d in Redis after %d connections, expected 1 after at most 3", usage, dialCount.Load())
	}
	if stats := rdb.PoolStats(); stats.StaleConns > 0 {
		t.Errorf("%d connections were discarded, expected none", stats.StaleConns)
	}
}

func TestOutage_FourInstancesKeepKnownUsage(t *testing.T) {
	t.Parallel()
	for _, limit := range listDailyLimits(100) {
		t.Run(limit.ID(), func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, killFault)
			instances := make([]*instance, 4)
			for i := range instances {
				instances[i] = newInstance(t, env.server.Client(t), ratelimit.Config{Timeout: longTimeout, Instances: 4}, limit)
			}
			sendToEachInstance := func(key string, requestCount int) (admittedCount int) {
				for _, inst := range instances {
					admittedCount += inst.sendRequests(t, key, requestCount)
				}
				return admittedCount
			}
			sendToEachInstance("exhausted", 25)
			sendToEachInstance("exhausted", 1)
			sendToEachInstance("partial", 10)
			for _, inst := range instances {
				inst.fetchUsage(t, "partial") // refreshes the cached usage
			}

			clearFault := killFault.inject(env)
			sendToEachInstance("in flight", 1)
			exhaustedCount, partialCount := sendToEachInstance("exhausted", 100), sendToEachInstance("partial", 100)
			if exhaustedCount != 0 || partialCount != 60 {
				t.Errorf("admitted %d requests for an exhausted key and %d for a key at 40 of 100, expected 0 and 60", exhaustedCount, partialCount)
			}
			clearFault()

			unaffected := newInstance(t, env.rdb, ratelimit.Config{Timeout: longTimeout}, limit)
			redistest.WaitUntil(t, "Redis has the total usage", func() bool { return unaffected.fetchUsage(t, "partial") == 100 })
			assertKeysHaveTTL(t, env.adminClient)
		})
	}
}

func TestClose_LeaksNoGoroutineDuringOutage(t *testing.T) {
	for _, f := range []fault{killFault, suspendFault} {
		t.Run(f.name, func(t *testing.T) {
			env := newTestEnvironment(t, f)
			ignoreExisting := goleak.IgnoreCurrent()
			inst := newHighLimitInstance(t, env.rdb, shortTimeout)
			load := inst.startLoad(t)
			inst.waitForRedisDecision(t, monitorKey)
			f.inject(env)
			inst.waitForOutage(t)
			load.stopClients()
			inst.Close()
			env.rdb.Close() // ends the calls that have not reached the client's own timeout
			assertNoGoroutineLeak(t, ignoreExisting)
		})
	}
}

func TestClose_LeaksNoGoroutineWhileClientIsOpen(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	requireSuccess(t, rdb.Ping(t.Context()))
	ignoreExisting := goleak.IgnoreCurrent()
	inst := newHighLimitInstance(t, rdb, longTimeout)
	load := inst.startLoad(t)
	inst.waitForRedisDecision(t, monitorKey)
	load.stopClients()
	inst.Close()
	assertNoGoroutineLeak(t, ignoreExisting)
}

// assertNoGoroutineLeak retries because the dial backoff of go-redis exceeds the
// timeout of goleak.
func assertNoGoroutineLeak(t *testing.T, ignoreExisting goleak.Option) {
	t.Helper()
	for range 5 {
		if goleak.Find(ignoreExisting) == nil {
			return
		}
	}
	goleak.VerifyNone(t, ignoreExisting)
}
