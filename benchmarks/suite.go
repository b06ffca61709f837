package main

import (
	"fmt"
	"regexp"
	"slices"
)

// A suite is the rows of one printed table.
type suite struct {
	title, note string
	rows        []row
}

// A row compares its subject, a case of this module, with the best of its baselines.
type row struct {
	subject    benchmarkCase
	baselines  []benchmarkCase
	targets    []target
	nameSuffix string // distinguishes rows that have the same subject
}

func newRow(w workload, subject limiterConfig, baselines []implementation, targets ...target) row {
	r := row{subject: subject.newCase(w), targets: targets}
	for _, baseline := range baselines {
		r.baselines = append(r.baselines, benchmarkCase{w, baseline})
	}
	return r
}

// newSelfComparison returns a row whose baseline is another case of this module.
func newSelfComparison(subject, baseline benchmarkCase, targets ...target) row {
	return row{subject: subject, baselines: []benchmarkCase{baseline}, targets: targets}
}

func (r row) getName() string { return r.subject.String() + r.nameSuffix }

func (r row) withBaselineName(name string) row {
	r.nameSuffix = "/vs-" + name
	return r
}

func (s *suite) addRows(rows ...row) { s.rows = append(s.rows, rows...) }

// selectRows returns the rows whose names match pattern.
func selectRows(suites []suite, pattern *regexp.Regexp, skipBaselines bool) (selected []suite) {
	for _, s := range suites {
		s.rows = slices.DeleteFunc(s.rows, func(r row) bool { return !pattern.MatchString(r.getName()) })
		if skipBaselines {
			for i := range s.rows {
				s.rows[i].baselines = nil
			}
		}
		if len(s.rows) > 0 {
			selected = append(selected, s)
		}
	}
	return selected
}

// A target is a condition on the medians of a row's subject and best baseline.
type target struct {
	description string
	isMet       func(subject, baseline sample) bool
}

func requireSpeedup(ratio float64) target {
	return target{fmt.Sprintf("%gx", ratio), func(subject, baseline sample) bool { return baseline.Cost >= ratio*subject.Cost }}
}

func requireMaxCost(factor float64) target {
	return target{fmt.Sprintf("time ≤ %gx", factor), func(subject, baseline sample) bool { return subject.Cost <= factor*baseline.Cost }}
}

func requireMaxRedisCPU(factor float64) target {
	return target{fmt.Sprintf("Redis CPU ≤ %gx", factor), func(subject, baseline sample) bool {
		return subject.RedisCPUNanos <= factor*baseline.RedisCPUNanos
	}}
}
