package main

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// runSettings apply to every case of a run.
type runSettings struct {
	roundCount     int
	roundTime      time.Duration
	backendTimeout time.Duration // Config.Timeout of the subjects
}

// A harness holds what the cases share. Its servers start on first use.
type harness struct {
	runSettings
	getServer   func() *redistest.Server
	getCluster  func() *redistest.Cluster
	keysByRange map[keyRange][]string
	// redisUserCount is the number of open cases that have keys in Redis.
	redisUserCount int
}

func newHarness(tb redistest.TB, settings runSettings) *harness {
	return &harness{
		runSettings: settings,
		getServer:   sync.OnceValue(func() *redistest.Server { return redistest.Start(tb) }),
		getCluster:  sync.OnceValue(func() *redistest.Cluster { return redistest.StartCluster(tb, 3, 0) }),
		keysByRange: map[keyRange][]string{},
	}
}

func (h *harness) listServers(w workload) []*redistest.Server {
	switch {
	case w.backend == clusterRedis:
		return h.getCluster().Servers
	case w.usesRedis():
		return []*redistest.Server{h.getServer()}
	}
	return nil
}

func (h *harness) getTimedKeys(w workload) []string {
	keys := w.getTimedKeyRange(h.roundCount)
	if h.keysByRange[keys] == nil {
		h.keysByRange[keys] = keys.shuffleKeys()
	}
	return h.keysByRange[keys]
}

func readServerVersion(client *redis.Client) string {
	info := client.InfoMap(context.Background(), "server")
	abortOnError(info.Err())
	if version := info.Item("Server", "valkey_version"); version != "" {
		return "Valkey " + version
	}
	return "Redis " + info.Item("Server", "redis_version")
}

func supportsIncrex(client *redis.Client) bool {
	names, err := client.CommandList(context.Background(), &redis.FilterBy{Pattern: "increx"}).Result()
	abortOnError(err)
	return len(names) > 0
}
