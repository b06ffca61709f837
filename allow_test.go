package ratelimit_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/heaptest"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// assertAllowN calls AllowN for the key "k" under the policy "p".
func assertAllowN(t *testing.T, lim *ratelimit.Limiter, cost int, allowed bool, remaining int) ratelimit.Decision {
	t.Helper()
	decision, err := lim.AllowN(t.Context(), "p", "k", cost)
	if err != nil || decision.Allowed != allowed || decision.Remaining != remaining || decision.Degraded {
		t.Fatalf("AllowN(%d) = %+v, %v; expected Allowed %t and Remaining %d", cost, decision, err, allowed, remaining)
	}
	return decision
}

// A limiterFixture is a limiter with the single policy "p", on a manual clock.
type limiterFixture struct {
	*limittest.Fixture
	lim      *ratelimit.Limiter
	newLimit limitFactory
}

// forEachBackendAndAlgorithm runs test with a limit of count per window. The
// clock starts at the beginning of a fixed window.
func forEachBackendAndAlgorithm(t *testing.T, count int, window time.Duration, test func(t *testing.T, f limiterFixture)) {
	t.Helper()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		forEachAlgorithm(t, func(t *testing.T, newLimit limitFactory) {
			fixture.Clock.Set(time.UnixMicro(limittest.StartTime.UnixMicro() / window.Microseconds() * window.Microseconds()))
			backend, limit := fixture.NewBackend(), newLimit(count, window)
			skipIfUnsupported(t, backend, limit)
			test(t, limiterFixture{fixture, newFixtureLimiter(t, fixture, backend, newSinglePolicy(limit)...), newLimit})
		})
	})
}

func skipIfUnsupported(t *testing.T, backend backends.Backend, limit algorithms.Limit) {
	t.Helper()
	if validator, ok := backend.(backends.Validator); ok {
		if err := validator.Validate(limit); err != nil {
			t.Skip(err)
		}
	}
}

func TestAllow_RefusesAfterRemainingReachesZero(t *testing.T) {
	t.Parallel()
	for _, count := range []int{0, 1, 5, 7} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			forEachBackendAndAlgorithm(t, count, time.Minute, func(t *testing.T, f limiterFixture) {
				for i := 1; i <= 20; i++ {
					d := assertAllowN(t, f.lim, 1, i <= count, max(0, count-i))
					if d.Limit != count || d.Policy != "p" || (d.RetryAfter == 0) != d.Allowed || (d.RetryAfter < 0) != (count == 0) {
						t.Fatalf("request %d: %+v", i, d)
					}
				}
			})
		})
	}
}

func TestAllow_ExactAtHighRate(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 6000, time.Second, func(t *testing.T, f limiterFixture) {
		initialUsage := 0
		if strings.Contains(t.Name(), "redis") { // avoids thousands of round trips
			initialUsage = 5990
			assertAllowN(t, f.lim, initialUsage, true, 10)
		}
		for i := initialUsage + 1; i <= 6001; i++ {
			assertAllowN(t, f.lim, 1, i <= 6000, max(0, 6000-i))
		}
	})
}

func TestAllow_ExactAtWindowBoundary(t *testing.T) {
	t.Parallel()
	for count, window := range map[int]time.Duration{2: 250 * time.Millisecond, 1: 31 * 24 * time.Hour} {
		t.Run(window.String(), func(t *testing.T) {
			forEachBackendAndAlgorithm(t, count, window, func(t *testing.T, f limiterFixture) {
				decision := assertAllowN(t, f.lim, count, true, 0)
				if decision.ResetAfter != window {
					t.Errorf("ResetAfter = %v, expected %v", decision.ResetAfter, window)
				}
				f.Clock.Advance(window - time.Microsecond)
				decision, err := f.lim.AllowN(t.Context(), "p", "k", count)
				if err != nil || decision.Allowed || decision.RetryAfter != time.Microsecond {
					t.Errorf("1 µs before the boundary: AllowN = %+v, %v", decision, err)
				}
				f.Clock.Advance(time.Microsecond)
				assertAllowN(t, f.lim, count, true, 0)
			})
		})
	}
}

func TestAllow_IdleBucketRefillsOnlyAtItsRate(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil, newSinglePolicy(algorithms.TokenBucket(1, time.Minute).Burst(10))...)
		assertAllowN(t, lim, 10, true, 0)
		fixture.Clock.Advance(3 * time.Second)
		assertAllowN(t, lim, 1, false, 0)
		fixture.Clock.Advance(5 * time.Minute)
		assertAllowN(t, lim, 1, true, 4)
	})
}

func TestAllowN_ChargesOnlyAdmittedCost(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 10, time.Minute, func(t *testing.T, f limiterFixture) {
		assertAllowN(t, f.lim, 4, true, 6)
		decision := assertAllowN(t, f.lim, 50, false, 6)
		if decision.RetryAfter >= 0 {
			t.Errorf("RetryAfter = %v for a cost above the capacity, expected a negative value", decision.RetryAfter)
		}
		assertAllowN(t, f.lim, 0, true, 6)
		decision, err := f.lim.AllowN(t.Context(), "p", "k", -5)
		assertErrorContains(t, err, "-5")
		if decision.Allowed {
			t.Errorf("AllowN(-5) = %+v, expected a refusal", decision)
		}
		assertAllowN(t, f.lim, 6, true, 0)
	})
}

func TestAllowN_LargeCost(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 100_000, time.Minute, func(t *testing.T, f limiterFixture) {
		assertAllowN(t, f.lim, 9000, true, 91_000)
	})
}

func TestAllow_SlidingLogMemoryIsProportionalToUsage(t *testing.T) {
	initialHeap := heaptest.MeasureLiveHeap()
	lim := newLimiter(t, nil, newSinglePolicy(algorithms.SlidingLog(1_000_000, time.Hour))...)
	for i := range 10_000 {
		decision, err := lim.Allow(t.Context(), "p", strconv.Itoa(i))
		if err != nil || decision.Remaining != 999_999 {
			t.Fatalf("key %d: Allow = %+v, %v", i, decision, err)
		}
	}
	heapGrowth := heaptest.MeasureLiveHeap() - initialHeap
	if heapGrowth > 10_000_000 {
		t.Errorf("10,000 keys use %d bytes, expected at most 10 MB", heapGrowth)
	}
}

func TestAllow_RetriesDoNotDelayRecovery(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 3, 6*time.Second, func(t *testing.T, f limiterFixture) {
		for second := range 7 {
			decision, err := f.lim.Allow(t.Context(), "p", "k")
			expected := second < 3 || second == 6
			if strings.HasSuffix(t.Name(), "TokenBucket") { // refills one token every 2 s
				expected = second != 5
			}
			if err != nil || decision.Allowed != expected {
				t.Errorf("at %d s: Allow = %+v, %v; expected Allowed %t", second, decision, err, expected)
			}
			f.Clock.Advance(time.Second)
		}
	})
}

func TestAllow_ClockRegressionFreesNoQuota(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 5, 10*time.Second, func(t *testing.T, f limiterFixture) {
		assertAllowN(t, f.lim, 5, true, 0)
		f.Clock.Advance(-10 * time.Second)
		assertAllowN(t, f.lim, 1, false, 0)
		f.Clock.Advance(10 * time.Second)
		assertAllowN(t, f.lim, 1, false, 0)
	})
}

func TestAllow_PoliciesHaveSeparateCounters(t *testing.T) {
	t.Parallel()
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil,
			ratelimit.Policy{Name: "a", Limits: limittest.PerHour(1)}, ratelimit.Policy{Name: "a:b", Limits: limittest.PerHour(1)})
		for _, expected := range []bool{true, false} {
			for _, call := range []struct{ policy, key string }{{"a", "user:42"}, {"a:b", "user:42"}, {"a", "b:user:42"}} {
				decision, err := lim.Allow(t.Context(), call.policy, call.key)
				if err != nil || decision.Allowed != expected {
					t.Errorf("Allow(%q, %q) = %+v, %v; expected Allowed %t", call.policy, call.key, decision, err, expected)
				}
			}
		}
	})
}

func TestAllow_FindsPolicyAtAnyPolicyCount(t *testing.T) {
	t.Parallel()
	var policies []ratelimit.Policy
	for lastIndex := range 10 {
		policies = append(policies, ratelimit.Policy{Name: strconv.Itoa(lastIndex), Limits: limittest.PerHour(lastIndex)})
		lim := newLimiter(t, nil, policies...)
		for i := range lastIndex + 2 {
			decision, err := lim.Allow(t.Context(), strconv.Itoa(i), "k")
			if exists := i <= lastIndex; exists != (err == nil) || exists && decision.Limit != i {
				t.Errorf("policy %d of %d: Allow = %+v, %v", i, len(policies), decision, err)
			}
		}
	}
}

func TestLimiter_UnknownPolicyErrorNamesPolicy(t *testing.T) {
	t.Parallel()
	lim := newLimiter(t, nil, newSinglePolicy(limittest.PerHour(1)...)...)
	_, err := lim.Allow(t.Context(), "typo", "k")
	assertErrorContains(t, err, `"typo"`)
	_, err = lim.Peek(t.Context(), "typo", "k")
	assertErrorContains(t, err, `"typo"`)
	assertErrorContains(t, lim.Reset(t.Context(), "typo", "k"), `"typo"`)
}

func TestPeek_ConsumesNoQuota(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 2, time.Minute, func(t *testing.T, f limiterFixture) {
		assertAllowN(t, f.lim, 1, true, 1)
		for range 2 {
			decision, err := f.lim.Peek(t.Context(), "p", "k")
			if err != nil || !decision.Allowed || decision.Remaining != 1 || len(decision.Limits) != 1 {
				t.Fatalf("Peek = %+v, %v", decision, err)
			}
		}
		assertAllowN(t, f.lim, 1, true, 0)
	})
}

func TestReset_ClearsOnlyItsKey(t *testing.T) {
	t.Parallel()
	forEachBackendAndAlgorithm(t, 2, time.Minute, func(t *testing.T, f limiterFixture) {
		assertAllowN(t, f.lim, 1, true, 1)
		assertAllowN(t, f.lim, 1, true, 0)
		for _, key := range []string{"other", "k"} {
			assertAllowN(t, f.lim, 1, false, 0)
			requireNoError(t, f.lim.Reset(t.Context(), "p", key))
		}
		assertAllowN(t, f.lim, 1, true, 1)
	})
}
