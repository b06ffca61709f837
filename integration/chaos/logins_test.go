//go:build chaos

package chaos

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	maxGuessCount = 5
	lockoutPeriod = 30 * time.Minute
	validPassword = "valid"
)

func isLoginSuccess(status int) bool { return status == http.StatusOK }

func isLoginFailure(status int) bool { return !isLoginSuccess(status) }

// loginPolicies are those of the login recipe.
var loginPolicies = []ratelimit.Policy{{
	Name:    policyName,
	Routes:  []string{"POST /login"},
	Key:     ratelimit.KeyFunc(func(r *http.Request) string { return r.Header.Get("Account") }),
	Limits:  []algorithms.Limit{algorithms.SlidingLog(maxGuessCount, 15*time.Minute)},
	CountIf: isLoginFailure,
	ResetIf: isLoginSuccess,
	Lockout: lockoutPeriod,
}, {
	Name:    "login-ip",
	Routes:  []string{"POST /login"},
	Limits:  []algorithms.Limit{algorithms.SlidingLog(50, 15*time.Minute)},
	CountIf: isLoginFailure,
	Lockout: lockoutPeriod,
}}

func handleLogin(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Password") != validPassword {
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func (inst *instance) sendLogin(account, password string) (status int) {
	handler := inst.Handler(http.HandlerFunc(handleLogin))
	return limittest.ServeRequest(handler, "POST /login", clientKey, "Account", account, "Password", password).Code
}

// sendGuesses returns how many of attemptCount invalid passwords reached the handler.
func (inst *instance) sendGuesses(account string, attemptCount int) (guessCount int) {
	for range attemptCount {
		guessCount += countTrue(inst.sendLogin(account, "invalid") == http.StatusUnauthorized)
	}
	return guessCount
}

// waitForLockout distinguishes a lockout from an exhausted limit by its longer delay.
func (inst *instance) waitForLockout(t testing.TB, account string) {
	t.Helper()
	redistest.WaitUntil(t, "Redis has the lockout", func() bool {
		decision, err := inst.Peek(t.Context(), policyName, "key:"+account)
		return err == nil && decision.RetryAfter > lockoutPeriod-5*time.Minute
	})
}

func TestLockout_HoldsThroughPauseAndOutage(t *testing.T) {
	t.Parallel()
	for name, runDuringFault := range map[string]func(*testEnvironment, service, func()){
		"pause": (*testEnvironment).runDuringPause,
		"outage": func(env *testEnvironment, _ service, sendRequests func()) {
			defer suspendFault.inject(env)()
			sendRequests()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnvironment(t, suspendFault)
			instances := env.startService(10, loginPolicies...)
			origin, others := instances[0], instances[1:]
			redistest.WaitUntil(t, "5 guesses are made", newGuessCounter(origin, "ann"))
			origin.waitForLockout(t, "ann")
			time.Sleep(maxCacheAge) // so that origin cannot refuse from its cache

			runDuringFault(env, instances, func() {
				otherCount := instances.sumConcurrently(1, func(inst *instance) int {
					guessCount, maxCount := inst.sendGuesses("ann", 10), countTrue(inst != origin)
					if guessCount > maxCount {
						t.Errorf("%d guesses on instance %d, expected at most %d", guessCount, slices.Index(instances, inst), maxCount)
					}
					return guessCount
				})
				assertBetween(t, "guesses during the fault", otherCount, 0, len(others))
			})
			instances.waitUntilHealthy(t)
			assertCount(t, "guesses after recovery", instances.sumConcurrently(1, func(inst *instance) int { return inst.sendGuesses("ann", 1) }), 0)
		})
	}
}

// newGuessCounter returns a condition that sends a guess, and is true after
// maxGuessCount have reached the handler. A slow call can refuse one earlier.
func newGuessCounter(inst *instance, account string) func() bool {
	guessCount := 0
	return func() bool {
		guessCount += inst.sendGuesses(account, 1)
		return guessCount == maxGuessCount
	}
}

func TestPause_SuccessfulLoginsAreNotCounted(t *testing.T) {
	t.Parallel()
	const loginCount = 50
	env := newTestEnvironment(t, suspendFault)
	policy := newPolicy(algorithms.SlidingLog(100, time.Hour))
	policy.CountIf = isLoginFailure
	instances := env.startService(1, policy)
	instances[0].sendGuesses("ann", 1) // shows a refund that is applied twice
	env.runDuringPause(instances, func() {
		successCount := instances.sumConcurrently(loginCount, func(inst *instance) int { return countTrue(isLoginSuccess(inst.sendLogin("ann", validPassword))) })
		assertCount(t, "successful logins", successCount, loginCount)
	})
	instances.waitUntilHealthy(t)
	instances[0].assertUsageConverges(t, clientKey, 1)
}

func TestHighLatency_LoginWaitsOneTimeoutAndCommits(t *testing.T) {
	const latency = 80 * time.Millisecond
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	rdb := proxy.Client(t)
	inst, reader := newDefaultInstance(t, rdb, loginPolicies...), newDefaultInstance(t, server.Client(t), loginPolicies...)
	service{inst, reader}.waitUntilHealthy(t)
	openIdleConns(t, rdb, 5) // a handshake takes several round trips
	proxy.Set(redistest.Fault{Delay: latency})

	var durations []time.Duration
	measureLogin := func(account, password string) {
		startTime := time.Now()
		inst.sendLogin(account, password)
		durations = append(durations, time.Since(startTime).Round(time.Millisecond))
	}
	for _, password := range []string{"a", "b", validPassword} {
		measureLogin("bob", password)
	}
	reader.assertUsageConverges(t, "key:bob", 0)
	for range maxGuessCount {
		measureLogin("ann", "invalid")
	}
	reader.waitForLockout(t, "ann")

	t.Logf("durations: %v", durations)
	slices.Sort(durations)
	assertBetween(t, "median duration", durations[len(durations)/2], latency, defaultTimeout*5/4)
}
