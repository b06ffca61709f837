//go:build chaos

package chaos

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// forEachDataLoss runs test on a server that saves nothing.
func forEachDataLoss(t *testing.T, test func(t *testing.T, env *testEnvironment, loseData func(service))) {
	for name, loseData := range map[string]func(*testEnvironment, service){
		"immediate restart": func(env *testEnvironment, _ service) { env.server.Restart(env.t) },
		"restart after an outage": func(env *testEnvironment, instances service) {
			env.server.Kill()
			instances.waitForOutage(env.t)
			env.server.Restart(env.t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := &testEnvironment{t: t, server: redistest.Start(t)}
			test(t, env, func(instances service) { loseData(env, instances) })
		})
	}
}

func TestDataLoss_UsageIsRestoredOnce(t *testing.T) {
	t.Parallel()
	for _, limit := range listDailyLimits(100) {
		t.Run(limit.ID(), func(t *testing.T) {
			t.Parallel()
			forEachDataLoss(t, func(t *testing.T, env *testEnvironment, loseData func(service)) {
				instances := env.startService(4, newPolicy(limit))
				instances.sendRoundRobin(t, "exhausted", 100)
				instances.sendRoundRobin(t, "partial", 40)
				instances.waitForUsage(t, "exhausted", 100)
				instances.waitForUsage(t, "partial", 40)
				time.Sleep(maxCacheAge) // so that no cached refusal decides

				loseData(instances)
				assertCount(t, "admitted for the exhausted key", instances.sendRoundRobin(t, "exhausted", 40), 0)
				instances.waitUntilHealthy(t)
				reader := newInstance(t, env.server.Client(t), ratelimit.Config{Timeout: longTimeout}, limit)
				reader.assertUsageConverges(t, "exhausted", 100)
				reader.assertUsageConverges(t, "partial", 40)
				for _, inst := range instances {
					inst.Close() // completes its restoration
				}
				assertCount(t, "admitted for the key at 40 of 100", reader.sendRequests(t, "partial", 100), 60)
			})
		})
	}
}

func TestDataLoss_LockoutIsRestored(t *testing.T) {
	t.Parallel()
	forEachDataLoss(t, func(t *testing.T, env *testEnvironment, loseData func(service)) {
		instances := env.startService(4, loginPolicies...)
		redistest.WaitUntil(t, "5 guesses are made", newGuessCounter(instances[0], "ann"))
		for _, inst := range instances {
			inst.waitForLockout(t, "ann")
		}
		time.Sleep(maxCacheAge)

		loseData(instances)
		assertCount(t, "guesses", instances.sumConcurrently(1, func(inst *instance) int { return inst.sendGuesses("ann", 10) }), 0)
		reader := newDefaultInstance(t, env.server.Client(t), loginPolicies...)
		reader.waitForLockout(t, "ann")
		instances.waitUntilHealthy(t)
		decision, err := reader.Peek(t.Context(), policyName, "key:ann")
		requireNoError(t, err)
		assertBetween(t, "RetryAfter", decision.RetryAfter, lockoutPeriod-time.Minute, lockoutPeriod)
	})
}

func TestDataLoss_OneClusterShardIsRestored(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	limit := newDailyLimit(100)
	instances := topology{cluster.Servers, cluster.Addrs}.addInstances(t, nil, 4, newPolicy(limit))
	instances.waitForInstanceCount(t, len(instances))
	var keys []string
	for _, address := range cluster.Addrs {
		key := findKeyOnPrimary(t, cluster.Client(t), address)
		keys = append(keys, key)
		instances.sendRoundRobin(t, key, 40)
		instances.waitForUsage(t, key, 40)
	}
	time.Sleep(heartbeatInterval) // the first one can precede the slot map

	cluster.Servers[1].Restart(t)
	reader := newInstance(t, cluster.Client(t), ratelimit.Config{Timeout: longTimeout}, limit)
	service{reader}.waitForUsage(t, keys[1], 40)
	for _, inst := range instances {
		inst.fetchUsage(t, keys[1]) // follows its restoration
		inst.Close()
	}
	for _, key := range keys {
		assertCount(t, "usage", reader.fetchUsage(t, key), 40)
	}
}

// waitForUsage also leaves expected as each instance's last known usage of key.
func (s service) waitForUsage(t testing.TB, key string, expected int) {
	t.Helper()
	for _, inst := range s {
		redistest.WaitUntil(t, "Redis has the expected usage", func() bool { return inst.fetchUsage(t, key) == expected })
	}
}

func TestClose_LaterOutageFallsBackAndEnds(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, outOfMemoryFault)
	inst := env.startService(1, newPolicy(newDailyLimit(10)))[0]
	inst.Close()
	clearFault := outOfMemoryFault.inject(env)
	decision := inst.sendRequest(t, clientKey)
	if !decision.Allowed || !decision.Degraded {
		t.Errorf("decision %+v, expected Allowed and Degraded", decision)
	}
	assertCount(t, "admitted in the outage", 1+inst.sendRequests(t, clientKey, 20), 10)
	clearFault()
	inst.assertRecoversWithin(t, clientKey, maxRecoveryTime)
	inst.assertUsageConverges(t, clientKey, 10)
}
