// The race detector makes this test ten times as slow.

//go:build !race

package remote

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/heaptest"
)

func TestNoRace_WriteBackKeepsEveryKeyOfLargeOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keyCount = 400_000
		client, backend := newTestClient(t)
		counter := backends.NewCounter("api:sw1h", algorithms.SlidingWindow(10, time.Hour))
		backend.isDown.Store(true)
		heapBefore := heaptest.MeasureLiveHeap()
		for i := range keyCount {
			applyWithFallback(client, newTestOp(counter, i, algorithms.Take))
		}
		synctest.Sleep(time.Second)
		if heapBytes, counted := heaptest.MeasureLiveHeap()-heapBefore, client.cache.GetByteCount(); heapBytes > counted*11/10 {
			t.Errorf("the heap grew by %d bytes, but only %d count towards the cache's limit", heapBytes, counted)
		}

		backend.isDown.Store(false)
		synctest.Sleep(time.Second)
		const controlKeyCount = 2 // of the probe and the epoch
		if stored := backend.Len() - controlKeyCount; stored != keyCount {
			t.Errorf("%d keys were written back, expected %d", stored, keyCount)
		}
	})
}
