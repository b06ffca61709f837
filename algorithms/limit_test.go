package algorithms

import (
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// largestN is 10^12, or as near as an int gets.
const largestN = min(maxUnits, math.MaxInt)

func TestValidate_AcceptsBounds(t *testing.T) {
	for _, l := range []Limit{
		FixedWindow(0, time.Millisecond),
		FixedWindow(largestN, 366*day).FromFirstRequest(),
		SlidingLog(1_000_000, time.Second),
		SlidingWindow(largestN, time.Millisecond).Slices(1000),
		SlidingWindow(1, time.Second).Slices(1),
		TokenBucket(0, time.Second),
		TokenBucket(largestN, time.Second).Burst(1),
		TokenBucket(1, day).Burst(3653),
		CalendarWindow(0, Day),
		CalendarWindow(largestN, Year).In(time.Local).Anchor(january31),
		Unlimited(),
	} {
		if err := l.Validate(); err != nil {
			t.Error(err)
		}
	}
}

func TestValidate_ErrorNamesLimitAndCause(t *testing.T) {
	overCapacity := Limit{algorithm: fixedWindow{}, n: maxUnits + 1, window: 1e6}
	for expected, l := range map[string]Limit{
		"period (0) must be Day, Week, Month or Year":   CalendarWindow(1, 0),
		"the location passed to In is nil":              CalendarWindow(1, Day).In(nil),
		"anchor (0001-01-01) must be between":           CalendarWindow(1, Month).Anchor(time.Time{}),
		"an anchor requires a calendar window":          FixedWindow(1, day).Anchor(january31),
		"a time zone or an anchor requires":             FixedWindow(1, day).In(newYork),
		`"unlimited slices 3": slices require`:          Unlimited().Slices(3),
		"empty limit":                                   {},
		`limit "-1/min": count (-1) must be`:            SlidingWindow(-1, time.Minute),
		"count (1000000000001) must be":                 overCapacity,
		"count (1000001) must be between 0 and 1000000": SlidingLog(1_000_001, time.Second),
		"window (0s) must be":                           FixedWindow(1, 0),
		"window (999.999µs) must be":                    FixedWindow(1, time.Millisecond-1),
		"window (-1s) must be":                          FixedWindow(1, -time.Second),
		"window (8784h0m0.000001s) must be":             FixedWindow(1, 366*day+1),
		"burst requires a token bucket":                 SlidingWindow(5, time.Second).Burst(5),
		"slices require a sliding window":               SlidingLog(5, time.Second).Slices(20),
		"from-first-request requires a fixed":           TokenBucket(5, time.Second).FromFirstRequest(),
		"slices (0) must be":                            SlidingWindow(5, time.Second).Slices(0),
		"slices (1001) must be":                         SlidingWindow(5, time.Second).Slices(1001),
		"burst (0) must be":                             TokenBucket(5, time.Second).Burst(0),
		"burst (5) requires a count above 0":            TokenBucket(0, time.Second).Burst(5),
		"burst (3654) must refill within ten years":     TokenBucket(1, day).Burst(3654),
	} {
		if err := l.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: error %v, expected one with %q", l, err, expected)
		}
	}
}

// IDs are in stored keys: changing one would reset the usage of every key.
func TestID_IsStable(t *testing.T) {
	for expected, limits := range map[string][]Limit{
		"fw1m":       {FixedWindow(1, time.Minute), FixedWindow(9, 60*time.Second)},
		"fw1m/first": {FixedWindow(1, time.Minute).FromFirstRequest()},
		"fw90s":      {FixedWindow(1, 90*time.Second)},
		"sl31d":      {SlidingLog(1, 31*day)},
		"sl1001us":   {SlidingLog(1, time.Millisecond+1)},
		"sw1h":       {SlidingWindow(1, time.Hour), SlidingWindow(2, time.Hour).Slices(20)},
		"sw1h/60":    {SlidingWindow(1, time.Hour).Slices(60)},
		"cal-month":  {CalendarWindow(1, Month), CalendarWindow(2, Month).In(newYork).Anchor(january31)},
		"cal-day":    {CalendarWindow(1, Day)},
		"unlimited":  {Unlimited()},
		"":           {{}},
		"tb250ms":    {TokenBucket(1, 250*time.Millisecond), TokenBucket(2, 250*time.Millisecond).Burst(7)},
	} {
		for _, l := range limits {
			if actual := l.ID(); actual != expected {
				t.Errorf("%q has ID %q, expected %q", l, actual, expected)
			}
		}
	}
}

func TestDivideByInstances_RoundsUp(t *testing.T) {
	actual, expected := TokenBucket(10, time.Second).Burst(20).DivideByInstances(3), TokenBucket(4, time.Second).Burst(7)
	if actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestMultiply_ScalesCountAndBurstUpToMaximum(t *testing.T) {
	for l, expected := range map[Limit]Limit{
		TokenBucket(10, time.Second).Burst(20):         TokenBucket(640, time.Second).Burst(1280),
		TokenBucket(largestN, day).Burst(largestN - 1): TokenBucket(largestN, day),
		CalendarWindow(1, Month).In(newYork):           CalendarWindow(64, Month).In(newYork),
		SlidingLog(20_000, day):                        SlidingLog(1_000_000, day),
		SlidingWindow(0, day):                          SlidingWindow(0, day),
		Unlimited():                                    Unlimited(),
		{}:                                             {},
	} {
		if actual := l.Multiply(64); actual != expected {
			t.Errorf("%q times 64 is %q, expected %q", l, actual, expected)
		}
	}
}

func TestScaledLimits_AreValidAndShareState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimit(t, rapid.SampledFrom(registeredAlgorithms).Draw(t, "algorithm"))
		factor := drawBetween(t, "factor", -1, math.MaxInt64)
		product, quotient := l.Multiply(factor), l.DivideByInstances(factor)
		for _, scaled := range []Limit{product, quotient} {
			if err := scaled.Validate(); err != nil || scaled.ID() != l.ID() {
				t.Fatalf("%v scaled by %d has ID %q and error %v", l, factor, scaled.ID(), err)
			}
		}
		if product.Capacity() < l.Capacity() || quotient.Capacity() > l.Capacity() {
			t.Fatalf("%v scaled by %d gives %v and %v", l, factor, product, quotient)
		}
	})
}

func TestUnlimited_AdmitsEverythingAndCountsNothing(t *testing.T) {
	const now = 1.8e15
	l, state := Unlimited(), State{}
	for _, action := range []Action{Take, Take, ForceTake, Check, Refund, Reset} {
		for _, chargeResetAt := range []int64{0, now + 1} {
			result := l.ApplyRequest(&state, now, Request{Action: action, Units: MaxUsed, ChargeResetAt: chargeResetAt})
			if expected := (Result{Allowed: true, Now: now, ResetAt: now, RetryAt: now}); result != expected || state != (State{}) {
				t.Errorf("action %d: got %+v and state %+v, expected %+v and an empty state", action, result, state, expected)
			}
		}
	}
	if l.DivideByInstances(4) != l || l.Window() != 0 || l.ComputeRecoveryTime(1) != 0 || collectEntries(l, &state, now) != nil {
		t.Errorf("Unlimited has the share %q, window %v or recovery time %d", l.DivideByInstances(4), l.Window(), l.ComputeRecoveryTime(1))
	}
}
