package main

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// openLoopRate is the mean number of arrivals per second in an openLoop workload.
const openLoopRate = 10_000

var (
	errRefused  = errors.New("refused a request within the limit")
	errAdmitted = errors.New("admitted a request over the limit")
)

// A loadGenerator calls a limiter from callerCount goroutines, and checks every result.
type loadGenerator struct {
	newCaller       func(callerIndex int) allowFunc
	callerCount     int
	expectedAllowed bool
	duration        time.Duration
}

// A loadResult is the work that a loadGenerator completed.
type loadResult struct {
	decisionCount int
	elapsed       time.Duration
	latencies     []time.Duration
	err           error
}

// callEachKey makes one call for each of keyCount keys, or fewer if the duration ends.
func (g loadGenerator) callEachKey(keyCount int, getKey func(index int) string) loadResult {
	return g.runCallers(func(callerIndex int, allow allowFunc, stopped *atomic.Bool) (result loadResult) {
		for i := callerIndex; i < keyCount && result.err == nil && !stopped.Load(); i += g.callerCount {
			result.err = g.checkDecision(allow(getKey(i)))
			result.decisionCount++
		}
		return result
	})
}

// runTimedLoop iterates over keys until the duration ends, each caller from its
// own offset. The loop reads no clock and writes no shared memory.
func (g loadGenerator) runTimedLoop(keys []string) loadResult {
	// A server's goroutines block on the network between requests. Callers that
	// never yield would delay the reading of Redis replies beyond any timeout.
	isOversubscribed := g.callerCount > runtime.GOMAXPROCS(0)
	return g.runCallers(func(callerIndex int, allow allowFunc, stopped *atomic.Bool) (result loadResult) {
		for i := callerIndex * len(keys) / g.callerCount; result.err == nil && !stopped.Load(); result.decisionCount++ {
			result.err = g.checkDecision(allow(keys[i]))
			i++
			if i == len(keys) {
				i = 0
			}
			if isOversubscribed && result.decisionCount%128 == 127 {
				runtime.Gosched()
			}
		}
		return result
	})
}

// runLatencyLoop is runTimedLoop that also records the latency of each call.
func (g loadGenerator) runLatencyLoop(keys []string) loadResult {
	latenciesByCaller, newCaller := make([][]time.Duration, g.callerCount), g.newCaller
	g.newCaller = func(callerIndex int) allowFunc {
		allow, latencies := newCaller(callerIndex), &latenciesByCaller[callerIndex]
		return func(key string) (bool, error) {
			startTime := time.Now()
			allowed, err := allow(key)
			*latencies = append(*latencies, time.Since(startTime))
			return allowed, err
		}
	}
	result := g.runTimedLoop(keys)
	result.latencies = slices.Concat(latenciesByCaller...)
	return result
}

// runOpenLoop starts a goroutine for each arrival of a seeded Poisson process,
// regardless of the calls in flight. Latency is measured from the go statement,
// because the timer's error of up to 1 ms would exceed a round trip.
func (g loadGenerator) runOpenLoop(keys []string) loadResult {
	arrivalCount := int(g.duration.Seconds() * openLoopRate)
	latencies, errs := make([]time.Duration, arrivalCount), make([]error, arrivalCount)
	random := rand.New(rand.NewPCG(3, 4))
	var inFlight sync.WaitGroup

	startTime := time.Now()
	arrivalTime := startTime
	for i := range arrivalCount {
		arrivalTime = arrivalTime.Add(time.Duration(random.ExpFloat64() * float64(time.Second) / openLoopRate))
		time.Sleep(time.Until(arrivalTime))
		allow, dispatchTime := g.newCaller(i), time.Now()
		inFlight.Go(func() {
			errs[i] = g.checkDecision(allow(keys[i%len(keys)]))
			latencies[i] = time.Since(dispatchTime)
		})
	}
	inFlight.Wait()
	return loadResult{arrivalCount, time.Since(startTime), latencies, cmp.Or(errs...)}
}

func (g loadGenerator) checkDecision(allowed bool, err error) error {
	switch {
	case err != nil || allowed == g.expectedAllowed:
		return err
	case allowed:
		return errAdmitted
	default:
		return errRefused
	}
}

// runCallers measures the time until the last caller has returned.
func (g loadGenerator) runCallers(runCaller func(callerIndex int, allow allowFunc, stopped *atomic.Bool) loadResult) (total loadResult) {
	// The padding prevents false sharing with what an implementation writes.
	var padded struct {
		_       [128]byte
		stopped atomic.Bool
		_       [128]byte
	}
	var callers sync.WaitGroup
	results := make([]loadResult, g.callerCount)

	startTime := time.Now()
	defer time.AfterFunc(g.duration, func() { padded.stopped.Store(true) }).Stop()
	for i := range results {
		callers.Go(func() { results[i] = runCaller(i, g.newCaller(i), &padded.stopped) })
	}
	callers.Wait()
	total.elapsed = time.Since(startTime)

	for _, result := range results {
		total.decisionCount += result.decisionCount
		total.err = cmp.Or(total.err, result.err)
	}
	return total
}
