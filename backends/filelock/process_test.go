//go:build linux || darwin

package filelock

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

const modeVariable = "FILELOCK_TEST_MODE"

// childModes maps each mode of a child process to the function that it runs on
// the file at path.
var childModes = map[string]func(path string) error{
	"contend":    runContendingProcess,
	"charge":     chargeUntilKilled,
	"suspend":    suspendWithLock,
	"size limit": openWithSizeLimit,
	"create":     createRepeatedly,
}

func TestMain(m *testing.M) {
	runChild := childModes[os.Getenv(modeVariable)]
	if runChild == nil {
		os.Exit(m.Run())
	}
	if err := runChild(os.Args[1]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

type childProcess struct {
	*exec.Cmd
	stdin  io.Closer
	stdout *bufio.Reader
}

func startChild(t *testing.T, mode, path string) childProcess {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], path)
	cmd.Env = append(os.Environ(), modeVariable+"="+mode, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return childProcess{cmd, in, bufio.NewReader(out)}
}

func (c childProcess) waitUntilReady(t *testing.T) {
	t.Helper()
	if line, err := c.stdout.ReadString('\n'); line != "ready\n" {
		t.Fatalf("the child printed %q (%v), expected ready", line, err)
	}
}

// waitForOutput waits for the child to exit, and returns its remaining output.
func (c childProcess) waitForOutput() string {
	rest, _ := io.ReadAll(c.stdout)
	_ = c.Wait()
	return string(rest)
}

// killAtRandomTime sends SIGKILL within a millisecond, and returns the child's output.
func (c childProcess) killAtRandomTime(t *testing.T, random *rand.Rand) string {
	t.Helper()
	for until := time.Now().Add(time.Duration(random.Int64N(1e6))); time.Now().Before(until); {
		runtime.Gosched() // a sleep is too coarse to vary the time
	}
	if err := c.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	output := c.waitForOutput()
	if c.ProcessState.Exited() {
		t.Fatalf("the child exited before the signal: %s", output)
	}
	return output
}

// waitForStart reports that the child is ready, and waits for the parent to
// close its stdin.
func waitForStart() {
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// sharedCounters has a limit for each algorithm. A slot holds a log of 100.
var sharedCounters = []*backends.Counter{
	newCounter(algorithms.FixedWindow(1000, day)),
	newCounter(algorithms.SlidingLog(100, day)),
	newCounter(algorithms.SlidingWindow(1000, day)),
	newCounter(algorithms.TokenBucket(1000, day)),
}

// runContendingProcess requests 400 units of each shared counter, and prints
// the counter's index for each admitted unit.
func runContendingProcess(path string) error {
	waitForStart()
	now := clock.NewManual(startTime)
	b, err := Open(path, Clock(now.Now))
	if err != nil {
		return err
	}
	var admitted []byte
	for range 400 {
		now.Advance(time.Millisecond)
		for index, counter := range sharedCounters {
			result, err := tryApply(b, newTakeOp("alice", counter, 1))
			if err != nil {
				return err
			}
			if result.Allowed {
				admitted = strconv.AppendInt(admitted, int64(index), 10)
			}
		}
	}
	_, err = os.Stdout.Write(admitted)
	return errors.Join(err, b.Close())
}

func TestProcesses_ExactAcrossCreationAndRestart(t *testing.T) {
	path := newPath(t)
	for _, restarted := range []bool{false, true} {
		var children [8]childProcess
		for i := range children {
			children[i] = startChild(t, "contend", path)
			children[i].waitUntilReady(t)
		}
		for _, c := range children {
			c.stdin.Close()
		}
		var admitted string
		for _, c := range children {
			admitted += c.waitForOutput()
			if !c.ProcessState.Success() {
				t.Fatalf("a child failed: %s", admitted)
			}
		}
		for index, counter := range sharedCounters {
			expected := int(counter.Limit.Capacity())
			if restarted {
				expected = 0
			}
			if actual := strings.Count(admitted, strconv.Itoa(index)); actual != expected {
				t.Errorf("%v: %d admitted, expected %d", counter.Limit, actual, expected)
			}
		}
	}
}

// newChargeOps returns the decision that chargeUntilKilled repeats. It has inline
// and overflow states for several keys, so most kills occur under the lock.
func newChargeOps() (ops []backends.Op) {
	for _, key := range []string{"alice", "bob", "carol"} {
		for _, limit := range []algorithms.Limit{algorithms.FixedWindow(1, day).FromFirstRequest(), algorithms.SlidingLog(1, day)} {
			op := newTakeOp(key, newCounter(limit), 1)
			op.Action = algorithms.ForceTake
			ops = append(ops, op)
		}
	}
	return ops
}

// chargeUntilKilled prints a dot for each acknowledged decision. Its new keys
// cause continual eviction in the small table.
func chargeUntilKilled(path string) error {
	b, err := Open(path, MaxKeys(64))
	if err != nil {
		return err
	}
	fmt.Println("ready")
	ops, highLimit := newChargeOps(), newCounter(algorithms.SlidingWindow(10, day))
	for {
		if _, err := tryApply(b, append(ops, newTakeOp(strconv.Itoa(rand.Int()), highLimit, 1))...); err != nil {
			return err
		}
		fmt.Print(".")
	}
}

func TestProcesses_KillLosesNoAcknowledgedCharge(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	const roundCount, childCount = 50, 2
	path, random := newPath(t), rand.New(rand.NewPCG(1, 2))
	var acknowledged, pendingWriteCount int64
	for round := int64(1); round <= roundCount; round++ {
		var children [childCount]childProcess
		for i := range children {
			children[i] = startChild(t, "charge", path)
		}
		for _, c := range children {
			c.waitUntilReady(t)
		}
		for _, c := range children {
			acknowledged += int64(len(c.killAtRandomTime(t, random)))
		}

		b := openBackend(t, path)
		pendingWriteCount += int64(b.table.journal[pendingFlagOffset])
		for _, op := range newChargeOps() {
			op.Action = algorithms.Check
			// Each killed child may have been charged once more than it acknowledged.
			if used := applyOps(t, b, op).Used; used < acknowledged || used > acknowledged+round*childCount {
				t.Fatalf("round %d: %v has %d in use, of %d acknowledged", round, op.Counter.Limit, used, acknowledged)
			}
		}
		b.Close()
	}
	if acknowledged == 0 {
		t.Error("no child acknowledged a charge")
	}
	t.Logf("%d kills, %d admissions, %d pending journal writes", roundCount*childCount, acknowledged, pendingWriteCount)
}

// createRepeatedly creates and removes the file until it is killed.
func createRepeatedly(path string) error {
	fmt.Println("ready")
	for {
		b, err := Open(path, MaxKeys(3000))
		if err != nil {
			return err
		}
		if err := errors.Join(b.Close(), os.Remove(path)); err != nil {
			return err
		}
	}
}

func TestProcesses_KillDuringCreationLeavesUsableFile(t *testing.T) {
	random, counter := rand.New(rand.NewPCG(3, 4)), newCounter(algorithms.SlidingWindow(5, day))
	for range 30 {
		path := newPath(t)
		c := startChild(t, "create", path)
		c.waitUntilReady(t)
		c.killAtRandomTime(t, random)
		b := openBackend(t, path, MaxKeys(10))
		applyOps(t, b, newTakeOp("alice", counter, 2))
		assertUsage(t, b, "alice", counter, 2)
	}
}

// suspendWithLock stops the process inside a decision, when it reads the clock.
func suspendWithLock(path string) error {
	suspendingClock := func() time.Time {
		fmt.Println("ready")
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		_, _ = io.Copy(io.Discard, os.Stdin) // the signal is asynchronous
		return startTime
	}
	b, err := Open(path, MaxKeys(100), Clock(suspendingClock))
	if err != nil {
		return err
	}
	_, err = tryApply(b, newTakeOp("suspended", sharedCounters[0], 1))
	return err
}

func startSuspendedLockHolder(t *testing.T, path string) childProcess {
	t.Helper()
	holder := startChild(t, "suspend", path)
	holder.waitUntilReady(t)
	return holder
}

func TestApply_SuspendedLockHolderReturnsByDeadline(t *testing.T) {
	path, counter := newPath(t), newCounter(algorithms.SlidingWindow(5, day))
	holder := startSuspendedLockHolder(t, path)

	// synctest makes the durations exact, and fails on a leaked goroutine.
	synctest.Test(t, func(t *testing.T) {
		b, beginTime := openBackend(t, path), time.Now()
		var group sync.WaitGroup
		assertNotRun := func(ctx context.Context, timeout, after time.Duration, cause error) {
			group.Go(func() {
				err := b.Apply(ctx, beginTime.Add(timeout), []backends.Op{newTakeOp("alice", counter, 1)})
				if !errors.Is(err, backends.ErrNotRun) || !errors.Is(err, cause) || time.Since(beginTime) != after {
					t.Errorf("error %v after %v, expected ErrNotRun and %v after %v", err, time.Since(beginTime), cause, after)
				}
			})
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(30*time.Millisecond, cancel)
		time.AfterFunc(200*time.Millisecond, func() { b.Close() })
		for range 30 {
			assertNotRun(ctx, time.Hour, 30*time.Millisecond, context.Canceled)
			assertNotRun(t.Context(), 100*time.Millisecond, 100*time.Millisecond, context.DeadlineExceeded)
			assertNotRun(t.Context(), time.Hour, 200*time.Millisecond, os.ErrClosed)
		}
		group.Wait()
	})

	if err := holder.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	assertUsage(t, openBackend(t, path), "alice", counter, 0)
}

// openWithSizeLimit opens the file under a file size limit of 1 MB.
func openWithSizeLimit(path string) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}); err != nil {
		return err
	}
	_, err := Open(path)
	return err
}

func TestOpen_InsufficientSpaceReturnsError(t *testing.T) {
	path := newPath(t)
	output := startChild(t, "size limit", path).waitForOutput()
	if !strings.Contains(output, path+": preallocating") {
		t.Errorf("Open returned %q, expected a preallocation error", output)
	}
	if contents := readFile(t, path); len(contents) != 0 {
		t.Errorf("the file has %d bytes, expected 0", len(contents))
	}
	openBackend(t, path, MaxKeys(10))
}
