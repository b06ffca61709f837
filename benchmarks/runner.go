package main

import (
	"context"
	"fmt"
	"io"
	"runtime/pprof"
	"slices"
	"strconv"
	"time"
)

// A caseRun is the rounds of one case, or the error that disqualified it.
type caseRun struct {
	benchmarkCase
	namespace string
	open      *openCase // nil while the limiters are closed
	samples   []sample
	err       error
}

// runSuites measures every row. The rows whose subjects have the same workload
// form one interleaved group, which measures each baseline once.
func (h *harness) runSuites(suites []suite, progress io.Writer) []suiteResult {
	var workloads []workload
	casesByWorkload := map[workload][]benchmarkCase{}
	for _, s := range suites {
		for _, r := range s.rows {
			w := r.subject.workload
			if casesByWorkload[w] == nil {
				workloads = append(workloads, w)
			}
			casesByWorkload[w] = slices.Concat(casesByWorkload[w], []benchmarkCase{r.subject}, r.baselines)
		}
	}

	runsByWorkload := map[workload]map[string]*caseRun{}
	for i, w := range workloads {
		startTime := time.Now()
		runsByWorkload[w] = h.runInterleaved(casesByWorkload[w])
		fmt.Fprintf(progress, "%d/%d %v: %.1fs\n", i+1, len(workloads), w, time.Since(startTime).Seconds())
	}

	var results []suiteResult
	for _, s := range suites {
		result := suiteResult{Title: s.title, Note: s.note}
		for _, r := range s.rows {
			result.Rows = append(result.Rows, evaluateRow(r, runsByWorkload[r.subject.workload]))
		}
		results = append(results, result)
	}
	return results
}

// runInterleaved measures each distinct case once in every round, so that a slow
// period of the machine affects all of them. It returns the runs by case name.
func (h *harness) runInterleaved(cases []benchmarkCase) map[string]*caseRun {
	var runs []*caseRun
	runsByName := map[string]*caseRun{}
	for _, c := range cases {
		if runsByName[c.String()] == nil {
			run := &caseRun{benchmarkCase: c}
			if c.staysOpen() {
				run.namespace = strconv.Itoa(len(runs)) + "-"
			}
			runs, runsByName[c.String()] = append(runs, run), run
		}
	}

	for roundIndex := range h.roundCount {
		for _, run := range runs {
			if run.err == nil && (run.isTimed() || roundIndex == 0) {
				h.runRound(run)
			}
		}
		slices.Reverse(runs) // no case is always first
	}
	for _, run := range runs {
		run.closeLimiters()
	}
	clear(h.keysByRange)
	return runsByName
}

func (h *harness) runRound(run *caseRun) {
	pprof.Do(context.Background(), pprof.Labels("implementation", run.implementation.name), func(context.Context) {
		run.err = catchAbort(func() {
			if run.open == nil {
				h.openLimiters(run)
			}
			run.open.captureWarnings()
			run.samples = append(run.samples, run.open.measureRound())
		})
	})
	if run.err != nil {
		run.samples = nil
	}
	if run.err != nil || !run.staysOpen() {
		run.closeLimiters()
	}
}

func (h *harness) openLimiters(run *caseRun) {
	env := &runEnvironment{workload: run.workload, runSettings: h.runSettings, namespace: run.namespace}
	run.open = &openCase{runEnvironment: env}
	if run.getCostUnit() != bytesPerKey {
		run.open.timedKeys = h.getTimedKeys(run.workload)
	}
	env.connectToServers(h.listServers(run.workload))
	if run.usesRedis() {
		h.acquireRedis(env)
	}
	env.captureWarnings()
	run.open.openLimiters(run.implementation)
	run.open.populateKeys()
}

// acquireRedis counts env as a user of Redis until its cleanups run. The first
// user deletes the keys of earlier cases.
func (h *harness) acquireRedis(env *runEnvironment) {
	h.redisUserCount++
	env.Cleanup(func() { h.redisUserCount-- })
	if h.redisUserCount == 1 {
		env.flushRedis()
	}
}

func (run *caseRun) closeLimiters() {
	if run.open != nil {
		run.open.runCleanups()
		run.open = nil
	}
}
