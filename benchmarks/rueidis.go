package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/rueidis"
)

// These baselines are minimal fixed-window limiters on rueidis, a client that
// pipelines concurrent commands automatically.
var (
	rueidisScriptBaseline = newBaseline("rueidis", openRueidisScript)
	rueidisIncrexBaseline = newBaseline("rueidis-INCREX", openRueidisIncrex)
)

// counterScript takes the cost and the window in ms, and returns the usage and the TTL in ms.
var counterScript = rueidis.NewLuaScript(`
local usage = redis.call('INCRBY', KEYS[1], ARGV[1])
if usage == tonumber(ARGV[1]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[2])
  return {usage, tonumber(ARGV[2])}
end
return {usage, redis.call('PTTL', KEYS[1])}`)

// A counterStatus is the result of one increment of a fixed-window counter.
type counterStatus struct {
	isAllowed  bool
	usage      int64
	resetAfter time.Duration
}

func openRueidisScript(inst *instance, q quota, keyPrefix string) limiter {
	client, args := inst.getRueidisClient(), []string{"1", strconv.FormatInt(q.window.Milliseconds(), 10)}
	keyPrefix += "rueidis:"
	return newCounterLimiter(q, func(ctx context.Context, key string) (counterStatus, error) {
		usage, ttlMillis, err := parseIntegerPair(counterScript.Exec(ctx, client, []string{keyPrefix + key}, args))
		return counterStatus{usage <= int64(q.limit), usage, time.Duration(ttlMillis) * time.Millisecond}, err
	})
}

// openRueidisIncrex requires Redis 8.8. The reply has no TTL, so the reset time is an upper bound.
func openRueidisIncrex(inst *instance, q quota, keyPrefix string) limiter {
	client := inst.getRueidisClient()
	keyPrefix += "increx:"
	return newCounterLimiter(q, func(ctx context.Context, key string) (counterStatus, error) {
		command := client.B().Increx().Key(keyPrefix + key).Ubound(float64(q.limit)).PxMilliseconds(q.window.Milliseconds()).Enx().Build()
		usage, increment, err := parseIntegerPair(client.Do(ctx, command))
		return counterStatus{increment > 0, usage, q.window}, err
	})
}

func parseIntegerPair(reply rueidis.RedisResult) (first, second int64, err error) {
	values, err := reply.AsIntSlice()
	if err != nil {
		return 0, 0, err
	}
	if len(values) != 2 {
		return 0, 0, fmt.Errorf("the reply is %v, expected two integers", values)
	}
	return values[0], values[1], nil
}

// newCounterLimiter adds a middleware that writes the same three headers as the other baselines.
func newCounterLimiter(q quota, incrementCounter func(ctx context.Context, key string) (counterStatus, error)) limiter {
	limitText := strconv.Itoa(q.limit)
	return limiter{
		allow: func(key string) (bool, error) {
			status, err := incrementCounter(context.Background(), key)
			return status.isAllowed, err
		},
		wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				host, _, addressErr := net.SplitHostPort(r.RemoteAddr)
				status, err := incrementCounter(r.Context(), host)
				if addressErr != nil || err != nil {
					w.WriteHeader(http.StatusInternalServerError)
					return
				}
				w.Header().Set("X-Ratelimit-Limit", limitText)
				w.Header().Set("X-Ratelimit-Remaining", strconv.FormatInt(max(0, int64(q.limit)-status.usage), 10))
				w.Header().Set("X-Ratelimit-Reset", strconv.FormatInt(time.Now().Add(status.resetAfter).Unix(), 10))
				if !status.isAllowed {
					w.WriteHeader(http.StatusTooManyRequests)
					return
				}
				next.ServeHTTP(w, r)
			})
		},
	}
}
