package policyfile

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func formatDailyPolicy(n int) string {
	return fmt.Sprintf("policies:\n  - name: api\n    limits: %d/day\n", n)
}

// An observedLimiter is a limiter that follows a file, and what Watch has logged.
type observedLimiter struct {
	*ratelimit.Limiter
	mu  sync.Mutex
	log strings.Builder
}

func startWatch(t *testing.T, path string, backend backends.Backend) *observedLimiter {
	t.Helper()
	policies, err := Load(path, Funcs{})
	if err != nil {
		t.Fatal(err)
	}
	w := &observedLimiter{Limiter: newLimiter(t, backend, policies)}
	var done sync.WaitGroup
	done.Go(func() { Watch(t.Context(), path, Funcs{}, w.Limiter, slog.New(slog.NewTextHandler(w, nil))) })
	t.Cleanup(done.Wait)
	return w
}

func (w *observedLimiter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *observedLimiter) countLogMatches(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(w.log.String(), text)
}

func (w *observedLimiter) assertLimit(t *testing.T, expected int) {
	t.Helper()
	if d, err := w.Peek(t.Context(), "api", "someone"); err != nil || d.Limit != expected {
		t.Fatalf("the limit is %d (error %v), expected %d", d.Limit, err, expected)
	}
}

// runWithWatchedFile runs test on a fake clock, while Watch follows a file with a limit of 5 a day.
func runWithWatchedFile(t *testing.T, test func(t *testing.T, path string, w *observedLimiter)) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "p.yaml")
		writeFile(t, path, formatDailyPolicy(5))
		w := startWatch(t, path, nil)
		time.Sleep(time.Second + time.Millisecond) // just after a poll
		test(t, path, w)
	})
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWatch_AppliesEditOnceAfterDebounce(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, w *observedLimiter) {
		writeFile(t, path, formatDailyPolicy(9))
		time.Sleep(debounceInterval)
		w.assertLimit(t, 5)
		time.Sleep(pollInterval)
		w.assertLimit(t, 9)
		time.Sleep(time.Minute)
		if actual := w.countLogMatches("policies loaded"); actual != 2 {
			t.Errorf("loaded %d times, expected once at the start and once for the edit", actual)
		}
	})
}

func TestWatch_IgnoresPartialWrites(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, w *observedLimiter) {
		for n := range 10 {
			writeFile(t, path, formatDailyPolicy(100+n))
			time.Sleep(debounceInterval - time.Millisecond)
			synctest.Wait()
			w.assertLimit(t, 5)
		}
		time.Sleep(time.Second)
		w.assertLimit(t, 109)
	})
}

func TestWatch_AppliesEditMadeAfterLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "p.yaml")
		w := observedLimiter{Limiter: newLimiter(t, nil, requirePolicies(t, path, formatDailyPolicy(5)))}
		writeFile(t, path, formatDailyPolicy(9))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		Watch(ctx, path, Funcs{}, w.Limiter, nil)
		w.assertLimit(t, 9)
	})
}

func TestWatch_FollowsRenameAndSymlink(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, w *observedLimiter) {
		writeFile(t, path+".new", formatDailyPolicy(6))
		requireNoError(t, os.Rename(path+".new", path))
		time.Sleep(time.Second)
		w.assertLimit(t, 6)

		// Kubernetes links the file through ..data, and swaps that link.
		data := filepath.Join(filepath.Dir(path), "..data")
		requireNoError(t, os.Remove(path))
		if err := os.Symlink(filepath.Join("..data", "p.yaml"), path); err != nil {
			t.Skip("no symlinks here:", err)
		}
		for _, n := range []int{7, 8} {
			version := t.TempDir()
			writeFile(t, filepath.Join(version, "p.yaml"), formatDailyPolicy(n))
			requireNoError(t, os.Symlink(version, data+"_tmp"))
			requireNoError(t, os.Rename(data+"_tmp", data))
			time.Sleep(time.Second)
			w.assertLimit(t, n)
		}
	})
}

func TestWatch_InvalidFileKeepsPoliciesAndLogsOnce(t *testing.T) {
	for cause, corruptFile := range map[string]func(t *testing.T, path string){
		"p.yaml:3: limits":  func(t *testing.T, path string) { writeFile(t, path, formatDailyPolicy(-1)) },
		"the file is empty": func(t *testing.T, path string) { writeFile(t, path, "") },
		"has no policies":   func(t *testing.T, path string) { writeFile(t, path, "policies: []") },
		"larger than 4 MB":  func(t *testing.T, path string) { requireNoError(t, os.Truncate(path, maxFileBytes+1)) },
		`error="open `:      func(t *testing.T, path string) { requireNoError(t, os.Remove(path)) },
	} {
		runWithWatchedFile(t, func(t *testing.T, path string, w *observedLimiter) {
			corruptFile(t, path)
			time.Sleep(3 * time.Second)
			w.assertLimit(t, 5)
			if actual := w.countLogMatches(cause); actual != 1 {
				t.Errorf("%q was logged %d times", cause, actual)
			}
			writeFile(t, path, formatDailyPolicy(9))
			time.Sleep(time.Second)
			w.assertLimit(t, 9)
		})
	}
}

func TestWatch_RemovingMountedPolicyIsRejected(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, w *observedLimiter) {
		writeFile(t, path, formatDailyPolicy(6)+"  - {name: export, manual: true, limits: 1/s}\n")
		time.Sleep(time.Second)
		w.Middleware("export")
		writeFile(t, path, formatDailyPolicy(7))
		time.Sleep(time.Second)
		w.assertLimit(t, 6)
		if w.countLogMatches("export") != 1 {
			t.Error("the log does not name the mounted policy")
		}
	})
}

// The load exhausts each limit in turn, so the total admitted equals the limit
// only if no usage is lost across the edits.
func TestWatch_TwoInstancesKeepUsageUnderLoad(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	server := redistest.Start(t)
	path := filepath.Join(t.TempDir(), "p.yaml")
	writeFile(t, path, formatDailyPolicy(100))
	instances := []*observedLimiter{
		startWatch(t, path, goredis.New(server.Client(t), "test")),
		startWatch(t, path, goredis.New(server.Client(t), "test")),
	}

	var admitted atomic.Int64
	var refusedLimits [2]atomic.Int64 // the limit of each instance's latest refusal
	var load sync.WaitGroup
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer load.Wait()
	defer stop()
	for worker := range 8 {
		load.Go(func() {
			for ctx.Err() == nil {
				d, err := instances[worker%2].Allow(t.Context(), "api", "user:42")
				switch {
				case err != nil || d.Degraded:
					t.Errorf("Allow = %+v, %v", d, err)
					return
				case d.Allowed:
					admitted.Add(1)
				default:
					refusedLimits[worker%2].Store(int64(d.Limit))
					runtime.Gosched()
				}
			}
		})
	}
	newExhaustedCondition := func(n int64) func() bool {
		return func() bool {
			return refusedLimits[0].Load() == n && refusedLimits[1].Load() == n && admitted.Load() >= n
		}
	}

	redistest.WaitUntil(t, "the first limit is exhausted", newExhaustedCondition(100))
	writeFile(t, path, formatDailyPolicy(250))
	redistest.WaitUntil(t, "the raised limit is exhausted", newExhaustedCondition(250))

	writeFile(t, path, formatDailyPolicy(9000)+"    lockout: soon\n")
	redistest.WaitUntil(t, "the invalid line is logged", func() bool {
		return instances[0].countLogMatches("p.yaml:4: lockout") == 1 && instances[1].countLogMatches("p.yaml:4: lockout") == 1
	})
	for _, w := range instances {
		w.assertLimit(t, 250)
	}

	writeFile(t, path, formatDailyPolicy(50))
	redistest.WaitUntil(t, "the lowered limit applies", newExhaustedCondition(50))
	stop()
	load.Wait()
	if actual := admitted.Load(); actual != 250 {
		t.Errorf("%d admitted, expected 250", actual)
	}
}
