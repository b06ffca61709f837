package promlimit

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

const (
	// maxPolicyLabels bounds the policy label when Update keeps adding names.
	// Later policies are counted under overflowPolicyLabel.
	maxPolicyLabels     = 1000
	overflowPolicyLabel = "(other)"
	// unknownLabel is the label of every Outcome or Source that is not a defined constant.
	unknownLabel = "unknown"
)

var decisionsDesc = prometheus.NewDesc("ratelimit_decisions_total",
	"Decisions, by the policy with the most restrictive limit, the outcome and the source.",
	[]string{"policy", "outcome", "source"}, nil)

var outcomeLabels, sourceLabels = listLabels[ratelimit.Outcome](), listLabels[ratelimit.Source]()

// listLabels returns the label of each constant of T, followed by unknownLabel.
// The constants end at the first value that String formats like "Source(9)".
func listLabels[T interface {
	~uint8
	fmt.Stringer
}]() (labels []string) {
	for value := T(0); value < math.MaxUint8 && !strings.HasSuffix(value.String(), ")"); value++ {
		labels = append(labels, value.String())
	}
	return append(labels, unknownLabel)
}

// decisionCounters implements ratelimit_decisions_total.
type decisionCounters struct {
	// byPolicy is copied on write, so readers take no lock.
	byPolicy atomic.Pointer[map[string]policyCounters]
}

// policyCounters is indexed by outcomeIndex*len(sourceLabels) + sourceIndex.
type policyCounters []atomic.Uint64

func (d *decisionCounters) countDecision(policy string, outcome ratelimit.Outcome, source ratelimit.Source) {
	outcomeIndex, sourceIndex := min(int(outcome), len(outcomeLabels)-1), min(int(source), len(sourceLabels)-1)
	d.getOrAddPolicy(policy)[outcomeIndex*len(sourceLabels)+sourceIndex].Add(1)
}

func (d *decisionCounters) getOrAddPolicy(policy string) policyCounters {
	for {
		current := d.byPolicy.Load()
		if counters := (*current)[policy]; counters != nil {
			return counters
		}
		if len(*current) >= maxPolicyLabels && policy != overflowPolicyLabel {
			policy = overflowPolicyLabel
			continue
		}
		extended := maps.Clone(*current)
		extended[policy] = make(policyCounters, len(outcomeLabels)*len(sourceLabels))
		d.byPolicy.CompareAndSwap(current, &extended)
	}
}

// collectMetrics omits a series with an unknownLabel until it has a decision.
func (d *decisionCounters) collectMetrics(metrics chan<- prometheus.Metric) {
	for policy, counters := range *d.byPolicy.Load() {
		for i := range counters {
			count, outcome, source := counters[i].Load(), outcomeLabels[i/len(sourceLabels)], sourceLabels[i%len(sourceLabels)]
			if count > 0 || (outcome != unknownLabel && source != unknownLabel) {
				metrics <- prometheus.MustNewConstMetric(decisionsDesc, prometheus.CounterValue, float64(count), policy, outcome, source)
			}
		}
	}
}
