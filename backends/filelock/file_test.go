//go:build linux || darwin

package filelock

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

const fixturePath = "testdata/version1.table"

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func newFile(t *testing.T, data []byte) string {
	t.Helper()
	path := newPath(t)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// The fixture has three shards of four slots. Key alice consumed one unit of each
// of these limits every four minutes, twelve times from startTime. The journal
// holds a pending write that raises bob's usage of the first from three to seven.
var fixtureCounters = []*backends.Counter{
	newCounter(algorithms.FixedWindow(20, time.Hour)),
	newCounter(algorithms.SlidingLog(20, time.Hour)),
	newCounter(algorithms.SlidingWindow(20, time.Hour)),
	newCounter(algorithms.TokenBucket(20, day)),
}

func TestFormat1_UsageIsRetained(t *testing.T) {
	now := clock.NewManual(startTime.Add(45 * time.Minute))
	b := openWithClock(t, now.Now, newFile(t, readFile(t, fixturePath)))
	assertUsage(t, b, "bob", fixtureCounters[0], 7)
	for _, counter := range fixtureCounters {
		applyOps(t, b, newTakeOp("alice", counter, 1))
		assertUsage(t, b, "alice", counter, 13)
	}
	now.Set(startTime.Add(72 * time.Minute))
	for i, expected := range []int64{0, 9, 9, 12} {
		assertUsage(t, b, "alice", fixtureCounters[i], expected)
	}
}

func TestOpen_InvalidFileIsRejectedUnmodified(t *testing.T) {
	original := readFile(t, fixturePath)
	replaceByte := func(offset int, value byte) []byte {
		data := slices.Clone(original)
		data[offset] = value
		return data
	}
	for name, testCase := range map[string]struct {
		data     []byte
		expected string
	}{
		"short text":      {[]byte("hello\n"), "not a ratelimit file"},
		"zeros":           {make([]byte, len(original)), "not a ratelimit file"},
		"truncated magic": {original[:9], "truncated"},
		"header only":     {original[:100], "truncated"},
		"one byte short":  {original[:len(original)-1], "truncated"},
		"one byte long":   {append(slices.Clone(original), 0), "corrupt"},
		"newer":           {replaceByte(16, 2), "version 2 is newer"},
		"no shards":       {replaceByte(24, 0), "corrupt"},
		"huge shards":     {replaceByte(31, 0xff), "corrupt"},
	} {
		path := newFile(t, testCase.data)
		_, err := Open(path)
		if err == nil || !strings.Contains(err.Error(), path+": ") || !strings.Contains(err.Error(), testCase.expected) {
			t.Errorf("%s: error %v, expected the path and %q", name, err, testCase.expected)
		}
		if !bytes.Equal(readFile(t, path), testCase.data) {
			t.Errorf("%s: the file changed", name)
		}
	}
}

func TestOpen_ErrorNamesInvalidArgument(t *testing.T) {
	missing := filepath.Join(newPath(t), "counts")
	if _, err := Open(missing); !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), missing) {
		t.Errorf("error %v, expected ErrNotExist and the path", err)
	}
	for _, n := range []int{-1, 0, maxKeysLimit + 1} {
		if _, err := Open(missing, MaxKeys(n)); err == nil || !strings.Contains(err.Error(), "MaxKeys("+strconv.Itoa(n)) {
			t.Errorf("MaxKeys(%d): error %v", n, err)
		}
	}
}

func TestOpen_NewFileIsPrivateAndPreallocated(t *testing.T) {
	path := newPath(t)
	b := openBackend(t, path, MaxKeys(5000))
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		t.Fatal(err)
	}
	if mode := stat.Mode & 0o777; mode != 0o600 || stat.Blocks*512 < b.table.getFileSize() {
		t.Errorf("mode %o with %d bytes on disk, expected 600 with %d", mode, stat.Blocks*512, b.table.getFileSize())
	}
}

func TestWriteZeros_ExtendsFile(t *testing.T) {
	path := newFile(t, []byte("head"))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	const size = 2<<20 + 77
	if err := errors.Join(writeZeros(file, 4, size), file.Close()); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(readFile(t, path), append([]byte("head"), make([]byte, size-4)...)) {
		t.Error("expected the original contents followed by zeros")
	}
}

func TestOpen_DifferentMaxKeysKeepsFile(t *testing.T) {
	path, counter := newPath(t), newCounter(algorithms.SlidingWindow(5, day))
	applyOps(t, openBackend(t, path, MaxKeys(3000)), newTakeOp("alice", counter, 3))
	before := readFile(t, path)
	for _, n := range []int{1, 50_000} {
		assertUsage(t, openBackend(t, path, MaxKeys(n)), "alice", counter, 3)
	}
	if !bytes.Equal(readFile(t, path), before) {
		t.Error("the file changed")
	}
}

func TestOpen_SuspendedCreatorTimesOut(t *testing.T) {
	path := newFile(t, nil)
	creator, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer creator.Close()
	locked, err := tryLockFile(int(creator.Fd()))
	if !locked {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		beginTime := time.Now()
		if _, err := Open(path); !errors.Is(err, context.DeadlineExceeded) || time.Since(beginTime) != creationTimeout {
			t.Errorf("error %v after %v, expected a timeout after %v", err, time.Since(beginTime), creationTimeout)
		}
	})
}

func TestApply_TruncatedFileReturnsError(t *testing.T) {
	path, counter := newPath(t), newCounter(algorithms.SlidingWindow(5, day))
	b := openBackend(t, path, MaxKeys(10))
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := tryApply(b, newTakeOp("alice", counter, 1)); err == nil || b.Len() != 0 {
		t.Errorf("error %v and Len %d, expected an error and 0", err, b.Len())
	}
	recreated := openBackend(t, path, MaxKeys(500))
	if _, err := tryApply(b, newTakeOp("alice", counter, 1)); !errors.Is(err, backends.ErrNotRun) {
		t.Errorf("error %v on a recreated table, expected ErrNotRun", err)
	}
	assertUsage(t, recreated, "alice", counter, 0)
}

// A writer can be killed after any byte, so the test interrupts a write at each.
func TestJournal_InterruptedWriteIsAtomic(t *testing.T) {
	now, counter := clock.NewManual(startTime), newCounter(algorithms.SlidingLog(100, time.Hour))
	b := openWithClock(t, now.Now, newPath(t), MaxKeys(1))
	mapped := b.table.mapped
	// The state grows from its record into the overflow area.
	for used := range int64(12) {
		now.Advance(time.Second)
		before := slices.Clone(mapped)
		applyOps(t, b, newTakeOp("alice", counter, 1))
		after := slices.Clone(mapped)
		for writtenLength := journalOffset; used > 0 && writtenLength < len(mapped); writtenLength++ {
			if before[writtenLength] == after[writtenLength] {
				continue
			}
			copy(mapped, before)
			copy(mapped, after[:writtenLength])
			expected := used
			if writtenLength >= tagsOffset {
				b.table.journal[pendingFlagOffset], expected = 1, used+1
			}
			assertUsage(t, b, "alice", counter, expected)
		}
		copy(mapped, after)
	}
}

func TestApply_CorruptSlotsRefuseNoKey(t *testing.T) {
	now, counter := clock.NewManual(startTime), newCounter(algorithms.SlidingLog(50, time.Hour))
	b, random := openWithClock(t, now.Now, newPath(t), MaxKeys(8)), rand.New(rand.NewPCG(5, 6))
	for range 5000 {
		body := b.table.mapped[journalOffset:]
		for range 20 {
			body[random.IntN(len(body))] = byte(random.Uint32())
		}
		// No key receives 50 requests in an hour.
		now.Advance(2 * time.Minute)
		result := applyOps(t, b, newTakeOp(strconv.Itoa(random.IntN(4)), counter, 1))
		if !result.Allowed {
			t.Fatalf("refused: %+v", result)
		}
	}
}
