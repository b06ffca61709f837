package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A rowFixture builds a row from fabricated samples.
type rowFixture struct{ runsByName map[string]*caseRun }

func (f rowFixture) addCase(name string, err error, redisCPU float64, costs ...float64) benchmarkCase {
	run := &caseRun{benchmarkCase: benchmarkCase{newWorkload(singleRedis, directCall, 1, 1), implementation{name: name}}, err: err}
	for _, cost := range costs {
		run.samples = append(run.samples, sample{Cost: cost, Allocs: 1, RedisCPUNanos: redisCPU})
	}
	f.runsByName[run.String()] = run
	return run.benchmarkCase
}

// newTestRun returns one row, whose best baseline takes 250 ns and 40 ns of Redis CPU.
func newTestRun(subjectErr error, redisCPU float64, costs ...float64) runResult {
	f := rowFixture{map[string]*caseRun{}}
	r := row{
		subject:   f.addCase("subject", subjectErr, redisCPU, costs...),
		baselines: []benchmarkCase{f.addCase("outlier", nil, 90, 10, 400, 500), f.addCase("best", nil, 40, 300, 200, 250), f.addCase("faulty", errInjected, 0)},
		targets:   []target{requireSpeedup(2.5), requireMaxCost(0.3), requireMaxRedisCPU(0.5)},
	}
	return runResult{Environment: "test", Suites: []suiteResult{{Rows: []rowResult{evaluateRow(r, f.runsByName)}}}}
}

func writeTestRuns(t *testing.T, runs ...runResult) (paths []string) {
	t.Helper()
	for _, run := range runs {
		path := filepath.Join(t.TempDir(), "run.json")
		if err := writeRunResult(path, run); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

func assertReportContains(t *testing.T, run runResult, expected string) {
	t.Helper()
	var report strings.Builder
	printReport(&report, run, true)
	if !strings.Contains(report.String(), expected) {
		t.Errorf("expected %s in\n%s", expected, &report)
	}
}

func TestReport_RatioIsToBestMedianWithoutError(t *testing.T) {
	assertReportContains(t, newTestRun(nil, 20, 900, 100, 90),
		"| 100 ns | 1.00 | 20 ns | best (faulty failed) | 250 ns | 40 ns | 2.50x | 2.5x, time ≤ 0.3x, Redis CPU ≤ 0.5x | **no**: time ≤ 0.3x |")
}

func TestSummarizeFiles_KeepsWorstResult(t *testing.T) {
	for expected, runs := range map[string][]runResult{
		"| 70 ns | 1.00 | 15 ns | best (faulty failed) | 250 ns | 40 ns | 3.57x |": {newTestRun(nil, 10, 50), newTestRun(nil, 15, 70), newTestRun(nil, 10, 60)},
		"| **no**: Redis CPU ≤ 0.5x |":                                             {newTestRun(nil, 30, 50), newTestRun(nil, 10, 70)},
		"| failed: injected error |":                                               {newTestRun(nil, 10, 50), newTestRun(errInjected, 0), newTestRun(nil, 10, 900)},
	} {
		summary, err := summarizeFiles(writeTestRuns(t, runs...))
		if err != nil {
			t.Fatal(err)
		}
		assertReportContains(t, summary, expected)
	}
}

func TestSummarizeFiles_RejectsIncomparableFiles(t *testing.T) {
	otherEnvironment, otherRows := newTestRun(nil, 1, 1), newTestRun(nil, 1, 1)
	otherEnvironment.Environment = "other"
	otherRows.Suites[0].Rows[0].Name = "other"
	paths := writeTestRuns(t, newTestRun(nil, 1, 1), otherEnvironment, otherRows, runResult{})
	for expected, path := range map[string]string{"environment": paths[1], "different rows": paths[2], "no suites": paths[3], "JSON": os.DevNull} {
		_, err := summarizeFiles([]string{paths[0], path})
		if err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), path) {
			t.Errorf("error %v, expected one with %q and %q", err, expected, path)
		}
	}
}

func TestBuildSuites_RowNamesAreUniqueAndIndependentOfServer(t *testing.T) {
	listNames := func(hasIncrex bool) (names []string) {
		for _, s := range buildSuites(hasIncrex) {
			for _, r := range s.rows {
				if slices.Contains(names, r.getName()) {
					t.Errorf("two rows are named %s", r.getName())
				}
				names = append(names, r.getName())
			}
		}
		return names
	}
	if !slices.Equal(listNames(false), listNames(true)) {
		t.Error("the row names depend on hasIncrex")
	}
}
