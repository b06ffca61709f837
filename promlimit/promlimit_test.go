package promlimit

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func scrapeMetrics(t *testing.T, c *Collector) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest("GET", "/", nil))
	if response.Code != http.StatusOK {
		t.Fatal(response.Body)
	}
	return response.Body.String()
}

func assertMetricLines(t *testing.T, c *Collector, lines ...string) {
	t.Helper()
	exposed := scrapeMetrics(t, c)
	for _, line := range lines {
		if !strings.Contains(exposed, "\n"+line+"\n") {
			t.Fatalf("expected the line %s in:\n%s", line, exposed)
		}
	}
}

// newLimiter returns a limiter with one policy, "api", of 2 requests an hour.
func newLimiter(t *testing.T, config ratelimit.Config, key ratelimit.Key) *ratelimit.Limiter {
	t.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	config.Policies = []ratelimit.Policy{{Name: "api", Key: key, Limits: []algorithms.Limit{algorithms.SlidingWindow(2, time.Hour)}}}
	lim, err := ratelimit.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lim.Close() })
	return lim
}

func TestCollector_CountsRequestsWithoutKeysOrPaths(t *testing.T) {
	c := New()
	handler := newLimiter(t, ratelimit.Config{Observer: c}, ratelimit.ByPath).Handler(http.NotFoundHandler())
	for _, path := range []string{"/secret", "/secret", "/secret", "/secret/too"} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", path, nil))
	}
	assertMetricLines(t, c,
		`ratelimit_decisions_total{outcome="allowed",policy="api",source="backend"} 3`,
		`ratelimit_decisions_total{outcome="refused",policy="api",source="backend"} 1`,
		`ratelimit_decisions_total{outcome="unavailable",policy="api",source="fallback"} 0`,
		`ratelimit_backend_duration_seconds_count 4`,
		`ratelimit_backend_outages_active 0`,
		`ratelimit_instances 1`,
		`ratelimit_tracked_keys 2`)
	if strings.Contains(scrapeMetrics(t, c), "secret") {
		t.Error("the metrics contain a request path")
	}
	problems, err := testutil.CollectAndLint(c)
	if len(problems) > 0 || err != nil {
		t.Error(problems, err)
	}
}

// waitUntilExposed makes a decision on an unused key before each scrape.
func waitUntilExposed(t *testing.T, c *Collector, lim *ratelimit.Limiter, line string) {
	t.Helper()
	var keyIndex int
	redistest.WaitUntil(t, "the metrics contain "+line, func() bool {
		keyIndex++
		if _, err := lim.Allow(t.Context(), "api", line+strconv.Itoa(keyIndex)); err != nil {
			t.Fatal(err)
		}
		return strings.Contains(scrapeMetrics(t, c), "\n"+line+"\n")
	})
}

func TestCollector_RedisOutageIsActiveUntilRecovery(t *testing.T) {
	c, server := New(), redistest.Start(t)
	lim := newLimiter(t, ratelimit.Config{Observer: c, Backend: goredis.New(server.Client(t), "test")}, nil)
	server.Kill()
	waitUntilExposed(t, c, lim, "ratelimit_backend_outages_active 1")
	assertMetricLines(t, c, "ratelimit_backend_outages_total 1", "ratelimit_backend_duration_seconds_count 0")
	server.Restart(t)
	waitUntilExposed(t, c, lim, "ratelimit_backend_outages_active 0")
}

func TestCollector_InstancesIsThatOfLastDecision(t *testing.T) {
	c := New()
	for _, instanceCount := range []int{4, 3} {
		c.Decided(ratelimit.Event{Policy: "api", Instances: instanceCount})
		assertMetricLines(t, c, "ratelimit_instances "+strconv.Itoa(instanceCount))
	}
}

func TestCollector_UndefinedOutcomeOrSourceIsUnknown(t *testing.T) {
	c := New()
	c.Decided(ratelimit.Event{Policy: "api"})
	if exposed := scrapeMetrics(t, c); strings.Contains(exposed, unknownLabel) {
		t.Errorf("expected no unknown series before such a decision:\n%s", exposed)
	}
	for _, event := range []ratelimit.Event{{Outcome: 100}, {Outcome: 255}, {Source: 100}, {Outcome: 255, Source: 255}} {
		event.Policy = "api"
		c.Decided(event)
	}
	assertMetricLines(t, c,
		`ratelimit_decisions_total{outcome="unknown",policy="api",source="backend"} 2`,
		`ratelimit_decisions_total{outcome="allowed",policy="api",source="unknown"} 1`,
		`ratelimit_decisions_total{outcome="unknown",policy="api",source="unknown"} 1`)
}

func TestCollector_SumsShardOutages(t *testing.T) {
	c, outageErr := New(), errors.New("connection refused")
	for _, outage := range []ratelimit.Outage{{Shard: "a", Err: outageErr}, {Shard: "b", Err: outageErr}, {Shard: "a"}} {
		c.OutageChanged(outage)
	}
	assertMetricLines(t, c, "ratelimit_backend_outages_active 1", "ratelimit_backend_outages_total 2")
}

func TestCollector_DurationHasOnlyBackendDecisions(t *testing.T) {
	c := New()
	for _, latency := range []time.Duration{0, time.Millisecond, 2 * time.Millisecond, 2 * time.Second} {
		c.Decided(ratelimit.Event{Policy: "api", Latency: latency})
		c.Decided(ratelimit.Event{Policy: "api", Latency: latency, Source: ratelimit.SourceLease})
	}
	assertMetricLines(t, c,
		`ratelimit_decisions_total{outcome="allowed",policy="api",source="lease"} 4`,
		`ratelimit_backend_duration_seconds_bucket{le="0.0005"} 1`,
		`ratelimit_backend_duration_seconds_bucket{le="0.001"} 2`,
		`ratelimit_backend_duration_seconds_bucket{le="1"} 3`,
		`ratelimit_backend_duration_seconds_bucket{le="+Inf"} 4`,
		`ratelimit_backend_duration_seconds_sum 2.003`)
}

func TestCollector_BoundsPolicyLabelsWithoutLosingDecisions(t *testing.T) {
	c := New()
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for i := range maxPolicyLabels + 10 {
				c.Decided(ratelimit.Event{Policy: strconv.Itoa(i)})
			}
		})
	}
	callers.Wait()
	countersByPolicy := *c.decisions.byPolicy.Load()
	for policy, counters := range countersByPolicy {
		expected := uint64(4)
		if policy == overflowPolicyLabel {
			expected = 40
		}
		if count := counters[0].Load(); count != expected {
			t.Errorf("policy %s has %d decisions, expected %d", policy, count, expected)
		}
	}
	if len(countersByPolicy) != maxPolicyLabels+1 {
		t.Errorf("%d policy labels, expected %d", len(countersByPolicy), maxPolicyLabels+1)
	}
}

var typicalEvent = ratelimit.Event{Policy: "api", Latency: 300 * time.Microsecond, TrackedKeys: 10_000}

func TestDecided_DoesNotAllocate(t *testing.T) {
	c := New()
	allocations := testing.AllocsPerRun(100, func() { c.Decided(typicalEvent) })
	if allocations != 0 {
		t.Errorf("%v allocations, expected 0", allocations)
	}
}

func BenchmarkDecided(b *testing.B) {
	var observer ratelimit.Observer = New()
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			observer.Decided(typicalEvent)
		}
	})
}
