package limittest

import (
	"crypto/rand"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/filelock"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// StartTime is the initial time of a [Fixture]'s clock: a midnight, UTC.
var StartTime = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// A Fixture creates backends of one type, and limiters, that share a manual clock.
type Fixture struct {
	Clock      *clock.Manual
	newBackend func(now func() time.Time) backends.Backend
}

// NewFixture returns a fixture whose backends are created by newBackend.
func NewFixture(newBackend func(now func() time.Time) backends.Backend) *Fixture {
	return &Fixture{Clock: clock.NewManual(StartTime), newBackend: newBackend}
}

// NewBackend returns an empty backend that reads f.Clock.
func (f *Fixture) NewBackend() backends.Backend { return f.newBackend(f.Clock.Now) }

// NewLimiter is [NewLimiter] with f.Clock injected. A nil config.Backend is
// replaced by the result of [Fixture.NewBackend].
func (f *Fixture) NewLimiter(t testing.TB, config ratelimit.Config) *ratelimit.Limiter {
	t.Helper()
	config.Clock = f.Clock.Now
	if config.Backend == nil {
		config.Backend = f.NewBackend()
	}
	return NewLimiter(t, config)
}

// ForEachBackend runs test as the subtests "memory", "filelock", "miniredis"
// and "redis", each with its own fixture.
func ForEachBackend(t *testing.T, test func(t *testing.T, fixture *Fixture)) {
	t.Helper()
	t.Run("memory", func(t *testing.T) {
		test(t, NewFixture(func(now func() time.Time) backends.Backend { return memory.New(memory.Clock(now)) }))
	})
	t.Run("filelock", func(t *testing.T) {
		if runtime.GOOS != "linux" && runtime.GOOS != "darwin" {
			t.Skip("the file backend requires Linux or macOS")
		}
		test(t, NewFixture(func(now func() time.Time) backends.Backend { return openFileBackend(t, now) }))
	})
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) {
		test(t, NewFixture(func(now func() time.Time) backends.Backend { return goredis.New(rdb, rand.Text(), goredis.Clock(now)) }))
	})
}

func openFileBackend(t *testing.T, now func() time.Time) *filelock.Backend {
	backend, err := filelock.Open(filepath.Join(t.TempDir(), "table"), filelock.MaxKeys(2000), filelock.Clock(now))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { backend.Close() })
	return backend
}
