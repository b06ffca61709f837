package main

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

const largeKeyCount = 1_000_000

var (
	memoryBaselines = []implementation{httprateBaseline, ululeBaseline, throttledBaseline, goLimiterBaseline}
	// The other two are slower in direct calls, which the rows with 10,000 keys
	// and one caller verify.
	fastMemoryBaselines = []implementation{httprateBaseline, goLimiterBaseline}
)

// buildSuites returns every row. hasIncrex changes baselines and targets, but no row name.
func buildSuites(hasIncrex bool) []suite {
	rueidisBaselines := []implementation{rueidisScriptBaseline}
	if hasIncrex {
		rueidisBaselines = append(rueidisBaselines, rueidisIncrexBaseline)
	}
	redisBaselines := slices.Concat([]implementation{ululeBaseline}, rueidisBaselines)
	return slices.Concat([]suite{
		buildMiddlewareSuite(), buildAllowSuite(), buildRedisSuite(redisBaselines, hasIncrex), buildClusterSuite(rueidisBaselines),
		buildHotKeySuite(redisBaselines), buildFileSuite(), buildFeatureSuite(), buildSizeSuite(),
	}, buildQuotaSuites(redisBaselines))
}

func newMemoryWorkload(request requestKind) workload {
	return newWorkload(memoryBackend, request, defaultKeyCount, 1)
}

func newRedisWorkload(request requestKind, callerCount int) workload {
	return newWorkload(singleRedis, request, defaultKeyCount, callerCount)
}

// newFullHistoryWorkload uses every key in every slice of its window.
func newFullHistoryWorkload(backend backendKind, callerCount int) workload {
	return newWorkload(backend, directCall, 250, callerCount).withSteadyState(100 * time.Millisecond)
}

func buildMiddlewareSuite() suite {
	s := suite{
		title: "Middleware in memory",
		note: "A time is elapsed time per decision, over all callers together. A ratio is the best baseline's time divided by ours. " +
			"Three limits are one policy of ours, and three stacked limiters of a baseline.",
	}
	ipv4Target := requireSpeedup(2.5)
	for _, callerCount := range []int{1, 2} {
		s.addRows(
			newRow(newWorkload(memoryBackend, ipv4Request, 1, callerCount), perIP, memoryBaselines, ipv4Target),
			newRow(newWorkload(memoryBackend, ipv4Request, defaultKeyCount, callerCount), perIP, memoryBaselines, ipv4Target),
			newRow(newWorkload(memoryBackend, ipv4Request, largeKeyCount, callerCount), perIP, slices.Concat(fastMemoryBaselines, []implementation{throttledBaseline}), ipv4Target),
		)
	}
	// The last three rows have only the baselines that support their keys.
	s.addRows(
		newRow(newMemoryWorkload(ipv4Request).withVariant(exhausted), perIP, memoryBaselines, ipv4Target),
		newRow(newMemoryWorkload(ipv4Request).withVariant(threeLimits), slidingWindow, memoryBaselines, ipv4Target),
		newRow(newMemoryWorkload(forwardedRequest), perIP, []implementation{httprateBaseline, ululeBaseline, goLimiterBaseline}, ipv4Target),
		newRow(newMemoryWorkload(ipAndPathRequest), compositeKey, []implementation{httprateBaseline, throttledBaseline}, ipv4Target),
		newRow(newMemoryWorkload(ipv6Request), perIP, []implementation{httprateBaseline, ululeBaseline}, requireSpeedup(1.5)),
	)
	return s
}

func buildAllowSuite() suite {
	s := suite{
		title: "Allow in memory",
		note: "A SlidingLog allocates while it grows, and not in the `steady` rows, whose short window rolls over. " +
			"In the `new-keys` rows the table already holds the stated number of keys, and every request adds one.",
	}
	parity := requireSpeedup(1)
	singleCaller, twoCallers := newMemoryWorkload(directCall), newWorkload(memoryBackend, directCall, defaultKeyCount, 2)
	manyKeys := newWorkload(memoryBackend, directCall, largeKeyCount, 1)
	for _, config := range []limiterConfig{fixedWindow, tokenBucket, slidingWindow} {
		s.addRows(newRow(singleCaller, config, memoryBaselines))
	}
	s.addRows(newRow(singleCaller, slidingLog, memoryBaselines, parity))
	for _, w := range []workload{twoCallers, manyKeys, newFullHistoryWorkload(memoryBackend, 1)} {
		s.addRows(newRow(w, slidingWindow, fastMemoryBaselines), newRow(w, slidingLog, fastMemoryBaselines, parity))
	}
	for _, callerCount := range []int{1, 2} {
		w := newWorkload(memoryBackend, directCall, 1, callerCount)
		s.addRows(
			newRow(w, slidingWindow, fastMemoryBaselines),
			// One key would exceed maxLogLength in a longer window.
			newRow(w.withSteadyState(25*time.Millisecond), slidingLog, fastMemoryBaselines, parity),
		)
	}
	s.addRows(
		newRow(singleCaller.withVariant(newKeys), slidingWindow, memoryBaselines, parity),
		newRow(manyKeys.withVariant(newKeys), slidingWindow, []implementation{throttledBaseline}, parity), // the only baseline that evicts
	)
	return s
}

func buildRedisSuite(baselines []implementation, hasIncrex bool) suite {
	s := suite{
		title: "Redis",
		note: "Redis CPU is per decision, and includes each limiter's heartbeat of about one call a second. Each instance has its own client. " +
			"The `open-loop` row has Poisson arrivals and compares p99 latency. " +
			"The 1 ms delay comes from a proxy in this process, whose allocations are counted too.",
	}
	pipelinedBaselines := slices.Concat(baselines, []implementation{autoPipelineBaseline})
	singleCaller, eightCallers := newRedisWorkload(directCall, 1), newRedisWorkload(directCall, 8)
	s.addRows(
		newRow(singleCaller, slidingWindow, baselines, requireSpeedup(0.8)),
		newRow(singleCaller, fixedWindow, baselines),
		newRow(singleCaller.withInstances(32), slidingWindow, baselines, requireSpeedup(0.85), requireMaxRedisCPU(1.3)),
		newRow(singleCaller.withInstances(32), fixedWindow, baselines),
		newRow(eightCallers, slidingWindow, pipelinedBaselines, requireSpeedup(1.1)),
		newRow(eightCallers, fixedWindow, pipelinedBaselines),
	)

	targetsByAlgorithm := map[string][]target{slidingWindow.name: {requireSpeedup(1.6)}, fixedWindow.name: {requireSpeedup(2)}}
	if hasIncrex {
		clear(targetsByAlgorithm) // they are for Redis 7
	}
	// The slower baselines run in one workload only, which verifies that they are slower.
	allBaselines := slices.Concat(pipelinedBaselines, []implementation{redisRateBaseline, throttledBaseline, httprateBaseline})
	concurrent, highConcurrency := newRedisWorkload(directCall, 64), newRedisWorkload(directCall, 512)
	for _, config := range allAlgorithms {
		s.addRows(newRow(concurrent, config, allBaselines, targetsByAlgorithm[config.name]...))
	}
	for _, config := range allAlgorithms {
		s.addRows(newRow(highConcurrency, config, pipelinedBaselines, targetsByAlgorithm[config.name]...))
	}
	s.addRows(
		newRow(singleCaller.withVariant(openLoop), slidingWindow, baselines),
		newRow(newWorkload(delayedRedis, directCall, defaultKeyCount, 512), slidingWindow, pipelinedBaselines),
		newRow(concurrent.withVariant(threeLimits), slidingWindow, baselines),
		newRow(newWorkload(singleRedis, directCall, 1_000, 64).withVariant(newKeys), slidingWindow, baselines),
		newRow(newFullHistoryWorkload(singleRedis, 64), slidingWindow, baselines),
		newRow(newFullHistoryWorkload(singleRedis, 64), slidingLog, baselines),
		newRow(newWorkload(unavailableRedis, directCall, defaultKeyCount, 2), slidingWindow, []implementation{httprateBaseline}), // the only baseline with a fallback
	)
	return s
}

func buildClusterSuite(rueidisBaselines []implementation) suite {
	w, ulule := newWorkload(clusterRedis, directCall, defaultKeyCount, 64), []implementation{ululeBaseline}
	return suite{
		title: "Redis Cluster of three",
		note:  "Redis CPU is the sum over the primaries. The target is against ulule, which uses the same client as we do.",
		rows: []row{
			newRow(w, slidingWindow, ulule, requireSpeedup(2)),
			newRow(w, slidingWindow, rueidisBaselines).withBaselineName("rueidis"),
			newRow(w, fixedWindow, ulule),
			newRow(w, fixedWindow, rueidisBaselines).withBaselineName("rueidis"),
		},
	}
}

func buildHotKeySuite(baselines []implementation) suite {
	w := newWorkload(singleRedis, directCall, 1, 64)
	return suite{
		title: "Redis, one key",
		note: "A lease lasts 10 ms. In the `exhausted` and `calls` rows every request is refused. " +
			"The `calls` row counts Redis commands: about one a second refreshes the cached refusal, and one is the heartbeat.",
		rows: []row{
			newRow(w, slidingWindow, baselines),
			newRow(w, leaseFeature, baselines),
			newRow(w.withVariant(exhausted), slidingWindow, baselines),
			newRow(w.withVariant(refusedCalls), slidingWindow, nil),
		},
	}
}

func buildFileSuite() suite {
	newFileCase := func(keyCount, callerCount int) benchmarkCase {
		return slidingWindow.newCase(newWorkload(fileBackend, directCall, keyCount, callerCount))
	}
	return suite{
		title: "The file backend",
		note:  "No other library has one. The baselines are our Redis backend, and a file with fewer keys.",
		rows: []row{
			newSelfComparison(newFileCase(defaultKeyCount, 1), slidingWindow.newCase(newRedisWorkload(directCall, 1))),
			newSelfComparison(newFileCase(defaultKeyCount, 8), slidingWindow.newCase(newRedisWorkload(directCall, 8))),
			newSelfComparison(newFileCase(100_000, 1), newFileCase(100, 1)),
		},
	}
}

// newFeatureRow compares config with a plain SlidingWindow policy.
func newFeatureRow(w workload, config limiterConfig, targets ...target) row {
	return newSelfComparison(config.newCase(w), slidingWindow.newCase(w), targets...)
}

var maxFeatureCost = requireMaxCost(2.5)

func buildFeatureSuite() suite {
	s := suite{
		title: "Policy features",
		note: "The baseline is our limiter without the feature. No request is refused or queued; CountIf refunds every unit, and ResetIf resets the key each time. " +
			"`unmatched-features` is a plain policy in a limiter whose other policies use the features.",
	}
	inMemory := newMemoryWorkload(ipv4Request)
	for _, config := range []limiterConfig{costFeature, countIfFeature, maxInFlightFeature} {
		s.addRows(newFeatureRow(inMemory, config, maxFeatureCost))
	}
	s.addRows(newFeatureRow(newMemoryWorkload(directCall), costFeature, maxFeatureCost))
	for _, config := range []limiterConfig{
		unmatchedFeatures, limitsForFeature, setCostFeature, resetIfFeature, lockoutFeature, dryRunFeature, maxWaitFeature, prometheusMetrics,
	} {
		s.addRows(newFeatureRow(inMemory, config))
	}
	s.addRows(
		newSelfComparison(configureRoutedPolicies(1000).newCase(inMemory), configureRoutedPolicies(1).newCase(inMemory)),
		newByRouteRow("chi", mountOnChi),
		newByRouteRow("ServeMux", mountOnServeMux),
	)
	for _, config := range []limiterConfig{costFeature, setCostFeature, countIfFeature, lockoutFeature, maxInFlightFeature} {
		s.addRows(newFeatureRow(newRedisWorkload(ipv4Request, 64), config))
	}
	return s
}

// newByRouteRow has one client, so that ByRoute and ByIP both use one counter.
func newByRouteRow(routerName string, mount func(*ratelimit.Limiter) middleware) row {
	w := newWorkload(memoryBackend, ipv4Request, 1, 1)
	byRoute := configurePolicy("ByRoute-on-"+routerName, func(p *ratelimit.Policy) { p.Key = ratelimit.ByRoute })
	byIP := configurePolicy("ByIP-on-"+routerName, nil)
	return newSelfComparison(byRoute.withMiddleware(mount).newCase(w), byIP.withMiddleware(mount).newCase(w))
}

func buildSizeSuite() suite {
	s := suite{title: "Memory per key", note: "Each key is used once, under a limit of 100 an hour."}
	onHeap := newWorkload(memoryBackend, directCall, largeKeyCount, 1).withVariant(heapSize)
	inRedis := newWorkload(singleRedis, directCall, 12_000, 64).withVariant(redisDataSize)
	for _, config := range allAlgorithms {
		s.addRows(newRow(onHeap, config, fastMemoryBaselines))
	}
	for _, config := range allAlgorithms {
		s.addRows(newRow(inRedis, config, []implementation{ululeBaseline, redisRateBaseline, throttledBaseline, httprateBaseline}))
	}
	return s
}
