package algorithms

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain makes the property tests repeatable. Command-line flags override it:
// -rapid.seed=0 selects a random seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var testLocations = []*time.Location{
	time.UTC, india, newYork, loadLocation("America/Santiago"), loadLocation("Australia/Lord_Howe"), loadLocation("Africa/Casablanca"),
}

// drawLimit draws any valid limit of an algorithm, biased toward small and
// extreme values.
func drawLimit(t *rapid.T, a algorithm) Limit {
	meta := a.getMetadata()
	n := drawBetween(t, "n", 0, min(meta.maxCount, largestN))
	window := drawBetween(t, "window", minWindow.Microseconds(), maxWindow.Microseconds())
	l := newLimit(a, int(n), time.Duration(window)*time.Microsecond)
	if a == (calendarWindow{}) {
		l = CalendarWindow(int(n), Period(rapid.IntRange(int(Day), int(Year)).Draw(t, "period")))
		if rapid.Bool().Draw(t, "has anchor") {
			l = l.Anchor(time.Unix(rapid.Int64Range(-1e9, 3e9).Draw(t, "anchor"), 0).UTC())
		}
		l = l.In(rapid.SampledFrom(testLocations).Draw(t, "location"))
	}
	if meta.supportedOptions&withSlices != 0 {
		l = l.Slices(int(drawBetween(t, "slices", 1, maxSlices)))
	}
	if meta.supportedOptions&fromFirstRequest != 0 && rapid.Bool().Draw(t, "from first request") {
		l = l.FromFirstRequest()
	}
	if meta.supportedOptions&withBurst != 0 && n > 0 && rapid.Bool().Draw(t, "has burst") {
		maxBurst, _ := mulDiv(maxBurstRefillMicros, n, 0, window)
		l = l.Burst(int(drawBetween(t, "burst", 1, min(maxBurst, largestN))))
	}
	if err := l.Validate(); err != nil {
		t.Fatal(err)
	}
	return l
}

func drawBetween(t *rapid.T, label string, low, high int64) int64 {
	return rapid.OneOf(
		rapid.Int64Range(low, min(low+20, high)),
		rapid.Int64Range(low, high),
		rapid.Int64Range(max(low, high-20), high),
	).Draw(t, label)
}

// A scenario is one key of a random limit, and a clock.
type scenario struct {
	*rapid.T
	limit Limit
	state State
	now   int64
	last  Result
}

// checkProperty checks a property of each of the algorithms.
func checkProperty(t *testing.T, algorithms []algorithm, property func(*scenario)) {
	for _, a := range algorithms {
		t.Run(a.getMetadata().name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				// These years keep the models' time*slices inside an int64.
				start := rapid.Int64Range(1.7e15, 2e15).Draw(t, "start")
				property(&scenario{T: t, limit: drawLimit(t, a), now: start})
			})
		})
	}
}

// runSteps calls step 11 to 70 times, with a cost, as the clock advances.
func (t *scenario) runSteps(step func(units int64)) {
	for range rapid.IntRange(1, 60).Draw(t.T, "steps") + 10 {
		t.advanceClock()
		step(t.drawUnits())
	}
}

// advanceClock is biased toward the microseconds around a boundary.
func (t *scenario) advanceClock() {
	window := t.limit.window
	next := t.now
	switch rapid.IntRange(0, 9).Draw(t.T, "move") {
	case 0, 1, 2, 3:
		next += drawBetween(t.T, "pause", 0, window/8)
	case 4:
		next += window / max(1, t.limit.slices)
	case 5:
		next = t.last.RetryAt
	case 6:
		next = t.last.ResetAt
	case 7:
		next += window - next%window
	case 8:
		next += drawBetween(t.T, "pause", 0, 2*window)
	}
	next += rapid.Int64Range(-1, 1).Draw(t.T, "offset")
	t.now = min(max(t.now, next), t.now+2*window)
}

func (t *scenario) drawUnits() int64 {
	capacity := t.limit.capacity
	if rapid.IntRange(0, 3).Draw(t.T, "size") < 3 {
		return drawBetween(t.T, "units", 1, 1+capacity/8)
	}
	return drawBetween(t.T, "units", 0, capacity+1)
}

func (t *scenario) applyRequest(r Request) Result {
	t.last = t.limit.ApplyRequest(&t.state, t.now, r)
	return t.last
}

// chargeUnits usually applies a Take, and sometimes a ForceTake if the overage is small.
func (t *scenario) chargeUnits(units int64) (_ Result, isCharged bool) {
	action := Take
	if t.limit.n > 0 && t.getUsedAt(t.now) <= t.limit.capacity-units/2 && rapid.IntRange(0, 5).Draw(t.T, "force") == 5 {
		action = ForceTake
	}
	result := t.applyRequest(Request{Action: action, Units: units})
	return result, units > 0 && (result.Allowed || action == ForceTake)
}

// applyRandomOps charges units, and sometimes refunds one of the earlier charges.
func (t *scenario) applyRandomOps(units int64, refunds *[]Request) {
	if len(*refunds) > 0 && rapid.IntRange(0, 3).Draw(t.T, "refund") == 3 {
		i := rapid.IntRange(0, len(*refunds)-1).Draw(t.T, "which")
		t.applyRequest((*refunds)[i])
		*refunds = slices.Delete(*refunds, i, i+1)
	}
	if result, isCharged := t.chargeUnits(units); isCharged {
		*refunds = append(*refunds, t.limit.NewRefund(Request{}, result, units))
	}
}

// simulateRequest returns the result of r at a time, without writing the state.
func (t *scenario) simulateRequest(at int64, r Request) Result {
	state := cloneState(t.state)
	return t.limit.ApplyRequest(&state, at, r)
}

func (t *scenario) getUsedAt(at int64) int64 {
	return t.simulateRequest(at, Request{Action: Check}).Used
}

func cloneState(s State) State {
	if s.history != nil {
		s.history = new(*s.history)
		s.history.buffer = slices.Clone(s.history.buffer)
		if s.history.lowWater != nil {
			s.history.lowWater = new(*s.history.lowWater)
		}
	}
	return s
}
