package backendtest

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

const (
	us  = time.Microsecond
	ms  = time.Millisecond
	sec = time.Second
	day = 24 * time.Hour

	// callTimeout is far longer than a call to a healthy backend takes.
	callTimeout = 30 * time.Second
)

// startTime is on a boundary of every fixed-length window in the suite. It is
// Saturday, 6 April 2030, 00:00 UTC.
var startTime = time.Unix(0, 0).Add(710 * 31 * day)

// offsetToMicros converts an offset from startTime to Unix microseconds.
func offsetToMicros(offset time.Duration) int64 { return startTime.Add(offset).UnixMicro() }

// A fixture is an empty backend and its clock.
type fixture struct {
	*testing.T
	backend backends.Backend
	clock   *clock.Manual
}

func (f *fixture) setClock(offset time.Duration) { f.clock.Set(startTime.Add(offset)) }

// A testCounter is one counter of one key.
type testCounter struct {
	key     backends.Key
	counter *backends.Counter
}

func (f *fixture) newCounter(key, policy string, limit algorithms.Limit) testCounter {
	f.Helper()
	if err := limit.Validate(); err != nil {
		f.Fatal(err)
	}
	if validator, ok := f.backend.(backends.Validator); ok {
		if err := validator.Validate(limit); err != nil {
			f.Skip(err)
		}
	}
	return testCounter{backends.HashKey([]byte(key)), backends.NewCounter(policy+":"+limit.ID(), limit)}
}

// newDefaultCounter returns the counter of key "alice" in policy "api". Limits
// with the same ID share its state.
func (f *fixture) newDefaultCounter(limit algorithms.Limit) testCounter {
	f.Helper()
	return f.newCounter("alice", "api", limit)
}

func (c testCounter) newOp(action algorithms.Action, units int64) backends.Op {
	return backends.Op{Key: c.key, Counter: c.counter, Action: action, Units: units}
}

func (c testCounter) newTake(units int64) backends.Op  { return c.newOp(algorithms.Take, units) }
func (c testCounter) newCheck(units int64) backends.Op { return c.newOp(algorithms.Check, units) }
func (c testCounter) newReset() backends.Op            { return c.newOp(algorithms.Reset, 0) }

func (c testCounter) newForceTake(units int64) backends.Op {
	return c.newOp(algorithms.ForceTake, units)
}

func (c testCounter) newDryRunTake(dryRunGroup int32, units int64) backends.Op {
	op := c.newTake(units)
	op.DryRunGroup = dryRunGroup
	return op
}

// backdateOp makes the units of charge expire at an offset from startTime.
func backdateOp(charge backends.Op, resetOffset time.Duration) backends.Op {
	charge.ChargeResetAt = offsetToMicros(resetOffset)
	return charge
}

func (f *fixture) callBackend(ops []backends.Op) error {
	return f.backend.Apply(f.Context(), time.Now().Add(callTimeout), ops)
}

// executeOps executes ops as one decision, and returns them with their results.
func (f *fixture) executeOps(ops ...backends.Op) []backends.Op {
	f.Helper()
	if err := f.callBackend(ops); err != nil {
		f.Fatalf("Apply: %v", err)
	}
	return ops
}

// assertResult executes op alone, verifies Allowed and Used, and returns the
// executed op.
func (f *fixture) assertResult(op backends.Op, expectedAllowed bool, expectedUsed int64) *backends.Op {
	f.Helper()
	executed := &f.executeOps(op)[0]
	if result := executed.Result; result.Allowed != expectedAllowed || result.Used != expectedUsed {
		f.Fatalf("%+v of %v at %v: Allowed %t, Used %d; expected %t, %d",
			op.Request, op.Counter.Limit, f.clock.Now().Sub(startTime), result.Allowed, result.Used, expectedAllowed, expectedUsed)
	}
	return executed
}

func (f *fixture) assertAllowed(ops ...backends.Op) []backends.Op {
	f.Helper()
	f.executeOps(ops...)
	if backends.IsGroupRefused(ops, 0) {
		f.Fatalf("the decision was refused, expected it to be allowed: %+v", ops)
	}
	return ops
}

func (f *fixture) assertRefused(ops ...backends.Op) []backends.Op {
	f.Helper()
	f.executeOps(ops...)
	if !backends.IsGroupRefused(ops, 0) {
		f.Fatalf("the decision was allowed, expected it to be refused: %+v", ops)
	}
	return ops
}

func (f *fixture) assertUsage(c testCounter, expected int64) {
	f.Helper()
	actual := f.executeOps(c.newCheck(0))[0].Result.Used
	if actual != expected {
		f.Fatalf("counter %q has Used = %d at %v, expected %d", c.counter.Name, actual, f.clock.Now().Sub(startTime), expected)
	}
}
