//go:build chaos

package chaos

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	clientKey = "192.0.2.1"

	// pauseDuration exceeds the timeout of one call, but not that of the probe after it.
	pauseDuration = 150 * time.Millisecond
)

// A service is the instances that share a backend and their policies.
type service []*instance

// startService returns instances with default settings, once they have discovered each other.
func (env *testEnvironment) startService(instanceCount int, policies ...ratelimit.Policy) service {
	env.t.Helper()
	instances := make(service, instanceCount)
	for i := range instances {
		instances[i] = newDefaultInstance(env.t, env.server.Client(env.t), policies...)
	}
	instances.waitForInstanceCount(env.t, instanceCount)
	instances.waitUntilHealthy(env.t)
	return instances
}

// waitForInstanceCount returns the time until every instance reports expected.
func (s service) waitForInstanceCount(t testing.TB, expected int) time.Duration {
	t.Helper()
	return measureWait(t, "every instance has the expected instance count", func() bool {
		time.Sleep(20 * time.Millisecond)
		return s.sumConcurrently(1, func(inst *instance) int { return countTrue(inst.fetchInstanceCount() == expected) }) == len(s)
	})
}

func (s service) waitUntilHealthy(t testing.TB) {
	t.Helper()
	for _, inst := range s {
		redistest.WaitUntil(t, "the backend decides", inst.checkHealth)
	}
}

// waitForOutage writes to the backend, since a server that rejects writes passes a health check.
func (s service) waitForOutage(t testing.TB) {
	t.Helper()
	redistest.WaitUntil(t, "every instance is in an outage", func() bool {
		return s.sumConcurrently(1, func(inst *instance) int {
			_, _ = inst.Allow(t.Context(), policyName, monitorKey) // RefuseAll returns an error
			return countTrue(inst.isInOutage())
		}) == len(s)
	})
}

// sendRoundRobin sends requestCount sequential requests, each to the next instance.
func (s service) sendRoundRobin(t testing.TB, key string, requestCount int) (admittedCount int) {
	for i := range requestCount {
		admittedCount += s[i%len(s)].sendRequests(t, key, 1)
	}
	return admittedCount
}

// sumConcurrently starts callerCount goroutines for each instance, releases them
// together, and returns the sum of their results.
func (s service) sumConcurrently(callerCount int, call func(*instance) int) int {
	var sum atomic.Int64
	var callers sync.WaitGroup
	start := make(chan struct{})
	for _, inst := range slices.Repeat(s, callerCount) {
		callers.Go(func() {
			<-start
			sum.Add(int64(call(inst)))
		})
	}
	close(start)
	callers.Wait()
	return int(sum.Load())
}

// startClients sends requests for clientKey from callerCount goroutines on each
// instance, until stopClients is called.
func (s service) startClients(t testing.TB, callerCount int, interval time.Duration) (stopClients func() (admittedCount int)) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan int, 1)
	go func() {
		result <- s.sumConcurrently(callerCount, func(inst *instance) (admittedCount int) {
			for ctx.Err() == nil {
				admittedCount += inst.sendRequests(t, clientKey, 1)
				time.Sleep(interval)
			}
			return admittedCount
		})
	}()
	stopClients = sync.OnceValue(func() int {
		cancel()
		return <-result
	})
	t.Cleanup(func() { stopClients() })
	return stopClients
}

func (s service) countFallbacks() (count int) {
	for _, inst := range s {
		count += int(inst.fallbackCount.Load())
	}
	return count
}

// startPause suspends Redis. endPause resumes it once pauseDuration has elapsed and
// a call of each instance has timed out, so that the pause has that effect on any machine.
func (env *testEnvironment) startPause(s service) (endPause func()) {
	priorCounts := make([]int32, len(s))
	for i, inst := range s {
		priorCounts[i] = inst.fallbackCount.Load()
	}
	env.server.Suspend(env.t)
	endTime := time.Now().Add(pauseDuration)
	return func() {
		time.Sleep(time.Until(endTime))
		for i, inst := range s {
			redistest.WaitUntil(env.t, "a call times out", func() bool { return inst.fallbackCount.Load() > priorCounts[i] })
		}
		env.server.Resume(env.t)
	}
}

// runDuringPause starts sendRequests in a pause, and returns when both have ended.
func (env *testEnvironment) runDuringPause(s service, sendRequests func()) {
	endPause := env.startPause(s)
	var client sync.WaitGroup
	defer client.Wait()
	client.Go(sendRequests)
	endPause()
}

func countTrue(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
