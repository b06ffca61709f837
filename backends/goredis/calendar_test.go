package goredis_test

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestCalendarWindow_ServerClockDecides(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	rdb := newClient(t, &redis.Options{Addr: server.Addr()})
	boundary := time.Date(2031, time.March, 1, 0, 0, 0, 0, time.UTC)
	limit := algorithms.CalendarWindow(2, algorithms.Month)
	var instances []*goredis.Backend
	for _, skew := range []time.Duration{5 * time.Second, -5 * time.Second, -400 * 24 * time.Hour, 31 * 24 * time.Hour} {
		backend := goredis.New(rdb, "shop")
		backend.SetLocalTime(boundary.Add(skew))
		instances = append(instances, backend)
	}
	for _, period := range []struct{ now, end time.Time }{
		{boundary.Add(-time.Microsecond), boundary},
		{boundary, boundary.AddDate(0, 1, 0)},
	} {
		server.SetTime(period.now)
		for i, backend := range instances {
			// Each instance starts a period on its own key, and shares one key.
			own, shared := takeUnits(t, backend, string(rune('a'+i)), limit, 1), takeUnits(t, backend, "shared", limit, 1)
			if own.Used != 1 || own.ResetAt != period.end.UnixMicro() || shared.Allowed != (i < 2) {
				t.Errorf("instance %d at %v: got %+v and %+v, expected the period to end at %v", i, period.now, own, shared, period.end)
			}
		}
	}
}

func TestCalendarWindow_ClockSkewCostsOneResend(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	serverNow := rdb.Time(t.Context()).Val()
	boundary := serverNow.Add(time.Hour).Truncate(time.Second)
	limit := algorithms.CalendarWindow(5, algorithms.Day).Anchor(boundary.UTC())
	backend := goredis.New(rdb, "shop")
	takeUnits(t, backend, "loads the script", limit, 1)
	callCount := countScriptCalls(rdb)
	for i, step := range []struct {
		skew              time.Duration
		expectedCallCount int64
	}{{5 * time.Hour, 1}, {-5 * time.Hour, 1}, {72 * time.Hour, 2}, {0, 1}} {
		if step.skew != 0 {
			backend.SetLocalTime(serverNow.Add(step.skew))
		}
		result := takeUnits(t, backend, string(rune('a'+i)), limit, 1)
		if count := callCount.Swap(0); result.Used != 1 || result.ResetAt != boundary.UnixMicro() || count != step.expectedCallCount {
			t.Errorf("step %d: got %+v in %d calls, expected one unit until %v in %d", i, result, count, boundary, step.expectedCallCount)
		}
	}
}
