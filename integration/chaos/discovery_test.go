//go:build chaos

package chaos

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	maxDiscoveryTime  = 2 * time.Second
	heartbeatInterval = time.Second
)

// A topology is a single server or a cluster.
type topology struct {
	servers []*redistest.Server
	addrs   []string
}

func forEachTopology(t *testing.T, test func(*testing.T, topology)) {
	t.Parallel()
	t.Run("single server", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		test(t, topology{[]*redistest.Server{server}, []string{server.Addr}})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, 3, 0)
		test(t, topology{cluster.Servers, cluster.Addrs})
	})
}

// addInstances appends instances that have made their first decision.
func (tp topology) addInstances(t *testing.T, instances service, addedCount int, policies ...ratelimit.Policy) service {
	for range addedCount {
		rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: tp.addrs})
		t.Cleanup(func() { rdb.Close() })
		inst := newDefaultInstance(t, rdb, policies...)
		inst.checkHealth()
		instances = append(instances, inst)
	}
	return instances
}

func TestDiscovery_FollowsScalingInBothDirections(t *testing.T) {
	forEachTopology(t, func(t *testing.T, topology topology) {
		instances := topology.addInstances(t, nil, 3, hundredPerMinute)
		assertBetween(t, "time to discover 3 instances", instances.waitForInstanceCount(t, 3), 0, maxDiscoveryTime)
		instances = topology.addInstances(t, instances, 3, hundredPerMinute)
		assertBetween(t, "time to discover 6 instances", instances.waitForInstanceCount(t, 6), 0, maxDiscoveryTime)

		for _, inst := range instances[2:] {
			inst.Close()
		}
		// A new instance has no earlier count, so its first heartbeat shows what Close has stored.
		instances = topology.addInstances(t, instances[:2], 1, hundredPerMinute)
		redistest.WaitUntil(t, "the first heartbeat completes", func() bool { return instances[2].fetchInstanceCount() > 1 })
		assertCount(t, "instances immediately after Close", instances[2].fetchInstanceCount(), 3)
		assertBetween(t, "time for the others to follow", instances.waitForInstanceCount(t, 3), 0, maxDiscoveryTime)
	})
}

func TestDiscovery_ServicesOnOnePrefixAreSeparate(t *testing.T) {
	forEachTopology(t, func(t *testing.T, topology topology) {
		first := topology.addInstances(t, nil, 2, hundredPerMinute)
		second := topology.addInstances(t, nil, 3, newPolicy(newDailyLimit(100)))
		first.waitForInstanceCount(t, 2)
		second.waitForInstanceCount(t, 3)
		time.Sleep(maxDiscoveryTime)
		assertCount(t, "instances of the first service", first[0].fetchInstanceCount(), 2)
		assertCount(t, "instances of the second service", second[0].fetchInstanceCount(), 3)
	})
}

func TestDiscovery_CountIsFrozenDuringOutage(t *testing.T) {
	forEachTopology(t, func(t *testing.T, topology topology) {
		instances := topology.addInstances(t, nil, 4, hundredPerMinute)
		instances.waitForInstanceCount(t, 4)
		assertCountStays := func(duration time.Duration) {
			for deadline := time.Now().Add(duration); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
				for _, inst := range instances {
					instanceCount := inst.fetchInstanceCount()
					if instanceCount != len(instances) {
						t.Fatalf("%d instances, expected %d", instanceCount, len(instances))
					}
				}
			}
		}
		for _, server := range topology.servers {
			server.Kill()
		}
		assertCountStays(3 * heartbeatInterval)
		for _, server := range topology.servers {
			server.Restart(t) // without the memberships
		}
		instances.waitUntilHealthy(t)
		assertCountStays(4 * heartbeatInterval)
	})
}

func TestDiscovery_CostsAboutOneCallPerSecondAndServer(t *testing.T) {
	forEachTopology(t, func(t *testing.T, topology topology) {
		const instanceCount, duration = 4, 10 * time.Second
		topology.addInstances(t, nil, instanceCount, hundredPerMinute).waitForInstanceCount(t, instanceCount)
		var adminClients []*redis.Client
		for _, server := range topology.servers {
			adminClients = append(adminClients, server.Client(t))
		}
		for _, rdb := range adminClients {
			requireSuccess(t, rdb.ConfigResetStat(t.Context()))
		}
		startTime := time.Now()
		time.Sleep(duration)
		for _, rdb := range adminClients {
			callCount, _ := fetchScriptStats(t, rdb)
			heartbeatCount := instanceCount * (1 + int(time.Since(startTime)/heartbeatInterval))
			assertBetween(t, "script calls of 4 idle instances in 10 s", callCount, heartbeatCount/2, heartbeatCount*5/4)
		}
	})
}

// fetchScriptStats returns the number of script calls, and their total execution time.
func fetchScriptStats(t testing.TB, rdb *redis.Client) (callCount int, executionTime time.Duration) {
	t.Helper()
	stats := rdb.InfoMap(t.Context(), "commandstats")
	requireSuccess(t, stats)
	for _, name := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		var count, micros int
		_, _ = fmt.Sscanf(stats.Item("Commandstats", name), "calls=%d,usec=%d", &count, &micros) // absent without a call
		callCount += count
		executionTime += time.Duration(micros) * time.Microsecond
	}
	return callCount, executionTime
}
