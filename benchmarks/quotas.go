package main

import (
	"context"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
)

const (
	inputUnit, inputCost   = "input_tokens", 9
	outputUnit, outputCost = "output_tokens", 4
)

var (
	maxOvershootFeature = limiterConfig{
		name: "MaxOvershoot", newLimit: algorithms.SlidingWindow, writesBehind: true,
		modifyPolicy: func(p *ratelimit.Policy) { p.MaxOvershoot = 0.05 },
	}
	calendarWindow = limiterConfig{name: "CalendarWindow", newLimit: func(int, time.Duration) algorithms.Limit {
		limit, err := algorithms.Parse("1000000000/month")
		abortOnError(err)
		return limit
	}}
	reserveAndCommit = configurePolicy("Reserve", nil).withAllowFunc(newReserveFunc)
	reserveRequest   = configurePolicy("ReserveRequest", nil).withMiddleware(newReserveMiddleware)
	threeUnits       = configureLimiter("three-units", splitIntoUnitPolicies).withAllowFunc(newThreeUnitFunc)
	correctedUnits   = configureLimiter("three-units+SetUnitCost", splitIntoUnitPolicies).withHandlerHook(func(ctx context.Context) error {
		return ratelimit.SetUnitCost(ctx, outputUnit, 1)
	})
)

func buildQuotaSuites(redisBaselines []implementation) []suite {
	return []suite{
		buildOvershootSuite(redisBaselines), buildUnitSuite(redisBaselines), buildReservationSuite(), buildCalendarSuite(), buildFullHistorySizeSuite(),
		buildAdminSuite(),
	}
}

func buildOvershootSuite(baselines []implementation) suite {
	s := suite{title: "MaxOvershoot of 5%", note: "Our Redis CPU includes the writes that are flushed after a round."}
	for _, request := range []requestKind{directCall, ipv4Request} {
		for _, instanceCount := range []int{1, 32} {
			w := newRedisWorkload(request, 1).withInstances(instanceCount)
			s.addRows(newRow(w, maxOvershootFeature, baselines, requireSpeedup(10), requireMaxRedisCPU(0.5)))
		}
	}
	return s
}

func buildUnitSuite(redisBaselines []implementation) suite {
	s := suite{
		title: "Three units on one request",
		note:  "Ours is three policies in one decision, through the middleware or Reserve and Commit. A baseline is three stacked limiters, and corrects no cost.",
	}
	inMemory := newMemoryWorkload(ipv4Request).withVariant(threeLimits)
	s.addRows(
		newRow(inMemory, threeUnits, memoryBaselines, requireSpeedup(2)),
		newRow(inMemory, correctedUnits, memoryBaselines),
		newRow(newMemoryWorkload(directCall).withVariant(threeLimits), threeUnits, fastMemoryBaselines, requireSpeedup(2)),
	)
	for _, w := range []workload{newRedisWorkload(ipv4Request, 64), newRedisWorkload(directCall, 64), newRedisWorkload(directCall, 1)} {
		s.addRows(newRow(w.withVariant(threeLimits), threeUnits, redisBaselines, requireSpeedup(2)))
	}
	return s
}

func buildReservationSuite() suite {
	inMemory, middlewareInMemory := newMemoryWorkload(directCall), newMemoryWorkload(ipv4Request)
	s := suite{
		title: "Reserve with Commit",
		note:  "The baseline is the middleware, or for a feature, Reserve with Commit on a plain policy. The `ReserveRequest` row also writes the headers.",
		rows: []row{
			newSelfComparison(reserveAndCommit.newCase(inMemory), slidingWindow.newCase(middlewareInMemory), requireSpeedup(1)),
			newSelfComparison(reserveAndCommit.newCase(newRedisWorkload(directCall, 64)), slidingWindow.newCase(newRedisWorkload(ipv4Request, 64)), requireSpeedup(1)),
			newFeatureRow(middlewareInMemory, reserveRequest),
		},
	}
	for _, feature := range []limiterConfig{countIfFeature, maxInFlightFeature} {
		s.addRows(newSelfComparison(feature.withAllowFunc(newReserveFunc).newCase(inMemory), reserveAndCommit.newCase(inMemory), maxFeatureCost))
	}
	return s
}

func buildCalendarSuite() suite {
	s := suite{title: "CalendarWindow", note: "A monthly quota in UTC. The baseline is our FixedWindow."}
	for _, request := range []requestKind{directCall, ipv4Request} {
		for _, w := range []workload{newMemoryWorkload(request), newRedisWorkload(request, 64)} {
			s.addRows(newSelfComparison(calendarWindow.newCase(w), fixedWindow.newCase(w), requireMaxCost(1.1)))
		}
	}
	return s
}

func buildFullHistorySizeSuite() suite {
	w := newWorkload(memoryBackend, directCall, 100_000, 1).withVariant(heapSize)
	return suite{
		title: "Memory per key with every slice in use",
		note:  "Each key is used once in each slice of its window, under a SlidingWindow of 100 an hour.",
		rows:  []row{{subject: benchmarkCase{w, implementation{"SlidingWindow-every-slice", openWithFullHistories}}}},
	}
}

// openWithFullHistories repeats each call in every slice of the window, on an injected clock.
func openWithFullHistories(inst *instance) limiter {
	const sliceCount = 20 // the default of a SlidingWindow
	now := time.Now().Truncate(inst.quota.window)
	lim := configureLimiter("", func(c *ratelimit.Config) { c.Clock = func() time.Time { return now } }).openLimiter(inst)
	// The last pass is the harness's own population of the keys.
	generator := loadGenerator{newCaller: func(int) allowFunc { return lim.allow }, callerCount: 1, expectedAllowed: true, duration: day}
	for range sliceCount {
		abortOnError(generator.callEachKey(inst.keyCount, inst.request.formatKey).err)
		now = now.Add(inst.quota.window / sliceCount)
	}
	return lim
}

// splitIntoUnitPolicies moves the second and third limit into policies that count tokens.
func splitIntoUnitPolicies(c *ratelimit.Config) {
	limits := c.Policies[0].Limits
	c.Policies = []ratelimit.Policy{
		{Name: policyName, Limits: limits[:1]},
		{Name: inputUnit, Limits: limits[1:2], Unit: inputUnit, Cost: func(*http.Request) int { return inputCost }},
		{Name: outputUnit, Limits: limits[2:], Unit: outputUnit, Cost: func(*http.Request) int { return outputCost }},
	}
}

func newReserveFunc(lim *ratelimit.Limiter, inst *instance) allowFunc {
	return func(key string) (bool, error) {
		return inst.commitReservation(lim.Reserve(context.Background(), ratelimit.Charge{Policy: policyName, Key: key}))
	}
}

func newThreeUnitFunc(lim *ratelimit.Limiter, inst *instance) allowFunc {
	return func(key string) (bool, error) {
		return inst.commitReservation(lim.Reserve(context.Background(),
			ratelimit.Charge{Policy: policyName, Key: key},
			ratelimit.Charge{Policy: inputUnit, Key: key, Cost: inputCost},
			ratelimit.Charge{Policy: outputUnit, Key: key, Cost: outputCost}))
	}
}

func (env *runEnvironment) commitReservation(reservation *ratelimit.Reservation, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	decision := reservation.Decision()
	reservation.Commit(http.StatusNoContent)
	return env.checkDegraded(&decision, nil)
}

// newReserveMiddleware is the adapter that a framework other than net/http would use.
func newReserveMiddleware(lim *ratelimit.Limiter) middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reservation, err := lim.ReserveRequest(r)
			if err != nil {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			reservation.WriteHeaders(w.Header())
			if !reservation.Decision().Allowed {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(w, r)
			reservation.Commit(http.StatusNoContent)
		})
	}
}

var adminFeature = limiterConfig{name: "admin", newLimit: slidingWindow.newLimit, prepareLimiter: func(lim *ratelimit.Limiter) {
	admin.NewHandler(lim, func(*http.Request) bool { return false })
}}

func buildAdminSuite() suite {
	s := suite{title: "Recording for the admin page", note: "The baseline is the same limiter without an admin handler."}
	for _, request := range []requestKind{ipv4Request, directCall} {
		for _, callerCount := range []int{1, 2} {
			s.addRows(newFeatureRow(newWorkload(memoryBackend, request, 10_000, callerCount), adminFeature, requireMaxCost(1.2)))
		}
	}
	return s
}
