package algorithms

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

var update = flag.Bool("update", false, "rewrite docs/algorithms.svg")

func TestDiagram_MatchesDocs(t *testing.T) {
	const path = "../docs/algorithms.svg"
	expected := renderDiagram()
	if *update {
		if err := os.WriteFile(path, []byte(expected), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	actual, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ReplaceAll(string(actual), "\r\n", "\n") != expected {
		t.Error("the diagram is out of date: run go test ./algorithms -run Diagram -update")
	}
}

// The burst is one request a second, from burstStart until burstEnd seconds
// after the start of a minute.
const burstStart, burstEnd = 50, 126

// replayBurst returns which requests l admits, and the most in any one window.
func replayBurst(l Limit) (admitted map[int]bool, peak int64) {
	const startOfMinute = 1_800_000_000
	var state State
	var log windowModel
	admitted = map[int]bool{}
	for second := burstStart; second < burstEnd; second++ {
		now := (startOfMinute + int64(second)) * 1e6
		admitted[second] = l.ApplyRequest(&state, now, Request{Units: 1}).Allowed
		if admitted[second] {
			log.addUnits(now, 1)
			peak = max(peak, log.sumUnitsSince(now-l.window))
		}
	}
	return admitted, peak
}

func renderDiagram() string {
	var svg strings.Builder
	writeLine := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	computeX := func(second int) int { return 170 + 8*(second-burstStart) }

	writeLine(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 290" font-family="sans-serif" font-size="13" fill="#1f2328">`)
	writeLine(`<rect width="880" height="290" fill="#fff"/>`)
	writeLine(`<text x="16" y="26" font-size="15">A limit of 10 a minute, and a request every second. Tall marks are admitted, short ones refused.</text>`)
	writeLine(`<text x="830" y="50" text-anchor="middle">Most in</text><text x="830" y="66" text-anchor="middle">any 60 s</text>`)
	for second := burstStart; second < burstEnd; second += 10 {
		writeLine(`<text x="%d" y="276" text-anchor="middle">%d:%02d</text>`, computeX(second), second/60, second%60)
		if second%60 == 0 {
			writeLine(`<path d="M%d 62V260" stroke="#57606a" stroke-dasharray="4 3"/>`, computeX(second))
			writeLine(`<text x="%d" y="56" text-anchor="middle">window boundary</text>`, computeX(second))
		}
	}
	for i, row := range []struct {
		name  string
		limit Limit
	}{
		{"SlidingWindow", SlidingWindow(10, time.Minute)},
		{"SlidingLog", SlidingLog(10, time.Minute)},
		{"TokenBucket", TokenBucket(10, time.Minute)},
		{"FixedWindow", FixedWindow(10, time.Minute)},
		{"… FromFirstRequest", FixedWindow(10, time.Minute).FromFirstRequest()},
	} {
		y := 100 + 38*i
		admitted, peak := replayBurst(row.limit)
		var admittedMarks, refusedMarks string
		for second := burstStart; second < burstEnd; second++ {
			if admitted[second] {
				admittedMarks += fmt.Sprintf("M%d %dv-22", computeX(second)+4, y)
			} else {
				refusedMarks += fmt.Sprintf("M%d %dv-5", computeX(second)+4, y)
			}
		}
		writeLine(`<text x="16" y="%d">%s</text>`, y-6, row.name)
		writeLine(`<path d="%s" stroke="#0969da" stroke-width="5"/>`, admittedMarks)
		writeLine(`<path d="%s" stroke="#afb8c1" stroke-width="5"/>`, refusedMarks)
		writeLine(`<text x="830" y="%d" text-anchor="middle" font-weight="bold">%d</text>`, y-6, peak)
	}
	writeLine(`</svg>`)
	return svg.String()
}
