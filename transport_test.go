package ratelimit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// A handlerTransport sends requests to a handler in this process.
type handlerTransport http.HandlerFunc

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h(w, r)
	return w.Result(), nil
}

func callPartner(ctx context.Context, lim *ratelimit.Limiter, partner http.HandlerFunc) (status int, _ error) {
	request := httptest.NewRequestWithContext(ctx, http.MethodGet, "https://partner.example/", nil)
	request.RequestURI = ""
	response, err := (&http.Client{Transport: lim.Transport("p", handlerTransport(partner))}).Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func assertRefusedCall(t *testing.T, lim *ratelimit.Limiter, expected time.Duration) {
	t.Helper()
	_, err := callPartner(t.Context(), lim, func(http.ResponseWriter, *http.Request) { t.Error("the refused request was sent") })
	if refused, ok := errors.AsType[*ratelimit.RefusedError](err); !ok || refused.RetryAfter != expected || refused.Policy != "p" {
		t.Errorf("error = %v, expected a RefusedError with RetryAfter %v", err, expected)
	}
}

func TestTransport_WaitsWithinMaxWaitAndContext(t *testing.T) {
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		policy := newWaitingPolicy(algorithms.TokenBucket(1, 40*time.Second))
		lim, start := newLimiter(t, backend, policy), time.Now()
		for range 2 {
			_, err := callPartner(t.Context(), lim, limittest.OKHandler)
			requireNoError(t, err)
		}
		if elapsed := time.Since(start); elapsed != 40*time.Second {
			t.Errorf("two calls took %v, expected 40s", elapsed)
		}

		ctx, cancel := context.WithCancel(t.Context())
		var waiter sync.WaitGroup
		waiter.Go(func() {
			if _, err := callPartner(ctx, lim, limittest.OKHandler); !errors.Is(err, context.Canceled) {
				t.Errorf("the canceled call returned %v", err)
			}
		})
		synctest.Wait()
		assertRefusedCall(t, lim, 80*time.Second)
		cancel()
		waiter.Wait()
	})
}

func TestTransport_RetryAfterPausesEveryInstance(t *testing.T) {
	serverTime := time.Date(2001, time.February, 3, 4, 5, 6, 0, time.UTC)
	for _, test := range []struct {
		status     int
		retryAfter string
		expected   time.Duration
	}{
		{429, "30", 30 * time.Second},
		{503, serverTime.Add(2 * time.Minute).Format(http.TimeFormat), 2 * time.Minute},
		{429, "99999999999999999999", 24 * time.Hour},
		{429, "soon", 0}, {429, "-5", 0}, {429, "", 0}, {200, "30", 0},
	} {
		limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
			backend, policy := fixture.NewBackend(), newSinglePolicy(limittest.PerHour(100)...)[0]
			first, second := newFixtureLimiter(t, fixture, backend, policy), newFixtureLimiter(t, fixture, backend, policy)
			status, err := callPartner(t.Context(), first, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Date", serverTime.Format(http.TimeFormat))
				w.Header().Set("Retry-After", test.retryAfter)
				w.WriteHeader(test.status)
			})
			if status != test.status || err != nil {
				t.Fatalf("the call returned %d, %v; expected the partner's %d", status, err, test.status)
			}
			if test.expected > 0 {
				assertRefusedCall(t, first, test.expected)
				assertRefusedCall(t, second, test.expected)
				fixture.Clock.Advance(test.expected)
			}
			_, err = callPartner(t.Context(), second, limittest.OKHandler)
			requireNoError(t, err)
		})
	}
}

func TestTransport_WaitsOutPauseAlsoInOutage(t *testing.T) {
	forEachStoreWithSynctest(t, func(t *testing.T, backend backends.Backend) {
		lim, start := newLimiter(t, backend, newWaitingPolicy(algorithms.SlidingWindow(100, time.Hour))), time.Now()
		for _, partner := range []http.HandlerFunc{
			func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Retry-After", "7")
				w.WriteHeader(http.StatusTooManyRequests)
			},
			limittest.OKHandler,
		} {
			_, err := callPartner(t.Context(), lim, partner)
			requireNoError(t, err)
		}
		if elapsed := time.Since(start); elapsed != 7*time.Second {
			t.Errorf("the second call was sent after %v, expected 7s", elapsed)
		}
	})
}

func TestTransport_HoldsPermitUntilBodyIsClosed(t *testing.T) {
	lim := newLimiter(t, nil, ratelimit.Policy{Name: "p", MaxInFlight: 1})
	client := &http.Client{Transport: lim.Transport("p", handlerTransport(limittest.OKHandler))}
	response, err := client.Get("https://partner.example/")
	requireNoError(t, err)
	assertRefusedCall(t, lim, time.Second)
	requireNoError(t, response.Body.Close())
	_, err = callPartner(t.Context(), lim, limittest.OKHandler)
	requireNoError(t, err)
}

type closeRecorder struct {
	io.Reader
	isClosed bool
}

func (r *closeRecorder) Close() error {
	r.isClosed = true
	return nil
}

func TestTransport_UnknownPolicyIsErrorAndClosesBody(t *testing.T) {
	lim := newLimiter(t, nil, newSinglePolicy(limittest.PerHour(1)...)...)
	for _, name := range []string{"typo", ""} {
		body := &closeRecorder{Reader: strings.NewReader("payload")}
		_, err := (&http.Client{Transport: lim.Transport(name, handlerTransport(limittest.OKHandler))}).Post("https://partner.example/", "text/plain", body) //nolint:bodyclose // there is no response
		assertErrorContains(t, err, `no policy is named "`+name+`"`)
		if !body.isClosed {
			t.Error("the request body was not closed")
		}
	}
}
