package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
)

func writeRunResult(path string, result runResult) error {
	data, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

func readRunResult(path string) (result runResult, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return result, err
	}
	if err := json.Unmarshal(data, &result); err != nil {
		return result, fmt.Errorf("%s: %w", path, err)
	}
	if len(result.Suites) == 0 {
		return result, fmt.Errorf("%s has no suites: expected a file written by -json", path)
	}
	return result, nil
}

// summarizeFiles returns each row's worst result in the -json files, which must
// have the same environment and rows.
func summarizeFiles(paths []string) (summary runResult, err error) {
	for i, path := range paths {
		run, err := readRunResult(path)
		switch {
		case err != nil:
			return runResult{}, err
		case i == 0:
			summary = run
		case run.Environment != summary.Environment:
			return runResult{}, fmt.Errorf("%s has the environment %q, but %s has %q", path, run.Environment, paths[0], summary.Environment)
		case !slices.EqualFunc(run.Suites, summary.Suites, hasSameRows):
			return runResult{}, fmt.Errorf("%s and %s have different rows", path, paths[0])
		default:
			mergeWorstRows(summary, run)
		}
	}
	summary.Environment += fmt.Sprintf(" Each row is from the run, of %d, with its lowest ratio.", len(paths))
	return summary, nil
}

func hasSameRows(a, b suiteResult) bool {
	return slices.EqualFunc(a.Rows, b.Rows, func(a, b rowResult) bool { return a.Name == b.Name })
}

// mergeWorstRows keeps the worse result of each row, and the targets unmet in either.
func mergeWorstRows(summary, run runResult) {
	for suiteIndex, s := range run.Suites {
		for rowIndex, candidate := range s.Rows {
			worst := &summary.Suites[suiteIndex].Rows[rowIndex]
			unmetTargets := slices.Concat(worst.UnmetTargets, candidate.UnmetTargets)
			if candidate.isWorseThan(*worst) {
				*worst = candidate
			}
			slices.Sort(unmetTargets)
			worst.UnmetTargets = slices.Compact(unmetTargets)
		}
	}
}

// isWorseThan orders by failure, then by ratio, then by cost.
func (r rowResult) isWorseThan(other rowResult) bool {
	switch {
	case r.Subject.Error != "" || other.Subject.Error != "":
		return other.Subject.Error == ""
	case r.Ratio != other.Ratio:
		return r.Ratio < other.Ratio
	}
	return r.Subject.Median.Cost > other.Subject.Median.Cost
}
