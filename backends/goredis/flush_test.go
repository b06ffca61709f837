package goredis

import (
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/backends"
)

func TestDequeueIfReady_DependsOnConcurrencyAndRoundTripTime(t *testing.T) {
	const local, distant = 100 * time.Microsecond, 5 * time.Millisecond
	for name, test := range map[string]struct {
		estimatedOpCount, activeCount int
		roundTripTime                 time.Duration
		expectedOpCount               int
	}{
		"single caller":             {1, 0, local, 1},
		"two callers":               {2, 1, local, 1},
		"few callers, idle":         {8, 0, local, 8},
		"few callers, local server": {8, 1, local, minOverlappedOps},
		"few callers, distant":      {8, 1, distant, 4},
		"many callers":              {200, 1, local, 100},
		"more than a batch":         {2000, 1, local, maxBatchOps},
	} {
		q := newBatcher(&Backend{budget: newConnBudget(20, 0, 0)})
		q.estimatedOpCount, q.roundTripTime, q.active = test.estimatedOpCount, test.roundTripTime, make([]*batch, test.activeCount)
		q.isYielding = true // so that no goroutine sends the batch
		b := &batch{deadline: time.Now().Add(time.Hour)}
		q.queued = []*batch{b}
		for len(q.queued) > 0 && len(b.ops) <= maxBatchOps {
			b.ops = append(b.ops, backends.Op{})
			q.dequeueIfReady()
		}
		if len(b.ops) != test.expectedOpCount {
			t.Errorf("%s: the batch was sent with %d ops, expected %d", name, len(b.ops), test.expectedOpCount)
		}
	}
}
