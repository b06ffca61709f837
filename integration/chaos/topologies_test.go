//go:build chaos

package chaos

import (
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// maxLostInFailover bounds the writes per client that a replica has not received
// when it is promoted.
const maxLostInFailover = 20

// findKeyOnPrimary returns a key whose slot belongs to the primary at address.
func findKeyOnPrimary(t *testing.T, rdb *redis.ClusterClient, address string) string {
	for i := 0; ; i++ {
		primary, err := rdb.MasterForKey(t.Context(), formatHashTag(strconv.Itoa(i)))
		if err != nil {
			t.Fatal(err)
		}
		if primary.Options().Addr == address {
			return strconv.Itoa(i)
		}
	}
}

// assertExactAdmission sends concurrent requests through four instances: first
// under a limit per client, then also under a global limit, whose key is in another slot.
func assertExactAdmission(t *testing.T, createClient func() redis.UniversalClient) service {
	const clientCount, clientLimit, globalLimit = 8, 50, 350
	config := ratelimit.Config{Timeout: longTimeout, Policies: []ratelimit.Policy{
		{Name: "global", Key: ratelimit.Global, Routes: []string{"/shared"}, Limits: []algorithms.Limit{newDailyLimit(globalLimit)}},
	}}
	limits := []algorithms.Limit{algorithms.SlidingWindow(clientLimit, time.Hour), algorithms.SlidingLog(2*clientLimit, time.Hour)}
	var instances service
	for range 4 {
		instances = append(instances, newInstance(t, createClient(), config, limits...))
	}
	sendConcurrentRequests := func(requestLine string, firstClientIndex int) int {
		var admittedCount atomic.Int32
		var senders sync.WaitGroup
		for _, inst := range instances {
			for i := range clientCount {
				senders.Go(func() {
					for range clientLimit {
						response := limittest.ServeRequest(inst.handler, requestLine, formatClientIP(firstClientIndex+i))
						if response.Code == http.StatusOK {
							admittedCount.Add(1)
						}
					}
				})
			}
		}
		senders.Wait()
		return int(admittedCount.Load())
	}
	admittedCount := sendConcurrentRequests("GET /", 0)
	if admittedCount != clientCount*clientLimit {
		t.Errorf("%d requests were admitted, expected %d", admittedCount, clientCount*clientLimit)
	}
	admittedCount = sendConcurrentRequests("GET /shared", clientCount)
	chargedCount := 0
	for i := range clientCount {
		chargedCount += instances[0].fetchUsage(t, formatClientIP(clientCount+i))
	}
	if admittedCount == 0 || admittedCount > globalLimit || chargedCount != admittedCount {
		t.Errorf("across slots, %d requests were admitted and %d charged, expected equal counts from 1 to %d", admittedCount, chargedCount, globalLimit)
	}
	for _, inst := range instances {
		inst.assertNoOutage(t)
	}
	return instances
}

func assertEvenDistribution(t *testing.T, rdb redis.UniversalClient, servers []*redistest.Server) {
	const keyCount = 1500
	inst := newInstance(t, rdb, ratelimit.Config{Timeout: longTimeout}, newDailyLimit(1))
	for i := range keyCount {
		inst.sendRequest(t, "route:GET /u/{id}|user:"+strconv.Itoa(i))
	}
	expectedPerShard := keyCount / len(servers)
	for _, server := range servers {
		shardKeyCount := assertKeysHaveTTL(t, server.Client(t))
		if shardKeyCount < expectedPerShard*85/100 || shardKeyCount > expectedPerShard*115/100 {
			t.Errorf("a shard has %d keys, expected within 15%% of %d", shardKeyCount, expectedPerShard)
		}
	}
}

func TestCluster_ExactAndEvenlyDistributed(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	assertEvenDistribution(t, cluster.Client(t), cluster.Servers)
	assertExactAdmission(t, func() redis.UniversalClient { return cluster.Client(t) })
}

func TestStandaloneClient_ExactIfServerRejectsCrossSlotKeys(t *testing.T) {
	server := redistest.StartCluster(t, 1, 0).Servers[0]
	assertExactAdmission(t, func() redis.UniversalClient { return server.Client(t) })
}

func TestCluster_ServesThroughResharding(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	inst := newInstance(t, cluster.Client(t), ratelimit.Config{Timeout: longTimeout},
		newDailyLimit(highLimit), algorithms.SlidingWindow(2*highLimit, time.Hour))
	load := inst.startLoad(t)
	inst.waitForRedisDecision(t, monitorKey)

	rdb, nodesByAddress := cluster.Client(t), map[string]*redis.Client{}
	for _, server := range cluster.Servers {
		nodesByAddress[server.Addr] = server.Client(t)
	}
	for clientIndex := range loadClientCount {
		hashTag := formatHashTag(formatClientIP(clientIndex))
		primary, err := rdb.MasterForKey(t.Context(), hashTag)
		if err != nil {
			t.Fatal(err)
		}
		if source, target := nodesByAddress[primary.Options().Addr], nodesByAddress[cluster.Addrs[0]]; source != target {
			migrateSlot(t, rdb.ClusterKeySlot(t.Context(), hashTag).Val(), source, target)
		}
	}
	load.assertChargedOnce(t, 0)
	inst.assertNoOutage(t)
}

// migrateSlot pauses after each key, so that requests receive ASK and TRYAGAIN.
func migrateSlot(t *testing.T, slot int64, source, target *redis.Client) {
	ctx := t.Context()
	sourceID, targetID := source.ClusterMyID(ctx).Val(), target.ClusterMyID(ctx).Val()
	host, port, _ := net.SplitHostPort(target.Options().Addr)
	requireSuccess(t, target.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", sourceID))
	requireSuccess(t, source.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", targetID))
	for _, key := range source.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
		requireSuccess(t, source.Migrate(ctx, host, port, key, 0, longTimeout))
		time.Sleep(30 * time.Millisecond)
	}
	requireSuccess(t, target.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", targetID))
	requireSuccess(t, source.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", targetID))
}

func TestCluster_ServesThroughFailoverOfKilledPrimary(t *testing.T) {
	assertServesThroughFailover(t, func(rdb redis.UniversalClient) redis.UniversalClient { return rdb })
}

func TestWrappedClient_ServesThroughClusterFailover(t *testing.T) {
	assertServesThroughFailover(t, func(rdb redis.UniversalClient) redis.UniversalClient { return wrappedClient{rdb} })
}

func assertServesThroughFailover(t *testing.T, wrapClient func(redis.UniversalClient) redis.UniversalClient) {
	cluster := redistest.StartCluster(t, 3, 1)
	rdb := cluster.Client(t)
	inst := newHighLimitInstance(t, wrapClient(rdb), shortTimeout)
	load, key := inst.startLoad(t), findKeyOnPrimary(t, rdb, cluster.Addrs[0])
	inst.waitForRedisDecision(t, key)

	cluster.Servers[0].Kill()
	inst.waitForOutage(t)
	replica := cluster.Servers[3].Client(t)
	redistest.WaitUntil(t, "the replica is promoted", func() bool {
		return strings.Contains(replica.Info(t.Context(), "replication").Val(), "role:master")
	})
	// No other command refreshes the slot map of rdb, so the bound is
	// maxRecoveryTime for the client plus maxRecoveryTime for the limiter.
	inst.assertRecoversWithin(t, key, 2*maxRecoveryTime)
	load.assertChargedOnce(t, maxLostInFailover)
}

func TestCluster_ServesThroughFailoverOfSuspendedPrimary(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 1)
	rdb := cluster.Client(t)
	inst := newHighLimitInstance(t, rdb, shortTimeout)
	load, key := inst.startLoad(t), findKeyOnPrimary(t, rdb, cluster.Addrs[0])
	inst.waitForRedisDecision(t, key)
	cluster.Servers[0].Suspend(t)
	inst.waitForOutage(t)
	redistest.WaitUntil(t, "the client routes to the new primary", func() bool {
		primary, err := rdb.MasterForKey(t.Context(), formatHashTag(key))
		return err == nil && primary.Options().Addr == cluster.Addrs[3]
	})
	inst.assertRecovers(t, key)
	load.assertChargedOnce(t, maxLostInFailover)
}

func TestCluster_OnlyFailedShardFallsBack(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	failedKey := findKeyOnPrimary(t, cluster.Client(t), cluster.Addrs[0])
	healthyKey := findKeyOnPrimary(t, cluster.Client(t), cluster.Addrs[1])
	assertOutageIsIsolated := func(t *testing.T, inst *instance) {
		isDegraded := func(key string) bool { return inst.sendRequest(t, key).Degraded }
		redistest.WaitUntil(t, "the failed shard falls back", func() bool { return isDegraded(failedKey) })
		redistest.WaitUntil(t, "the healthy shard decides a request", func() bool { return !isDegraded(healthyKey) })
		degradedCount := 0
		for range 200 {
			time.Sleep(5 * time.Millisecond)
			if isDegraded(healthyKey) {
				degradedCount++
			}
			if !isDegraded(failedKey) {
				t.Fatal("a decision on the failed shard is not Degraded")
			}
		}
		if degradedCount > 0 {
			t.Errorf("%d decisions on a healthy shard are Degraded, expected none", degradedCount)
		}
		redistest.WaitUntil(t, "the cluster marks the shard as failed", func() bool {
			rdb := inst.rdb.(*redis.ClusterClient)
			rdb.ReloadState(t.Context())
			primary, err := rdb.MasterForKey(t.Context(), formatHashTag(failedKey))
			return err != nil || primary.Options().Addr != cluster.Addrs[0]
		})
		inst.sendRequests(t, failedKey, 10)
		outageCount, isHealthyDegraded := inst.outageCount.Load(), isDegraded(healthyKey)
		if outageCount != 1 || isHealthyDegraded {
			t.Errorf("%d outages and Degraded %t on the healthy shard, expected 1 and false", outageCount, isHealthyDegraded)
		}
	}

	t.Run("suspended", func(t *testing.T) {
		inst := newHighLimitInstance(t, cluster.Client(t), time.Second)
		inst.waitForRedisDecision(t, failedKey)
		cluster.Servers[0].Suspend(t)
		assertOutageIsIsolated(t, inst)
		cluster.Servers[0].Resume(t)
		inst.assertRecovers(t, failedKey)
	})
	t.Run("down at startup", func(t *testing.T) {
		cluster.Servers[0].Kill()
		inst := newHighLimitInstance(t, cluster.Client(t), longTimeout)
		assertOutageIsIsolated(t, inst)
		cluster.Servers[0].Restart(t)
		inst.assertRecovers(t, failedKey)
	})
}

func startRingServers(t *testing.T) []*redistest.Server {
	return []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
}

func newRingClient(t *testing.T, servers []*redistest.Server) *redis.Ring {
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": servers[0].Addr, "b": servers[1].Addr, "c": servers[2].Addr}})
	t.Cleanup(func() { ring.Close() })
	return ring
}

func TestRing_ExactAndEvenlyDistributed(t *testing.T) {
	servers := startRingServers(t)
	assertEvenDistribution(t, newRingClient(t, servers), servers)
	assertExactAdmission(t, func() redis.UniversalClient { return newRingClient(t, servers) })
}

func TestRing_FailedShardFallsBackUntilRehash(t *testing.T) {
	servers := startRingServers(t)
	ring := newRingClient(t, servers)
	inst := newHighLimitInstance(t, ring, time.Second)
	keysByAddress := map[string]string{}
	for i := 0; len(keysByAddress) < len(servers); i++ {
		shard, err := ring.GetShardClientForKey(formatHashTag(strconv.Itoa(i)))
		if err != nil {
			t.Fatal(err)
		}
		keysByAddress[shard.Options().Addr] = strconv.Itoa(i)
	}
	failedKey, healthyKey := keysByAddress[servers[0].Addr], keysByAddress[servers[1].Addr]
	inst.sendRequests(t, failedKey, 1000)
	servers[0].Kill()
	failed, healthy := inst.sendRequest(t, failedKey), inst.sendRequest(t, healthyKey)
	if !failed.Degraded || healthy.Degraded {
		t.Errorf("decisions %+v on the failed shard and %+v on a healthy one, expected only the first to be Degraded", failed, healthy)
	}
	requestCount := 1
	redistest.WaitUntil(t, "the ring rehashes", func() bool {
		requestCount++
		return !inst.sendRequest(t, failedKey).Degraded
	})
	if usage := inst.fetchUsage(t, failedKey); usage != requestCount && usage != requestCount-1 {
		t.Errorf("usage %d on the new shard, expected the %d requests since the failure", usage, requestCount)
	}
}

func TestSentinel_ServesThroughFailover(t *testing.T) {
	sentinel := redistest.StartSentinel(t)
	inst := newHighLimitInstance(t, sentinel.Client(t), shortTimeout)
	load := inst.startLoad(t)
	inst.waitForRedisDecision(t, monitorKey)
	sentinel.Primary.Kill()
	inst.waitForOutage(t)
	inst.assertRecovers(t, monitorKey)
	load.assertChargedOnce(t, maxLostInFailover)
}
