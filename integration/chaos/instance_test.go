//go:build chaos

package chaos

import (
	"context"
	"encoding/base64"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	keyPrefix  = "chaos"
	policyName = "api"
	highLimit  = 1_000_000_000

	// monitorKey is used by no client of a load generator.
	monitorKey = "monitor"

	defaultTimeout = 100 * time.Millisecond // of Config.Timeout
	// shortTimeout exceeds defaultTimeout, so that scheduling delays rarely start an outage.
	shortTimeout = 300 * time.Millisecond
	// longTimeout is for tests in which scheduling delays must never start an outage.
	longTimeout = 10 * time.Second

	maxRecoveryTime = 2 * time.Second
	// maxCacheAge is how long an instance can refuse a key without a call to Redis.
	maxCacheAge = time.Second
)

func init() { logging.Disable() }

func newDailyLimit(count int) algorithms.Limit {
	return algorithms.FixedWindow(count, 24*time.Hour).FromFirstRequest()
}

// An instance is one process of an API. Its methods use the policy policyName.
type instance struct {
	*ratelimit.Limiter
	rdb                        redis.UniversalClient
	handler                    http.Handler
	outageCount, recoveryCount atomic.Int32
	fallbackCount              atomic.Int32 // of decisions
	instanceCount              atomic.Int32 // in the last decision
}

func newInstance(t testing.TB, rdb redis.UniversalClient, config ratelimit.Config, limits ...algorithms.Limit) *instance {
	config.Policies = append(config.Policies, newPolicy(limits...))
	return newConfiguredInstance(t, rdb, config)
}

// newDefaultInstance returns an instance with the default of every setting.
func newDefaultInstance(t testing.TB, rdb redis.UniversalClient, policies ...ratelimit.Policy) *instance {
	return newConfiguredInstance(t, rdb, ratelimit.Config{Policies: policies})
}

func newConfiguredInstance(t testing.TB, rdb redis.UniversalClient, config ratelimit.Config) *instance {
	t.Helper()
	inst := &instance{rdb: rdb}
	config.Observer = inst
	if config.Backend == nil {
		config.Backend = goredis.New(rdb, keyPrefix)
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	var err error
	inst.Limiter, err = ratelimit.New(config)
	requireNoError(t, err)
	t.Cleanup(func() { inst.Close() })
	inst.handler = inst.Handler(limittest.OKHandler)
	return inst
}

func newPolicy(limits ...algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: policyName, Limits: limits}
}

// listDailyLimits returns a limit of count units per day for each algorithm.
func listDailyLimits(count int) []algorithms.Limit {
	const day = 24 * time.Hour
	return []algorithms.Limit{newDailyLimit(count), algorithms.SlidingLog(count, day), algorithms.SlidingWindow(count, day), algorithms.TokenBucket(count, day)}
}

// newHighLimitInstance returns an instance whose limit no test reaches.
func newHighLimitInstance(t testing.TB, rdb redis.UniversalClient, timeout time.Duration) *instance {
	return newInstance(t, rdb, ratelimit.Config{Timeout: timeout}, newDailyLimit(highLimit))
}

func (inst *instance) Decided(event ratelimit.Event) {
	inst.instanceCount.Store(int32(event.Instances))
	if event.Source == ratelimit.SourceFallback {
		inst.fallbackCount.Add(1)
	}
}

// checkHealth makes a decision that consumes no unit, and reports whether the backend made it.
func (inst *instance) checkHealth() bool {
	decision, err := inst.AllowN(context.Background(), policyName, monitorKey, 0)
	return err == nil && !decision.Degraded && !inst.isInOutage()
}

func (inst *instance) fetchInstanceCount() int {
	inst.checkHealth()
	return int(inst.instanceCount.Load())
}

func (inst *instance) OutageChanged(outage ratelimit.Outage) {
	if outage.Err != nil {
		inst.outageCount.Add(1)
	} else {
		inst.recoveryCount.Add(1)
	}
}

func (inst *instance) isInOutage() bool { return inst.outageCount.Load() > inst.recoveryCount.Load() }

func (inst *instance) sendRequest(t testing.TB, key string) ratelimit.Decision {
	decision, err := inst.Allow(t.Context(), policyName, key)
	if err != nil {
		t.Errorf("Allow(%q): %v", key, err)
	}
	return decision
}

func (inst *instance) sendRequests(t testing.TB, key string, requestCount int) (admittedCount int) {
	for range requestCount {
		decision := inst.sendRequest(t, key)
		if decision.Allowed {
			admittedCount++
		}
	}
	return admittedCount
}

// fetchUsage returns the usage of key that Redis stores.
func (inst *instance) fetchUsage(t testing.TB, key string) int {
	t.Helper()
	var decision ratelimit.Decision
	redistest.WaitUntil(t, "Peek succeeds", func() bool {
		var err error
		decision, err = inst.Peek(t.Context(), policyName, key)
		return err == nil
	})
	return decision.Limit - decision.Remaining
}

// assertUsageConverges allows maxRecoveryTime for write-backs and rollbacks.
func (inst *instance) assertUsageConverges(t testing.TB, key string, expected int) {
	t.Helper()
	deadline := time.Now().Add(maxRecoveryTime)
	var usage int
	redistest.WaitUntil(t, "the usage converges", func() bool {
		isLastAttempt := time.Now().After(deadline)
		usage = inst.fetchUsage(t, key)
		return usage == expected || isLastAttempt
	})
	assertCount(t, "usage of "+key+" in Redis", usage, expected)
}

func (inst *instance) waitForOutage(t testing.TB) {
	t.Helper()
	redistest.WaitUntil(t, "an outage starts", inst.isInOutage)
}

// waitForRedisDecision sends requests for key until Redis decides one.
func (inst *instance) waitForRedisDecision(t testing.TB, key string) {
	t.Helper()
	redistest.WaitUntil(t, "Redis decides a request", func() bool { return !inst.sendRequest(t, key).Degraded && !inst.isInOutage() })
}

// assertRecovers measures the time from the first successful write of inst.rdb
// on the shard of key to the first decision by Redis.
func (inst *instance) assertRecovers(t testing.TB, key string) {
	t.Helper()
	redistest.WaitUntil(t, "the client can write", func() bool {
		return inst.rdb.Set(t.Context(), "writable"+formatHashTag(key), 1, time.Hour).Err() == nil
	})
	inst.assertRecoversWithin(t, key, maxRecoveryTime)
}

func (inst *instance) assertRecoversWithin(t testing.TB, key string, maxDuration time.Duration) {
	t.Helper()
	startTime := time.Now()
	inst.waitForRedisDecision(t, key)
	elapsed := time.Since(startTime).Round(time.Millisecond)
	t.Logf("recovered after %v", elapsed)
	if elapsed > maxDuration {
		t.Errorf("recovery took %v, expected at most %v", elapsed, maxDuration)
	}
}

func (inst *instance) assertNoOutage(t testing.TB) {
	t.Helper()
	if outageCount := inst.outageCount.Load(); outageCount > 0 {
		t.Errorf("%d outages, expected none", outageCount)
	}
}

// formatHashTag returns the part of key's Redis key names that selects their shard.
func formatHashTag(key string) string {
	hash := backends.HashKey([]byte(key))
	return "{" + base64.RawURLEncoding.EncodeToString(hash[:]) + "}"
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertBetween also logs value, so that a verbose run reports every measurement.
func assertBetween[T int | time.Duration](t testing.TB, name string, value, minValue, maxValue T) {
	t.Helper()
	if value < minValue || value > maxValue {
		t.Errorf("%s: %v, expected %v to %v", name, value, minValue, maxValue)
		return
	}
	t.Logf("%s: %v", name, value)
}

func assertCount(t testing.TB, name string, count, expected int) {
	t.Helper()
	assertBetween(t, name, count, expected, expected)
}

// measureWait returns the time until condition is true.
func measureWait(t testing.TB, description string, condition func() bool) time.Duration {
	t.Helper()
	startTime := time.Now()
	redistest.WaitUntil(t, description, condition)
	return time.Since(startTime).Round(time.Millisecond)
}

func requireSuccess(t testing.TB, cmd redis.Cmder) {
	t.Helper()
	if err := cmd.Err(); err != nil {
		t.Fatalf("%v: %v", cmd.Args(), err)
	}
}

// assertKeysHaveTTL checks the limiter's keys on one server, and returns their count.
func assertKeysHaveTTL(t testing.TB, rdb *redis.Client) int {
	t.Helper()
	keys := rdb.Keys(t.Context(), keyPrefix+":*")
	requireSuccess(t, keys)
	if len(keys.Val()) == 0 {
		t.Error("Redis has no key of the limiter")
	}
	for _, key := range keys.Val() {
		if ttl, err := rdb.TTL(t.Context(), key).Result(); err != nil || ttl == -1 {
			t.Errorf("key %s has no TTL (error %v)", key, err)
		}
	}
	return len(keys.Val())
}
