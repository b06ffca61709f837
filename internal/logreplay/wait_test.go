package logreplay

import (
	"fmt"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/policyfile"
)

func TestReplayLogs_MaxWaitUsesLogClock(t *testing.T) {
	report := mustReplay(t, createOptions(t, "name: a, limits: 1/h token-bucket, max_wait: 3h"), repeatLine(6, logLine{}))
	assertEqual(t, "Counts", report.Counts, Counts{Requests: 6, Allowed: 4, Refused: 2, Delayed: 3})
	assertEqual(t, "LongestDelaySeconds", report.Policies[0].LongestDelaySeconds, 3*3600)
	assertTopKeys(t, report.Policies[0], KeyReport{"192.0.2.1", 6, 2})
}

func TestReplayLogs_MaxWaitRequiresEveryRefusingPolicy(t *testing.T) {
	options := createOptions(t, "name: a, limits: 1/m, max_wait: 1h", "name: b, limits: 1/s")
	assertEqual(t, "Counts", mustReplay(t, options, repeatLine(2, logLine{})).Counts, Counts{Requests: 2, Allowed: 1, Refused: 1})
}

func TestReplayLogs_QueueLengthIsLimited(t *testing.T) {
	report := mustReplay(t, createOptions(t, "name: a, limits: 1/s token-bucket, max_wait: 1h"), repeatLine(1500, logLine{}))
	assertEqual(t, "Counts", report.Counts, Counts{Requests: 1500, Allowed: 1001, Refused: 499, Delayed: 1000})
}

// countAllowedWithRealWaits sends lines to a limiter whose requests block in its queue.
func countAllowedWithRealWaits(t *testing.T, policyPath string, lines []logLine) int64 {
	policies, err := policyfile.Load(policyPath, policyfile.Funcs{})
	if err != nil {
		t.Fatal(err)
	}
	var allowedCount atomic.Int64
	synctest.Test(t, func(t *testing.T) {
		limiter, err := ratelimit.New(ratelimit.Config{Policies: policies})
		if err != nil {
			t.Fatal(err)
		}
		defer limiter.Close()
		var requests sync.WaitGroup
		for _, line := range lines {
			synctest.Sleep(time.Until(startTime.Add(line.offset)))
			requests.Go(func() {
				reservation, err := limiter.ReserveRequest(httptest.NewRequest("GET", "/", nil))
				if err == nil && reservation.Decision().Allowed {
					allowedCount.Add(1)
					reservation.Commit(line.status)
				}
			})
		}
		requests.Wait()
	})
	return allowedCount.Load()
}

func TestReplayLogs_MaxWaitAgreesWithLimiter(t *testing.T) {
	for seed, algorithm := range []string{"token-bucket", "fixed-window", "sliding-log", "sliding-window"} {
		options := createOptions(t, fmt.Sprintf("name: a, limits: 4/3s %s, max_wait: 2s", algorithm))
		lines := generateTraffic(uint64(seed), 400, time.Second)
		report := mustReplay(t, options, formatLog(lines...))
		assertEqual(t, algorithm, report.Allowed, countAllowedWithRealWaits(t, options.PolicyPath, lines))
		if report.Delayed == 0 || report.Refused == 0 {
			t.Errorf("%s: the traffic must cause delays and refusals: %+v", algorithm, report.Counts)
		}
	}
}
