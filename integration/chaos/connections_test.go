//go:build chaos

package chaos

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// openIdleConns leaves at least connCount initialized connections in the pool of rdb.
func openIdleConns(t testing.TB, rdb redis.UniversalClient, connCount int) {
	t.Helper()
	for range connCount {
		conn := rdb.(*redis.Client).Conn()
		defer conn.Close()
		requireSuccess(t, conn.Ping(t.Context()))
	}
}

func newClient(t testing.TB, options *redis.Options) *redis.Client {
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestSuspendedRedis_LeavesHalfOfPoolToApplication(t *testing.T) {
	t.Parallel()
	const poolSize = 20
	server := redistest.Start(t)
	rdb := newClient(t, &redis.Options{Addr: server.Addr, PoolSize: poolSize})
	inst := newDefaultInstance(t, rdb, newPolicy(newDailyLimit(highLimit)))
	stopClients := service{inst}.startClients(t, loadClientCount, 20*time.Millisecond)
	inst.waitForRedisDecision(t, monitorKey)
	server.Suspend(t)
	inst.waitForOutage(t)

	// Each probe holds a connection until the client's ReadTimeout of 5 s.
	peakCount := 0
	for deadline := time.Now().Add(6 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		stats := rdb.PoolStats()
		peakCount = max(peakCount, int(stats.TotalConns)-int(stats.IdleConns))
	}
	stopClients()
	assertBetween(t, "connections in use", peakCount, 1, poolSize/2)
}

func TestUnresponsiveRedis_DelaysRequestsForTwoTimeouts(t *testing.T) {
	for _, f := range []fault{killFault, suspendFault} {
		t.Run(f.name, func(t *testing.T) {
			env := newTestEnvironment(t, f)
			inst := env.startService(1, newPolicy(newDailyLimit(highLimit)))[0]
			f.inject(env)
			// Counting slow requests, instead of adding durations, excludes short scheduling delays.
			slowCount := 0
			for range 200 {
				slowCount += countTrue(inst.measureLatency(t, clientKey) > defaultTimeout*3/4)
				time.Sleep(5 * time.Millisecond)
			}
			assertBetween(t, "requests that waited for a timeout", slowCount, 0, 2)
		})
	}
}
