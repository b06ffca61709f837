//go:build chaos

package chaos

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/filelock"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

type wrappedClient struct{ redis.UniversalClient }

func TestShardingProxy_InstancesAreExactAndDiscovered(t *testing.T) {
	for name, hashTag := range map[string]string{"hash tag": "{}", "no hash tag": ""} {
		t.Run(name, func(t *testing.T) {
			rdb := redistest.StartTwemproxy(t, hashTag, startRingServers(t)...)
			instances := assertExactAdmission(t, func() redis.UniversalClient { return rdb })
			instances.waitForInstanceCount(t, len(instances))
		})
	}
}

func TestWrappedClient_DecisionOfSeveralKeysIsAtomic(t *testing.T) {
	server := redistest.Start(t)
	assertExactAdmission(t, func() redis.UniversalClient { return wrappedClient{server.Client(t)} })

	// Separate calls would charge the first key, and then refund it.
	exhausted := ratelimit.Policy{Name: "exhausted", Key: ratelimit.Global, Limits: []algorithms.Limit{newDailyLimit(0)}}
	inst := newInstance(t, wrappedClient{server.Client(t)}, ratelimit.Config{Timeout: longTimeout, Policies: []ratelimit.Policy{exhausted}}, newDailyLimit(1))
	adminClient := server.Client(t)
	const address = "198.51.100.1"
	err := adminClient.Watch(t.Context(), func(tx *redis.Tx) error {
		assertCount(t, "status", limittest.ServeRequest(inst.handler, "GET /", address).Code, http.StatusTooManyRequests)
		_, err := tx.TxPipelined(t.Context(), func(pipeline redis.Pipeliner) error { return pipeline.Ping(t.Context()).Err() })
		return err
	}, findKeyName(t, inst, adminClient, address))
	if err != nil {
		t.Errorf("the refused request modified the client's key: %v", err)
	}
}

// findKeyName returns the name in Redis of key's only counter, and leaves key unused.
func findKeyName(t *testing.T, inst *instance, rdb *redis.Client, key string) string {
	t.Helper()
	inst.sendRequest(t, key)
	names := rdb.Keys(t.Context(), "*"+formatHashTag(key)+"*").Val()
	if len(names) != 1 {
		t.Fatalf("keys %q, expected one", names)
	}
	requireNoError(t, inst.Reset(t.Context(), policyName, key))
	return names[0]
}

func TestAllow_CanceledContextIsAnErrorAndNoCharge(t *testing.T) {
	file, err := filelock.Open(filepath.Join(t.TempDir(), "limits"))
	requireNoError(t, err)
	defer file.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for name, backend := range map[string]backends.Backend{"memory": memory.New(), "file": file, "redis": goredis.New(redistest.Start(t).Client(t), keyPrefix)} {
		t.Run(name, func(t *testing.T) {
			inst := newInstance(t, nil, ratelimit.Config{Backend: backend}, newDailyLimit(5))
			decision, err := inst.Allow(ctx, policyName, clientKey)
			if !errors.Is(err, context.Canceled) || decision.Allowed {
				t.Errorf("Allow = %+v, %v; expected context.Canceled", decision, err)
			}
			assertCount(t, "usage", inst.fetchUsage(t, clientKey), 0)
		})
	}
}
