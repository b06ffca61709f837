package goredis_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/backendtest"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func runConformance(t *testing.T, client redis.UniversalClient) {
	backendtest.Run(t, func(_ *testing.T, now func() time.Time) backends.Backend {
		return goredis.New(client, rand.Text(), goredis.Clock(now), discardLogs)
	})
}

func TestConformance_SingleServer(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) { runConformance(t, rdb) })
}

func TestConformance_Ring(t *testing.T) {
	t.Parallel()
	runConformance(t, newRing(t, redistest.Start(t).Addr, redistest.Start(t).Addr))
}

func TestConformance_Cluster(t *testing.T) {
	t.Parallel()
	runConformance(t, redistest.StartCluster(t, 3, 0).Client(t))
}

func TestConformance_TwemproxyWithoutHashTag(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	runConformance(t, redistest.StartTwemproxy(t, "", redistest.Start(t), redistest.Start(t)))
}
