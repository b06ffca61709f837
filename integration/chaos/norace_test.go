//go:build chaos && !race

package chaos

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// The race detector would make the large tests here about ten times slower, and a
// TLS handshake about as long as the default timeout.

func TestNoRace_EveryKeyOfOutageIsWrittenBack(t *testing.T) {
	const keyCount = 400_000
	env := newTestEnvironment(t, outOfMemoryFault)
	instances := env.startService(1, newPolicy(newDailyLimit(10)))
	clearFault := outOfMemoryFault.inject(env)
	instances.waitForOutage(t)
	for i := range keyCount {
		instances[0].sendRequest(t, strconv.Itoa(i))
	}
	clearFault()
	elapsed := measureWait(t, "Redis has the keys", func() bool { return env.adminClient.DBSize(t.Context()).Val() >= keyCount })
	t.Logf("written back in %v", elapsed)
	instances[0].Close()

	const countKeysLua = "return #redis.call('KEYS', ARGV[1])"
	storedCount, err := env.adminClient.Eval(t.Context(), countKeysLua, nil, keyPrefix+":*"+policyName+":*").Int()
	requireNoError(t, err)
	assertCount(t, "keys in Redis, without monitorKey", storedCount-1, keyCount)
}

func TestNoRace_SlidingLogRefundTakesUnder2Milliseconds(t *testing.T) {
	const entryCount, refundCount = 60_000, 9
	server := redistest.Start(t)
	rdb := server.Client(t)
	inst := newInstance(t, rdb, ratelimit.Config{Timeout: longTimeout}, algorithms.SlidingLog(2*entryCount, time.Hour))
	// The reservations are the oldest entry, and evenly spaced ones.
	var reservations []*ratelimit.Reservation
	for range refundCount {
		reservations = append(reservations, service{inst}.reservePermits(t, 1)...)
		inst.sendRequests(t, clientKey, entryCount/refundCount+1)
	}
	usage := inst.fetchUsage(t, clientKey)

	var durations []time.Duration
	for _, reservation := range reservations {
		requireSuccess(t, rdb.ConfigResetStat(t.Context()))
		reservation.Cancel()
		_, executionTime := fetchScriptStats(t, rdb)
		durations = append(durations, executionTime)
	}
	assertCount(t, "refunded units", usage-inst.fetchUsage(t, clientKey), refundCount)
	t.Logf("execution times, from the oldest entry: %v", durations)
	slices.Sort(durations)
	assertBetween(t, "median execution time", durations[refundCount/2], time.Microsecond, 2*time.Millisecond)
}

func TestNoRace_ClosedTLSConnectionsStartNoOutage(t *testing.T) {
	const connCount, trialCount = 10, 5
	server, options := redistest.StartTLS(t)
	options.PoolSize, options.ClientName = 2*connCount, "limiter"
	rdb, adminClient := newClient(t, options), server.Client(t)
	policy := newPolicy(newDailyLimit(highLimit))
	policy.OnOutage = ratelimit.RefuseAll
	inst := newDefaultInstance(t, rdb, policy)
	openIdleConns(t, rdb, connCount)
	service{inst}.waitUntilHealthy(t)
	inst.outageCount.Store(0)

	durations := make([]time.Duration, trialCount)
	for i := range durations {
		openIdleConns(t, rdb, connCount)
		requireSuccess(t, adminClient.ClientKillByFilter(t.Context(), "TYPE", "normal"))
		unavailableCount := 0
		durations[i] = measureWait(t, "the pool has no stale connection", func() bool {
			isServed := inst.fetchStatus() == http.StatusOK
			unavailableCount += countTrue(!isServed)
			return isServed && int(rdb.PoolStats().TotalConns) <= strings.Count(adminClient.ClientList(t.Context()).Val(), "name=limiter")
		})
		t.Logf("%d responses with status 503 in %v", unavailableCount, durations[i])
	}
	slices.Sort(durations)
	assertBetween(t, "median time to discard the stale connections", durations[trialCount/2], 0, 200*time.Millisecond)
	inst.assertNoOutage(t)
}

func TestNoRace_LoginBurstAdmitsAtMostOneMoreGuessPerInstance(t *testing.T) {
	const loginCount, instanceCount = 20_000, 4
	instances := newTestEnvironment(t, fault{}).startService(instanceCount, loginPolicies...)
	guessCount := instances.sumConcurrently(loginCount/instanceCount, func(inst *instance) int { return inst.sendGuesses("ann", 1) })
	t.Logf("%d guesses and %d fallback decisions in the burst", guessCount, instances.countFallbacks())
	instances.waitUntilHealthy(t)
	time.Sleep(maxCacheAge)
	for _, inst := range instances {
		guessCount += inst.sendGuesses("ann", maxGuessCount)
	}
	assertBetween(t, "guesses", guessCount, maxGuessCount, maxGuessCount+instanceCount)
}
