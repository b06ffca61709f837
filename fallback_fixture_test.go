package ratelimit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

const (
	outageTimeout = 100 * time.Millisecond
	// discoveryTime is the time in which instances count each other.
	discoveryTime = 2 * time.Second
)

// An outageFixture is a backend with faults, and what its limiters log and observe.
type outageFixture struct {
	*testing.T
	backend  *limittest.FakeBackend
	log      limittest.Log
	observer limittest.Observer
}

// runOutageTest runs test in synctest, whose clock starts at a midnight.
func runOutageTest(t *testing.T, test func(f *outageFixture)) {
	synctest.Test(t, func(t *testing.T) {
		test(&outageFixture{T: t, backend: limittest.NewFakeBackend(nil)})
	})
}

// runOutageTests runs test with each algorithm at count per window.
func runOutageTests(t *testing.T, count int, window time.Duration, test func(f *outageFixture, limit algorithms.Limit)) {
	for _, limit := range []algorithms.Limit{
		algorithms.FixedWindow(count, window),
		algorithms.FixedWindow(count, window).FromFirstRequest(),
		algorithms.SlidingLog(count, window),
		algorithms.SlidingWindow(count, window),
		algorithms.TokenBucket(count, window),
	} {
		t.Run(limit.ID(), func(t *testing.T) { runOutageTest(t, func(f *outageFixture) { test(f, limit) }) })
	}
}

// An outageLimiter has a policy named "api".
type outageLimiter struct {
	*ratelimit.Limiter
	fixture *outageFixture
}

func newAPIPolicy(limits ...algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: "api", Limits: limits}
}

// newPolicyLimiter returns a limiter with Config.Instances set to instanceCount.
func (f *outageFixture) newPolicyLimiter(instanceCount int, policies ...ratelimit.Policy) outageLimiter {
	return outageLimiter{limittest.NewLimiter(f.T, ratelimit.Config{
		Backend: f.backend, Timeout: outageTimeout, Instances: instanceCount, Logger: f.log.NewLogger(), Observer: &f.observer, Policies: policies,
	}), f}
}

func (f *outageFixture) newLimiter(instanceCount int, limits ...algorithms.Limit) outageLimiter {
	return f.newPolicyLimiter(instanceCount, newAPIPolicy(limits...))
}

// startInstances returns limiters with default settings that have discovered each other.
func (f *outageFixture) startInstances(count int, policies ...ratelimit.Policy) []outageLimiter {
	instances := make([]outageLimiter, count)
	for i := range instances {
		instances[i] = f.newPolicyLimiter(0, policies...)
		instances[i].getInstanceCount(policies[0].Name)
	}
	synctest.Sleep(discoveryTime)
	return instances
}

// setFault lets the heartbeats and probes in progress finish before the fault changes.
func (f *outageFixture) setFault(fault limittest.Fault) {
	synctest.Wait()
	f.backend.SetFault(fault)
}

// recoverBackend clears the fault, and waits for the limiters to end the outage.
func (f *outageFixture) recoverBackend() {
	f.setFault(limittest.NoFault)
	synctest.Sleep(time.Second)
}

// pauseBackend blocks the backend from now on for duration.
func (f *outageFixture) pauseBackend(duration time.Duration) {
	f.backend.SetFault(limittest.FaultPaused)
	time.AfterFunc(duration, func() { f.backend.SetFault(limittest.NoFault) })
}

func (f *outageFixture) assertOutageCounts(began, ended int) {
	f.Helper()
	synctest.Wait()
	if len(f.log.FindLines("outage began")) != began || len(f.log.FindLines("outage ended")) != ended || len(f.observer.GetOutages()) != began+ended {
		f.Errorf("logged %q and observed %v, expected %d outages to begin and %d to end", f.log.FindLines("outage"), f.observer.GetOutages(), began, ended)
	}
}

// readStored reads the backend directly, so that nothing is written back for it.
func (f *outageFixture) readStored(limit algorithms.Limit, key string) algorithms.Result {
	f.Helper()
	ops := []backends.Op{{Key: backends.HashKey([]byte(key)), Counter: backends.NewCounter("api:"+limit.ID(), limit), Action: algorithms.Check}}
	requireNoError(f.T, f.backend.ApplyDirect(ops))
	return ops[0].Result
}

func (f *outageFixture) assertStored(limit algorithms.Limit, key string, expected int64) {
	f.Helper()
	if used := f.readStored(limit, key).Used; used != expected {
		f.Errorf("the backend holds %d units for %q, expected %d", used, key, expected)
	}
}

func (f *outageFixture) assertBetween(subject string, actual, low, high int) {
	f.Helper()
	f.Logf("%s: %d", subject, actual)
	if actual < low || actual > high {
		f.Errorf("%s: %d, expected %d to %d", subject, actual, low, high)
	}
}

func (l outageLimiter) takeUnits(key string, units int) ratelimit.Decision {
	l.fixture.Helper()
	decision, err := l.AllowN(l.fixture.Context(), "api", key, units)
	if err != nil {
		l.fixture.Errorf("AllowN(%q, %d): %v", key, units, err)
	}
	return decision
}

// getInstanceCount makes a decision that charges nothing, and returns its Event.Instances.
func (l outageLimiter) getInstanceCount(policy string) int {
	l.fixture.Helper()
	_, err := l.AllowN(l.fixture.Context(), policy, "unused", 0)
	requireNoError(l.fixture.T, err)
	events := l.fixture.observer.GetEvents()
	return events[len(events)-1].Instances
}

func (l outageLimiter) assertAdmitted(key string, requestCount, expected int) {
	l.fixture.Helper()
	admittedCount := sendRoundRobin([]outageLimiter{l}, key, requestCount, 0)
	if admittedCount != expected {
		l.fixture.Errorf("%d of %d requests for %q were admitted, expected %d", admittedCount, requestCount, key, expected)
	}
}

// sendRoundRobin sends sequential requests, with interval after each.
func sendRoundRobin(instances []outageLimiter, key string, requestCount int, interval time.Duration) (admittedCount int) {
	for i := range requestCount {
		decision := instances[i%len(instances)].takeUnits(key, 1)
		if decision.Allowed {
			admittedCount++
		}
		time.Sleep(interval)
	}
	return admittedCount
}
