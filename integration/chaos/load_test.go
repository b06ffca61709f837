//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const loadClientCount = 32

func formatClientIP(clientIndex int) string { return fmt.Sprintf("192.0.2.%d", clientIndex) }

// A loadGenerator runs clients with distinct addresses. Each sends requests
// sequentially and expects status 200.
type loadGenerator struct {
	instance           *instance
	requestCounts      [loadClientCount]int
	peakGoroutineCount atomic.Int64
	cancel             context.CancelFunc
	clients            sync.WaitGroup
}

// startLoad returns when inst has served 500 requests.
func (inst *instance) startLoad(t testing.TB) *loadGenerator {
	ctx, cancel := context.WithCancel(t.Context())
	load := &loadGenerator{instance: inst, cancel: cancel}
	t.Cleanup(load.stopClients)
	var servedCount atomic.Int32
	for clientIndex := range loadClientCount {
		request := limittest.NewRequest("GET /", formatClientIP(clientIndex))
		load.clients.Go(func() {
			for ctx.Err() == nil {
				response := httptest.NewRecorder()
				inst.handler.ServeHTTP(response, request)
				if response.Code != http.StatusOK {
					t.Errorf("status %d with body %s, expected 200", response.Code, response.Body)
					return
				}
				load.requestCounts[clientIndex]++
				servedCount.Add(1)
				if goroutineCount := int64(runtime.NumGoroutine()); goroutineCount > load.peakGoroutineCount.Load() {
					load.peakGoroutineCount.Store(goroutineCount)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	redistest.WaitUntil(t, "500 requests are served", func() bool { return servedCount.Load() >= 500 })
	return load
}

func (load *loadGenerator) stopClients() {
	load.cancel()
	load.clients.Wait()
}

// assertChargedOnce stops the clients. The usage of a client in Redis must not
// exceed its request count, and may be lower by maxLostCount per outage.
func (load *loadGenerator) assertChargedOnce(t testing.TB, maxLostCount int) {
	t.Helper()
	load.stopClients()
	totalCount, lostCount := 0, 0
	for clientIndex, requestCount := range load.requestCounts {
		usage := load.instance.fetchUsage(t, formatClientIP(clientIndex))
		minUsage := requestCount - maxLostCount*int(load.instance.outageCount.Load())
		if usage > requestCount || usage < minUsage {
			t.Errorf("client %d: usage %d in Redis, expected %d to %d", clientIndex, usage, minUsage, requestCount)
		}
		totalCount += requestCount
		lostCount += requestCount - usage
	}
	t.Logf("%d requests, %d missing from Redis, %d outages", totalCount, lostCount, load.instance.outageCount.Load())
}
