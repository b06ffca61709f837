// Package promlimit exports a limiter's decisions and outages as Prometheus metrics.
//
//	ratelimit_decisions_total{policy, outcome, source}  counter
//	ratelimit_backend_duration_seconds                  histogram
//	ratelimit_backend_outages_active                    gauge
//	ratelimit_backend_outages_total                     counter
//	ratelimit_tracked_keys                              gauge
//	ratelimit_instances                                 gauge
//
// No label contains a key or a path. docs/alerts.yml has alert rules for these metrics.
package promlimit

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// durationBuckets range from a decision in memory to ten times the default Timeout, in seconds.
var durationBuckets = []float64{0.00001, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1}

var (
	activeOutagesDesc = prometheus.NewDesc("ratelimit_backend_outages_active",
		"Backend servers that are currently in an outage.", nil, nil)
	outagesDesc = prometheus.NewDesc("ratelimit_backend_outages_total",
		"Outages that have started, counted for each backend server.", nil, nil)
	trackedKeysDesc = prometheus.NewDesc("ratelimit_tracked_keys",
		"Size of the limiter's table in this process, as of the last decision.", nil, nil)
	instancesDesc = prometheus.NewDesc("ratelimit_instances",
		"Limiters that share the backend, as of the last decision.", nil, nil)
)

// A Collector is a [ratelimit.Observer] and a [prometheus.Collector] for one
// limiter. To register several, give each its own labels with
// [prometheus.WrapRegistererWith].
//
// Counting a decision takes no lock and does not allocate.
type Collector struct {
	decisions         decisionCounters
	duration          prometheus.Histogram
	trackedKeyCount   atomic.Int64
	instanceCount     atomic.Int64
	activeOutageCount atomic.Int64
	totalOutageCount  atomic.Uint64
}

// New returns a collector to set as Config.Observer and to register.
func New() *Collector {
	c := &Collector{duration: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "ratelimit_backend_duration_seconds",
		Help:    "Latency of the decisions that the backend made.",
		Buckets: durationBuckets,
	})}
	c.decisions.byPolicy.Store(&map[string]policyCounters{})
	return c
}

// Decided implements [ratelimit.Observer].
func (c *Collector) Decided(event ratelimit.Event) {
	c.decisions.countDecision(event.Policy, event.Outcome, event.Source)
	if event.Source == ratelimit.SourceBackend {
		c.duration.Observe(event.Latency.Seconds())
	}
	storeIfChanged(&c.trackedKeyCount, int64(event.TrackedKeys))
	storeIfChanged(&c.instanceCount, int64(event.Instances))
}

// storeIfChanged avoids a write, which would invalidate the cache line on other cores.
func storeIfChanged(gauge *atomic.Int64, value int64) {
	if gauge.Load() != value {
		gauge.Store(value)
	}
}

// OutageChanged implements [ratelimit.Observer].
func (c *Collector) OutageChanged(outage ratelimit.Outage) {
	if outage.Err == nil {
		c.activeOutageCount.Add(-1)
		return
	}
	c.activeOutageCount.Add(1)
	c.totalOutageCount.Add(1)
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{decisionsDesc, c.duration.Desc(), activeOutagesDesc, outagesDesc, trackedKeysDesc, instancesDesc} {
		descs <- desc
	}
}

// Collect implements [prometheus.Collector]. A policy has all its series from
// its first decision on, so that rate() includes its first refusal.
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	c.decisions.collectMetrics(metrics)
	metrics <- c.duration
	metrics <- prometheus.MustNewConstMetric(activeOutagesDesc, prometheus.GaugeValue, float64(c.activeOutageCount.Load()))
	metrics <- prometheus.MustNewConstMetric(outagesDesc, prometheus.CounterValue, float64(c.totalOutageCount.Load()))
	metrics <- prometheus.MustNewConstMetric(trackedKeysDesc, prometheus.GaugeValue, float64(c.trackedKeyCount.Load()))
	metrics <- prometheus.MustNewConstMetric(instancesDesc, prometheus.GaugeValue, float64(c.instanceCount.Load()))
}
