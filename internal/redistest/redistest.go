// Package redistest runs real Redis servers on free loopback ports, for tests
// and benchmarks.
//
// The program is $REDIS_SERVER, or else redis-server on PATH: Redis 7.0 or
// later, or Valkey. Without one, tests skip, or fail if $CI is set.
package redistest

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

const (
	loopback = "127.0.0.1"

	// waitTimeout is long, because only a failing test reaches it.
	waitTimeout = 30 * time.Second
)

// TB is the part of [testing.TB] that this package needs. Fatalf and Skipf
// must not return.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Each runs test twice, each time on an empty server: as the subtest
// "miniredis" and as the subtest "redis".
func Each(t *testing.T, test func(t *testing.T, rdb *redis.Client)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) { test(t, newClient(t, miniredis.RunT(t).Addr())) })
	t.Run("redis", func(t *testing.T) { test(t, Start(t).Client(t)) })
}

func newClient(t TB, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func findProgram(t TB) string {
	t.Helper()
	return requireProgram(t, cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"), "install redis-server, or set REDIS_SERVER to its path")
}

// requireProgram returns the path of name. If there is none it skips the test, or
// under CI fails it, with remedy in the message.
func requireProgram(t TB, name, remedy string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		stop := t.Skipf
		if os.Getenv("CI") != "" {
			stop = t.Fatalf
		}
		stop("redistest: %s: %v", remedy, err)
	}
	return path
}

func createTempDirectory(t TB) string {
	t.Helper()
	directory, err := os.MkdirTemp("", "redistest")
	requireNoError(t, "create a temporary directory", err)
	t.Cleanup(func() { os.RemoveAll(directory) })
	return directory
}

func listenOnLoopback(t TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	requireNoError(t, "listen", err)
	return listener
}

func findFreePort(t TB) string {
	t.Helper()
	listener := listenOnLoopback(t)
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	requireNoError(t, "find a free port", err)
	return port
}

// WaitUntil polls condition every 5 ms, and fails the test if it is still false
// after 30 s. description completes "wait until ...".
func WaitUntil(t TB, description string, condition func() bool) {
	t.Helper()
	waitUntilNoError(t, description, func() error {
		if condition() {
			return nil
		}
		return fmt.Errorf("the condition is still false after %v", waitTimeout)
	})
}

// waitUntilNoError polls until check succeeds, or fails with its last error.
func waitUntilNoError(t TB, description string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	err := check()
	for err != nil && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
		err = check()
	}
	requireNoError(t, "wait until "+description, err)
}

func requireNoError(t TB, action string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %s: %v", action, err)
	}
}
