package ratelimit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

var discoveryPolicy = newAPIPolicy(algorithms.SlidingWindow(100, time.Minute))

func (f *outageFixture) assertInstanceCount(instances []outageLimiter, policy string, expected int) {
	f.Helper()
	for i, lim := range instances {
		actual := lim.getInstanceCount(policy)
		if actual != expected {
			f.Fatalf("at %v instance %d counts %d instances, expected %d", time.Now().Format(time.TimeOnly), i, actual, expected)
		}
	}
}

// assertStableCount asserts the count twice a second for duration.
func (f *outageFixture) assertStableCount(instances []outageLimiter, expected int, duration time.Duration) {
	f.Helper()
	for range duration / (time.Second / 2) {
		f.assertInstanceCount(instances, "api", expected)
		synctest.Sleep(time.Second / 2)
	}
}

func TestDiscovery_FollowsScalingBothWays(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		var instances []outageLimiter
		for count := 1; count <= 6; count++ {
			instances = append(instances, f.startInstances(1, discoveryPolicy)...)
			f.assertStableCount(instances, count, 5*time.Second)
			time.Sleep(170 * time.Millisecond)
		}
		for count := 5; count >= 1; count-- {
			instances[count].Close()
			synctest.Sleep(time.Second)
			f.assertStableCount(instances[:count], count, 5*time.Second)
		}
	})
}

func TestDiscovery_DropsKilledInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		surviving := &outageFixture{T: t, backend: limittest.NewFakeBackend(store)}
		killed := &outageFixture{T: t, backend: limittest.NewFakeBackend(store)}
		killed.startInstances(2, discoveryPolicy)
		instances := surviving.startInstances(3, discoveryPolicy)
		surviving.assertInstanceCount(instances, "api", 5)
		killed.setFault(limittest.FaultUnreachable)
		synctest.Sleep(21 * time.Second)
		surviving.assertStableCount(instances, 3, 30*time.Second)
	})
}

func TestDiscovery_CountSurvivesOutageAndDataLoss(t *testing.T) {
	for _, duration := range []time.Duration{0, 3 * time.Second, 12 * time.Second, time.Minute} {
		for _, losesData := range []bool{false, true} {
			runOutageTest(t, func(f *outageFixture) {
				var instances []outageLimiter
				for range 4 {
					instances = append(instances, f.startInstances(1, discoveryPolicy)...)
					time.Sleep(230 * time.Millisecond)
				}
				f.setFault(limittest.FaultRejected)
				f.assertStableCount(instances, 4, duration)
				if losesData {
					f.backend.LoseData()
				}
				f.setFault(limittest.NoFault)
				f.assertStableCount(instances, 4, 25*time.Second)
			})
		}
	}
}

func TestDiscovery_CountsOnlyInstancesThatSharePolicy(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		login := ratelimit.Policy{Name: "login", Limits: discoveryPolicy.Limits}
		instances := f.startInstances(2, discoveryPolicy)
		otherService := f.startInstances(3, login)
		otherWindow := f.startInstances(1, newAPIPolicy(algorithms.SlidingWindow(100, time.Hour)))
		f.assertInstanceCount(instances, "api", 2)
		f.assertInstanceCount(otherService, "login", 3)
		f.assertInstanceCount(otherWindow, "api", 1)
	})
}

func TestDiscovery_CountSurvivesUpdateAndRollingDeployment(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		instances := f.startInstances(4, discoveryPolicy)
		updated := []ratelimit.Policy{newAPIPolicy(algorithms.SlidingWindow(200, time.Minute)), {Name: "added", Limits: discoveryPolicy.Limits}}
		requireNoError(f.T, instances[0].Update(updated))
		f.assertStableCount(instances, 4, 5*time.Second)
		instances = append(instances, f.startInstances(1, updated...)...)
		f.assertStableCount(instances, 5, 5*time.Second)

		f.setFault(limittest.FaultRejected)
		instances[0].assertAdmitted("a", 100, 200/5)
		d, err := instances[0].AllowN(f.Context(), "added", "a", 100/2)
		if err != nil || !d.Allowed || d.Remaining != 0 {
			f.Errorf("decision %+v and error %v, expected half of a policy that two instances have", d, err)
		}
	})
}

func TestDiscovery_ConfigInstancesOverridesCount(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		configured := []outageLimiter{f.newPolicyLimiter(7, discoveryPolicy)}
		f.assertInstanceCount(configured, "api", 7)
		f.assertInstanceCount(f.startInstances(1, discoveryPolicy), "api", 2)
		f.assertInstanceCount(configured, "api", 7)
	})
}

func TestHeartbeat_CallsOncePerSecondWhileInUse(t *testing.T) {
	runOutageTest(t, func(f *outageFixture) {
		lim := f.newPolicyLimiter(0, discoveryPolicy)
		countCalls := func(duration time.Duration) int {
			before := f.backend.GetStats().ControlCallCount
			synctest.Sleep(duration)
			return f.backend.GetStats().ControlCallCount - before
		}
		f.assertBetween("calls before the first decision", countCalls(time.Minute), 0, 0)
		for range 2 {
			lim.takeUnits("a", 1)
			f.assertBetween("calls in 100 s", countCalls(100*time.Second), 100, 112)
			time.Sleep(time.Hour)
			f.assertBetween("calls after an idle hour", countCalls(time.Minute), 0, 0)
		}
		lim.takeUnits("a", 1)
		lim.Close()
		f.assertBetween("calls after Close", countCalls(time.Minute), 0, 0)
	})
}
