package main

import (
	"slices"
)

// A runResult is the output of one run, and the schema of the -json file.
type runResult struct {
	Environment string        `json:"environment"`
	Suites      []suiteResult `json:"suites"`
}

type suiteResult struct {
	Title string      `json:"title"`
	Note  string      `json:"note"`
	Rows  []rowResult `json:"rows"`
}

type rowResult struct {
	Name      string       `json:"name"`
	Unit      costUnit     `json:"unit"`
	Subject   caseResult   `json:"subject"`
	Baselines []caseResult `json:"baselines,omitempty"`
	// Best is the baseline with the lowest cost among those without an error.
	Best *caseResult `json:"best,omitempty"`
	// Ratio is the cost of Best divided by that of Subject, or 0 if either is missing.
	Ratio        float64  `json:"ratio,omitzero"`
	Targets      []string `json:"targets,omitempty"`
	UnmetTargets []string `json:"unmet_targets,omitempty"`
}

type caseResult struct {
	Name       string    `json:"name"`
	Median     sample    `json:"median"`
	RoundCosts []float64 `json:"round_costs,omitempty"`
	Error      string    `json:"error,omitempty"`
}

func evaluateRow(r row, runsByName map[string]*caseRun) rowResult {
	result := rowResult{Name: r.getName(), Unit: r.subject.getCostUnit(), Subject: summarizeRun(runsByName[r.subject.String()])}
	for _, c := range r.baselines {
		baseline := summarizeRun(runsByName[c.String()])
		if c.workload != r.subject.workload {
			baseline.Name = c.String()
		}
		result.Baselines = append(result.Baselines, baseline)
		if baseline.Error == "" && (result.Best == nil || baseline.Median.Cost < result.Best.Median.Cost) {
			result.Best = &baseline
		}
	}
	if result.Best != nil && result.Subject.Median.Cost > 0 {
		result.Ratio = result.Best.Median.Cost / result.Subject.Median.Cost
	}
	for _, t := range r.targets {
		result.Targets = append(result.Targets, t.description)
		if result.Ratio > 0 && !t.isMet(result.Subject.Median, result.Best.Median) {
			result.UnmetTargets = append(result.UnmetTargets, t.description)
		}
	}
	return result
}

func summarizeRun(run *caseRun) caseResult {
	result := caseResult{Name: run.implementation.name}
	if run.err != nil {
		result.Error = run.err.Error()
		return result
	}
	var allocs, redisCPU, p99 []float64
	for _, s := range run.samples {
		result.RoundCosts = append(result.RoundCosts, s.Cost)
		allocs, redisCPU, p99 = append(allocs, s.Allocs), append(redisCPU, s.RedisCPUNanos), append(p99, s.P99Nanos)
	}
	result.Median = sample{computeMedian(result.RoundCosts), computeMedian(allocs), computeMedian(redisCPU), computeMedian(p99)}
	return result
}

// computeRelativeRange returns the range of the round costs divided by their median.
func (c caseResult) computeRelativeRange() float64 {
	return (slices.Max(c.RoundCosts) - slices.Min(c.RoundCosts)) / c.Median.Cost
}

func computeMedian(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
