package ratelimit_test

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestWriteBack_ChargesOutageUsageOnce(t *testing.T) {
	runOutageTests(t, 20, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		lim.takeUnits("a", 2)
		for outage := range int64(3) {
			f.setFault(limittest.FaultRejected)
			lim.assertAdmitted("a", 5, 5)
			lim.takeUnits("a", 100) // refused, so not written back
			f.recoverBackend()
			f.assertStored(limit, "a", 7+5*outage)
		}
		lim.assertAdmitted("a", 10, 3)
		lim.Close()
		f.assertStored(limit, "a", 20)
	})
}

func TestWriteBack_SkipsRequestsThatMayHaveExecuted(t *testing.T) {
	for fault, expected := range map[limittest.Fault]int64{limittest.FaultLostReply: 5, limittest.FaultUnreachable: 4} {
		runOutageTests(t, 10, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
			lim := f.newLimiter(1, limit)
			f.setFault(fault)
			lim.assertAdmitted("a", 5, 5)
			f.recoverBackend()
			f.assertStored(limit, "a", expected)
		})
	}
}

func TestWriteBack_RepeatedOnlyIfCertainlyNotExecuted(t *testing.T) {
	for _, fault := range []limittest.Fault{limittest.FaultRejected, limittest.FaultLostReply} {
		runOutageTest(t, func(f *outageFixture) {
			limit := algorithms.FixedWindow(10, time.Hour)
			lim := f.newLimiter(1, limit)
			f.setFault(limittest.FaultRejected)
			lim.takeUnits("a", 1) // the key that is probed
			lim.assertAdmitted("b", 5, 5)
			synctest.Wait()
			f.backend.AssignShard("b", "moved")
			f.backend.SetShardFault("moved", fault)
			f.recoverBackend()
			f.assertOutageCounts(2, 1)
			f.backend.SetShardFault("moved", limittest.NoFault)
			f.recoverBackend()
			f.assertStored(limit, "a", 1)
			f.assertStored(limit, "b", 5)
		})
	}
}

func TestWriteBack_PrecedesRequestsOfItsKey(t *testing.T) {
	runOutageTests(t, 10, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 10, 10)
		f.setFault(limittest.FaultSlowWriteBack)
		var clients sync.WaitGroup
		for range 1000 {
			clients.Go(func() { lim.assertAdmitted("a", 1, 0) })
			time.Sleep(time.Millisecond)
		}
		clients.Wait()
		f.assertStored(limit, "a", 10)
		f.assertOutageCounts(1, 1)
	})
}

func TestWriteBack_SkipsExpiredUsage(t *testing.T) {
	runOutageTests(t, 10, time.Minute, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 10, 10)
		lim.assertAdmitted("idle", 10, 10)
		time.Sleep(2 * time.Minute)
		lim.assertAdmitted("a", 3, 3)
		f.recoverBackend()
		f.assertStored(limit, "a", 3)
		f.assertStored(limit, "idle", 0)
	})
}

func TestWriteBack_BatchSizeIsBounded(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		const keyCount = 500
		limit := algorithms.FixedWindow(10, time.Hour)
		lim := f.newLimiter(1, limit)
		closeAfterRecovery := func() {
			f.setFault(limittest.NoFault)
			lim.Close()
		}
		for _, flush := range []func(){f.recoverBackend, closeAfterRecovery} {
			f.setFault(limittest.FaultBusyKey)
			for key := range keyCount {
				lim.takeUnits(strconv.Itoa(key), 1)
			}
			time.Sleep(time.Second) // for write-backs that fail
			synctest.Wait()
			flush()
		}
		for key := range keyCount {
			f.assertStored(limit, strconv.Itoa(key), 2)
		}
		if largest := f.backend.GetStats().MaxBatchSize; largest > 128 {
			f.Errorf("one call had %d ops", largest)
		}
	})
}

func TestClose_WritesBackToJustRecoveredBackend(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.FixedWindow(10, time.Hour)
		lim := f.newLimiter(1, limit)
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 4, 4)
		f.setFault(limittest.NoFault)
		lim.Close()
		f.assertStored(limit, "a", 4)
	})
}

func TestClose_TakesOneTimeoutInOutage(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newLimiter(1, algorithms.FixedWindow(10, time.Hour))
		f.setFault(limittest.FaultUnreachable)
		for key := range 1000 {
			lim.takeUnits(strconv.Itoa(key), 1)
		}
		start := time.Now()
		lim.Close()
		if time.Since(start) > outageTimeout {
			f.Errorf("Close took %v", time.Since(start))
		}
	})
}

func TestWriteBack_ShortOutagesKeepOneInstanceExact(t *testing.T) {
	runOutageTests(t, 500, 366*24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(1, limit)
		random := rand.New(rand.NewPCG(3, 4))
		admittedCount := 0
		for range 1000 {
			if random.IntN(10) == 0 {
				f.setFault([]limittest.Fault{limittest.NoFault, limittest.NoFault, limittest.FaultRejected, limittest.FaultWritesRejected, limittest.FaultBusyKey}[random.IntN(5)])
			}
			synctest.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
			admittedCount += sendRoundRobin([]outageLimiter{lim}, "a", 1, 0)
		}
		f.recoverBackend()
		f.assertStored(limit, "a", 500)
		f.assertBetween("admitted", admittedCount, 500, 500)
	})
}

func TestWriteBack_KeepsExpiryOfSlidingUsage(t *testing.T) {
	for _, limit := range []algorithms.Limit{algorithms.SlidingLog(10, time.Minute), algorithms.SlidingWindow(10, time.Minute)} {
		runOutageTest(t, func(f *outageFixture) {
			lim := f.newLimiter(1, limit)
			start := time.Now()
			lim.takeUnits("a", 1)
			time.Sleep(10 * time.Second)
			f.setFault(limittest.FaultRejected)
			for units := 2; units <= 4; units++ {
				lim.takeUnits("a", units)
				time.Sleep(10 * time.Second)
			}
			f.recoverBackend()
			for i, expected := range []int64{10, 9, 7, 4, 0} {
				time.Sleep(time.Until(start.Add(time.Minute + time.Duration(i)*10*time.Second - time.Microsecond)))
				f.assertStored(limit, "a", expected)
			}
		})
	}
}

func TestWriteBack_RefusesBucketForAtMostOneWindow(t *testing.T) {
	for name, instanceCount := range map[string]int{"counted instances": 10, "uncounted instances": 1} {
		t.Run(name, func(t *testing.T) {
			runOutageTest(t, func(f *outageFixture) {
				limit := algorithms.TokenBucket(100, time.Hour)
				f.setFault(limittest.FaultRejected)
				var lim outageLimiter
				for range 10 {
					lim = f.newLimiter(instanceCount, limit)
					lim.assertAdmitted("a", 200, 100/instanceCount)
				}
				f.recoverBackend()
				d := lim.takeUnits("a", 1)
				if d.Allowed || d.Degraded || d.RetryAfter > time.Hour {
					f.Errorf("decision %+v, expected a refusal for at most an hour", d)
				}
			})
		})
	}
}

func TestWriteBack_LockoutEndsWhenItWouldHave(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		f.setFault(limittest.FaultRejected)
		policy := newAccountPolicy(2)
		instances := []outageLimiter{f.newPolicyLimiter(1, policy), f.newPolicyLimiter(1, policy)}
		countGuesses(instances, 2)
		time.Sleep(time.Minute - time.Second)
		f.recoverBackend()
		assertResponse(f.T, sendRequest(f.newPolicyLimiter(1, policy).Handler(limittest.OKHandler)), 429, strconv.Itoa(119*60))
	})
}

func TestWriteBack_CalendarWindowKeepsItsBoundary(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.CalendarWindow(100, algorithms.Day)
		lim := f.newLimiter(4, limit)
		time.Sleep(24*time.Hour - time.Minute)
		lim.takeUnits("a", 60)
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 50, 10)
		time.Sleep(time.Minute)
		lim.assertAdmitted("a", 50, 25)
		f.recoverBackend()
		f.assertStored(limit, "a", 25)
	})
}
