package goredis_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// The seed is fixed, unless -rapid.seed sets another.
func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

// drawBiasedInt draws from low to high, biased toward the bounds and small values.
func drawBiasedInt(t *rapid.T, label string, low, high int64) int64 {
	return rapid.OneOf(rapid.Int64Range(low, min(high, low+12)), rapid.Int64Range(low, high), rapid.Just(high)).Draw(t, label)
}

// drawLimitFactory returns a function that draws limits with the same ID.
func drawLimitFactory(t *rapid.T, locations []*time.Location) func(t *rapid.T) algorithms.Limit {
	window := time.Duration(drawBiasedInt(t, "window", 1000, 366*86400e6)) * time.Microsecond
	sliceCount := int(drawBiasedInt(t, "slices", 1, 1000))
	period := algorithms.Period(rapid.IntRange(int(algorithms.Day), int(algorithms.Year)).Draw(t, "period"))
	kind := rapid.IntRange(0, 5).Draw(t, "algorithm")
	return func(t *rapid.T) algorithms.Limit {
		n := int(drawBiasedInt(t, "n", 0, 1e12))
		anchor := time.Unix(rapid.Int64Range(0, 2e9).Draw(t, "anchor"), 0).In(rapid.SampledFrom(locations).Draw(t, "location"))
		limit := [...]algorithms.Limit{
			algorithms.SlidingWindow(n, window).Slices(sliceCount),
			algorithms.TokenBucket(n, window),
			algorithms.SlidingLog(n%1_000_001, window),
			algorithms.CalendarWindow(n, period).Anchor(anchor),
			algorithms.FixedWindow(n, window).FromFirstRequest(),
			algorithms.FixedWindow(n, window),
		}[kind]
		if withBurst := limit.Burst(int(drawBiasedInt(t, "burst", 1, 1e12))); withBurst.Validate() == nil {
			return withBurst
		}
		return limit
	}
}

// A referenceState is one state as the Go algorithms compute it.
type referenceState struct {
	key       backends.Key
	drawLimit func(*rapid.T) algorithms.Limit
	counter   *backends.Counter
	state     algorithms.State
	refunds   []algorithms.Request // one for each op so far
}

var weightedActions = append(slices.Repeat([]algorithms.Action{
	algorithms.Take, algorithms.Refund, algorithms.Take, algorithms.ForceTake, algorithms.Take, algorithms.Check,
}, 4), algorithms.Reset)

func (r *referenceState) drawOp(t *rapid.T, now int64) backends.Op {
	op := backends.Op{Key: r.key, Counter: r.counter, DryRunGroup: rapid.SampledFrom([]int32{0, 0, 0, 300}).Draw(t, "group")}
	op.Action = rapid.SampledFrom(weightedActions).Draw(t, "action")
	if op.Action == algorithms.Refund && len(r.refunds) > 0 {
		op.Request = r.refunds[len(r.refunds)-1-rapid.IntRange(0, len(r.refunds)-1).Draw(t, "charge age")]
	} else if rapid.IntRange(0, 3).Draw(t, "backdate") == 3 {
		window := r.counter.Limit.Window().Microseconds()
		op.ChargeResetAt = now + window + window/8 - rapid.Int64Range(0, 10).Draw(t, "age")*(window/8) - rapid.Int64Range(0, window/8).Draw(t, "offset")
	}
	capacity := r.counter.Limit.Capacity()
	maxUnits := rapid.SampledFrom([]int64{2, capacity/7 + 1, capacity + 1, capacity/3 + 1, algorithms.MaxUsed}).Draw(t, "scale")
	op.Units = drawBiasedInt(t, "units", 0, maxUnits)
	return op
}

func TestScripts_MatchGoAlgorithms(t *testing.T) {
	t.Parallel()
	santiago, err := time.LoadLocation("America/Santiago")
	if err != nil {
		t.Fatal(err)
	}
	redistest.Each(t, func(t *testing.T, rdb *redis.Client) {
		t.Parallel()
		executedScripts, runCount := recordScriptHashes(rdb), 0
		rapid.Check(t, func(t *rapid.T) {
			runCount++
			now := clock.NewManual(time.UnixMicro(rapid.Int64Range(1.7e15, 2e15).Draw(t, "start")))
			backend := goredis.New(rdb, fmt.Sprint("run", runCount), goredis.Clock(now.Now))
			references := make([]*referenceState, rapid.IntRange(1, 3).Draw(t, "states"))
			for i := range references {
				if i > 0 && rapid.Bool().Draw(t, "shares counter") {
					references[i] = new(*references[i-1])
					references[i].key = backends.HashKey([]byte{byte(i), 0})
					continue
				}
				drawLimit := drawLimitFactory(t, []*time.Location{time.UTC, santiago})
				references[i] = &referenceState{key: backends.HashKey([]byte{byte(i / 2)}), drawLimit: drawLimit, counter: backends.NewCounter(fmt.Sprint(i), drawLimit(t))}
			}
			for range rapid.IntRange(10, 40).Draw(t, "steps") {
				reference := rapid.SampledFrom(references).Draw(t, "reference")
				now.Set(time.UnixMicro(min(drawNextTime(t, reference, now.Now().UnixMicro()), 3.5e15)))
				if rapid.IntRange(0, 9).Draw(t, "change limit") == 9 {
					reference.counter = backends.NewCounter(reference.counter.Name, reference.drawLimit(t))
				}
				assertBatchMatches(t, backend, references, now.Now().UnixMicro())
			}
		})
		for name, hash := range goredis.ListScriptHashes() {
			if _, ok := executedScripts.Load(hash); !ok {
				t.Errorf("the script %s was not executed", name)
			}
		}
	})
}

func recordScriptHashes(rdb *redis.Client) *sync.Map {
	hashes := new(sync.Map)
	rdb.AddHook(redistest.ProcessHook(func(next redis.ProcessHook) redis.ProcessHook {
		return func(ctx context.Context, cmd redis.Cmder) error {
			if cmd.Name() == "evalsha" {
				hashes.Store(cmd.Args()[1], true)
			}
			return next(ctx, cmd)
		}
	}))
	return hashes
}

// drawNextTime usually advances the clock, and sometimes to within a microsecond
// of an expiry or backwards.
func drawNextTime(t *rapid.T, reference *referenceState, now int64) int64 {
	window := reference.counter.Limit.Window().Microseconds()
	maxStep := rapid.SampledFrom([]int64{window / 30, window / 5, 0, window, window / 30, 2 * window}).Draw(t, "max step")
	step := drawBiasedInt(t, "step", 0, maxStep)
	switch move := rapid.IntRange(0, 14).Draw(t, "move"); {
	case move == 14:
		return now - min(step, 86400e6)
	case move == 13 && len(reference.refunds) > 0:
		return max(now, rapid.SampledFrom(reference.refunds).Draw(t, "expiry").ChargeResetAt-rapid.Int64Range(0, 1).Draw(t, "offset"))
	}
	return now + step
}

// assertBatchMatches executes up to four decisions, some repeated, in one call.
func assertBatchMatches(t *rapid.T, backend *goredis.Backend, references []*referenceState, now int64) {
	var actual, expected [][]backends.Op
	addDecision := func(ops []backends.Op, involved []*referenceState) {
		actual = append(actual, slices.Clone(ops))
		ops = slices.Clone(ops)
		expected = append(expected, ops)
		var states []algorithms.State
		for _, r := range involved {
			states = append(states, r.state)
		}
		backends.Decide(ops, states, now)
		for i, r := range involved {
			r.state, r.refunds = states[i], append(r.refunds, ops[i].NewRefund(0).Request)
		}
	}
	for range rapid.IntRange(1, 4).Draw(t, "decisions") {
		first := rapid.IntRange(0, len(references)-1).Draw(t, "first state")
		involved := references[first : first+rapid.IntRange(1, len(references)-first).Draw(t, "state count")]
		var drawnOps []backends.Op
		for _, r := range involved {
			drawnOps = append(drawnOps, r.drawOp(t, now))
		}
		if rapid.IntRange(0, 3).Draw(t, "same request on each key") == 3 {
			for i := range drawnOps {
				drawnOps[i].Request = drawnOps[0].Request
				addDecision(drawnOps[i:i+1], involved[i:i+1])
			}
			continue
		}
		for range rapid.SampledFrom([]int{1, 1, 1, 2, 5}).Draw(t, "callers") {
			addDecision(drawnOps, involved)
		}
	}
	if err := backend.ApplyTogether(actual); err != nil {
		t.Fatal(err)
	}
	for i := range expected {
		for j, op := range expected[i] {
			if actual[i][j].Result != op.Result {
				t.Fatalf("%v, %+v:\nLua %+v\n Go %+v", op.Counter.Limit, op.Request, actual[i][j].Result, op.Result)
			}
		}
	}
}

// Random scenarios seldom reach a whole unit exactly when n times the elapsed
// time exceeds 2^53.
func TestTokenBucket_LargeRateRefillsExactly(t *testing.T) {
	t.Parallel()
	now := clock.NewManual(time.Unix(1_800_000_000, 0))
	backend := goredis.New(redistest.Start(t).Client(t), "shop", goredis.Clock(now.Now))
	limit := algorithms.TokenBucket(1e9, 366*24*time.Hour)
	takeUnits(t, backend, "k", limit, 1e9)
	now.Advance(limit.Window() / 2)
	result := takeUnits(t, backend, "k", limit, 0)
	if result.Used != 5e8 {
		t.Errorf("Used is %d after half a window, expected 500000000", result.Used)
	}
}

// Random scenarios are too short to fill a bucket's low-water marks, and seldom
// reach the first microsecond of a slice.
func TestScripts_MatchGoUnderOverlappingRefunds(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	for _, limit := range newLimitsOfEachAlgorithm(20_000, time.Minute) {
		now, random := clock.NewManual(time.Unix(1_800_000_000, 0)), rand.New(rand.NewPCG(1, 2))
		backend := goredis.New(rdb, "shop", goredis.Clock(now.Now))
		counter, states := backends.NewCounter(limit.ID(), limit), make([]algorithms.State, 1)
		var inFlight []backends.Op
		for step := range 600 {
			now.Advance(time.Duration(random.Int64N(4)) * 125 * time.Millisecond)
			op := backends.Op{Counter: counter, Units: 300 + random.Int64N(300)}
			if index := random.IntN(30); index < len(inFlight) {
				op = inFlight[index].NewRefund(inFlight[index].Units - random.Int64N(50))
				inFlight = slices.Delete(inFlight, index, index+1)
			}
			actual, expected := []backends.Op{op}, []backends.Op{op}
			backends.Decide(expected, states, now.Now().UnixMicro())
			err := backend.ApplyTogether([][]backends.Op{actual})
			if err != nil || actual[0] != expected[0] {
				t.Fatalf("%v, step %d: got %+v and %v, expected %+v", limit, step, actual[0], err, expected[0])
			}
			if op.Action == algorithms.Take && actual[0].Result.Allowed {
				inFlight = append(inFlight, actual[0])
			}
		}
	}
}

func TestBatchScript_RunsBeyondMaximumLength(t *testing.T) {
	t.Parallel()
	const decisionCount, capacity = 600, 500
	backend := goredis.New(redistest.Start(t).Client(t), "shop")
	for _, keyCount := range []int{1, decisionCount} {
		counter := backends.NewCounter(fmt.Sprint(keyCount), algorithms.SlidingWindow(capacity, time.Hour))
		decisions := make([][]backends.Op, decisionCount)
		for i := range decisions {
			decisions[i] = []backends.Op{{Key: backends.HashKey(fmt.Append(nil, i%keyCount)), Counter: counter, Units: 1}}
		}
		if err := backend.ApplyTogether(decisions); err != nil {
			t.Fatal(err)
		}
		for i, ops := range decisions {
			takeCount := int64(i/keyCount + 1)
			if result := ops[0].Result; result.Used != min(takeCount, capacity) || result.Allowed != (takeCount <= capacity) {
				t.Fatalf("%d keys, decision %d: got %+v, expected the result of take %d of %d", keyCount, i, result, takeCount, capacity)
			}
		}
	}
}
