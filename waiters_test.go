package ratelimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func newWaitingPolicy(limit algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: "p", MaxWait: time.Minute, Limits: []algorithms.Limit{limit}}
}

func TestUpdate_WaitersFollowNewPolicyInOrder(t *testing.T) {
	oneASecond := algorithms.TokenBucket(1, time.Second)
	for name, test := range map[string]struct {
		updated       ratelimit.Policy
		admittedCount int
		maxDuration   time.Duration
	}{
		"lowered to 0":   {newWaitingPolicy(algorithms.TokenBucket(0, time.Second)), 1, 0},
		"raised":         {newWaitingPolicy(algorithms.TokenBucket(1000, time.Second)), 50, 0},
		"unchanged":      {newWaitingPolicy(oneASecond), 50, 49 * time.Second},
		"without a wait": {ratelimit.Policy{Name: "p", Limits: []algorithms.Limit{oneASecond}}, 1, 0},
		"shorter wait":   {ratelimit.Policy{Name: "p", MaxWait: 10 * time.Second, Limits: []algorithms.Limit{oneASecond}}, 11, 10 * time.Second},
		"replaced":       {ratelimit.Policy{Name: "other", Limits: limittest.PerHour(4)}, 5, 0},
	} {
		t.Run(name, func(t *testing.T) {
			forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
				lim := newLimiter(t, backend, newWaitingPolicy(oneASecond))
				handler, start := lim.Handler(limittest.OKHandler), time.Now()
				delays := slices.Repeat([]time.Duration{-1}, 50)
				var requests sync.WaitGroup
				for i := range delays {
					requests.Go(func() {
						if sendRequest(handler).Code == http.StatusOK {
							delays[i] = time.Since(start)
						}
					})
					synctest.Wait()
				}
				requireNoError(t, lim.Update([]ratelimit.Policy{test.updated}))
				requests.Wait()
				delays = slices.DeleteFunc(delays, func(delay time.Duration) bool { return delay < 0 })
				if len(delays) != test.admittedCount || !slices.IsSorted(delays) || time.Since(start) > test.maxDuration {
					t.Errorf("admitted after %v and done after %v, expected %d in order within %v", delays, time.Since(start), test.admittedCount, test.maxDuration)
				}
			})
		})
	}
}

func TestMaxWait_DelayBeyondDeadlineIsRefusedImmediately(t *testing.T) {
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		lim := newLimiter(t, backend, newWaitingPolicy(algorithms.TokenBucket(1, 20*time.Second)))
		assertReserve(t, lim, true, newCharge("p", 0))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		decision, err := lim.Allow(ctx, "p", testClientIP)
		if err != nil || decision.RetryAfter != 20*time.Second || time.Since(start) != 0 {
			t.Errorf("Allow = %+v, %v after %v; expected an immediate refusal for 20s", decision, err, time.Since(start))
		}
	})
}

func TestShutdown_RefusesWaitersAndDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := newLimiter(t, nil, newWaitingPolicy(algorithms.TokenBucket(1, 10*time.Second)))
		server := httptest.NewTestServer(t, lim.Handler(limittest.OKHandler))
		client, statuses := server.Client(), make(chan int, 4)
		for range cap(statuses) {
			go func() {
				response, err := client.Get("http://example.com/")
				if err != nil {
					t.Error(err)
					return
				}
				response.Body.Close()
				statuses <- response.StatusCode
			}()
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		requireNoError(t, server.Config.Shutdown(ctx))
		if actual := []int{<-statuses, <-statuses, <-statuses, <-statuses}; !slices.Equal(actual, []int{200, 429, 429, 429}) {
			t.Errorf("statuses = %v, expected one admission and three refusals", actual)
		}
	})
}

func TestClose_ReleasesPermitsOnce(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		backend, policy := fixture.NewBackend(), ratelimit.Policy{Name: "jobs", MaxInFlight: 1}
		closing, running := newFixtureLimiter(t, fixture, backend, policy), newFixtureLimiter(t, fixture, backend, policy)
		finishRequest := startBlockedRequest(t, closing)
		requireNoError(t, closing.Close())
		startBlockedRequest(t, running)
		finishRequest(limittest.OKHandler)
		assertStatuses(t, running.Handler(limittest.OKHandler), "GET / 429")
	})
}
