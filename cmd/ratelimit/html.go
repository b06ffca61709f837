package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/logreplay"
)

//go:embed report.html
var reportTemplateText string

var reportTemplate = template.Must(template.New("report").Parse(reportTemplateText))

// checkHTMLPath fails before a long run instead of after it. It also keeps
// "--html *.log" from overwriting the first log.
func checkHTMLPath(path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("--html (%s): %w", path, err)
	}
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	prefix, err := io.ReadAll(io.LimitReader(file, 512))
	if err != nil || !strings.HasPrefix(http.DetectContentType(prefix), "text/html") {
		return fmt.Errorf("--html (%s) exists and is not an HTML file, so it was not overwritten", path)
	}
	return nil
}

func writeHTMLFile(path string, report *logreplay.Report) error {
	var page bytes.Buffer
	err := reportTemplate.Execute(&page, struct {
		reportView
		Chart chartView
	}{buildReportView(report), buildChartView(report)})
	if err != nil {
		return err
	}
	return os.WriteFile(path, page.Bytes(), 0o666)
}

// A chartView is a stacked bar chart. Lengths are percentages of the plot area.
type chartView struct {
	Interval  string
	HasDryRun bool
	// CountLabels run from top to bottom, and TimeLabels from left to right.
	CountLabels, TimeLabels []string
	Bars                    []barView
}

type barView struct {
	Tooltip                       string
	Allowed, Refused, WouldRefuse float64
}

// axisDivisionCount is the number of intervals between the labels of an axis.
const axisDivisionCount = 4

func buildChartView(report *logreplay.Report) chartView {
	timeline := &report.Timeline
	width := time.Duration(timeline.BucketSeconds) * time.Second
	chart := chartView{Interval: formatInterval(timeline.BucketSeconds), HasDryRun: report.WouldRefuse > 0}
	step := computeAxisStep(timeline.Buckets)
	scale := 100 / float64(step*axisDivisionCount)
	for i, bucket := range timeline.Buckets {
		tooltip := fmt.Sprintf("%s UTC: %s, %s refused", timeline.Start.Add(time.Duration(i)*width).Format(time.DateTime),
			formatQuantity(bucket.Requests, "request", "requests"), formatCount(bucket.Refused))
		if chart.HasDryRun {
			tooltip += fmt.Sprintf(", %s more by dry runs", formatCount(bucket.WouldRefuse))
		}
		allowedCount := bucket.Requests - bucket.Refused - bucket.WouldRefuse
		chart.Bars = append(chart.Bars, barView{tooltip, scale * float64(allowedCount), scale * float64(bucket.Refused), scale * float64(bucket.WouldRefuse)})
	}
	timeRange := width * time.Duration(len(timeline.Buckets))
	for i := range int64(axisDivisionCount + 1) {
		chart.CountLabels = append(chart.CountLabels, formatCount(step*(axisDivisionCount-i)))
		labelTime := timeline.Start.Add(timeRange / axisDivisionCount * time.Duration(i))
		chart.TimeLabels = append(chart.TimeLabels, labelTime.Format(selectTimeLayout(timeRange)))
	}
	return chart
}

// computeAxisStep returns the least round interval at which the axis covers every bucket.
func computeAxisStep(buckets []logreplay.Bucket) int64 {
	var maxRequests int64
	for _, bucket := range buckets {
		maxRequests = max(maxRequests, bucket.Requests)
	}
	for magnitude := int64(1); ; magnitude *= 10 {
		for _, factor := range []int64{1, 2, 3, 5} {
			if factor*magnitude*axisDivisionCount >= maxRequests {
				return factor * magnitude
			}
		}
	}
}

func selectTimeLayout(timeRange time.Duration) string {
	switch {
	case timeRange <= time.Hour:
		return time.TimeOnly
	case timeRange <= 24*time.Hour:
		return "15:04"
	case timeRange <= 30*24*time.Hour:
		return "Jan 2 15:04"
	}
	return time.DateOnly
}

func formatInterval(seconds int64) string {
	switch {
	case seconds%86400 == 0:
		return formatQuantity(seconds/86400, "day", "days")
	case seconds%3600 == 0:
		return formatQuantity(seconds/3600, "hour", "hours")
	case seconds%60 == 0:
		return formatQuantity(seconds/60, "minute", "minutes")
	}
	return formatQuantity(seconds, "second", "seconds")
}
