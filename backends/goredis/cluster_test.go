package goredis_test

import (
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// The subtests share one cluster, which takes seconds to start.
func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	for name, test := range map[string]func(*testing.T, *redistest.Cluster){
		"KeysWithBracesAreLimitedExactly": testKeysWithBraces,
		"ShardNamesThePrimary":            testShardNamesPrimary,
		"MovedSlotAndMissingScript":       testMovedSlotAndMissingScript,
		"OpaqueWrapperIsExactAndLogsOnce": testOpaqueClusterWrapper,
	} {
		for _, server := range cluster.Servers {
			runCommand(t, server.Client(t), "FLUSHALL")
		}
		t.Run(name, func(t *testing.T) { test(t, cluster) })
	}
}

func testKeysWithBraces(t *testing.T, cluster *redistest.Cluster) {
	limiter := newObservedLimiter(t, ratelimit.Config{Backend: goredis.New(cluster.Client(t), "{shop}")}, fivePerHour)
	for _, key := range []string{"{a}", "}", "{}", "a"} {
		limiter.assertAllowedCount(key, 10, 5)
	}
	limiter.assertNoOutage()
}

func testShardNamesPrimary(t *testing.T, cluster *redistest.Cluster) {
	servers := map[string]*redis.Client{}
	for _, server := range cluster.Servers {
		servers[server.Addr] = server.Client(t)
	}
	keyCounts := map[string]int64{}
	for prefix, client := range map[string]redis.UniversalClient{"plain": cluster.Client(t), "wrapped": embeddingWrapper{cluster.Client(t)}} {
		backend := goredis.New(client, prefix)
		for _, key := range newKeys(100) {
			assertUsageAfterTake(t, backend, key, 1)
			shard := backend.Shard(backends.HashKey([]byte(key)))
			keyCounts[shard]++
			if servers[shard] == nil || servers[shard].DBSize(t.Context()).Val() != keyCounts[shard] {
				t.Fatalf("%s client: key %s is not on shard %q", prefix, key, shard)
			}
		}
	}
}

func testMovedSlotAndMissingScript(t *testing.T, cluster *redistest.Cluster) {
	backend := goredis.New(newSingleNodeClusterClient(t, cluster.Addrs[0]), "shop")
	for round := range int64(3) {
		ops, err := applyTakes(t.Context(), backend, longTimeout, newKeys(100)...)
		if err != nil || slices.ContainsFunc(ops, func(op backends.Op) bool { return op.Result.Used != round+1 }) {
			t.Fatalf("round %d: got %v and %+v", round, err, ops)
		}
		runCommand(t, cluster.Servers[round%2].Client(t), "SCRIPT", "FLUSH")
	}
	if cluster.Servers[1].Client(t).DBSize(t.Context()).Val() == 0 {
		t.Error("no key was redirected")
	}
}

func testOpaqueClusterWrapper(t *testing.T, cluster *redistest.Cluster) {
	var log limittest.Log
	assertExactUnderConcurrency(t, goredis.New(opaqueWrapper{cluster.Client(t)}, "shop", goredis.Logger(log.NewLogger())))
	if lines := log.FindLines("goredis_test.opaqueWrapper"); len(lines) != 1 {
		t.Errorf("got the log lines %q, expected one that names the client's type", lines)
	}
}
