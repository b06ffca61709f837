package ratelimit_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestShare_DividesRemainingQuota(t *testing.T) {
	runOutageTests(t, 100, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := []outageLimiter{f.newLimiter(4, limit), f.newLimiter(4, limit), f.newLimiter(4, limit), f.newLimiter(4, limit)}
		for key, used := range map[string]int{"exhausted": 100, "partial": 40, "odd": 95} {
			instances[0].takeUnits(key, used)
			for _, lim := range instances {
				lim.takeUnits(key, 0)
			}
		}
		f.setFault(limittest.FaultRejected)
		for _, lim := range instances {
			lim.assertAdmitted("exhausted", 100, 0)
			lim.assertAdmitted("partial", 100, 15)
			lim.assertAdmitted("odd", 100, 2)
			lim.assertAdmitted("unseen", 100, 25)
		}
		f.recoverBackend()
		for key, total := range map[string]int64{"exhausted": 100, "partial": 100, "odd": 103, "unseen": 100} {
			f.assertStored(limit, key, total)
		}
	})
}

func TestShare_DividesRefill(t *testing.T) {
	runOutageTests(t, 100, time.Minute, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(4, limit)
		lim.takeUnits("a", 100)
		f.setFault(limittest.FaultRejected)
		for range 3 {
			time.Sleep(time.Minute)
			lim.assertAdmitted("a", 100, 25)
		}
	})
}

func TestShare_LargerCostRetriesAfterOneSecond(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newLimiter(4, algorithms.FixedWindow(100, time.Hour))
		f.setFault(limittest.FaultRejected)
		large, impossible := lim.takeUnits("a", 26), lim.takeUnits("a", 101)
		if large.RetryAfter != time.Second || impossible.RetryAfter >= 0 {
			f.Errorf("result %+v above the share, and %+v above the limit", large, impossible)
		}
	})
}

// countConcurrentAdmissions has each instance receive a request for key at every
// interval, for duration.
func countConcurrentAdmissions(instances []outageLimiter, key string, interval, duration time.Duration) int {
	var admittedCount atomic.Int64
	var requests sync.WaitGroup
	for range duration / interval {
		for i := range instances {
			requests.Go(func() { admittedCount.Add(int64(sendRoundRobin(instances[i:i+1], key, 1, 0))) })
		}
		time.Sleep(interval)
	}
	requests.Wait()
	return int(admittedCount.Load())
}

func TestShare_SpreadClientGetsOneLimit(t *testing.T) {
	for _, instanceCount := range []int{4, 10} {
		for _, requestsBeforeOutage := range []int{0, 1, 10, 50} {
			runOutageTests(t, 100, time.Minute, func(f *outageFixture, limit algorithms.Limit) {
				instances := f.startInstances(instanceCount, newAPIPolicy(limit))
				admittedCount := sendRoundRobin(instances, "a", requestsBeforeOutage, 0)
				f.setFault(limittest.FaultWritesRejected)
				admittedCount += sendRoundRobin(instances, "a", 2000, 0)
				f.assertBetween("admitted", admittedCount, 100, 100+instanceCount)
			})
		}
	}
}

func TestShare_ShortPauseAdmitsAboutOneLimit(t *testing.T) {
	for name, fault := range map[string]limittest.Fault{"late replies": limittest.FaultPaused, "file lock": limittest.FaultLocked} {
		for _, instanceCount := range []int{1, 4, 10} {
			t.Run(fmt.Sprint(name, ",", instanceCount), func(t *testing.T) {
				runOutageTests(t, 100, time.Minute, func(f *outageFixture, limit algorithms.Limit) {
					instances := f.startInstances(instanceCount, newAPIPolicy(limit))
					f.setFault(fault)
					time.AfterFunc(150*time.Millisecond, func() { f.backend.SetFault(limittest.NoFault) })
					interval := time.Duration(instanceCount) * 400 * time.Microsecond
					f.assertBetween("admitted", countConcurrentAdmissions(instances, "a", interval, 400*time.Millisecond), 100, 125)
					f.assertOutageCounts(0, 0)
				})
			})
		}
	}
}

func TestShare_RepeatedPausesAdmitAboutTheRate(t *testing.T) {
	runOutageTests(t, 50, time.Second, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(10, newAPIPolicy(limit))
		for i := range time.Duration(5) {
			time.AfterFunc(i*time.Second+300*time.Millisecond, func() { f.pauseBackend(150 * time.Millisecond) })
		}
		f.assertBetween("admitted", countConcurrentAdmissions(instances, "a", 20*time.Millisecond, 5*time.Second), 245, 300)
	})
}

func TestShare_InstancesThatRecoverLaterKeepTheirUsage(t *testing.T) {
	runOutageTests(t, 100, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(4, newAPIPolicy(limit))
		f.setFault(limittest.FaultRejected)
		admittedCount := 0
		for _, lim := range instances {
			admittedCount += sendRoundRobin([]outageLimiter{lim}, "a", 50, 0)
			time.Sleep(90 * time.Millisecond) // so that their probes are at different times
		}
		f.setFault(limittest.NoFault)
		admittedCount += countConcurrentAdmissions(instances, "a", 10*time.Millisecond, 2*time.Second)
		f.assertBetween("admitted", admittedCount, 100, 100)
	})
}

func TestShare_StickyClientKeepsWholeQuota(t *testing.T) {
	runOutageTests(t, 100, time.Minute, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(10, newAPIPolicy(limit))
		for i, lim := range instances {
			lim.assertAdmitted("client "+strconv.Itoa(i), 5, 5)
		}
		f.setFault(limittest.FaultRejected)
		instances[3].assertAdmitted("client 3", 200, 95)
		instances[3].assertAdmitted("new client", 200, 100)
	})
}

func TestShare_FollowsTrafficOfEachKey(t *testing.T) {
	runOutageTests(t, 1000, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(2, newAPIPolicy(limit))
		a, b := instances[0], instances[1]
		sendRoundRobin([]outageLimiter{a}, "sticky", 200, 0)
		sendRoundRobin([]outageLimiter{b, a, a, a, a}, "weighted", 200, 0)
		for i := range 3 {
			sendRoundRobin(instances, "spread "+strconv.Itoa(i), 200, 0)
		}
		f.setFault(limittest.FaultRejected)
		a.assertAdmitted("sticky", 1000, 800)
		f.assertBetween("admitted for 80% of the traffic", sendRoundRobin(instances[:1], "weighted", 1000, 0), 620, 660)
		f.assertBetween("admitted for 20% of the traffic", sendRoundRobin(instances[1:], "weighted", 1000, 0), 150, 180)
		b.assertAdmitted("spread 0", 1000, 400)
		a.assertAdmitted("new client", 1000, 500)
	})
}

func TestShare_QueriesShowOtherInstancesTraffic(t *testing.T) {
	runOutageTests(t, 100, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(4, newAPIPolicy(limit))
		peekKey := func(lim outageLimiter, key string) {
			_, err := lim.Peek(f.Context(), "api", key)
			requireNoError(f.T, err)
		}
		for i := range 40 {
			peekKey(instances[i%4], "interleaved")
			instances[i%4].takeUnits("interleaved", 1)
			instances[i/10].takeUnits("consecutive", 1)
		}
		for _, lim := range instances {
			peekKey(lim, "interleaved")
			peekKey(lim, "consecutive")
		}
		f.setFault(limittest.FaultRejected)
		for _, key := range []string{"interleaved", "consecutive"} {
			f.assertBetween(key+" admitted", sendRoundRobin(instances, key, 400, 0), 60, 64)
		}
	})
}

func TestShare_OneBatchIsNoEvidenceOfStickyRouting(t *testing.T) {
	runOutageTests(t, 100, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		instances := f.startInstances(10, newAPIPolicy(limit))
		f.backend.SetLatency(time.Millisecond)
		countConcurrentAdmissions(slices.Repeat(instances[:1], 5), "batch", time.Second, time.Second)
		f.backend.SetLatency(0)
		f.setFault(limittest.FaultRejected)
		instances[0].assertAdmitted("new client", 100, 10)
	})
}

func newAccountPolicy(maxFailures int) ratelimit.Policy {
	policy := newAPIPolicy(algorithms.SlidingWindow(maxFailures, time.Hour))
	policy.CountIf = func(status int) bool { return status == http.StatusUnauthorized }
	policy.Lockout = 2 * time.Hour
	return policy
}

// countGuesses sends concurrent logins that fail to each instance.
func countGuesses(instances []outageLimiter, loginsPerInstance int) int {
	var guessCount atomic.Int64
	var logins sync.WaitGroup
	for _, lim := range instances {
		handler := lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			guessCount.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		for range loginsPerInstance {
			logins.Go(func() { sendRequest(handler) })
		}
	}
	logins.Wait()
	return int(guessCount.Load())
}

func TestShare_LockedOutAccountGetsOneGuessPerOtherInstance(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		instances := f.startInstances(10, newAccountPolicy(5))
		for range 10 {
			countGuesses(instances[:1], 1)
		}
		time.Sleep(5 * time.Second)
		f.setFault(limittest.FaultPaused)
		f.assertBetween("guesses on the same instance", countGuesses(instances[:1], 10), 0, 0)
		f.assertBetween("guesses on the others", countGuesses(instances[1:], 10)+countGuesses(instances[1:], 10), 0, 9)
	})
}

func TestShare_OverloadedBackendAllowsLimitPlusInstanceCount(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		instances := f.startInstances(4, newAccountPolicy(5))
		guessCount := countGuesses(instances[:1], 5)
		f.backend.SetLatency(3 * outageTimeout)
		guessCount += countGuesses(instances, 500)
		f.backend.SetLatency(0)
		f.recoverBackend()
		f.assertBetween("guesses", guessCount+countGuesses(instances, 10), 5, 5+4)
	})
}

func TestShare_EvenForCountIfDespiteStickyTraffic(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		instances := f.startInstances(4, newAccountPolicy(100))
		countGuesses(instances[:1], 20)
		f.setFault(limittest.FaultRejected)
		f.assertBetween("guesses", countGuesses(instances[:1], 100), 20, 20)
	})
}

func TestShare_ExhaustedShareStartsNoLockout(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		instances := f.startInstances(10, newAccountPolicy(5))
		f.setFault(limittest.FaultRejected)
		guessCount := countGuesses(instances[:1], 3)
		f.recoverBackend()
		f.assertBetween("guesses in the outage", guessCount, 1, 1)
		f.assertBetween("guesses afterwards", countGuesses(instances[:1], 10), 4, 4)
	})
}
