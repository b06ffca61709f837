package table

import (
	"math"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

func TestUpdateExpiry_FollowsResult(t *testing.T) {
	const now = 100 * second
	counter := backends.NewCounter("api", algorithms.SlidingLog(10, time.Minute))
	initial := Expiry{ExpiresAt: 170, ExhaustedUntil: 110}
	for name, testCase := range map[string]struct {
		action                 algorithms.Action
		used, resetAt, retryAt int64
		stateModified          bool
		expected               Expiry
	}{
		"partly used, rounded up":    {algorithms.Take, 3, 160*second + 1, now, true, Expiry{161, 0}},
		"exhausted":                  {algorithms.Take, 10, 160 * second, 120 * second, true, Expiry{160, 120}},
		"refused for its cost":       {algorithms.Take, 8, 160 * second, 120 * second, false, Expiry{170, 120}},
		"check of an excessive cost": {algorithms.Check, 8, 160 * second, 120 * second, false, initial},
		"overage":                    {algorithms.ForceTake, 50, 160 * second, algorithms.RetryNever, true, Expiry{160, 160}},
		"refused at a lowered limit": {algorithms.Take, 20, 300 * second, 200 * second, false, Expiry{300, 200}},
		"no usage":                   {algorithms.Check, 0, now, now, false, initial},
		"seconds overflow":           {algorithms.Take, 3, 1 << 60, now, true, Expiry{math.MaxUint32, 0}},
	} {
		op := backends.Op{Counter: counter, Action: testCase.action}
		op.Result = algorithms.Result{Used: testCase.used, Now: now, ResetAt: testCase.resetAt, RetryAt: testCase.retryAt}
		expiry := initial
		expiry.UpdateExpiry(&op, testCase.stateModified)
		if expiry != testCase.expected {
			t.Errorf("%s: %+v, expected %+v", name, expiry, testCase.expected)
		}
	}
}

func TestIsExpired_Boundary(t *testing.T) {
	if expiry := (Expiry{ExpiresAt: 5}); expiry.IsExpired(5*second-1) || !expiry.IsExpired(5*second) {
		t.Error("expected the entry to expire exactly at ExpiresAt")
	}
}
