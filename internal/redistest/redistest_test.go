package redistest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// newShortTimeoutClient returns a client that reports a fault within 500 ms, and never retries.
func newShortTimeoutClient(t *testing.T, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: 500 * time.Millisecond})
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

// stopRecorder records how a test would have been stopped.
type stopRecorder struct {
	*testing.T
	message string
}

func (r *stopRecorder) Fatalf(format string, args ...any) { r.stop("fail: "+format, args) }
func (r *stopRecorder) Skipf(format string, args ...any)  { r.stop("skip: "+format, args) }

func (r *stopRecorder) stop(format string, args []any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func captureStartFailure(t *testing.T, args ...string) string {
	recorder, done := &stopRecorder{T: t}, make(chan struct{})
	go func() {
		defer close(done)
		Start(recorder, args...)
	}()
	<-done
	return recorder.message
}

func TestStart_MissingProgramSkipsExceptInCI(t *testing.T) {
	t.Setenv("REDIS_SERVER", "no-such-redis-server")
	for ci, expected := range map[string]string{"": "skip: ", "true": "fail: "} {
		t.Setenv("CI", ci)
		if actual := captureStartFailure(t); !strings.HasPrefix(actual, expected) || !strings.Contains(actual, "no-such-redis-server") {
			t.Errorf("CI=%q: got %q, expected %q and the program's name", ci, actual, expected)
		}
	}
}

func TestStart_InvalidArgumentReportsServerLog(t *testing.T) {
	findProgram(t)
	if actual := captureStartFailure(t, "--maxmemory", "invalid-size"); !strings.Contains(actual, "invalid-size") {
		t.Errorf("got %q, expected the bad value quoted", actual)
	}
}

func TestEach_RunsOnBothServers(t *testing.T) {
	Each(t, func(t *testing.T, rdb *redis.Client) {
		if n, err := rdb.Incr(t.Context(), "n").Result(); n != 1 {
			t.Errorf("INCR = %d, %v, expected 1", n, err)
		}
	})
}

func TestRestart_KeepsOnlySavedData(t *testing.T) {
	t.Parallel()
	s := Start(t)
	s.runCommand(t, "SET", "saved", 1)
	s.Save(t)
	s.runCommand(t, "SET", "unsaved", 1)
	s.Kill()
	s.Restart(t)
	if keys := s.runCommand(t, "KEYS", "*"); keys != "[saved]" {
		t.Errorf("keys = %s, expected [saved]", keys)
	}
}

func TestSuspend_NoReplyUntilResume(t *testing.T) {
	t.Parallel()
	s := Start(t)
	s.Suspend(t)
	if err := newShortTimeoutClient(t, s.Addr).Ping(t.Context()).Err(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("PING while suspended: %v, expected a timeout", err)
	}
	s.Resume(t)
	s.runCommand(t, "PING")
}

func TestCluster_DistributesKeysAndFailsOver(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	c := StartCluster(t, 3, 1)
	rdb := c.Client(t)
	for i := range 30 {
		requireNoError(t, "SET", rdb.Set(t.Context(), fmt.Sprint(i), i, 0).Err())
	}
	for i, primary := range c.Servers[:3] {
		if primary.runCommand(t, "DBSIZE") == "0" {
			t.Errorf("primary %d holds no key", i)
		}
	}
	c.Servers[0].Kill()
	c.Servers[3].waitForReply(t, "role:master", "INFO", "replication")
}

func TestSentinel_ClientFollowsFailover(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	s := StartSentinel(t)
	rdb := s.Client(t)
	requireNoError(t, "SET", rdb.Set(t.Context(), "before", 1, 0).Err())
	s.Primary.Kill()
	waitUntilNoError(t, "a write succeeds", func() error { return rdb.Set(t.Context(), "after", "written", 0).Err() })
	if actual := s.Replica.runCommand(t, "GET", "after"); actual != "written" {
		t.Errorf("the former replica holds %q", actual)
	}
}
