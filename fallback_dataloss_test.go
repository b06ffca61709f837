package ratelimit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// runDataLossTests runs test with each way in which an instance can learn of a loss.
func runDataLossTests(t *testing.T, test func(f *outageFixture, limit algorithms.Limit, loseData func())) {
	for name, loseData := range map[string]func(f *outageFixture){
		"before the next heartbeat": func(f *outageFixture) { f.backend.LoseData() },
		"by a heartbeat": func(f *outageFixture) {
			f.backend.LoseData()
			synctest.Sleep(time.Second)
		},
		"after an outage": func(f *outageFixture) {
			f.setFault(limittest.FaultRejected)
			time.Sleep(3 * time.Second)
			f.backend.LoseData()
			f.recoverBackend()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOutageTests(t, 20, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
				test(f, limit, func() {
					synctest.Sleep(1500 * time.Millisecond) // for cached refusals to expire
					loseData(f)
				})
			})
		})
	}
}

func TestDataLoss_ExhaustedKeyStaysRefused(t *testing.T) {
	runDataLossTests(t, func(f *outageFixture, limit algorithms.Limit, loseData func()) {
		instances := f.startInstances(4, newAPIPolicy(limit))
		sendRoundRobin(instances, "a", 40, 0)
		expected := f.readStored(limit, "a").ResetAt
		loseData()
		f.assertBetween("admitted", sendRoundRobin(instances, "a", 40, 0), 0, 0)
		synctest.Sleep(2 * time.Second)
		if stored := f.readStored(limit, "a"); stored.Used != 20 || max(stored.ResetAt-expected, expected-stored.ResetAt) > 1000 {
			f.Errorf("the backend holds %+v, expected 20 units until %d", stored, expected)
		}
	})
}

func TestDataLoss_ConcurrentRequestsStayRefused(t *testing.T) {
	runOutageTests(t, 20, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(4, newAPIPolicy(limit))
		sendRoundRobin(instances, "a", 40, 100*time.Millisecond)
		f.backend.SetLatency(time.Millisecond)
		f.backend.LoseData()
		f.assertBetween("admitted", countConcurrentAdmissions(instances, "a", 700*time.Microsecond, 50*time.Millisecond), 0, 0)
		synctest.Sleep(time.Second)
		f.assertStored(limit, "a", 20)
	})
}

func TestDataLoss_RestoredUsageIsNotMultiplied(t *testing.T) {
	runDataLossTests(t, func(f *outageFixture, limit algorithms.Limit, loseData func()) {
		instances := f.startInstances(4, newAPIPolicy(limit))
		sendRoundRobin(instances, "idle", 12, 0)
		sendRoundRobin(instances[:1], "active", 12, 0)
		loseData()
		instances[0].assertAdmitted("active", 1, 1)
		synctest.Sleep(2 * time.Second)
		f.assertStored(limit, "idle", 12)
		f.assertBetween("usage of the active key", int(f.readStored(limit, "active").Used), 12, 13)
	})
}

func TestDataLoss_LockoutIsRestored(t *testing.T) {
	runDataLossTests(t, func(f *outageFixture, _ algorithms.Limit, loseData func()) {
		policy := newAccountPolicy(5)
		policy.Limits = []algorithms.Limit{algorithms.SlidingLog(5, time.Second)} // so that only the lockout remains
		instances := f.startInstances(2, policy)
		countGuesses(instances[:1], 5)
		loseData()
		f.assertBetween("guesses on the same instance", countGuesses(instances[:1], 10), 0, 0)
		f.assertBetween("guesses on another", countGuesses(instances[1:], 10), 0, 0)
	})
}

func TestDataLoss_OutageUsageIsAddedToRestoredUsage(t *testing.T) {
	runOutageTests(t, 100, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(4, newAPIPolicy(limit))
		sendRoundRobin(instances, "a", 40, 0)
		for _, lim := range instances {
			lim.takeUnits("a", 0)
		}
		f.setFault(limittest.FaultRejected)
		sendRoundRobin(instances, "a", 20, 0)
		f.backend.LoseData()
		f.recoverBackend()
		f.assertStored(limit, "a", 60)
	})
}

func TestDataLoss_RestoresExpiryOfSlidingUsage(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.SlidingLog(10, time.Minute)
		lim := f.startInstances(1, newAPIPolicy(limit))[0]
		lim.takeUnits("a", 6)
		time.Sleep(30 * time.Second)
		lim.takeUnits("a", 3)
		f.backend.LoseData()
		synctest.Sleep(29 * time.Second)
		f.assertStored(limit, "a", 9)
		time.Sleep(time.Second)
		f.assertStored(limit, "a", 3)
	})
}

func TestDataLoss_ResetByAnotherInstanceIsNotUndone(t *testing.T) {
	runOutageTests(t, 20, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(2, newAPIPolicy(limit))
		instances[0].assertAdmitted("a", 30, 20)
		requireNoError(f.T, instances[1].Reset(f.Context(), "api", "a"))
		synctest.Sleep(time.Second)
		instances[0].assertAdmitted("a", 3, 3)
		synctest.Sleep(3 * time.Second)
		f.backend.LoseData()
		synctest.Sleep(time.Second)
		f.assertStored(limit, "a", 3)
	})
}
