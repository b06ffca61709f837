package ratelimit_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
)

// These tests are the snippets of docs/testing.md.

func TestApplication_WithSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := ratelimit.PerIP(1, time.Hour)(http.NotFoundHandler())
		getStatus := func() int {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			return w.Code
		}
		getStatus()
		if status := getStatus(); status != http.StatusTooManyRequests {
			t.Errorf("status %d, expected 429", status)
		}
		time.Sleep(time.Hour) // takes no real time
		if status := getStatus(); status != http.StatusNotFound {
			t.Errorf("status %d, expected 404", status)
		}
	})
}

func TestApplication_WithMiniredis(t *testing.T) {
	server := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	now := time.Now()
	lim, err := ratelimit.New(ratelimit.Config{
		Backend:  goredis.New(rdb, "test"),
		Timeout:  time.Minute, // a slow machine is not an outage
		Policies: []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(2, time.Hour)}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer lim.Close()

	for range 2 {
		server.SetTime(now)
		decision, err := lim.Allow(t.Context(), "api", "user:42")
		if err != nil || decision.Remaining != 1 {
			t.Errorf("Allow = %+v, %v; expected 1 remaining", decision, err)
		}
		now = now.Add(time.Hour)
		server.FastForward(time.Hour)
	}
}
