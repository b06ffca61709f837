package goredis_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func newLimitsOfEachAlgorithm(n int, window time.Duration) []algorithms.Limit {
	return []algorithms.Limit{
		algorithms.FixedWindow(n, window),
		algorithms.FixedWindow(n, window).FromFirstRequest(),
		algorithms.SlidingLog(n, window),
		algorithms.SlidingWindow(n, window),
		algorithms.TokenBucket(n, window),
	}
}

func takeUnits(t *testing.T, backend backends.Backend, key string, limit algorithms.Limit, units int64) algorithms.Result {
	t.Helper()
	ops := []backends.Op{{Key: backends.HashKey([]byte(key)), Counter: backends.NewCounter("api:"+limit.ID(), limit), Units: units}}
	if err := backend.Apply(t.Context(), time.Now().Add(time.Minute), ops); err != nil {
		t.Fatalf("%v: %v", limit, err)
	}
	return ops[0].Result
}

func getOnlyKey(t *testing.T, rdb *redis.Client) string {
	t.Helper()
	keys := rdb.Keys(t.Context(), "*}:[^:]*").Val() // without the temporary keys of probes
	if len(keys) != 1 {
		t.Fatalf("Redis holds the keys %q, expected one", keys)
	}
	return keys[0]
}

func TestFormat_UnrecognizedValueIsReplaced(t *testing.T) {
	ctx := t.Context()
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) {
		backend := goredis.New(rdb, "shop")
		for _, limit := range newLimitsOfEachAlgorithm(2, 100*24*time.Hour) {
			for _, command := range [][]any{
				{"SET", "some text of another program"}, {"SET", ""}, {"SET", "12345678901234"}, {"SET", strings.Repeat("\xff", 40)},
				{"SET", strings.Repeat("\x00", 40)}, {"LPUSH", "a"}, {"HSET", "a", "b"}, {"ZADD", 9e18, "some member"},
			} {
				rdb.FlushAll(ctx)
				takeUnits(t, backend, "k", limit, 1)
				key := getOnlyKey(t, rdb)
				rdb.Del(ctx, key)
				if err := rdb.Do(ctx, append([]any{command[0], key}, command[1:]...)...).Err(); err != nil {
					t.Fatal(err)
				}
				for i, expected := range []bool{true, true, false} {
					actual := takeUnits(t, backend, "k", limit, 1)
					if actual.Allowed != expected {
						t.Errorf("%v after %q: request %d got %+v", limit, command, i+1, actual)
					}
				}
				if ttl := rdb.TTL(ctx, key).Val(); ttl <= 0 {
					t.Errorf("%v after %q: TTL is %v", limit, command, ttl)
				}
			}
		}
	})
}

func TestTTL_PersistedKeyStillExpires(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	now := clock.NewManual(time.Unix(1_800_000_000, 0))
	backend := goredis.New(rdb, "shop", goredis.Clock(now.Now))
	for _, limit := range newLimitsOfEachAlgorithm(1, time.Minute) {
		rdb.FlushAll(t.Context())
		takeUnits(t, backend, "k", limit, 1)
		rdb.Persist(t.Context(), getOnlyKey(t, rdb))
		now.Advance(time.Minute)
		actual := takeUnits(t, backend, "k", limit, 1)
		if ttl := rdb.TTL(t.Context(), getOnlyKey(t, rdb)).Val(); !actual.Allowed || ttl <= 0 {
			t.Errorf("%v: a minute later got %+v and TTL %v", limit, actual, ttl)
		}
	}
}

func TestTTL_CoversUsage(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	backend := goredis.New(rdb, "shop")
	assertExpiry := func(limit algorithms.Limit, result algorithms.Result, maxMargin time.Duration) {
		t.Helper()
		expires := rdb.PExpireTime(t.Context(), getOnlyKey(t, rdb)).Val()
		if margin := expires - time.Duration(result.ResetAt)*time.Microsecond; margin < -time.Millisecond || margin > maxMargin {
			t.Errorf("%v: the key expires %v after its count does", limit, margin)
		}
	}
	for _, limit := range newLimitsOfEachAlgorithm(10, time.Hour) {
		rdb.FlushAll(t.Context())
		for range 3 {
			assertExpiry(limit, takeUnits(t, backend, "k", limit, 3), time.Hour/20+5*time.Second)
		}
	}
	slower := algorithms.TokenBucket(1, time.Hour)
	assertExpiry(slower, takeUnits(t, backend, "k", slower, 1), 5*time.Second)
}

func TestKeyName_OnlyHashIsInBraces(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	takeUnits(t, goredis.New(rdb, "{shop}"), "secret-token", algorithms.SlidingWindow(1, time.Minute), 1)
	// The hash is `printf secret-token | openssl sha256 -binary | head -c 16 | basenc --base64url`.
	if actual, expected := getOnlyKey(t, rdb), "%7Bshop%7D:1:{kwu9xRtq7VwqVnj9bije5w}:api:sw1m"; actual != expected {
		t.Errorf("the key is named %q, expected %q", actual, expected)
	}
}

func TestBatchScript_ThousandsOfLimits(t *testing.T) {
	backend := goredis.New(redistest.Start(t).Client(t), "shop")
	ops := make([]backends.Op, 9000)
	for i := range ops {
		ops[i] = backends.Op{Counter: backends.NewCounter(fmt.Sprint(i), algorithms.SlidingWindow(1, time.Hour)), Units: 1}
	}
	for _, expected := range []bool{true, false} {
		if err := backend.Apply(t.Context(), time.Now().Add(time.Minute), ops); err != nil {
			t.Fatal(err)
		}
		for i, op := range ops {
			if op.Result.Allowed != expected || op.Result.Used != 1 {
				t.Fatalf("op %d got %+v, expected Allowed %v", i, op.Result, expected)
			}
		}
	}
}

// formatOneStart is when the keys in testdata/format1.json were first written. Under the
// policies of newFormatOneLimiter, user:42 took 200 units then, 100 ten minutes
// later and 1 ten minutes after that. user:7 was locked out at the start.
var formatOneStart = time.Date(2027, 1, 1, 12, 5, 0, 0, time.UTC)

func newFormatOneLimiter(t *testing.T, rdb *redis.Client, now *clock.Manual) *ratelimit.Limiter {
	t.Helper()
	return limittest.NewLimiter(t, ratelimit.Config{Backend: goredis.New(rdb, "shop", goredis.Clock(now.Now)), Clock: now.Now, Policies: []ratelimit.Policy{
		{Name: "api", Limits: append(newLimitsOfEachAlgorithm(400, time.Hour), algorithms.SlidingWindow(400, time.Hour).Slices(2))},
		{Name: "login", Limits: []algorithms.Limit{algorithms.SlidingLog(1, time.Hour)}, Lockout: 3 * time.Hour, CountIf: func(int) bool { return true }},
	}})
}

// A storedKey is a string or a sorted set, with its bytes in hexadecimal.
type storedKey struct {
	Value   string           `json:"value,omitempty"`
	Members map[string]int64 `json:"members,omitempty"`
}

func restoreKeys(t *testing.T, rdb *redis.Client, path string) {
	t.Helper()
	var keys map[string]storedKey
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &keys)
	}
	if err != nil {
		t.Fatal(err)
	}
	decodeHex := func(text string) []byte {
		value, err := hex.DecodeString(text)
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
	for name, key := range keys {
		if key.Value != "" {
			rdb.Set(t.Context(), name, decodeHex(key.Value), time.Hour)
		}
		for member, score := range key.Members {
			rdb.ZAdd(t.Context(), name, redis.Z{Score: float64(score), Member: decodeHex(member)})
		}
	}
}

func TestFormat_ContinuesVersion1Counts(t *testing.T) {
	ctx := context.Background()
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) {
		restoreKeys(t, rdb, "testdata/format1.json")
		now := clock.NewManual(formatOneStart.Add(30 * time.Minute))
		lim := newFormatOneLimiter(t, rdb, now)
		assertRemaining := func(expected ...int) {
			t.Helper()
			d, err := lim.Peek(ctx, "api", "user:42")
			if err != nil || len(d.Limits) != len(expected) {
				t.Fatal(d, err)
			}
			for i, status := range d.Limits {
				if status.Remaining != expected[i] {
					t.Errorf("at %v, %v has %d remaining, expected %d", now.Now().UTC(), status.Limit, status.Remaining, expected[i])
				}
			}
		}
		d, err := lim.AllowN(ctx, "api", "user:42", 9)
		if err != nil || !d.Allowed {
			t.Fatal(d, err)
		}
		assertRemaining(90, 90, 90, 90, 290, 90)
		now.Advance(29 * time.Minute)
		assertRemaining(400, 90, 90, 90, 400, 90)
		now.Advance(time.Minute)
		assertRemaining(400, 400, 290, 290, 400, 90)

		d, err = lim.Allow(ctx, "login", "user:7")
		if err != nil || d.RetryAfter != 2*time.Hour {
			t.Errorf("the locked key got %+v, %v, expected two more hours", d, err)
		}
	})
}

func TestSlidingLog_ExpiredEntriesAreRemovedInBoundedSteps(t *testing.T) {
	rdb, limit := redistest.Start(t).Client(t), algorithms.SlidingLog(10_000, time.Minute)
	now := clock.NewManual(time.Unix(1_800_000_000, 0))
	backend := goredis.New(rdb, "shop", goredis.Clock(now.Now))
	for range 2500 {
		takeUnits(t, backend, "k", limit, 1)
		now.Advance(time.Microsecond)
	}
	now.Advance(30 * time.Second)
	takeUnits(t, backend, "k", limit, 1)
	now.Advance(30 * time.Second)
	for i, expected := range []int64{1502, 503, 4} {
		now.Advance(time.Second)
		actual := takeUnits(t, backend, "k", limit, 1)
		if entryCount := rdb.ZCard(t.Context(), getOnlyKey(t, rdb)).Val(); actual.Used != int64(i+2) || entryCount != expected {
			t.Errorf("write %d left %d units in %d entries, expected %d in %d", i+1, actual.Used, entryCount, i+2, expected)
		}
	}
}

func TestScripts_DeniedReadIsErrorThatNamesCommand(t *testing.T) {
	t.Parallel()
	admin := redistest.Start(t).Client(t)
	rdb := newDocumentedUser(t, admin)
	for command, limit := range map[string]algorithms.Limit{"GET": algorithms.FixedWindow(5, time.Hour), "ZRANGE": algorithms.SlidingLog(5, time.Hour)} {
		runCommand(t, admin, "ACL", "SETUSER", "limiter", "-"+command)
		ops := []backends.Op{{Counter: backends.NewCounter(limit.ID(), limit), Units: 1}}
		err := goredis.New(rdb, "shop").ApplyTogether([][]backends.Op{ops})
		if err == nil || !strings.Contains(err.Error(), "denies "+command) || admin.DBSize(t.Context()).Val() != 0 {
			t.Errorf("%v: got the error %v, expected one that names %s, and no write", limit, err, command)
		}
		runCommand(t, admin, "ACL", "SETUSER", "limiter", "+"+command)
	}
}

func TestTTL_IsSetByDeferredWrites(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	for _, limit := range newLimitsOfEachAlgorithm(10, time.Hour) {
		first := backends.Op{Counter: backends.NewCounter(limit.ID(), limit), Units: 1}
		check, second := first, first
		check.Action, second.Key = algorithms.Check, backends.HashKey(nil)
		// The writes of the first key follow that of a later key, so both are deferred.
		if err := goredis.New(rdb, "shop").ApplyTogether([][]backends.Op{{check}, {second}, {first}, {check}, {first}}); err != nil {
			t.Fatal(err)
		}
	}
	for _, key := range rdb.Keys(t.Context(), "*").Val() {
		if ttl := rdb.TTL(t.Context(), key).Val(); ttl <= 0 {
			t.Errorf("%s has the TTL %v, expected a positive one", key, ttl)
		}
	}
}
