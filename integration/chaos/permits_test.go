//go:build chaos

package chaos

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ratelimit/ratelimit"
)

// newPermitPolicy also has a limit, since Allow, which health checks use, takes no permit.
func newPermitPolicy(maxInFlight int) ratelimit.Policy {
	policy := newPolicy(newDailyLimit(highLimit))
	policy.MaxInFlight = maxInFlight
	return policy
}

// reservePermits makes attemptCount reservations, each on the next instance, and
// returns those that were admitted.
func (s service) reservePermits(t testing.TB, attemptCount int) (admitted []*ratelimit.Reservation) {
	t.Helper()
	for i := range attemptCount {
		reservation, err := s[i%len(s)].Reserve(t.Context(), ratelimit.Charge{Policy: policyName, Key: clientKey})
		requireNoError(t, err)
		if reservation.Decision().Allowed {
			admitted = append(admitted, reservation)
		}
	}
	return admitted
}

func commitAll(reservations []*ratelimit.Reservation) {
	for _, reservation := range reservations {
		reservation.Commit(http.StatusOK)
	}
}

func forEachPermitScenario(t *testing.T, maxInFlight int, test func(t *testing.T, instances service, startOutage func() (endOutage func()))) {
	t.Parallel()
	for _, f := range []fault{killFault, suspendFault} {
		for _, instanceCount := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s/%d instances", f.name, instanceCount), func(t *testing.T) {
				t.Parallel()
				env := newTestEnvironment(t, f)
				instances := env.startService(instanceCount, newPermitPolicy(maxInFlight))
				test(t, instances, func() func() {
					clearFault := f.inject(env)
					return func() {
						instances.waitForOutage(t)
						clearFault()
						instances.waitUntilHealthy(t)
					}
				})
			})
		}
	}
}

func TestMaxInFlight_PermitsFromOutageCountAfterRecovery(t *testing.T) {
	forEachPermitScenario(t, 10, func(t *testing.T, instances service, startOutage func() func()) {
		endOutage := startOutage()
		running := instances.reservePermits(t, 20)
		assertCount(t, "in flight in the outage", len(running), 10)
		endOutage()
		assertCount(t, "in flight after recovery", len(running)+len(instances.reservePermits(t, 20)), 10)
		commitAll(running)
		assertCount(t, "permits after those requests end", len(instances.reservePermits(t, 20)), 10)
	})
}

func TestMaxInFlight_PermitsReleasedInOutageAreFreeAfterRecovery(t *testing.T) {
	forEachPermitScenario(t, 200, func(t *testing.T, instances service, startOutage func() func()) {
		running := instances.reservePermits(t, 200)
		assertCount(t, "in flight before the outage", len(running), 200)
		endOutage := startOutage()
		commitAll(running)
		endOutage()
		assertCount(t, "permits after recovery", len(instances.reservePermits(t, 220)), 200)
	})
}
