//go:build chaos

package chaos

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/heaptest"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/table"
)

func convertToMillis(duration time.Duration) float64 { return duration.Seconds() * 1000 }

func (inst *instance) measureLatency(t testing.TB, key string) time.Duration {
	startTime := time.Now()
	inst.sendRequest(t, key)
	return time.Since(startTime)
}

// BenchmarkOutageLatency reports, with the default Timeout, the maximum request
// latency while Redis fails, and the median after the circuit breaker opens.
func BenchmarkOutageLatency(b *testing.B) {
	for _, f := range allFaults {
		b.Run(f.name, func(b *testing.B) {
			env := newTestEnvironment(b, f)
			inst := newInstance(b, env.rdb, ratelimit.Config{Timeout: defaultTimeout}, algorithms.SlidingWindow(highLimit, time.Hour))
			inst.waitForRedisDecision(b, monitorKey)

			var clients sync.WaitGroup
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			maxLatencies := make([]time.Duration, loadClientCount)
			for i := range maxLatencies {
				clients.Go(func() {
					for ctx.Err() == nil {
						maxLatencies[i] = max(maxLatencies[i], inst.measureLatency(b, formatClientIP(i)))
						time.Sleep(time.Millisecond)
					}
				})
			}
			clearFault := f.inject(env)
			defer clearFault()
			inst.waitForOutage(b)
			time.Sleep(500 * time.Millisecond)
			cancel()
			clients.Wait()

			latencies := make([]time.Duration, 20_000)
			for b.Loop() {
				for i := range latencies {
					latencies[i] = inst.measureLatency(b, monitorKey)
				}
			}
			slices.Sort(latencies)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(convertToMillis(slices.Max(maxLatencies)), "max-ms")
			b.ReportMetric(float64(latencies[len(latencies)/2]), "open-median-ns")
		})
	}
}

// BenchmarkKeyCardinality inserts more keys than a table can store, and reports
// the heap size and the maximum latency. It fails if the heap keeps growing or
// an exhausted key is evicted.
func BenchmarkKeyCardinality(b *testing.B) {
	for _, test := range []struct {
		name       string
		keyCount   int
		newBackend func() backends.Backend
	}{
		{"memory", 10_000_000, func() backends.Backend { return memory.New() }},
		{"local cache", 2_500_000, func() backends.Backend { return limittest.NewFakeBackend(memory.New(memory.MaxKeys(10_000))) }},
		{"local cache during outage", 2_500_000, func() backends.Backend {
			backend := limittest.NewFakeBackend(nil)
			backend.SetFault(limittest.FaultRejected)
			return backend
		}},
	} {
		b.Run(test.name, func(b *testing.B) {
			for b.Loop() {
				insertManyKeys(b, test.newBackend(), test.keyCount)
			}
		})
	}
}

func insertManyKeys(b *testing.B, backend backends.Backend, keyCount int) {
	const limitCount = 5
	inst := &instance{Limiter: limittest.NewLimiter(b, ratelimit.Config{
		Backend:  backend,
		Logger:   slog.New(slog.DiscardHandler),
		Policies: []ratelimit.Policy{{Name: policyName, Limits: limittest.PerHour(limitCount)}},
	})}
	inst.sendRequests(b, "exhausted", limitCount)

	// No initial size is subtracted: it can include the limiter of the previous case.
	measureHeapMB := func() float64 { return float64(heaptest.MeasureLiveHeap()) / 1e6 }
	var maxLatency time.Duration
	var fullHeapMB float64
	for i := range keyCount {
		key, startTime := strconv.Itoa(i), time.Now()
		decision := inst.sendRequest(b, key)
		maxLatency = max(maxLatency, time.Since(startTime))
		if !decision.Allowed {
			b.Fatalf("new key %s was refused", key)
		}
		if i == max(keyCount/4, table.DefaultMaxEntries*5/4) {
			fullHeapMB = measureHeapMB()
		}
	}
	finalHeapMB := measureHeapMB()
	if finalHeapMB > fullHeapMB*1.1 {
		b.Errorf("the heap grew from %.0f MB with a full table to %.0f MB, expected at most 10%% more", fullHeapMB, finalHeapMB)
	}
	if finalHeapMB > table.DefaultMaxBytes/1e6 {
		b.Errorf("the heap is %.0f MB, expected at most table.DefaultMaxBytes", finalHeapMB)
	}
	if fake, ok := backend.(*limittest.FakeBackend); ok {
		fake.SetFault(limittest.FaultRejected) // only the local cache can now refuse the key
	}
	decision := inst.sendRequest(b, "exhausted")
	if decision.Allowed {
		b.Error("the exhausted key was evicted")
	}
	b.ReportMetric(finalHeapMB, "heap-MB")
	b.ReportMetric(convertToMillis(maxLatency), "max-ms")
}
