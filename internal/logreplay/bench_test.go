package logreplay

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/heaptest"
)

const (
	benchmarkClientCount    = 10_000
	benchmarkLinesPerSecond = 100
	benchmarkTimeLayout     = "02/Jan/2006:15:04:05 -0700"
)

// A logGenerator is an io.Reader of combined-format lines, with a Zipf distribution
// of clients. One line in 20 is up to 3 seconds out of order.
type logGenerator struct {
	bytes.Buffer
	lineCount, lineIndex int
	clients              []string
	random               *rand.Rand
	timestamps           [4]string
}

func newLogGenerator(lineCount int) *logGenerator {
	g := &logGenerator{lineCount: lineCount, random: rand.New(rand.NewPCG(1, 2))}
	distribution := rand.NewZipf(g.random, 1.1, 10, benchmarkClientCount-1)
	for range 20 * benchmarkClientCount {
		index := distribution.Uint64()
		g.clients = append(g.clients, fmt.Sprintf("198.18.%d.%d", index/256, index%256))
	}
	return g
}

func (g *logGenerator) Read(buffer []byte) (int, error) {
	for g.Len() < len(buffer) && g.lineIndex < g.lineCount {
		if g.lineIndex%benchmarkLinesPerSecond == 0 {
			copy(g.timestamps[1:], g.timestamps[:])
			g.timestamps[0] = startTime.Add(time.Duration(g.lineIndex/benchmarkLinesPerSecond) * time.Second).Format(benchmarkTimeLayout)
		}
		lagSeconds := 0
		if g.lineIndex%20 == 0 {
			lagSeconds = min(g.random.IntN(len(g.timestamps)), g.lineIndex/benchmarkLinesPerSecond)
		}
		g.WriteString(g.clients[g.lineIndex%len(g.clients)])
		g.WriteString(" - - [")
		g.WriteString(g.timestamps[lagSeconds])
		g.WriteString(`] "GET /api/v1/orders/12345?page=2 HTTP/1.1" 200 5120 "https://shop.example/orders" "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"` + "\n")
		g.lineIndex++
	}
	return g.Buffer.Read(buffer)
}

// BenchmarkReplay includes the time to generate the log. live-MB is the heap near its end.
func BenchmarkReplay(b *testing.B) {
	for _, lineCount := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprintf("lines=%dM", lineCount/1e6), func(b *testing.B) {
			options := createOptions(b, "name: api, limits: 30/m", "name: login, routes: POST /login, limits: 5/15m sliding-log, count_if: 401")
			var liveBytes int64
			options.OnProgress = func(requestCount int64) {
				if requestCount/progressInterval == int64(lineCount-accesslog.DefaultSortLines-progressInterval)/progressInterval {
					liveBytes = heaptest.MeasureLiveHeap()
				}
			}
			for b.Loop() {
				logs, err := accesslog.Open([]string{accesslog.StdinPath}, newLogGenerator(lineCount), accesslog.DefaultSortLines)
				if err != nil {
					b.Fatal(err)
				}
				report, err := ReplayLogs(logs, options)
				if err != nil || report.Requests != int64(lineCount) {
					b.Fatalf("got %+v, %v", report, err)
				}
			}
			b.ReportMetric(float64(b.N*lineCount)/b.Elapsed().Seconds(), "lines/s")
			b.ReportMetric(float64(liveBytes)/1e6, "live-MB")
		})
	}
}
