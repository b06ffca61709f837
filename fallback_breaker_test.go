package ratelimit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestBreaker_OpenCircuitDoesNotWaitForBackend(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newLimiter(1, algorithms.FixedWindow(1000, time.Hour))
		start := time.Now()
		f.setFault(limittest.FaultUnreachable)
		for range 100 {
			d := lim.takeUnits("a", 1)
			if !d.Allowed || !d.Degraded {
				f.Fatalf("decision %+v, expected it to be allowed and degraded", d)
			}
		}
		if callCount := f.backend.GetStats().TakeCallCount; callCount != 1 || time.Since(start) != outageTimeout {
			f.Errorf("100 requests made %d calls and took %v, expected one call and its timeout", callCount, time.Since(start))
		}
		f.recoverBackend()
		d := lim.takeUnits("a", 1)
		if d.Degraded {
			f.Error("still degraded after the backend recovered")
		}
	})
}

func TestBreaker_LogsStartAndEndOnce(t *testing.T) {
	for name, fault := range map[string]limittest.Fault{"rejected": limittest.FaultRejected, "writes rejected": limittest.FaultWritesRejected, "lost replies": limittest.FaultLostReply} {
		t.Run(name, func(t *testing.T) {
			runOutageTest(t, func(f *outageFixture) {
				lim := f.newLimiter(1, algorithms.FixedWindow(1_000_000, time.Hour))
				for outage := range 2 {
					f.setFault(fault)
					var clients sync.WaitGroup
					for client := range 10 {
						clients.Go(func() {
							for range 30 {
								lim.takeUnits(strconv.Itoa(client), 1)
								_, _ = lim.Peek(f.Context(), "api", "another") // a successful read must not end the outage
								time.Sleep(time.Second)
							}
						})
					}
					clients.Wait()
					f.assertOutageCounts(outage+1, outage)
					f.recoverBackend()
					f.assertOutageCounts(outage+1, outage+1)
				}
				if len(f.log.FindLines(limittest.ErrInjected.Error())) != 2 {
					f.Errorf("the log does not contain the cause: %q", f.log.FindLines(""))
				}
			})
		})
	}
}

func TestBreaker_IgnoresRefusalsAndBusyKeys(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.FixedWindow(5, time.Hour)
		lim := f.newLimiter(1, limit)
		lim.assertAdmitted("exhausted", 100, 5)
		f.setFault(limittest.FaultBusyKey)
		lim.assertAdmitted("busy", 100, 5)
		f.recoverBackend()
		f.assertStored(limit, "busy", 5)
		f.assertOutageCounts(0, 0)
	})
}

func TestBreaker_IgnoresCanceledRequests(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newLimiter(1, algorithms.FixedWindow(5, time.Hour))
		canceled, cancel := context.WithCancel(f.Context())
		cancel()
		servedCount := 0
		handler := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { servedCount++ }))
		for range 100 {
			handler.ServeHTTP(httptest.NewRecorder(), limittest.NewRequest("GET /", "192.0.2.1").WithContext(canceled))
		}
		if servedCount != 5 {
			f.Errorf("%d canceled requests were served, expected 5", servedCount)
		}

		f.setFault(limittest.FaultLostReply)
		for range 100 {
			d, err := lim.Allow(canceled, "api", "a")
			if d.Allowed || !errors.Is(err, context.Canceled) {
				f.Fatalf("result %+v and %v, expected the context's error", d, err)
			}
		}
		f.recoverBackend()
		f.assertOutageCounts(0, 0)
	})
}

func TestBreaker_OpensWhenEveryCallerCancelsFirst(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newLimiter(1, algorithms.FixedWindow(1000, time.Hour))
		f.setFault(limittest.FaultUnreachable)
		var last ratelimit.Decision
		for range 30 {
			ctx, cancel := context.WithTimeout(f.Context(), outageTimeout/10)
			last, _ = lim.Allow(ctx, "api", "a")
			cancel()
		}
		f.assertOutageCounts(1, 0)
		if !last.Allowed || !last.Degraded {
			f.Errorf("decision %+v, expected it to be allowed and degraded", last)
		}
	})
}

func TestBreaker_AffectsOnlyFailedShards(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.FixedWindow(10, time.Hour)
		lim := f.newLimiter(1, limit)
		for _, shard := range []string{"transient", "failed"} {
			f.backend.AssignShard(shard, shard+":6379")
			f.backend.SetShardFault(shard+":6379", limittest.FaultRejected)
		}
		for range 3 {
			transient, failed, healthy := lim.takeUnits("transient", 1), lim.takeUnits("failed", 1), lim.takeUnits("healthy", 1)
			if !transient.Degraded || !failed.Degraded || healthy.Degraded {
				f.Errorf("result %+v and %+v on failed shards, and %+v on a healthy one", transient, failed, healthy)
			}
		}
		synctest.Wait()
		f.backend.SetShardFault("transient:6379", limittest.NoFault)
		f.recoverBackend()
		f.assertStored(limit, "transient", 3)
		f.assertStored(limit, "failed", 0)
		f.assertOutageCounts(2, 1)
		if len(f.log.FindLines("shard=transient:6379")) != 2 {
			f.Errorf("the log does not name the shard: %q", f.log.FindLines(""))
		}
	})
}

func TestBreaker_OneFailedCallIsNoOutage(t *testing.T) {
	// With stale connections the probe's first attempts fail too.
	for name, failureCount := range map[string]int32{"one connection": 1, "ten stale connections": 10} {
		t.Run(name, func(t *testing.T) {
			runOutageTest(t, func(f *outageFixture) {
				policy := newAPIPolicy(algorithms.FixedWindow(10, time.Hour))
				policy.OnOutage = ratelimit.RefuseAll
				lim := f.startInstances(1, policy)[0]
				f.backend.DropConnections(int(failureCount))
				if _, err := lim.Allow(f.Context(), "api", "a"); !errors.Is(err, ratelimit.ErrUnavailable) {
					f.Errorf("error %v for the failed call, expected ErrUnavailable", err)
				}
				synctest.Sleep(20 * time.Millisecond)
				lim.assertAdmitted("a", 20, 10)
				f.assertOutageCounts(0, 0)
			})
		})
	}
}

func TestBreaker_SlowRequestsEndWithinThreeTimeouts(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newLimiter(1, algorithms.FixedWindow(1000, time.Hour))
		f.setFault(limittest.FaultPaused)
		var clients sync.WaitGroup
		for i := range 1000 {
			clients.Go(func() {
				start := time.Now()
				lim.takeUnits(strconv.Itoa(i), 1)
				if latency := time.Since(start); latency > outageTimeout || latency > 0 && i >= 200 {
					f.Errorf("the request at %d ms took %v", i, latency)
				}
			})
			time.Sleep(time.Millisecond)
		}
		clients.Wait()
		f.assertOutageCounts(1, 0)
	})
}

func TestBreaker_AfterCloseEveryRequestTriesBackend(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		limit := algorithms.FixedWindow(5, time.Hour)
		lim := f.newLimiter(1, limit)
		lim.assertAdmitted("a", 1, 1)
		lim.Close()
		f.setFault(limittest.FaultRejected)
		lim.assertAdmitted("a", 3, 3)
		f.setFault(limittest.NoFault)
		d := lim.takeUnits("a", 1)
		if d.Degraded || !d.Allowed || d.Remaining != 0 {
			f.Errorf("decision %+v, expected the backend to admit the last unit", d)
		}
		f.assertStored(limit, "a", 5)
		f.assertOutageCounts(0, 0)
	})
}
