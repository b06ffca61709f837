package ratelimit_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// testClientIP is the address, and therefore the key, of the default client.
const testClientIP = "192.0.2.1"

var discardLogger = slog.New(slog.DiscardHandler)

type limitFactory func(count int, window time.Duration) algorithms.Limit

// forEachAlgorithm runs test as one subtest per algorithm.
func forEachAlgorithm(t *testing.T, test func(t *testing.T, newLimit limitFactory)) {
	t.Helper()
	t.Run("FixedWindow", func(t *testing.T) { test(t, algorithms.FixedWindow) })
	t.Run("SlidingLog", func(t *testing.T) { test(t, algorithms.SlidingLog) })
	t.Run("SlidingWindow", func(t *testing.T) { test(t, algorithms.SlidingWindow) })
	t.Run("TokenBucket", func(t *testing.T) { test(t, algorithms.TokenBucket) })
}

// forEachBackendAndFallback runs test on every backend, and on one that is unavailable.
func forEachBackendAndFallback(t *testing.T, test func(t *testing.T, fixture *limittest.Fixture)) {
	t.Helper()
	limittest.ForEachBackend(t, test)
	t.Run("fallback", func(t *testing.T) {
		test(t, limittest.NewFixture(func(now func() time.Time) backends.Backend {
			return newUnavailableBackend(memory.New(memory.Clock(now)))
		}))
	})
}

// forEachStoreWithSynctest runs test in synctest on a memory backend, a remote
// backend and an unavailable backend.
func forEachStoreWithSynctest(t *testing.T, test func(t *testing.T, backend backends.Backend)) {
	t.Helper()
	for name, newBackend := range map[string]func() backends.Backend{
		"memory":   func() backends.Backend { return memory.New() },
		"remote":   func() backends.Backend { return limittest.NewFakeBackend(nil) },
		"fallback": func() backends.Backend { return newUnavailableBackend(nil) },
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newBackend()) }) })
	}
}

func newUnavailableBackend(store backends.Backend) *limittest.FakeBackend {
	backend := limittest.NewFakeBackend(store)
	backend.SetFault(limittest.FaultRejected)
	return backend
}

// restoreBackend clears the fault, and waits in synctest until limiters have
// detected the recovery and flushed their write-backs.
func restoreBackend(backend *limittest.FakeBackend) {
	backend.SetFault(limittest.NoFault)
	synctest.Sleep(2 * time.Second)
}

// newLimiter returns a limiter on the system clock. A nil backend is a memory backend.
func newLimiter(t *testing.T, backend backends.Backend, policies ...ratelimit.Policy) *ratelimit.Limiter {
	t.Helper()
	return limittest.NewLimiter(t, ratelimit.Config{Backend: backend, Policies: policies, Logger: discardLogger})
}

// newFixtureLimiter returns a limiter on the clock of fixture. A nil backend is
// a new backend of fixture.
func newFixtureLimiter(t *testing.T, fixture *limittest.Fixture, backend backends.Backend, policies ...ratelimit.Policy) *ratelimit.Limiter {
	t.Helper()
	return fixture.NewLimiter(t, ratelimit.Config{Backend: backend, Policies: policies, Logger: discardLogger})
}

// newSinglePolicy returns one policy, named "p" and keyed by client IP.
func newSinglePolicy(limits ...algorithms.Limit) []ratelimit.Policy {
	return []ratelimit.Policy{{Name: "p", Limits: limits}}
}

// newCostPolicy returns the policy "tokens", which reserves the value of the Cost header.
func newCostPolicy(limits ...algorithms.Limit) ratelimit.Policy {
	return ratelimit.Policy{Name: "tokens", Limits: limits, Cost: parseCostHeader}
}

func parseCostHeader(r *http.Request) int {
	cost, _ := strconv.Atoi(r.Header.Get("Cost"))
	return cost
}

func newStatusHandler(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func newCostHandler(t *testing.T, cost int) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		if err := ratelimit.SetCost(r.Context(), cost); err != nil {
			t.Error(err)
		}
	}
}

// sendRequest sends "GET /" from testClientIP.
func sendRequest(handler http.Handler, headerPairs ...string) *httptest.ResponseRecorder {
	return limittest.ServeRequest(handler, "GET /", testClientIP, headerPairs...)
}

// startBlockedRequest sends a request that must be admitted. Its handler blocks
// until finishRequest supplies the remainder of the handler, or the test ends.
func startBlockedRequest(t *testing.T, lim *ratelimit.Limiter, headerPairs ...string) (finishRequest func(remainder http.HandlerFunc)) {
	t.Helper()
	admitted, done, remainders := make(chan struct{}), make(chan struct{}), make(chan http.HandlerFunc, 1)
	go func() {
		defer close(done)
		sendRequest(lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			close(admitted)
			remainder, ok := <-remainders
			if ok {
				remainder(w, r)
			}
		})), headerPairs...)
	}()
	select {
	case <-admitted:
	case <-done:
		t.Fatal("the request was refused, expected it to be admitted")
	}
	t.Cleanup(func() {
		close(remainders)
		<-done
	})
	return func(remainder http.HandlerFunc) {
		remainders <- remainder
		<-done
	}
}

// sendConcurrentRequests distributes 20 concurrent requests over instances, and
// returns how many are admitted. Their handlers block until all are decided,
// and then respond with status.
func sendConcurrentRequests(status int, instances ...*ratelimit.Limiter) (admittedCount int) {
	const requestCount = 20
	admissions, release := make(chan bool, requestCount), make(chan struct{})
	var requests sync.WaitGroup
	for i := range requestCount {
		handler := instances[i%len(instances)].Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			admissions <- true
			<-release
			w.WriteHeader(status)
		}))
		requests.Go(func() {
			response := sendRequest(handler)
			if response.Code != status {
				admissions <- false
			}
		})
	}
	for range requestCount {
		isAdmitted := <-admissions
		if isAdmitted {
			admittedCount++
		}
	}
	close(release)
	requests.Wait()
	return admittedCount
}

// assertStatuses sends requests from testClientIP. Each step is a request line
// followed by the expected status, such as "GET /login 429".
func assertStatuses(t *testing.T, handler http.Handler, steps ...string) {
	t.Helper()
	for i, step := range steps {
		requestLine, expected, _ := strings.CutLast(step, " ")
		response := limittest.ServeRequest(handler, requestLine, testClientIP)
		if strconv.Itoa(response.Code) != expected {
			t.Errorf("request %d, %s: status %d, expected %s", i+1, requestLine, response.Code, expected)
		}
	}
}

func assertResponse(t *testing.T, response *httptest.ResponseRecorder, status int, retryAfter string) {
	t.Helper()
	if actual := response.Header().Get("Retry-After"); response.Code != status || actual != retryAfter {
		t.Errorf("status %d with Retry-After %q, expected %d with %q", response.Code, actual, status, retryAfter)
	}
}

// assertRemaining checks the remaining quota of testClientIP. Unlike Peek, it
// works during an outage.
func assertRemaining(t *testing.T, lim *ratelimit.Limiter, policy string, expected int) {
	t.Helper()
	assertKeyRemaining(t, lim, policy, testClientIP, expected)
}

func assertKeyRemaining(t *testing.T, lim *ratelimit.Limiter, policy, key string, expected int) {
	t.Helper()
	decision, err := lim.AllowN(t.Context(), policy, key, 0)
	if err != nil || decision.Remaining != expected {
		t.Errorf("policy %q: Remaining = %d (error %v), expected %d", policy, decision.Remaining, err, expected)
	}
}

func assertErrorContains(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("error = %v, expected one that contains %s", err, expected)
	}
}

func assertPanics(t *testing.T, call func()) {
	t.Helper()
	defer func() {
		panicValue := recover()
		if panicValue == nil {
			t.Error("the panic did not propagate to the caller")
		}
	}()
	call()
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
