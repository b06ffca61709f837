package goredis_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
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

func TestLimiter_ScriptFlushOrRestartIsNoOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rdb := server.Client(t)
	limiter := newFivePerHourLimiter(t, rdb)
	limiter.assertAllowedCount("a", 2, 2)
	runCommand(t, rdb, "SCRIPT", "FLUSH")
	limiter.assertAllowedCount("a", 2, 2)
	server.Save(t)
	server.Restart(t)
	limiter.assertAllowedCount("a", 5, 1)
	limiter.assertNoOutage()
}

func TestLimiter_InstancesWithClockSkewShareOneLimit(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	var instances []*observedLimiter
	for _, skew := range []time.Duration{0, 10 * time.Second} {
		config := ratelimit.Config{Backend: goredis.New(rdb, "shop"), Clock: func() time.Time { return time.Now().Add(skew) }}
		instances = append(instances, newObservedLimiter(t, config, algorithms.SlidingLog(5, 9*time.Second)))
	}
	allowedCount := 0
	for i := range 20 {
		allowedCount += instances[i%2].countAllowed("a", 1)
	}
	if allowedCount != 5 {
		t.Errorf("%d requests were allowed, expected 5", allowedCount)
	}
}

func TestLimiter_LostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	limiter := newFivePerHourLimiter(t, proxy.Client(t))
	limiter.assertAllowedCount("a", 1, 1)
	proxy.LoseReplyTo("evalsha")
	limiter.assertAllowedCount("a", 1, 1)
	limiter.Close() // flushes any write-back
	newFivePerHourLimiter(t, server.Client(t)).assertUsage("a", 2)
}

func TestLimiter_CanceledRequestsAreNoOutageAndStayWithinLimit(t *testing.T) {
	t.Parallel()
	limiter := newFivePerHourLimiter(t, redistest.Start(t).Client(t))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	servedCount, allowedCount := 0, 0
	handler := limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { servedCount++ }))
	for range 100 {
		handler.ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /", "192.0.2.1").WithContext(ctx))
		decision, _ := limiter.Allow(ctx, "api", "direct")
		if decision.Allowed {
			allowedCount++
		}
	}
	if servedCount != 5 || allowedCount != 0 {
		t.Errorf("%d requests were served and %d allowed, expected 5 and 0", servedCount, allowedCount)
	}
	limiter.assertUsage("direct", 0)
	limiter.assertNoOutage()
}

func TestLimiter_DemotedPrimaryFallsBackAndRecovers(t *testing.T) {
	t.Parallel()
	rdb, newPrimary := redistest.Start(t).Client(t), redistest.Start(t)
	newPrimary.Suspend(t) // so that it never replaces the data
	limiter := newFivePerHourLimiter(t, rdb)
	limiter.assertAllowedCount("a", 2, 2)
	host, port, _ := net.SplitHostPort(newPrimary.Addr)
	runCommand(t, rdb, "REPLICAOF", host, port)
	limiter.assertAllowedCount("a", 10, 3)
	limiter.waitForOutageEvents(1)
	runCommand(t, rdb, "REPLICAOF", "NO", "ONE")
	limiter.waitForOutageEvents(2)
	limiter.assertUsage("a", 5)
}

func TestLimiter_ServerAtMaxMemoryServesReadsOnly(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	limiter := newFivePerHourLimiter(t, rdb)
	limiter.assertAllowedCount("a", 2, 2)
	runCommand(t, rdb, "CONFIG", "SET", "maxmemory", "1")
	runCommand(t, rdb, "PING")
	limiter.assertUsage("a", 2)
	decision, err := limiter.Allow(t.Context(), "api", "a")
	limiter.waitForOutageEvents(1)
	if outages := limiter.observer.GetOutages(); err != nil || !decision.Degraded || !redis.IsOOMError(outages[0].Err) {
		t.Errorf("got %+v and %v, with outages %v; expected a degraded decision and an OOM outage", decision, err, outages)
	}
}

func TestApply_RejectedCallWrapsErrNotRun(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		serverArgs []string
		password   string
	}{
		"maxmemory":        {serverArgs: []string{"--maxmemory", "1"}},
		"too few replicas": {serverArgs: []string{"--min-replicas-to-write", "1"}},
		"no password":      {serverArgs: []string{"--requirepass", "secret"}},
		"wrong password":   {serverArgs: []string{"--requirepass", "secret"}, password: "stale"},
		"no permission":    {serverArgs: []string{"--user", "default", "on", "nopass", "~*", "+@all", "-@scripting"}},
	} {
		t.Run(name, func(t *testing.T) {
			rdb := newClient(t, &redis.Options{Addr: redistest.Start(t, test.serverArgs...).Addr, Password: test.password})
			_, err := applyTakes(t.Context(), goredis.New(rdb, "shop"), longTimeout, "a")
			assertErrorIs(t, err, backends.ErrNotRun)
		})
	}
}

func TestApply_LostReplyIsNotResent(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(t *testing.T, addr string) redis.UniversalClient{
		"client":  func(t *testing.T, addr string) redis.UniversalClient { return newClient(t, &redis.Options{Addr: addr}) },
		"ring":    func(t *testing.T, addr string) redis.UniversalClient { return newRing(t, addr) },
		"cluster": func(t *testing.T, addr string) redis.UniversalClient { return newSingleNodeClusterClient(t, addr) },
	} {
		t.Run(name, func(t *testing.T) {
			proxy := redistest.NewProxy(t, redistest.Start(t).Addr)
			client := connect(t, proxy.Addr)
			backend := goredis.New(client, "shop")
			assertUsageAfterTake(t, backend, "a", 1)

			proxy.LoseReplyTo("evalsha")
			_, err := applyTakes(t.Context(), backend, longTimeout, "a")
			if err == nil || errors.Is(err, backends.ErrNotRun) {
				t.Errorf("got the error %v, expected one with an unknown outcome", err)
			}
			assertUsageAfterTake(t, backend, "a", 3)

			// go-redis resends an ordinary command, so a script call must not be one.
			proxy.LoseReplyTo("incr")
			value, err := client.Incr(t.Context(), "n").Result()
			if err != nil || value != 2 {
				t.Errorf("one INCR returned %d and %v, expected 2", value, err)
			}
		})
	}
}
