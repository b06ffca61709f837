package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// printReport writes a Markdown table for each suite, and with includeCases a
// second table with the figures of every case.
func printReport(out io.Writer, run runResult, includeCases bool) {
	fmt.Fprintln(out, run.Environment)
	for _, s := range run.Suites {
		fmt.Fprintf(out, "\n## %s\n\n%s\n\n", s.Title, s.Note)
		table := [][]string{{"Row", "Ours", "Allocs", "Redis CPU", "Best baseline", "Baseline", "Baseline Redis CPU", "Ratio", "Target", "Met"}}
		for _, r := range s.Rows {
			table = append(table, formatRowCells(r))
		}
		printMarkdownTable(out, table)
		if includeCases {
			printCases(out, s)
		}
	}
}

func printCases(out io.Writer, s suiteResult) {
	fmt.Fprint(out, "\n<details><summary>Every implementation</summary>\n\n")
	table := [][]string{{"Row", "Implementation", "Median", "Range", "Decisions/s", "Allocs", "Redis CPU"}}
	for _, r := range s.Rows {
		table = append(table, formatCaseCells(r.Name, r.Unit, r.Subject))
		for _, baseline := range r.Baselines {
			table = append(table, formatCaseCells("", r.Unit, baseline))
		}
	}
	printMarkdownTable(out, table)
	fmt.Fprint(out, "\n</details>\n")
}

func formatRowCells(r rowResult) []string {
	targets := strings.Join(r.Targets, ", ")
	if r.Subject.Error != "" {
		return []string{r.Name, formatFailure(r.Subject), "", "", "", "", "", "", targets, "**failed**"}
	}
	var baselineName, baselineCost, baselineCPU, ratio string
	if r.Best != nil {
		baselineName, baselineCost, baselineCPU = r.Best.Name, formatCost(r.Unit, r.Best.Median), formatNanos(r.Best.Median.RedisCPUNanos)
	}
	if r.Ratio > 0 {
		ratio = fmt.Sprintf("%.2fx", r.Ratio)
	}
	for _, baseline := range r.Baselines {
		if baseline.Error != "" {
			baselineName += " (" + baseline.Name + " failed)"
		}
	}
	subject := r.Subject.Median
	return []string{
		r.Name, formatCost(r.Unit, subject), formatAllocs(r.Unit, subject), formatNanos(subject.RedisCPUNanos),
		baselineName, baselineCost, baselineCPU, ratio, targets, formatTargetStatus(r),
	}
}

func formatTargetStatus(r rowResult) string {
	switch {
	case len(r.UnmetTargets) > 0:
		return "**no**: " + strings.Join(r.UnmetTargets, ", ")
	case len(r.Targets) == 0 || r.Ratio == 0:
		return ""
	}
	return "yes"
}

func formatCaseCells(rowName string, unit costUnit, c caseResult) []string {
	if c.Error != "" {
		return []string{rowName, c.Name, formatFailure(c), "", "", "", ""}
	}
	var relativeRange, rate string
	if len(c.RoundCosts) > 1 {
		relativeRange = fmt.Sprintf("%.0f%%", 100*c.computeRelativeRange())
	}
	if unit == nanosPerDecision {
		rate = formatRate(float64(time.Second) / c.Median.Cost)
	}
	return []string{rowName, c.Name, formatCost(unit, c.Median), relativeRange, rate, formatAllocs(unit, c.Median), formatNanos(c.Median.RedisCPUNanos)}
}

func formatFailure(c caseResult) string {
	return "failed: " + strings.NewReplacer("|", `\|`, "\n", " ").Replace(c.Error)
}

func formatCost(unit costUnit, s sample) string {
	switch {
	case unit == nanosAtP99:
		return "p99 " + formatNanos(s.Cost)
	case unit != nanosPerDecision:
		return fmt.Sprintf("%.1f %s", s.Cost, unit)
	case s.P99Nanos > 0:
		return formatNanos(s.Cost) + ", p99 " + formatNanos(s.P99Nanos)
	}
	return formatNanos(s.Cost)
}

func formatAllocs(unit costUnit, s sample) string {
	if unit == bytesPerKey {
		return ""
	}
	return fmt.Sprintf("%.2f", s.Allocs)
}

func formatNanos(nanos float64) string {
	switch {
	case nanos == 0:
		return ""
	case nanos < 10:
		return fmt.Sprintf("%.1f ns", nanos)
	case nanos < 1e3:
		return fmt.Sprintf("%.0f ns", nanos)
	case nanos < 1e6:
		return fmt.Sprintf("%.2f µs", nanos/1e3)
	}
	return fmt.Sprintf("%.2f ms", nanos/1e6)
}

func formatRate(perSecond float64) string {
	if perSecond < 1e6 {
		return fmt.Sprintf("%.1fk", perSecond/1e3)
	}
	return fmt.Sprintf("%.2fM", perSecond/1e6)
}

// printMarkdownTable writes a header row and a body, and omits the empty columns.
func printMarkdownTable(out io.Writer, table [][]string) {
	table = slices.Insert(table, 1, slices.Repeat([]string{"---"}, len(table[0])))
	for _, cells := range table {
		for column, cell := range cells {
			if slices.ContainsFunc(table[2:], func(other []string) bool { return other[column] != "" }) {
				fmt.Fprintf(out, "| %s ", cell)
			}
		}
		fmt.Fprintln(out, "|")
	}
}
