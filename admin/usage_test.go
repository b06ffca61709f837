package admin

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestAPI_ActsOnMaskedKeyOfAnyLength(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for _, key := range []string{"secret", "secret\xff", strings.Repeat("secret", 17_000)} {
			i := newInstance(t, fixture.NewBackend())
			i.sendTraffic(key, 5)
			listed := i.fetchPolicy("p").MostRefusedKeys[0]
			assertEqual(t, "listed key", listed, keyCount{keyName{listed.ID, "header:••••"}, 3, 1})
			request := keyRequest{Policy: "p", ID: listed.ID, Units: 1, Duration: "2h"}
			usage := i.postKey("usage", request)
			assertEqual(t, "state", usage.State, "refused")
			assertEqual(t, "usage", usage.Limits[0], limitUsage{"2/h", 2, 0, 3600})

			i.postKey("refund", request)
			assertEqual(t, "remaining after a refund", i.postKey("usage", request).Limits[0].Remaining, 1)
			i.postKey("block", request)
			assertEqual(t, "state", i.postKey("usage", request).State, "blocked")
			assertEqual(t, "block", i.fetchPolicy("p").Blocks[0].keyName, listed.keyName)
			assertEqual(t, "status while blocked", i.sendTraffic(key, 1), http.StatusTooManyRequests)
			i.postKey("reset", request)
			assertEqual(t, "status after a reset", i.sendTraffic(key, 2), http.StatusOK)

			assertEqual(t, "logged changes", len(i.log.FindLines("policy=p fingerprint="+listed.ID[:8]+" peer=192.0.2.1")), 3)
			assertEqual(t, "log lines with the key", len(i.log.FindLines("secret")), 0)
		}
	})
}

func TestAPI_ActsOnKeyThatInstanceHasNotSeen(t *testing.T) {
	backend := limittest.NewFakeBackend(nil)
	first, second := newInstance(t, backend), newInstance(t, backend)
	first.sendTraffic("a", 1)
	name := first.postKey("block", keyRequest{Policy: "p", Key: "header:a", Duration: "1d"}).keyName

	// A load balancer can send the action to any instance.
	assertEqual(t, "remaining", second.postKey("usage", keyRequest{Policy: "p", ID: name.ID}).Limits[0].Remaining, 1)

	block := second.fetchPolicy("p").Blocks[0]
	assertEqual(t, "block", block.keyName, keyName{ID: name.ID[:partialIDLength]})
	usage := second.postKey("usage", keyRequest{Policy: "p", ID: block.ID})
	if usage.State != "blocked" || usage.IsUsageKnown || len(usage.Limits) > 0 {
		t.Errorf("usage = %+v, expected a block with unknown usage", usage)
	}
	third := newInstance(t, backend)
	third.sendTraffic("a", 1)
	assertEqual(t, "block after a request of its key", third.fetchPolicy("p").Blocks[0].keyName, name)

	second.postKey("reset", keyRequest{Policy: "p", ID: block.ID})
	assertEqual(t, "block count", first.fetchStatus().BlockCount, 0)
}

func TestAPI_ShowsPlanAndPermits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInstance(t, nil, ratelimit.Policy{
			Name: "p", Key: ratelimit.ByHeader("X-Key"), Limits: limittest.PerHour(2), MaxInFlight: 4,
			LimitsFor: func(context.Context, string) []algorithms.Limit { return limittest.PerHour(50) },
		})
		i.sendTraffic("a", 2)
		i.sendTraffic(strings.Repeat("a", 5000), 1)
		time.Sleep(time.Minute)
		keys := i.fetchPolicy("p").BusiestKeys
		usage := i.postKey("usage", keyRequest{Policy: "p", ID: keys[0].ID})
		assertEqual(t, "limits", [2]limitUsage(usage.Limits), [2]limitUsage{{"50/h", 50, 48, 3540}, {"4 in flight", 4, 4, 0}})
		assertEqual(t, "IsPlanKnown", usage.IsPlanKnown, true)
		assertEqual(t, "IsPlanKnown of a truncated key", i.postKey("usage", keyRequest{Policy: "p", ID: keys[1].ID}).IsPlanKnown, false)
	})
}

func TestAPI_ReportsOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := limittest.NewFakeBackend(nil)
		i := newInstance(t, backend)
		backend.SetFault(limittest.FaultRejected)
		assertEqual(t, "health without traffic", i.fetchStatus().Backend.IsHealthy, false)
		assertEqual(t, "status of a block", serveRequest(i.admin, "POST /api/block", blockBody).Code, http.StatusServiceUnavailable)
		assertEqual(t, "logged failures", len(i.log.FindLines("admin change failed")), 1)

		backend.SetFault(limittest.FaultWritesRejected)
		i.sendTraffic("a", 1)
		synctest.Sleep(time.Second)
		if status := i.fetchStatus().Backend; status.IsHealthy || !strings.Contains(status.Errors[0], limittest.ErrInjected.Error()) {
			t.Errorf("backend = %+v, expected the cause of the outage", status)
		}
		backend.SetFault(limittest.NoFault)
		synctest.Sleep(2 * time.Second)
		assertEqual(t, "health after recovery", i.fetchStatus().Backend.IsHealthy, true)
	})
}
