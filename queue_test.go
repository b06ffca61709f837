package ratelimit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// refillInterval is the time between the requests that newQueueingPolicy admits.
const refillInterval = 100 * time.Millisecond

func newQueueingPolicy(maxWait time.Duration) ratelimit.Policy {
	return ratelimit.Policy{Name: "queued", MaxWait: maxWait, Limits: []algorithms.Limit{algorithms.TokenBucket(10, time.Second).Burst(1)}}
}

// cancelAfter returns a context that is canceled after delay. It has no deadline,
// because a request that cannot be admitted before its deadline is not queued.
func cancelAfter(t *testing.T, delay time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	time.AfterFunc(delay, cancel)
	return ctx
}

// An asyncRequest is a request that is served on its own goroutine, in synctest.
type asyncRequest struct {
	response *httptest.ResponseRecorder
	delay    time.Duration
	done     chan struct{}
}

// sendAsyncRequest returns when the request is complete or queued.
func sendAsyncRequest(ctx context.Context, lim *ratelimit.Limiter, clientIP string, headerPairs ...string) *asyncRequest {
	request, startTime := &asyncRequest{response: httptest.NewRecorder(), done: make(chan struct{})}, time.Now()
	go func() {
		defer close(request.done)
		lim.Handler(limittest.OKHandler).ServeHTTP(request.response, limittest.NewRequest("GET /", clientIP, headerPairs...).WithContext(ctx))
		request.delay = time.Since(startTime)
	}()
	synctest.Wait()
	return request
}

func sendAsyncRequests(t *testing.T, lim *ratelimit.Limiter, requestCount int) (requests []*asyncRequest) {
	for range requestCount {
		requests = append(requests, sendAsyncRequest(t.Context(), lim, testClientIP))
	}
	return requests
}

func (r *asyncRequest) assertResult(t *testing.T, status int, delay time.Duration) {
	t.Helper()
	<-r.done
	if r.response.Code != status || r.delay != delay {
		t.Errorf("status %d after %v, expected %d after %v", r.response.Code, r.delay, status, delay)
	}
}

func TestMaxWait_ServesBurstInOrderAtLimitRate(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		for i, request := range sendAsyncRequests(t, newLimiter(t, backend, newQueueingPolicy(2*time.Second)), 20) {
			request.assertResult(t, 200, time.Duration(i)*refillInterval)
		}
	})
}

func TestMaxWait_TwoInstancesShareRateOnRedis(t *testing.T) {
	t.Parallel()
	backend := goredis.New(redistest.Start(t).Client(t), "test")
	policy := newQueueingPolicy(time.Minute)
	policy.Limits = []algorithms.Limit{algorithms.TokenBucket(100, time.Second).Burst(1)}
	instances, startTime := []*ratelimit.Limiter{newLimiter(t, backend, policy), newLimiter(t, backend, policy)}, time.Now()
	var requests sync.WaitGroup
	for i := range 20 {
		requests.Go(func() { assertResponse(t, sendRequest(instances[i%2].Handler(limittest.OKHandler)), 200, "") })
	}
	requests.Wait()
	if elapsed := time.Since(startTime); elapsed < 190*time.Millisecond {
		t.Errorf("20 requests were served in %v, expected at least 190ms", elapsed)
	}
}

func TestMaxWait_AdmitsOnlyWhenBackendHasQuota(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newQueueingPolicy(time.Minute))
		sendRequest(lim.Handler(limittest.OKHandler))
		fixture.Clock.Advance(refillInterval - time.Millisecond)

		decision, err := lim.Allow(cancelAfter(t, 20*time.Millisecond), "queued", testClientIP)
		if !errors.Is(err, context.Canceled) {
			t.Errorf("with the clock stopped, Allow = %+v, %v; expected context.Canceled", decision, err)
		}
		time.AfterFunc(5*time.Millisecond, func() { fixture.Clock.Advance(time.Millisecond) })
		assertResponse(t, sendRequest(lim.Handler(limittest.OKHandler)), 200, "")
	})
}

func TestMaxWait_RefusesImmediatelyIfDelayIsTooLong(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		limit        algorithms.Limit
		delaySeconds []int
	}{
		{algorithms.TokenBucket(1, 2*time.Second).Burst(2), []int{0, 0, 2, 4, 6, 8, 10}},
		{algorithms.FixedWindow(2, 4*time.Second), []int{0, 0, 4, 4, 8, 8}},
		{algorithms.SlidingLog(2, 4*time.Second), []int{0, 0, 4, 4, 8, 8}},
		{algorithms.SlidingWindow(2, 4*time.Second), []int{0, 0, 4, 4, 8, 8}},
	} {
		forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
			lim := newLimiter(t, backend, ratelimit.Policy{Name: "queued", MaxWait: 10 * time.Second, Limits: []algorithms.Limit{test.limit}})
			admitted := sendAsyncRequests(t, lim, len(test.delaySeconds))
			for _, refused := range sendAsyncRequests(t, lim, 2) {
				refused.assertResult(t, 429, 0)
				assertResponse(t, refused.response, 429, "12")
			}
			for i, request := range admitted {
				request.assertResult(t, 200, time.Duration(test.delaySeconds[i])*time.Second)
			}
		})
	}
}

func TestMaxWait_SmallCostQueuesBehindLargeCost(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		policy := newCostPolicy(algorithms.TokenBucket(10, time.Second))
		policy.MaxWait = 2 * refillInterval
		lim := newLimiter(t, backend, policy)
		sendCost := func(cost string) *asyncRequest { return sendAsyncRequest(t.Context(), lim, testClientIP, "Cost", cost) }
		first, large, overCapacity, small := sendCost("1"), sendCost("10"), sendCost("11"), sendCost("1")
		first.assertResult(t, 200, 0)
		large.assertResult(t, 200, refillInterval)
		small.assertResult(t, 200, 2*refillInterval)
		overCapacity.assertResult(t, 429, 0)
		assertResponse(t, overCapacity.response, 429, "")
	})
}

func TestMaxWait_CanceledWaiterIsNotCharged(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		quota := ratelimit.Policy{Name: "quota", Limits: []algorithms.Limit{algorithms.SlidingLog(10, time.Hour)}}
		lim := newLimiter(t, backend, newQueueingPolicy(time.Second), quota)
		shortCtx := cancelAfter(t, refillInterval/2)
		var requests []*asyncRequest
		for _, ctx := range []context.Context{t.Context(), shortCtx, t.Context(), shortCtx, t.Context()} {
			requests = append(requests, sendAsyncRequest(ctx, lim, testClientIP))
		}
		requests[1].assertResult(t, 503, refillInterval/2)
		requests[3].assertResult(t, 503, refillInterval/2)
		requests[2].assertResult(t, 200, refillInterval)
		requests[4].assertResult(t, 200, 2*refillInterval)
		assertRemaining(t, lim, "quota", 7)
	})
}

func TestMaxWait_WaitersDoNotPollBackend(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		lim := newLimiter(t, backend, ratelimit.Policy{Name: "slow", MaxWait: time.Hour, Limits: []algorithms.Limit{algorithms.TokenBucket(1, time.Minute)}})
		for i, request := range sendAsyncRequests(t, lim, 20) {
			request.assertResult(t, 200, time.Duration(i)*time.Minute)
		}
		if callCount := backend.GetStats().CallCount; callCount > 60 {
			t.Errorf("20 requests made %d calls in 19 minutes, expected at most 60", callCount)
		}
	})
}

func TestMaxWait_QueuesAreBoundedAndCloseRefusesWaiters(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		lim := newLimiter(t, nil, newQueueingPolicy(time.Hour))
		var completedCount, allowedCount atomic.Int64
		assertCompletedCount := func(expected int) {
			t.Helper()
			synctest.Wait()
			if actual := int(completedCount.Load()); actual != expected {
				t.Fatalf("%d requests completed, expected %d", actual, expected)
			}
		}
		// Each key admits one request, fills its queue, and refuses one request.
		const keyCount = engine.MaxWaiters / engine.MaxQueueLength
		for key := range keyCount {
			for range engine.MaxQueueLength + 2 {
				go func() {
					decision, _ := lim.Allow(t.Context(), "queued", strconv.Itoa(key))
					if decision.Allowed {
						allowedCount.Add(1)
					}
					completedCount.Add(1)
				}()
			}
			assertCompletedCount(2 * (key + 1))
		}
		sendAsyncRequests(t, lim, 2)[1].assertResult(t, 429, 0)

		lim.Close()
		assertCompletedCount(engine.MaxWaiters + 2*keyCount)
		if actual := allowedCount.Load(); actual != keyCount {
			t.Errorf("%d requests were allowed, expected %d", actual, keyCount)
		}
	})
}

func TestMaxWait_NoHeadOfLineBlockingAcrossPolicies(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		global := newQueueingPolicy(time.Minute)
		global.Key = ratelimit.Global
		perClient := ratelimit.Policy{Name: "client", MaxWait: time.Minute, Limits: []algorithms.Limit{algorithms.SlidingLog(1, 10*time.Second)}}
		lim := newLimiter(t, backend, global, perClient)
		var requests []*asyncRequest
		for _, clientIP := range []string{"10.0.0.1", "10.0.0.2", "10.0.0.1", "10.0.0.2", "10.0.0.3"} {
			requests = append(requests, sendAsyncRequest(t.Context(), lim, clientIP))
		}
		for i, delay := range []time.Duration{0, refillInterval, 10 * time.Second, 10*time.Second + refillInterval, 2 * refillInterval} {
			requests[i].assertResult(t, 200, delay)
		}
	})
}

func TestMaxWait_PolicyWithoutItRefusesImmediately(t *testing.T) {
	t.Parallel()
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		strict := ratelimit.Policy{Name: "strict", Limits: []algorithms.Limit{algorithms.SlidingLog(1, time.Second)}}
		lim := newLimiter(t, backend, newQueueingPolicy(time.Minute), strict)
		sendAsyncRequests(t, lim, 2)[1].assertResult(t, 429, 0)
	})
}

func TestMaxWait_NotExceededWhenAnotherInstanceConsumesQuota(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		backend, policy := limittest.NewFakeBackend(nil), newQueueingPolicy(5*refillInterval)
		first, second := newLimiter(t, backend, policy), newLimiter(t, backend, policy)
		servedCount := 0
		for _, request := range slices.Concat(sendAsyncRequests(t, first, 6), sendAsyncRequests(t, second, 5)) {
			<-request.done
			if request.delay > policy.MaxWait {
				t.Errorf("a request waited %v, expected at most %v", request.delay, policy.MaxWait)
			} else if request.response.Code == http.StatusOK {
				servedCount++
			}
		}
		if servedCount != 6 {
			t.Errorf("%d requests were served, expected 6", servedCount)
		}
	})
}

func TestMaxWait_OnOutageAppliesToWaiters(t *testing.T) {
	t.Parallel()
	for mode, expected := range map[ratelimit.OutageMode]struct {
		status int
		delay  time.Duration
	}{
		ratelimit.FallBack:  {200, 3 * refillInterval},
		ratelimit.AllowAll:  {200, refillInterval},
		ratelimit.RefuseAll: {503, refillInterval},
	} {
		synctest.Test(t, func(t *testing.T) {
			backend, policy := limittest.NewFakeBackend(nil), newQueueingPolicy(time.Second)
			policy.OnOutage = mode
			requests := sendAsyncRequests(t, newLimiter(t, backend, policy), 4)
			backend.SetFault(limittest.FaultRejected)
			requests[3].assertResult(t, expected.status, expected.delay)
		})
	}
}
