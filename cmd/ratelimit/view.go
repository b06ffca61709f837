package main

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/ratelimit/ratelimit/internal/logreplay"
)

// A reportView is the formatted content that the text and HTML reports share.
type reportView struct {
	Source, Summary string
	// Notes are the parts of the input that the results do not reflect.
	Notes  []string
	Tables []tableView
}

type tableView struct {
	Title  string
	Header []string
	// TextColumnCount columns are left-aligned, and the rest are numeric.
	TextColumnCount int
	Rows            [][]string
}

func buildReportView(report *logreplay.Report) reportView {
	view := reportView{
		Source: fmt.Sprintf("%s from %s to %s UTC (%s)", formatQuantity(report.Requests, "request", "requests"),
			report.Start.Format(time.DateTime), report.End.Format(time.DateTime), strings.Join(report.Formats, ", ")),
		Summary: fmt.Sprintf("%s allowed, %s refused (%s)", formatCount(report.Allowed), formatCount(report.Refused), formatPercent(report.Refused, report.Requests)),
		Notes:   buildNotes(report),
		Tables:  []tableView{buildPolicyTable(report.Policies), buildUsageTable(report.Policies)},
	}
	if report.WouldRefuse > 0 {
		view.Summary += fmt.Sprintf("; dry runs would refuse %s more", formatCount(report.WouldRefuse))
	}
	if report.Delayed > 0 {
		view.Summary += fmt.Sprintf("; %s allowed after a delay", formatCount(report.Delayed))
		view.Tables = append(view.Tables, buildDelayTable(report.Policies))
	}
	for _, policy := range report.Policies {
		if len(policy.TopKeys) > 0 {
			view.Tables = append(view.Tables, buildKeyTable(&policy))
		}
	}
	return view
}

func buildNotes(report *logreplay.Report) (notes []string) {
	for _, policy := range report.NotReplayed {
		notes = append(notes, fmt.Sprintf("Not replayed: policy %q (line %d): %s", policy.Name, policy.Line, policy.Reason))
	}
	for _, warning := range report.Warnings {
		notes = append(notes, "Warning: "+warning)
	}
	if line := report.FirstSkipped; line != nil {
		notes = append(notes, fmt.Sprintf("Skipped %s. The first is %s:%d: %s\n  %s",
			formatQuantity(report.SkippedLines, "unreadable line", "unreadable lines"), line.File, line.Line, line.Reason, line.Text))
	}
	if report.LateLines > 0 {
		notes = append(notes, fmt.Sprintf("Skipped %s more than --sort-lines out of order", formatQuantity(report.LateLines, "line", "lines")))
	}
	if report.MalformedRequests > 0 {
		notes = append(notes, fmt.Sprintf("Counted %s only for policies without routes", formatQuantity(report.MalformedRequests, "malformed request", "malformed requests")))
	}
	return notes
}

func buildPolicyTable(policies []logreplay.PolicyReport) tableView {
	table := tableView{Title: "Policies", Header: []string{"Policy", "Requests", "Refused", "%", "Keys", "Keys refused", "%"}, TextColumnCount: 1}
	for _, p := range policies {
		table.Rows = append(table.Rows, []string{
			formatPolicyName(&p),
			formatCount(p.Requests), formatCount(p.Refused), formatPercent(p.Refused, p.Requests),
			formatCount(p.Keys), formatCount(p.RefusedKeys), formatPercent(p.RefusedKeys, p.Keys),
		})
	}
	return table
}

func buildUsageTable(policies []logreplay.PolicyReport) tableView {
	table := tableView{Title: "Limits that keys stayed within", Header: []string{"Policy", "Current limit", "99%", "99.9%", "All keys"}, TextColumnCount: 2}
	for _, policy := range policies {
		for _, usage := range policy.Limits {
			row := []string{formatPolicyName(&policy), usage.Limit}
			for _, peak := range []int64{usage.P99, usage.P999, usage.Max} {
				row = append(row, formatPeak(&usage, peak))
			}
			table.Rows = append(table.Rows, row)
		}
	}
	return table
}

// formatPeak returns peak in the syntax of the limit, such as "37/min" or "burst 37".
func formatPeak(usage *logreplay.LimitUsage, peak int64) string {
	rate, _, _ := strings.Cut(usage.Limit, " ")
	_, window, _ := strings.Cut(rate, "/")
	switch {
	case peak == 0:
		return "-"
	case usage.IsBurst:
		return fmt.Sprintf("burst %d", peak)
	}
	return fmt.Sprintf("%d/%s", peak, window)
}

func buildDelayTable(policies []logreplay.PolicyReport) tableView {
	table := tableView{Title: "Requests delayed by max_wait", Header: []string{"Policy", "Delayed", "%", "Longest delay"}, TextColumnCount: 1}
	for _, p := range policies {
		if p.Delayed > 0 {
			table.Rows = append(table.Rows, []string{p.Name, formatCount(p.Delayed), formatPercent(p.Delayed, p.Requests), fmt.Sprintf("%.3fs", p.LongestDelaySeconds)})
		}
	}
	return table
}

func buildKeyTable(policy *logreplay.PolicyReport) tableView {
	table := tableView{Title: "Most refused keys: " + formatPolicyName(policy), Header: []string{"Key", "Requests", "Refused", "%"}, TextColumnCount: 1}
	for _, key := range policy.TopKeys {
		table.Rows = append(table.Rows, []string{key.Key, formatCount(key.Requests), formatCount(key.Refused), formatPercent(key.Refused, key.Requests)})
	}
	return table
}

func formatPolicyName(policy *logreplay.PolicyReport) string {
	if policy.DryRun {
		return policy.Name + " (dry run)"
	}
	return policy.Name
}

var countPrinter = message.NewPrinter(language.English)

func formatCount(count int64) string { return countPrinter.Sprint(count) }

func formatQuantity(count int64, singular, plural string) string {
	if count == 1 {
		return "1 " + singular
	}
	return formatCount(count) + " " + plural
}

// formatPercent never rounds a part to none or all of total.
func formatPercent(part, total int64) string {
	switch {
	case total == 0:
		return "-"
	case part > 0 && part*1000 < total:
		return "<0.1%"
	case part < total && part*1000 > total*999:
		return ">99.9%"
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(total))
}
