package goredis_test

import (
	"crypto/rand"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/backendtest"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// newDocumentedUser runs the ACL command of the docs on admin's server, and
// returns a client for that user.
func newDocumentedUser(t *testing.T, admin *redis.Client) *redis.Client {
	t.Helper()
	page, err := os.ReadFile("../../docs/redis.md")
	if err != nil {
		t.Fatal(err)
	}
	var args []any
	for word := range strings.FieldsSeq(regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindString(string(page))) {
		args = append(args, word)
	}
	runCommand(t, admin, args...)
	return newClient(t, &redis.Options{Addr: admin.Options().Addr, Username: "limiter", Password: "PASSWORD"})
}

// Sequential calls use the direct connection, and concurrent ones also the pool.
func TestACL_DocumentedUserPassesConformanceInline(t *testing.T) {
	t.Parallel()
	admin := redistest.Start(t).Client(t)
	rdb := newDocumentedUser(t, admin)
	backendtest.Run(t, func(_ *testing.T, now func() time.Time) backends.Backend {
		backend := goredis.New(rdb, "shop:"+rand.Text(), goredis.Clock(now))
		backend.OpenDirectConn()
		return backend
	})
	assertUsageAfterTake(t, goredis.New(rdb, "shop"), "a", 1) // reads the server's clock
	assertNothingDenied(t, admin)
}

func assertNothingDenied(t *testing.T, admin *redis.Client) {
	t.Helper()
	entries, err := admin.ACLLog(t.Context(), 10).Result()
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if entry.Object != "client|setinfo" { // go-redis ignores that error
			t.Errorf("Redis denied %q", entry.Object)
		}
	}
}

func TestACL_DocumentedUserMayRunEveryScriptCommand(t *testing.T) {
	t.Parallel()
	admin := redistest.Start(t).Client(t)
	denied, err := goredis.New(newDocumentedUser(t, admin), "shop").ListDeniedCommands()
	if err != nil || len(denied) > 0 {
		t.Errorf("got the denied commands %v and %v, expected none", denied, err)
	}
}

func TestACL_DeniedCommandIsOneOutageThatNamesIt(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"ZRANGE", "ZADD", "TIME"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			admin := redistest.Start(t).Client(t)
			rdb := newDocumentedUser(t, admin)
			runCommand(t, admin, "ACL", "SETUSER", "limiter", "-"+command)
			callCount := countScriptCalls(rdb)
			limiter := newObservedLimiter(t, ratelimit.Config{Backend: goredis.New(rdb, "shop")}, algorithms.SlidingLog(5, time.Hour))
			limiter.assertAllowedCount("a", 50, 5)
			limiter.waitForOutageEvents(1)

			// The probes that follow would close the circuit if they succeeded.
			countAtOutage := callCount.Load()
			redistest.WaitUntil(t, "the limiter has probed Redis", func() bool { return callCount.Load() >= countAtOutage+4 })
			limiter.assertAllowedCount("a", 5, 0)
			lines, outages := limiter.log.FindLines("denies "+command), limiter.observer.GetOutages()
			if len(lines) != 1 || len(outages) != 1 {
				t.Errorf("got the log lines %q and outages %v, expected one of each", lines, outages)
			}

			runCommand(t, admin, "ACL", "SETUSER", "limiter", "+"+command)
			limiter.waitForOutageEvents(2)
			limiter.assertAllowedCount("b", 10, 5)
			limiter.assertUsage("b", 5)
		})
	}
}

func TestACL_DocumentedUserOnCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 1, 0)
	admin := cluster.Servers[0].Client(t)
	newDocumentedUser(t, admin)
	runCommand(t, admin, "ACL", "SETUSER", "limiter", "+cluster|slots", "+cluster|shards", "+command", "+asking", "+ping")
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs, Username: "limiter", Password: "PASSWORD"})
	defer rdb.Close()
	backend := goredis.New(rdb, "shop")
	assertUsageAfterTake(t, backend, "a", 1)
	if shard := backend.Shard(backends.Key{}); shard != cluster.Addrs[0] {
		t.Errorf("Shard returned %q, expected %q", shard, cluster.Addrs[0])
	}
	assertNothingDenied(t, admin)
}
