package logreplay

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/accesslog"
)

// A Report is the result of a replay. Text from the logs has passed through [EscapeText].
type Report struct {
	Counts
	accesslog.Stats
	// MalformedRequests are among Requests, and matched only policies without routes.
	MalformedRequests int64            `json:"malformed_requests"`
	Start             time.Time        `json:"start"`
	End               time.Time        `json:"end"`
	Formats           []string         `json:"formats"`
	Policies          []PolicyReport   `json:"policies"`
	NotReplayed       []ExcludedPolicy `json:"not_replayed"`
	Warnings          []string         `json:"warnings"`
	Timeline          Timeline         `json:"timeline"`
}

// Counts are the totals of all policies. Requests is Allowed plus Refused.
type Counts struct {
	Requests int64 `json:"requests"`
	Allowed  int64 `json:"allowed"`
	Refused  int64 `json:"refused"`
	// Delayed requests were allowed after a wait.
	Delayed int64 `json:"delayed"`
	// WouldRefuse requests were allowed, but a dry run would have refused them.
	WouldRefuse int64 `json:"would_refuse"`
}

// A PolicyReport is the result of one policy. A request that several policies
// refuse is attributed to the one with the longest retry delay.
type PolicyReport struct {
	Name                string       `json:"name"`
	DryRun              bool         `json:"dry_run"`
	Requests            int64        `json:"requests"`
	Refused             int64        `json:"refused"`
	Delayed             int64        `json:"delayed"`
	LongestDelaySeconds float64      `json:"longest_delay_seconds"`
	Keys                int64        `json:"keys"`
	RefusedKeys         int64        `json:"refused_keys"`
	TopKeys             []KeyReport  `json:"top_keys"`
	Limits              []LimitUsage `json:"limits"`
}

// A KeyReport is the result of one key under one policy.
type KeyReport struct {
	Key      string `json:"key"`
	Requests int64  `json:"requests"`
	Refused  int64  `json:"refused"`
}

// A LimitUsage gives percentiles of the keys' peak usage of a limit: the count, or
// a token bucket's burst, that those keys stayed within.
type LimitUsage struct {
	Limit   string `json:"limit"`
	IsBurst bool   `json:"is_burst"`
	P99     int64  `json:"p99"`
	P999    int64  `json:"p99_9"`
	Max     int64  `json:"max"`
}

// An ExcludedPolicy requires something that the logs lack.
type ExcludedPolicy struct {
	Name   string `json:"name"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

// A Timeline counts requests in consecutive intervals.
type Timeline struct {
	Start         time.Time `json:"start"`
	BucketSeconds int64     `json:"bucket_seconds"`
	Buckets       []Bucket  `json:"buckets"`
}

func (r *replayer) buildReport(logs *accesslog.Reader) *Report {
	report := &Report{
		Counts:            r.totals,
		Stats:             logs.GetStats(),
		MalformedRequests: r.malformedCount,
		Start:             time.UnixMicro(r.firstMicros).UTC(),
		End:               time.UnixMicro(r.lastMicros).UTC(),
		NotReplayed:       r.excluded,
		Timeline:          Timeline{time.Unix(r.timeline.startSeconds, 0).UTC(), r.timeline.widthSeconds, r.timeline.buckets},
	}
	if line := report.FirstSkipped; line != nil {
		line.File, line.Text = EscapeText(line.File), EscapeText(line.Text)
	}
	for _, format := range logs.GetFormats() {
		report.Formats = append(report.Formats, format.String())
	}
	if r.ignoredForwardingCount*2 > r.totals.Requests {
		report.Warnings = append(report.Warnings, "most lines have an X-Forwarded-For header, which was ignored: behind a proxy, set --trusted-proxies or --trusted-hops")
	}
	for _, policy := range r.policies {
		report.Policies = append(report.Policies, policy.buildReport(r.options.TopKeyCount))
		report.Warnings = policy.appendWarnings(report.Warnings)
	}
	return report
}

func (p *policyStats) appendWarnings(warnings []string) []string {
	if p.usesUser && !p.hasLoggedUser && p.requestCount > 0 {
		warnings = append(warnings, fmt.Sprintf("policy %q: key (user) fell back to the client address for every request, because no line has a user", p.Name))
	}
	if p.MaxInFlight > 0 || p.MaxInFlightFor != nil {
		warnings = append(warnings, fmt.Sprintf("policy %q: only its limits were replayed, because max_in_flight requires the start and end time of each request", p.Name))
	}
	if p.hasOmittedKeys {
		warnings = append(warnings, fmt.Sprintf("policy %q: key statistics cover only the first --max-keys (%d) keys", p.Name, p.maxKeys))
	}
	return warnings
}

func (p *policyStats) buildReport(topKeyCount int) PolicyReport {
	var refusedKeys []KeyReport
	peaks := make([][]int64, len(p.meters))
	for key, stats := range p.keys {
		if stats.refusedCount > 0 {
			refusedKeys = append(refusedKeys, KeyReport{EscapeText(key), stats.requestCount, stats.refusedCount})
		}
		for i := range stats.usages {
			peaks[i] = append(peaks[i], stats.usages[i].peak)
		}
	}
	slices.SortFunc(refusedKeys, func(a, b KeyReport) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Key, b.Key))
	})
	report := PolicyReport{
		Name:                p.Name,
		DryRun:              p.DryRun,
		Requests:            p.requestCount,
		Refused:             p.refusedCount,
		Delayed:             p.delayedCount,
		LongestDelaySeconds: float64(p.longestDelayMicros) / 1e6,
		Keys:                int64(len(p.keys)),
		RefusedKeys:         int64(len(refusedKeys)),
		TopKeys:             refusedKeys[:min(len(refusedKeys), topKeyCount)],
	}
	for i, meter := range p.meters {
		slices.Sort(peaks[i])
		report.Limits = append(report.Limits, LimitUsage{
			Limit:   meter.limit.String(),
			IsBurst: meter.isTokenBucket(),
			P99:     findQuantile(peaks[i], 990),
			P999:    findQuantile(peaks[i], 999),
			Max:     findQuantile(peaks[i], 1000),
		})
	}
	return report
}

// findQuantile returns the least value that permille of sorted do not exceed, or 0.
func findQuantile(sorted []int64, permille int) int64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[(len(sorted)*permille+999)/1000-1]
}

// EscapeText replaces control characters, invisible characters and invalid UTF-8
// with Go escape sequences, so that a terminal does not interpret them.
func EscapeText(text string) string {
	var escaped strings.Builder
	for text != "" {
		character, size := utf8.DecodeRuneInString(text)
		if character != utf8.RuneError && strconv.IsPrint(character) {
			escaped.WriteRune(character)
		} else {
			escaped.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return escaped.String()
}
