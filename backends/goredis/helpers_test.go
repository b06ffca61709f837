package goredis_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	// longTimeout is reached only by a failing test, and shortTimeout only by a
	// call that a test has blocked.
	longTimeout  = 30 * time.Second
	shortTimeout = 100 * time.Millisecond
)

var (
	fivePerHour = algorithms.SlidingWindow(5, time.Hour)
	testCounter = backends.NewCounter("api", fivePerHour)
	discardLogs = goredis.Logger(slog.New(slog.DiscardHandler))
)

// An observedLimiter has one policy, "api", and records its outages and its log.
type observedLimiter struct {
	*ratelimit.Limiter
	t        *testing.T
	observer limittest.Observer
	log      limittest.Log
}

// newObservedLimiter adds the policy and the observers to config.
func newObservedLimiter(t *testing.T, config ratelimit.Config, limit algorithms.Limit) *observedLimiter {
	l := &observedLimiter{t: t}
	config.Observer, config.Logger, config.Timeout = &l.observer, l.log.NewLogger(), longTimeout
	config.Policies = []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{limit}}}
	l.Limiter = limittest.NewLimiter(t, config)
	return l
}

func newFivePerHourLimiter(t *testing.T, client redis.UniversalClient) *observedLimiter {
	return newObservedLimiter(t, ratelimit.Config{Backend: goredis.New(client, "shop")}, fivePerHour)
}

func (l *observedLimiter) countAllowed(key string, requestCount int) (allowedCount int) {
	l.t.Helper()
	for range requestCount {
		decision, err := l.Allow(l.t.Context(), "api", key)
		if err != nil {
			l.t.Fatal(err)
		}
		if decision.Allowed {
			allowedCount++
		}
	}
	return allowedCount
}

func (l *observedLimiter) assertAllowedCount(key string, requestCount, expected int) {
	l.t.Helper()
	allowedCount := l.countAllowed(key, requestCount)
	if allowedCount != expected {
		l.t.Errorf("%d of %d requests for %q were allowed, expected %d", allowedCount, requestCount, key, expected)
	}
}

func (l *observedLimiter) assertNoOutage() {
	l.t.Helper()
	if outages := l.observer.GetOutages(); len(outages) > 0 {
		l.t.Errorf("got outages %v, expected none", outages)
	}
}

// waitForOutageEvents waits for count starts and ends of outages in all.
func (l *observedLimiter) waitForOutageEvents(count int) {
	l.t.Helper()
	redistest.WaitUntil(l.t, "the outage state changes", func() bool { return len(l.observer.GetOutages()) == count })
}

// assertUsage checks the usage of key in Redis.
func (l *observedLimiter) assertUsage(key string, expected int) {
	l.t.Helper()
	decision, err := l.Peek(l.t.Context(), "api", key)
	if err != nil || decision.Degraded || decision.Limit-decision.Remaining != expected {
		l.t.Errorf("got %+v and %v, expected a usage of %d", decision, err, expected)
	}
}

func runCommand(t *testing.T, rdb *redis.Client, args ...any) {
	t.Helper()
	if err := rdb.Do(t.Context(), args...).Err(); err != nil {
		t.Fatalf("%v: %v", args, err)
	}
}

func newClient(t *testing.T, options *redis.Options) *redis.Client {
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func newRing(t *testing.T, addrs ...string) *redis.Ring {
	options := &redis.RingOptions{Addrs: map[string]string{}, HeartbeatFrequency: time.Hour}
	for i, addr := range addrs {
		options.Addrs[strconv.Itoa(i)] = addr
	}
	ring := redis.NewRing(options)
	t.Cleanup(func() { ring.Close() })
	return ring
}

// newSingleNodeClusterClient returns a client that assigns every slot to addr.
func newSingleNodeClusterClient(t *testing.T, addr string) *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
	}})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

// countScriptCalls returns a counter of the backend's single commands to rdb,
// which is incremented as each starts.
func countScriptCalls(rdb redis.UniversalClient) *atomic.Int64 {
	count := new(atomic.Int64)
	rdb.AddHook(redistest.ProcessHook(func(next redis.ProcessHook) redis.ProcessHook {
		return func(ctx context.Context, cmd redis.Cmder) error {
			if strings.HasPrefix(cmd.Name(), "eval") {
				count.Add(1)
			}
			return next(ctx, cmd)
		}
	}))
	return count
}

func newKeys(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

func newTakes(keys ...string) []backends.Op {
	ops := make([]backends.Op, len(keys))
	for i, key := range keys {
		ops[i] = backends.Op{Key: backends.HashKey([]byte(key)), Counter: testCounter, Units: 1}
	}
	return ops
}

// applyTakes takes one unit of each key, in one decision.
func applyTakes(ctx context.Context, backend backends.Backend, timeout time.Duration, keys ...string) ([]backends.Op, error) {
	ops := newTakes(keys...)
	return ops, backend.Apply(ctx, time.Now().Add(timeout), ops)
}

func assertUsageAfterTake(t *testing.T, backend backends.Backend, key string, expected int64) {
	t.Helper()
	ops, err := applyTakes(t.Context(), backend, longTimeout, key)
	if err != nil || ops[0].Result.Used != expected {
		t.Errorf("got a usage of %d for %q and %v, expected %d", ops[0].Result.Used, key, err, expected)
	}
}

func getUsage(t *testing.T, backend backends.Backend, key string) int64 {
	t.Helper()
	ops := newTakes(key)
	ops[0].Action = algorithms.Check
	if err := backend.Apply(t.Context(), time.Now().Add(longTimeout), ops); err != nil {
		t.Fatal(err)
	}
	return ops[0].Result.Used
}

func assertErrorIs(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("got the error %v, expected it to wrap %q", err, target)
		}
	}
}

func requireLateReply(t *testing.T, err error) backends.LateReply {
	t.Helper()
	reply, ok := errors.AsType[backends.LateReply](err)
	if !ok || errors.Is(err, backends.ErrNotRun) {
		t.Fatalf("got the error %v, expected a LateReply", err)
	}
	return reply
}

// A lateOutcome is the arguments of a LateReply's callback.
type lateOutcome struct {
	ops []backends.Op
	err error
}

func subscribeToReply(reply backends.LateReply) <-chan lateOutcome {
	outcomes := make(chan lateOutcome, 1)
	reply.OnReply(func(ops []backends.Op, err error) { outcomes <- lateOutcome{ops, err} })
	return outcomes
}

func assertLateUsage(t *testing.T, outcome lateOutcome, expected int64) {
	t.Helper()
	if outcome.err != nil || len(outcome.ops) != 1 || outcome.ops[0].Result.Used != expected {
		t.Errorf("got the late reply %+v, expected one op with a usage of %d", outcome, expected)
	}
}
