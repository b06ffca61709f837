package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"time"
)

const (
	warmUpTime = 15 * time.Millisecond
	// maxPopulateTime truncates the population of Redis for a slow baseline.
	maxPopulateTime = time.Second
	// callCountTime is long enough to count an event that occurs once a second.
	callCountTime = 3 * time.Second
	// longRoundFactor extends the rounds that measure a percentile or periodic writes.
	longRoundFactor = 3

	// A limiter that writes behind first discovers its instance count, then
	// refills its cache before each round, and flushes its writes after it.
	discoveryTime = 2300 * time.Millisecond
	cacheFillTime = 250 * time.Millisecond
	maxFlushTime  = 10 * time.Second
	// idlePollInterval is the time for which Redis must be under 10% busy to be idle.
	idlePollInterval = 100 * time.Millisecond
)

// A benchmarkCase is one implementation under one workload.
type benchmarkCase struct {
	workload
	implementation implementation
}

func (c benchmarkCase) String() string { return c.workload.String() + "/" + c.implementation.name }

// A sample is the measurement of one round of a case.
type sample struct {
	Cost          float64 `json:"cost"`                  // in the workload's costUnit
	Allocs        float64 `json:"allocs"`                // per decision
	RedisCPUNanos float64 `json:"redis_cpu_ns,omitzero"` // per decision
	P99Nanos      float64 `json:"p99_ns,omitzero"`
}

// An openCase is a case whose limiters exist and hold the workload's keys.
type openCase struct {
	*runEnvironment
	generator        loadGenerator
	writesBehind     bool
	timedKeys        []string
	initialHeapBytes float64
}

// openLimiters opens one limiter for each instance, and distributes the callers over them.
func (c *openCase) openLimiters(impl implementation) {
	if c.variant == heapSize {
		c.initialHeapBytes = measureLiveHeap()
	}
	factories := make([]func() allowFunc, c.instanceCount)
	for i := range factories {
		lim := impl.open(&instance{runEnvironment: c.runEnvironment})
		factories[i], c.writesBehind = lim.newCallerFactory(c.request), lim.writesBehind
	}
	c.generator = loadGenerator{
		newCaller:       func(callerIndex int) allowFunc { return factories[callerIndex%len(factories)]() },
		callerCount:     c.instanceCount * c.callerCount,
		expectedAllowed: !c.expectsRefusals(),
	}
}

// populateKeys makes one call for each key, with a string that only the limiter can retain.
func (c *openCase) populateKeys() {
	generator := loadGenerator{newCaller: c.generator.newCaller, callerCount: 1, expectedAllowed: true, duration: day}
	if c.usesRedis() {
		generator.callerCount = max(c.generator.callerCount, 64)
		if c.isTimed() && !c.expectsRefusals() {
			generator.duration = maxPopulateTime
		}
	}
	abortOnError(generator.callEachKey(c.keyCount, c.request.formatKey).err)
	if c.backend == unavailableRedis {
		c.startOutage()
		abortOnError(generator.callEachKey(c.keyCount, c.request.formatKey).err) // one failed call does not open the breaker
	}
	if c.writesBehind {
		c.applyLoad(discoveryTime)
		c.waitForIdleRedis()
	}
}

// waitForIdleRedis keeps deferred writes out of the next case's round.
func (c *openCase) waitForIdleRedis() {
	deadline := time.Now().Add(maxFlushTime)
	for time.Now().Before(deadline) {
		initialCPU := c.readRedisCPUNanos()
		time.Sleep(idlePollInterval)
		if c.readRedisCPUNanos()-initialCPU < float64(idlePollInterval)/10 {
			return
		}
	}
	c.Fatalf("Redis is still busy %v after the last decision", maxFlushTime)
}

// measureRound aborts on any error, wrong decision or fallback.
func (c *openCase) measureRound() (s sample) {
	switch c.variant {
	case heapSize:
		s.Cost = (measureLiveHeap() - c.initialHeapBytes) / float64(c.keyCount)
		runtime.KeepAlive(c.generator.newCaller)
	case redisDataSize:
		s.Cost = c.measureRedisBytes() / float64(c.keyCount)
	default:
		s = c.measureDecisions()
	}
	c.abortOnHiddenError()
	return s
}

// measureLiveHeap collects all garbage, and returns the bytes that remain.
func measureLiveHeap() float64 {
	// A sync.Pool is emptied by two collections, and ulule's store has a finalizer.
	for range 3 {
		time.Sleep(time.Millisecond)
		runtime.GC()
	}
	return float64(readMemStats().HeapAlloc)
}

func readMemStats() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

// measureRedisBytes returns the bytes that FLUSHALL frees, which excludes scripts and buffers.
func (c *openCase) measureRedisBytes() float64 {
	storedCount, err := c.monitors[0].DBSize(context.Background()).Result()
	abortOnError(err)
	if storedCount < int64(c.keyCount) {
		c.Fatalf("Redis holds %d keys, expected at least %d", storedCount, c.keyCount)
	}
	usedBytes := c.sumRedisInfo("Memory", "used_memory")
	c.flushRedis()
	return usedBytes - c.sumRedisInfo("Memory", "used_memory")
}

// excludeEarlierGarbage prevents the collection of another case's garbage from being timed.
func (c *openCase) excludeEarlierGarbage() {
	if c.keyCount > defaultKeyCount {
		// Collecting this heap would outlast the round. Disabling the collector
		// waits for the cycle in progress instead.
		debug.SetGCPercent(debug.SetGCPercent(-1))
		return
	}
	runtime.GC()
}

func (c *openCase) getDurations() (warmUp, timed time.Duration) {
	switch {
	case c.variant == newKeys:
		return 0, c.roundTime // populateKeys has warmed up all but the keys
	case c.variant == steadyState:
		return c.quota.window + warmUpTime, c.roundTime
	case c.variant == refusedCalls:
		return warmUpTime, callCountTime
	case c.variant == openLoop:
		return warmUpTime, longRoundFactor * c.roundTime
	case c.writesBehind:
		return cacheFillTime, longRoundFactor * c.roundTime
	}
	return warmUpTime, c.roundTime
}

func (c *openCase) applyLoad(duration time.Duration) (result loadResult) {
	generator := c.generator
	generator.duration = duration
	switch {
	case duration == 0:
	case c.variant == newKeys:
		keys := c.timedKeys
		result = generator.callEachKey(c.getNewKeysPerRound(), func(i int) string { return keys[i] })
		c.timedKeys = keys[c.getNewKeysPerRound():]
	case c.variant == openLoop:
		result = generator.runOpenLoop(c.timedKeys)
	case c.backend == delayedRedis:
		result = generator.runLatencyLoop(c.timedKeys)
	default:
		result = generator.runTimedLoop(c.timedKeys)
	}
	abortOnError(result.err)
	return result
}

func (c *openCase) measureDecisions() sample {
	warmUpDuration, timedDuration := c.getDurations()
	c.excludeEarlierGarbage()
	idleCPU := c.readRedisCPUNanos()
	warmUp := c.applyLoad(warmUpDuration)

	initialCPU, initialCommands, initialAllocs := c.readRedisCPUNanos(), c.commands.Load(), readMemStats().Mallocs
	result := c.applyLoad(timedDuration)
	allocCount := readMemStats().Mallocs - initialAllocs
	if result.decisionCount == 0 {
		c.Fatalf("no decision completed in -time %v", c.roundTime)
	}

	decisionCount := float64(result.decisionCount)
	s := sample{
		Cost:          float64(result.elapsed) / decisionCount,
		Allocs:        float64(allocCount) / decisionCount,
		RedisCPUNanos: (c.readRedisCPUNanos() - initialCPU) / decisionCount,
	}
	switch {
	case c.writesBehind: // the deferred writes of the warm-up and of the round are inseparable
		c.waitForIdleRedis()
		s.RedisCPUNanos = (c.readRedisCPUNanos() - idleCPU) / float64(warmUp.decisionCount+result.decisionCount)
	case c.variant == refusedCalls:
		s.Cost = float64(c.commands.Load()-initialCommands) / result.elapsed.Seconds()
	case c.variant == openLoop:
		s.Cost = computeP99(result.latencies)
	case len(result.latencies) > 0:
		s.P99Nanos = computeP99(result.latencies)
	}
	return s
}

func computeP99(latencies []time.Duration) float64 {
	slices.Sort(latencies)
	return float64(latencies[len(latencies)*99/100])
}
