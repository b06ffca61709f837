package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
)

func Example_maxOvershoot() {
	policy := ratelimit.Policy{
		Name:         "api",
		Limits:       []algorithms.Limit{algorithms.SlidingWindow(1000, time.Minute)},
		MaxOvershoot: 0.05,
	}
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	lim := newExampleLimiter(ratelimit.Config{Backend: goredis.New(rdb, "shop"), Instances: 1, Timeout: time.Minute, Policies: []ratelimit.Policy{policy}})
	defer lim.Close()

	for range 20 {
		_, _ = lim.Allow(context.Background(), "api", "192.0.2.1")
	}
	decision, err := lim.Peek(context.Background(), "api", "192.0.2.1") // flushes the key first
	fmt.Println(decision.Remaining, err)
	// Output: 980 <nil>
}
