//go:build chaos

package chaos

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
)

var hundredPerMinute = newPolicy(algorithms.SlidingWindow(100, time.Minute))

func TestRejectedWrites_InstancesShareTheLimit(t *testing.T) {
	t.Parallel()
	for _, instanceCount := range []int{4, 10} {
		for _, limit := range listDailyLimits(100) {
			t.Run(fmt.Sprintf("%d instances/%s", instanceCount, limit.ID()), func(t *testing.T) {
				t.Parallel()
				env := newTestEnvironment(t, outOfMemoryFault)
				instances := env.startService(instanceCount, newPolicy(limit))
				priorCount := instances.sendRoundRobin(t, "known", 40)

				clearFault := outOfMemoryFault.inject(env)
				knownCount := priorCount + instances.sendRoundRobin(t, "known", 100*instanceCount)
				newCount := instances.sendRoundRobin(t, "new", 100*instanceCount)
				assertBetween(t, "admitted for a key with prior usage", knownCount, 100, 100+instanceCount)
				assertBetween(t, "admitted for a new key", newCount, 100, 100+instanceCount)

				clearFault()
				instances.waitUntilHealthy(t)
				assertCount(t, "admitted after recovery", instances.sendRoundRobin(t, "known", instanceCount)+instances.sendRoundRobin(t, "new", instanceCount), 0)
			})
		}
	}
}

func TestOutage_PeekBeforeEachRequestKeepsEvenShare(t *testing.T) {
	t.Parallel()
	for _, limit := range listDailyLimits(100) {
		t.Run(limit.ID(), func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, outOfMemoryFault)
			instances := env.startService(4, newPolicy(limit))
			admittedCount := 0
			for _, inst := range slices.Repeat(instances, 10) {
				inst.fetchUsage(t, clientKey)
				admittedCount += inst.sendRequests(t, clientKey, 1)
			}
			outOfMemoryFault.inject(env)
			admittedCount += instances.sendRoundRobin(t, clientKey, 400)
			assertBetween(t, "admitted", admittedCount, 100, 100+len(instances))
		})
	}
}

func TestPause_AdmitsAtMostHalfALimitMore(t *testing.T) {
	for _, instanceCount := range []int{4, 10} {
		t.Run(fmt.Sprintf("%d instances", instanceCount), func(t *testing.T) {
			env := newTestEnvironment(t, suspendFault)
			instances := env.startService(instanceCount, hundredPerMinute)
			// With 50 callers, every instance exhausts its share while its calls are in flight.
			for _, callerCount := range []int{1, 10, 50} {
				key := fmt.Sprint("client", callerCount)
				var admittedCount int
				env.runDuringPause(instances, func() {
					admittedCount = instances.sumConcurrently(callerCount, func(inst *instance) int { return inst.sendRequests(t, key, 200/callerCount) })
				})
				instances.waitUntilHealthy(t)
				time.Sleep(maxCacheAge) // a rollback on another instance can free units
				admittedCount += instances.sendRoundRobin(t, key, 200)
				assertBetween(t, fmt.Sprintf("admitted with %d callers for each instance", callerCount), admittedCount, 100, 150)
			}
		})
	}
}

// The instance that has had no outage must not use the quota that the others have
// yet to write back.
func TestPause_EndsWhileOnlySomeInstancesAreInOutage(t *testing.T) {
	env := newTestEnvironment(t, suspendFault)
	instances := env.startService(4, hundredPerMinute)
	early, late := instances[1:], instances[:1]
	endPause := env.startPause(late)
	early.waitForOutage(t)
	time.Sleep(220 * time.Millisecond) // the pause then ends just after a probe has failed
	admittedCount := early.sendRoundRobin(t, clientKey, 100)
	stopClients := late.startClients(t, 50, 5*time.Millisecond)
	endPause()
	instances.waitUntilHealthy(t)
	assertBetween(t, "admitted", admittedCount+stopClients(), 100, 150)
}

func TestRepeatedPauses_AdmitAtMostOneWindowMore(t *testing.T) {
	const limitCount, pauseCount = 50, 5
	env := newTestEnvironment(t, suspendFault)
	instances := env.startService(10, newPolicy(algorithms.SlidingWindow(limitCount, time.Second)))
	startTime := time.Now()
	stopClients := instances.startClients(t, 4, 10*time.Millisecond)
	// A cached refusal can decide every request for clientKey during a pause, so
	// health checks provide the calls that time out.
	for i := range pauseCount {
		env.runDuringPause(instances, func() {
			instances.sumConcurrently(1, func(inst *instance) int { return countTrue(inst.checkHealth()) })
		})
		time.Sleep(time.Until(startTime.Add(time.Duration(i+1) * time.Second)))
	}
	admittedCount := stopClients()
	windowCount := time.Since(startTime).Seconds()
	t.Logf("%d fallback decisions in %.2f s", instances.countFallbacks(), windowCount)
	assertBetween(t, "admitted", admittedCount, limitCount, int(limitCount*(windowCount+1)))
}

func TestOutage_StickyClientKeepsItsWholeLimit(t *testing.T) {
	t.Parallel()
	const priorCount = 5
	for _, limit := range listDailyLimits(100) {
		t.Run(limit.ID(), func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, killFault)
			instances := env.startService(10, newPolicy(limit))
			for clientIndex := range 3 * len(instances) {
				instances[clientIndex%len(instances)].sendRequests(t, formatClientIP(clientIndex), priorCount)
			}
			killFault.inject(env)
			inst := instances[0]
			assertCount(t, "admitted of 80 for a known client", inst.sendRequests(t, formatClientIP(0), 80), 80)
			assertCount(t, "admitted of 80 for a new client", inst.sendRequests(t, "new", 80), 80)
			assertCount(t, "admitted of 80 more for the known client", inst.sendRequests(t, formatClientIP(0), 80), 20-priorCount)
		})
	}
}

func TestOutage_SteadyClientIsNeverRefused(t *testing.T) {
	t.Parallel()
	const window, requestsPerWindow = 2 * time.Second, 80
	for _, limit := range []algorithms.Limit{algorithms.SlidingWindow(100, window), algorithms.SlidingLog(100, window)} {
		for _, f := range []fault{killFault, suspendFault} {
			for name, priorCount := range map[string]int{"active before": requestsPerWindow, "starts in the outage": 0} {
				t.Run(limit.ID()+"/"+f.name+"/"+name, func(t *testing.T) {
					t.Parallel()
					env := newTestEnvironment(t, f)
					inst := env.startService(1, newPolicy(limit))[0]
					// A delay only lowers the rate, unlike with a ticker.
					countRefusals := func(requestCount int) (refusedCount int) {
						for range requestCount {
							refusedCount += 1 - inst.sendRequests(t, clientKey, 1)
							time.Sleep(window / requestsPerWindow)
						}
						return refusedCount
					}
					assertCount(t, "refused before the outage", countRefusals(priorCount), 0)
					clearFault := f.inject(env)
					assertCount(t, "refused in the outage", countRefusals(requestsPerWindow), 0)
					inst.waitForOutage(t)
					clearFault()
					assertCount(t, "refused after the outage", countRefusals(requestsPerWindow*3/2), 0)
					inst.waitForRedisDecision(t, clientKey)
				})
			}
		}
	}
}

func TestOutage_BucketRetryAfterIsWithinWindow(t *testing.T) {
	t.Parallel()
	// With Config.Instances 1, ten times the limit is admitted and then written back.
	for name, configuredCount := range map[string]int{"discovered count": 0, "underestimated count": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, killFault)
			instances := make(service, 10)
			for i := range instances {
				instances[i] = newInstance(t, env.server.Client(t), ratelimit.Config{Instances: configuredCount}, algorithms.TokenBucket(100, time.Hour))
			}
			instances.waitForInstanceCount(t, cmp.Or(configuredCount, len(instances)))
			findMaxRetryAfter := func() (maxRetryAfter time.Duration) {
				for _, inst := range instances {
					maxRetryAfter = max(maxRetryAfter, inst.sendRequest(t, clientKey).RetryAfter)
				}
				return maxRetryAfter
			}

			clearFault := killFault.inject(env)
			instances.waitForOutage(t)
			instances.sendRoundRobin(t, clientKey, 1000)
			assertBetween(t, "RetryAfter in the outage", findMaxRetryAfter(), time.Second, time.Hour)
			clearFault()
			instances.waitUntilHealthy(t)
			assertBetween(t, "RetryAfter after recovery", findMaxRetryAfter(), time.Second, time.Hour)
		})
	}
}
