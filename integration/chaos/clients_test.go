//go:build chaos

package chaos

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestTLS_ServerIdleTimeoutStartsNoOutage(t *testing.T) {
	t.Parallel()
	server, options := redistest.StartTLS(t, "--timeout", "2")
	options.MinIdleConns = 10
	rdb := redis.NewClient(options)
	defer rdb.Close()
	policy := ratelimit.Policy{Name: "strict", Limits: []algorithms.Limit{newDailyLimit(highLimit)}, OnOutage: ratelimit.RefuseAll}
	inst := newInstance(t, rdb, ratelimit.Config{Timeout: longTimeout, Policies: []ratelimit.Policy{policy}}, newDailyLimit(highLimit))
	sendBurst := func() (failedCount int) {
		return service{inst}.sumConcurrently(50, func(inst *instance) (failedCount int) {
			for range 20 {
				_, err := inst.Allow(t.Context(), policy.Name, clientKey)
				failedCount += countTrue(err != nil)
			}
			return failedCount
		})
	}

	assertCount(t, "failed requests before the idle timeout", sendBurst(), 0)
	admin := server.Client(t)
	redistest.WaitUntil(t, "Redis has closed the idle connections", func() bool {
		// This client's and the heartbeat's remain.
		count, err := strconv.Atoi(admin.InfoMap(t.Context(), "clients").Item("Clients", "connected_clients"))
		return err == nil && count <= 2
	})
	// Another batch can take the connection that a batch has tested, so a call can
	// still be written to a closed one.
	assertBetween(t, "failed requests of 1,000", sendBurst(), 0, 100)
	inst.assertNoOutage(t)
}

func TestCPUStarvation_StartsNoOutage(t *testing.T) {
	inst := newHighLimitInstance(t, redistest.Start(t).Client(t), defaultTimeout)
	inst.waitForRedisDecision(t, monitorKey)
	priorOutageCount := inst.outageCount.Load()

	// Each of 8 busy goroutines on a processor runs for 10 ms or more at a time.
	var isDone atomic.Bool
	var spinners sync.WaitGroup
	for range 8 * runtime.GOMAXPROCS(0) {
		spinners.Go(func() {
			for !isDone.Load() {
			}
		})
	}
	for start := time.Now(); time.Since(start) < 3*time.Second; {
		inst.sendRequest(t, monitorKey)
	}
	isDone.Store(true)
	spinners.Wait()
	if outageCount := inst.outageCount.Load() - priorOutageCount; outageCount > 0 {
		t.Errorf("%d outages, expected none", outageCount)
	}
}
