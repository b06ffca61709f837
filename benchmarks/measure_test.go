package main

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

var (
	errInjected  = errors.New("injected error")
	testSettings = runSettings{roundCount: 2, roundTime: 50 * time.Millisecond, backendTimeout: 10 * time.Second}
)

// newFaultyImplementation admits admittedCount calls, and then returns allowed and err.
func newFaultyImplementation(name string, admittedCount int64, allowed bool, err error) implementation {
	return implementation{name, func(*instance) limiter {
		var callCount atomic.Int64
		return limiter{allow: func(string) (bool, error) {
			count := callCount.Add(1)
			if count > admittedCount {
				return allowed, err
			}
			return true, nil
		}}
	}}
}

func runCase(h *harness, c benchmarkCase) *caseRun {
	return h.runInterleaved([]benchmarkCase{c})[c.String()]
}

func TestMeasure_WrongDecisionYieldsNoSample(t *testing.T) {
	w := newWorkload(memoryBackend, directCall, 10, 1)
	bypass := implementation{"bypass", func(*instance) limiter {
		return limiter{wrap: func(next http.Handler) http.Handler { return next }}
	}}
	for _, test := range []struct {
		benchmarkCase benchmarkCase
		expected      error
	}{
		{benchmarkCase{w, newFaultyImplementation("fails in population", 0, true, errInjected)}, errInjected},
		{benchmarkCase{w, newFaultyImplementation("fails in warm-up", 10, true, errInjected)}, errInjected},
		{benchmarkCase{w.withVariant(newKeys), newFaultyImplementation("fails when timed", 10, true, errInjected)}, errInjected},
		{benchmarkCase{w.withVariant(openLoop), newFaultyImplementation("refuses", 10, false, nil)}, errRefused},
		{benchmarkCase{w, newFaultyImplementation("refuses", 10, false, nil)}, errRefused},
		{benchmarkCase{w.withVariant(exhausted), newFaultyImplementation("admits", 10, true, nil)}, errAdmitted},
		{benchmarkCase{newWorkload(memoryBackend, ipv4Request, 10, 1), bypass}, errNotLimited},
	} {
		run := runCase(newHarness(t, testSettings), test.benchmarkCase)
		if !errors.Is(run.err, test.expected) || len(run.samples) > 0 {
			t.Errorf("%v: samples %+v and error %v, expected no sample and %v", test.benchmarkCase, run.samples, run.err, test.expected)
		}
	}
}

func TestMeasure_FallbackYieldsNoSample(t *testing.T) {
	h := newHarness(t, testSettings)
	h.getServer() // skips the test if there is no Redis
	for _, healthy := range []benchmarkCase{
		slidingWindow.newCase(newWorkload(delayedRedis, directCall, 10, 1)),
		slidingWindow.newCase(newWorkload(delayedRedis, ipv4Request, 10, 1)),
		{newWorkload(delayedRedis, directCall, 10, 1), httprateBaseline},
	} {
		run := runCase(h, healthy)
		if run.err != nil {
			t.Errorf("%v with Redis available: %v", healthy, run.err)
		}
		disconnected := healthy
		disconnected.implementation.open = func(inst *instance) limiter {
			inst.proxy.Set(redistest.Fault{Reset: true})
			inst.backendTimeout = 0 // a call may wait for a connection until the timeout
			return healthy.implementation.open(inst)
		}
		run = runCase(h, disconnected)
		if run.err == nil {
			t.Errorf("%v with Redis unavailable has the samples %+v, expected an error", disconnected, run.samples)
		}
	}
}

// A limit of one request fails if the cases share keys, or if opening one deletes those of another.
func TestRunInterleaved_RedisCasesEnforceSeparateLimits(t *testing.T) {
	h := newHarness(t, testSettings)
	baselines := []implementation{rueidisScriptBaseline, ululeBaseline, autoPipelineBaseline}
	if supportsIncrex(h.getServer().Client(t)) {
		baselines = append(baselines, rueidisIncrexBaseline)
	}
	var cases []benchmarkCase
	for _, request := range []requestKind{directCall, ipv4Request} {
		r := newRow(newWorkload(singleRedis, request, 10, 1).withInstances(3).withVariant(exhausted), slidingWindow, baselines)
		cases = append(append(cases, r.subject), r.baselines...)
	}
	for name, run := range h.runInterleaved(cases) {
		if run.err != nil || len(run.samples) != testSettings.roundCount || run.samples[0].RedisCPUNanos <= 0 {
			t.Errorf("%s: samples %+v and error %v, expected %d samples with Redis CPU", name, run.samples, run.err, testSettings.roundCount)
		}
	}
}

func TestOpenLimiters_MountsOnceAndCallsEachInstance(t *testing.T) {
	const instanceCount = 4
	var mountCount int
	var requestCounts [instanceCount]int
	counting := implementation{"counting", func(*instance) limiter {
		return limiter{omitsHeaders: true, wrap: func(next http.Handler) http.Handler {
			requestCount := &requestCounts[mountCount]
			mountCount++
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				*requestCount++
				next.ServeHTTP(w, r)
			})
		}}
	}}
	c := openCase{runEnvironment: &runEnvironment{workload: newWorkload(memoryBackend, ipv4Request, 8, 1).withInstances(instanceCount)}}
	c.openLimiters(counting)
	c.generator.duration = day
	result := c.generator.callEachKey(c.keyCount, c.request.formatKey)
	if result.err != nil || mountCount != instanceCount || requestCounts != [instanceCount]int{2, 2, 2, 2} {
		t.Errorf("%d mounts, requests %v, error %v; expected 4 mounts with 2 requests each", mountCount, requestCounts, result.err)
	}
}

func TestRunOpenLoop_ArrivalsDoNotWaitForResponses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = time.Second
		allowSlowly := func(string) (bool, error) {
			time.Sleep(latency)
			return true, nil
		}
		generator := loadGenerator{newCaller: func(int) allowFunc { return allowSlowly }, expectedAllowed: true, duration: time.Second}
		result := generator.runOpenLoop([]string{"key"})
		arrivalSpan := result.elapsed - latency
		if result.decisionCount != openLoopRate || (arrivalSpan-time.Second).Abs() > 50*time.Millisecond {
			t.Errorf("%d arrivals in %v, expected %d in 1s", result.decisionCount, arrivalSpan, openLoopRate)
		}
		if p99 := time.Duration(computeP99(result.latencies)); p99 != latency {
			t.Errorf("p99 is %v, expected %v", p99, latency)
		}
	})
}
