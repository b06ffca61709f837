package ratelimit_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/heaptest"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func parseLimit(t *testing.T, text string) algorithms.Limit {
	t.Helper()
	limit, err := algorithms.Parse(text)
	requireNoError(t, err)
	return limit
}

func TestCalendarWindow_HeadersGiveBoundary(t *testing.T) {
	// The first time of each list is the first request's, and the rest are the
	// boundaries that follow it.
	scenarios := map[string][]string{
		"1/month anchor 2026-01-31":          {"2032-01-31T00:00:00Z", "2032-02-29T00:00:00Z", "2032-03-31T00:00:00Z"},
		"1/day calendar in America/New_York": {"2030-03-10T00:00:00-05:00", "2030-03-11T00:00:00-04:00"},
		"1/day calendar in Europe/Berlin":    {"2030-10-27T00:00:00+02:00", "2030-10-28T00:00:00+01:00"},
		"1/day calendar in America/Santiago": {"2030-09-07T12:00:00-04:00", "2030-09-08T01:00:00-03:00", "2030-09-09T00:00:00-03:00"},
		"1/year":                             {"2032-01-01T00:00:00Z", "2033-01-01T00:00:00Z"},
	}
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		for limitText, timeTexts := range scenarios {
			times := make([]time.Time, len(timeTexts))
			for i, text := range timeTexts {
				requireNoError(t, times[i].UnmarshalText([]byte(text)))
			}
			fixture.Clock.Set(times[0])
			handler := newFixtureLimiter(t, fixture, nil, newSinglePolicy(parseLimit(t, limitText))...).Handler(limittest.OKHandler)
			for i, boundary := range times[1:] {
				admitted := sendRequest(handler)
				assertResponse(t, admitted, http.StatusOK, "")
				if actual, expected := admitted.Header().Get("X-RateLimit-Reset"), strconv.FormatInt(boundary.Unix(), 10); actual != expected {
					t.Errorf("%s: X-RateLimit-Reset is %s, expected %s (%v)", limitText, actual, expected, boundary)
				}
				assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, strconv.FormatInt(boundary.Unix()-times[i].Unix(), 10))
				fixture.Clock.Set(boundary.Add(-time.Microsecond))
				assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, "1")
				fixture.Clock.Set(boundary)
			}
		}
	})
}

func TestCalendarWindow_BackendClockDecides(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		boundary := limittest.StartTime.AddDate(0, 1, 0)
		backend := fixture.NewBackend()
		var handlers []http.Handler
		for _, skew := range []time.Duration{5 * time.Second, -5 * time.Second} {
			handlers = append(handlers, limittest.NewLimiter(t, ratelimit.Config{
				Backend:  backend,
				Policies: newSinglePolicy(algorithms.CalendarWindow(2, algorithms.Month)),
				Clock:    func() time.Time { return fixture.Clock.Now().Add(skew) },
			}).Handler(limittest.OKHandler))
		}
		for _, step := range []struct {
			now        time.Time
			retryAfter string
		}{{boundary.Add(-time.Second), "1"}, {boundary, strconv.Itoa(28 * 86400)}} {
			fixture.Clock.Set(step.now)
			for _, handler := range handlers {
				assertResponse(t, sendRequest(handler), http.StatusOK, "")
			}
			for _, handler := range handlers {
				assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, step.retryAfter)
			}
		}
	})
}

func TestCalendarWindow_ChangedZoneOrAnchorGrantsNoQuota(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		fixture.Clock.Set(time.Date(2030, time.January, 31, 20, 0, 0, 0, time.UTC))
		limits := []algorithms.Limit{parseLimit(t, "1/month")}
		policy := ratelimit.Policy{Name: "p", Limits: limits, LimitsFor: func(context.Context, string) []algorithms.Limit { return limits }}
		handler := newFixtureLimiter(t, fixture, nil, policy).Handler(limittest.OKHandler)
		assertResponse(t, sendRequest(handler), http.StatusOK, "")
		fixture.Clock.Advance(time.Hour)
		for _, text := range []string{"1/month in Asia/Tokyo", "1/month anchor 2030-01-31T20:30"} {
			limits = []algorithms.Limit{parseLimit(t, text)}
			assertResponse(t, sendRequest(handler), http.StatusTooManyRequests, strconv.Itoa(3*3600))
		}
	})
}

func TestCalendarWindow_RefundAfterBoundaryFreesNothing(t *testing.T) {
	forEachBackendAndFallback(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newCostPolicy(algorithms.CalendarWindow(10, algorithms.Month)))
		sendRequest(lim.Handler(newCostHandler(t, 1)), "Cost", "5")
		assertRemaining(t, lim, "tokens", 9)

		fixture.Clock.Set(limittest.StartTime.AddDate(0, 1, 0).Add(-time.Second))
		finishRequest := startBlockedRequest(t, lim, "Cost", "5")
		fixture.Clock.Advance(time.Second)
		sendRequest(lim.Handler(limittest.OKHandler), "Cost", "3")
		finishRequest(newCostHandler(t, 0))
		assertRemaining(t, lim, "tokens", 7)
	})
}

func TestCalendarWindow_OutageUsageIsWrittenBackToItsPeriod(t *testing.T) {
	for outageLength, expectedRemaining := range map[time.Duration]int{time.Second: 7, 2 * time.Minute: 10} {
		synctest.Test(t, func(t *testing.T) {
			policies := newSinglePolicy(algorithms.CalendarWindow(10, algorithms.Month).Anchor(time.Now().Add(time.Minute)))
			backend := newUnavailableBackend(nil)
			assertStatuses(t, newLimiter(t, backend, policies...).Handler(limittest.OKHandler), "GET / 200", "GET / 200", "GET / 200")
			synctest.Sleep(outageLength)
			restoreBackend(backend)
			assertRemaining(t, newLimiter(t, backend, policies...), "p", expectedRemaining)
		})
	}
}

func TestCalendarWindow_ManyAnchorsUseBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	const anchorCount, maxHeapGrowth = 100_000, 8 << 20
	fixture := limittest.NewFixture(nil)
	backend := memory.New(memory.Clock(fixture.Clock.Now), memory.MaxKeys(1000))
	getAnchor := func(index int) time.Time { return limittest.StartTime.Add(time.Duration(index+1) * time.Second) }
	monthly := algorithms.CalendarWindow(5, algorithms.Month)
	lim := newFixtureLimiter(t, fixture, backend, ratelimit.Policy{
		Name: "p", Limits: []algorithms.Limit{monthly}, Manual: true,
		LimitsFor: func(_ context.Context, key string) []algorithms.Limit {
			index, _ := strconv.Atoi(key)
			return []algorithms.Limit{monthly.Anchor(getAnchor(index).AddDate(-1, 0, 0))}
		},
	})
	initialHeap := heaptest.MeasureLiveHeap()
	for index := range anchorCount {
		decision, err := lim.Allow(t.Context(), "p", strconv.Itoa(index))
		if err != nil || decision.Remaining != 4 || decision.ResetAfter != getAnchor(index).Sub(limittest.StartTime) {
			t.Fatalf("key %d: got %+v and %v, expected 4 remaining until %v", index, decision, err, getAnchor(index))
		}
	}
	if growth := heaptest.MeasureLiveHeap() - initialHeap; growth > maxHeapGrowth {
		t.Errorf("the heap grew by %d bytes, expected at most %d", growth, maxHeapGrowth)
	}
}
