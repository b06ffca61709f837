//go:build chaos

package chaos

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func (inst *instance) fetchStatus() int {
	return limittest.ServeRequest(inst.handler, "GET /", clientKey).Code
}

func TestRefuseAll_UnavailableRequestsAreNotCharged(t *testing.T) {
	t.Parallel()
	for _, limit := range listDailyLimits(5) {
		t.Run(limit.ID(), func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, suspendFault)
			policy := newPolicy(limit)
			policy.OnOutage = ratelimit.RefuseAll
			instances := env.startService(1, policy)
			inst := instances[0]
			openIdleConns(t, inst.rdb, 5)

			endPause := env.startPause(instances)
			unavailableCount := instances.sumConcurrently(5, func(inst *instance) int { return countTrue(inst.fetchStatus() == http.StatusServiceUnavailable) })
			assertCount(t, "responses with status 503", unavailableCount, 5)
			// An immediate retry reaches Redis after the five late charges.
			retryStatus := make(chan int)
			go func() { retryStatus <- inst.fetchStatus() }()
			endPause()
			status := <-retryStatus
			if status == http.StatusTooManyRequests {
				t.Error("status 429 for a client that has never been served")
			}
			instances.waitUntilHealthy(t)
			inst.assertUsageConverges(t, clientKey, countTrue(status == http.StatusOK))
		})
	}
}

func TestMaxInFlight_LateAdmissionHoldsNoPermit(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, suspendFault)
	instances := env.startService(1, newPermitPolicy(1))
	inst := instances[0]
	openIdleConns(t, inst.rdb, 5)
	// The second request is sent before the first one's reply, and the third after it.
	env.runDuringPause(instances, func() {
		assertCount(t, "status of the late request", inst.fetchStatus(), http.StatusOK)
		assertCount(t, "status of the second request", inst.fetchStatus(), http.StatusOK)
		assertCount(t, "status of the third request", inst.fetchStatus(), http.StatusOK)
	})
	instances.waitUntilHealthy(t)
	assertCount(t, "status after recovery", inst.fetchStatus(), http.StatusOK)
}

// A leaseInterceptor injects a fault for the duration of the first call that leases a block.
type leaseInterceptor struct {
	backends.Backend
	injectFault func() (clearFault func())
	blockSize   atomic.Int64
}

func (b *leaseInterceptor) Apply(ctx context.Context, deadline time.Time, ops []backends.Op) error {
	isFirstBlock := ops[0].Action == algorithms.Take && ops[0].Units > 1 && b.blockSize.CompareAndSwap(0, ops[0].Units)
	if isFirstBlock {
		defer b.injectFault()()
	}
	return b.Backend.Apply(ctx, deadline, ops)
}

func TestLease_RequestIsChargedOnceIfBlockFails(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		fault
		hasReply bool
	}{
		{newNetworkFault("lost reply", redistest.Fault{ResetOnReply: true}), false},
		{suspendFault, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, test.fault)
			policy := newPolicy(algorithms.SlidingWindow(1000, time.Hour))
			policy.Lease = time.Minute
			backend := &leaseInterceptor{Backend: goredis.New(env.rdb, keyPrefix), injectFault: func() func() { return test.inject(env) }}
			inst := newConfiguredInstance(t, env.rdb, ratelimit.Config{Backend: backend, Policies: []ratelimit.Policy{policy}})
			service{inst}.waitUntilHealthy(t)
			openIdleConns(t, env.rdb, 5)

			admittedCount := 0
			redistest.WaitUntil(t, "a block is leased", func() bool {
				admittedCount += inst.sendRequests(t, clientKey, 1)
				return backend.blockSize.Load() > 0
			})
			service{inst}.waitUntilHealthy(t)
			blockSize := int(backend.blockSize.Load())
			t.Logf("%d admitted, the last with a block of %d", admittedCount, blockSize)
			if test.hasReply {
				inst.assertUsageConverges(t, clientKey, admittedCount)
				return
			}
			// Peek follows the write-back of its key. Without a reply the block cannot be refunded.
			assertBetween(t, "usage in Redis", inst.fetchUsage(t, clientKey), admittedCount-1, admittedCount-1+blockSize)
		})
	}
}

// After its ReadTimeout the client closes a connection. Redis still executes the
// commands that it has buffered, and without their replies nothing can be rolled back.
func TestRefuseAll_SuspensionBeyondReadTimeoutChargesOnlyCallsInFlight(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, suspendFault)
	policy := newPolicy(algorithms.SlidingWindow(100, time.Hour))
	policy.OnOutage = ratelimit.RefuseAll
	instances := env.startService(1, policy)
	inst := instances[0]
	inst.sendRequest(t, "other") // loads the script
	openIdleConns(t, inst.rdb, 5)

	clearFault := suspendFault.inject(env)
	unavailableCount := instances.sumConcurrently(5, func(inst *instance) int { return countTrue(inst.fetchStatus() == http.StatusServiceUnavailable) })
	assertCount(t, "responses with status 503", unavailableCount, 5)
	inst.waitForOutage(t)
	for deadline := time.Now().Add(env.rdb.Options().ReadTimeout + time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		inst.fetchStatus()
	}
	clearFault()
	instances.waitUntilHealthy(t)
	assertBetween(t, "usage in Redis", inst.fetchUsage(t, clientKey), 0, unavailableCount)
}
