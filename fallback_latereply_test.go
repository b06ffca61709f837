package ratelimit_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestLateReply_RollsBackUnservedRequests(t *testing.T) {
	runOutageTests(t, 5, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		policy := newAPIPolicy(limit)
		policy.OnOutage = ratelimit.RefuseAll
		handler := f.newPolicyLimiter(0, policy).Handler(limittest.OKHandler)
		f.pauseBackend(150 * time.Millisecond)
		var requests sync.WaitGroup
		for range 5 {
			requests.Go(func() { assertStatuses(f.T, handler, "GET / 503") })
		}
		requests.Wait()
		synctest.Sleep(outageTimeout)
		f.assertStored(limit, testClientIP, 0)
		assertStatuses(f.T, handler, "GET / 200", "GET / 200", "GET / 200", "GET / 200", "GET / 200", "GET / 429")
	})
}

func TestLateReply_DoesNotRefuseNextRequest(t *testing.T) {
	runOutageTests(t, 1, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		policy := newAPIPolicy(limit)
		policy.OnOutage = ratelimit.RefuseAll
		handler := f.newPolicyLimiter(0, policy).Handler(limittest.OKHandler)
		f.pauseBackend(150 * time.Millisecond)
		assertStatuses(f.T, handler, "GET / 503", "GET / 200", "GET / 429")
	})
}

func TestLateReply_ChargesExactlyTheAdmittedRequests(t *testing.T) {
	for _, pause := range []time.Duration{150 * time.Millisecond, 3 * time.Second} {
		runOutageTests(t, 20, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
			instances := []outageLimiter{f.newLimiter(4, limit)}
			f.pauseBackend(pause)
			admittedCount := countConcurrentAdmissions(instances, "a", time.Millisecond, 40*time.Millisecond)
			synctest.Sleep(pause + time.Second)
			f.assertBetween("admitted", admittedCount, 5, 5)
			f.assertStored(limit, "a", 5)
		})
	}
}

func TestLateReply_ReleasesPermitOfFinishedRequest(t *testing.T) {
	for _, delay := range []time.Duration{0, outageTimeout} {
		runOutageTest(t, func(f *outageFixture) {
			handler := f.newPolicyLimiter(0, ratelimit.Policy{Name: "api", MaxInFlight: 1}).Handler(limittest.OKHandler)
			f.pauseBackend(150 * time.Millisecond)
			assertStatuses(f.T, handler, "GET / 200")
			synctest.Sleep(delay)
			assertStatuses(f.T, handler, "GET / 200")
			synctest.Sleep(outageTimeout)
			assertStatuses(f.T, handler, "GET / 200")
		})
	}
}

func TestLateReply_RefundsUncountedResponses(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		policy := newAccountPolicy(100)
		handler := f.newPolicyLimiter(0, policy).Handler(limittest.OKHandler)
		f.pauseBackend(150 * time.Millisecond)
		var logins sync.WaitGroup
		for range 50 {
			logins.Go(func() { assertStatuses(f.T, handler, "GET / 200") })
			time.Sleep(2 * time.Millisecond)
		}
		logins.Wait()
		synctest.Sleep(time.Second)
		f.assertStored(policy.Limits[0], testClientIP, 0)
	})
}

func TestLateReply_RollsBackCanceledAllow(t *testing.T) {
	runOutageTests(t, 5, time.Hour, func(f *outageFixture, limit algorithms.Limit) {
		lim := f.newLimiter(0, limit)
		f.backend.SetLatency(20 * time.Millisecond)
		for _, timeout := range []time.Duration{0, 10 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(f.Context(), timeout)
			if _, err := lim.Allow(ctx, "api", "a"); !errors.Is(err, context.DeadlineExceeded) {
				f.Errorf("error %v with a timeout of %v, expected the context's", err, timeout)
			}
			cancel()
		}
		synctest.Sleep(time.Second)
		f.assertStored(limit, "a", 0)
		f.assertOutageCounts(0, 0)
	})
}

func TestLateReply_ConfirmsWriteBack(t *testing.T) {
	for _, faultAfterPause := range []limittest.Fault{limittest.NoFault, limittest.FaultRejected} {
		runOutageTests(t, 20, 24*time.Hour, func(f *outageFixture, limit algorithms.Limit) {
			lim := f.newLimiter(1, limit)
			f.setFault(limittest.FaultBusyKey)
			lim.assertAdmitted("a", 7, 7)
			f.setFault(limittest.FaultPaused)
			time.Sleep(time.Second)
			f.setFault(faultAfterPause)
			f.recoverBackend()
			f.assertStored(limit, "a", 7)
		})
	}
}

func TestTimeout_BoundsAdmissionAndCommitTogether(t *testing.T) {
	for _, latency := range []time.Duration{20 * time.Millisecond, 45 * time.Millisecond, 80 * time.Millisecond} {
		runOutageTest(t, func(f *outageFixture) {
			policy := newAccountPolicy(2)
			lim := f.newPolicyLimiter(0, policy)
			f.backend.SetLatency(latency)
			for range 2 {
				start := time.Now()
				countGuesses([]outageLimiter{lim}, 1)
				f.assertBetween("request time in ms", int(time.Since(start).Milliseconds()), int(latency.Milliseconds()), 100)
			}
			lim.Close()
			f.backend.SetLatency(0)
			d, err := f.newPolicyLimiter(0, policy).Peek(f.Context(), "api", testClientIP)
			if err != nil || d.RetryAfter < policy.Lockout-time.Second {
				f.Errorf("latency %v: Peek returned %+v and %v, expected a lockout", latency, d, err)
			}
			f.assertOutageCounts(0, 0)
		})
	}
}
