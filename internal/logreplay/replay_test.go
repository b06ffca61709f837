package logreplay

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
)

var startTime = time.Date(2025, 1, 29, 0, 0, 0, 0, time.UTC)

// A logLine is a line in nginx's "main" format. Each zero field has a default.
type logLine struct {
	offset                              time.Duration
	client, user, request, forwardedFor string
	status                              int
}

func (l logLine) String() string {
	return fmt.Sprintf("%s - %s [%s] \"%s\" %d 1 \"-\" \"-\" \"%s\"\n", cmp.Or(l.client, "192.0.2.1"), cmp.Or(l.user, "-"),
		startTime.Add(l.offset).Format(time.RFC3339Nano), cmp.Or(l.request, "GET / HTTP/1.1"), cmp.Or(l.status, 200), cmp.Or(l.forwardedFor, "-"))
}

func formatLog(lines ...logLine) string {
	var log strings.Builder
	for _, line := range lines {
		log.WriteString(line.String())
	}
	return log.String()
}

func repeatLine(count int, line logLine) string { return strings.Repeat(line.String(), count) }

// createOptions writes a policy file from the fields of each policy, as YAML flow mappings.
func createOptions(t testing.TB, policies ...string) Options {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policies.yaml")
	content := "policies:\n- {" + strings.Join(policies, "}\n- {") + "}\n"
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Options{PolicyPath: path, TopKeyCount: 10, MaxKeys: 1_000_000}
}

func replayText(options Options, log string) (*Report, error) {
	logs, err := accesslog.Open([]string{accesslog.StdinPath}, strings.NewReader(log), 1000)
	if err != nil {
		return nil, err
	}
	defer logs.Close()
	return ReplayLogs(logs, options)
}

func mustReplay(t *testing.T, options Options, log string) *Report {
	t.Helper()
	report, err := replayText(options, log)
	if err != nil {
		t.Fatal(err)
	}
	if report.Allowed+report.Refused != report.Requests {
		t.Errorf("Allowed and Refused do not sum to Requests: %+v", report.Counts)
	}
	return report
}

func assertEqual[T comparable](t *testing.T, name string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s = %+v, expected %+v", name, actual, expected)
	}
}

func assertTopKeys(t *testing.T, policy PolicyReport, expected ...KeyReport) {
	t.Helper()
	if !slices.Equal(policy.TopKeys, expected) {
		t.Errorf("TopKeys of %s = %+v, expected %+v", policy.Name, policy.TopKeys, expected)
	}
}

func assertWarning(t *testing.T, report *Report, expected string) {
	t.Helper()
	if len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], expected) {
		t.Errorf("Warnings = %q, expected one with %q", report.Warnings, expected)
	}
}

func TestReplayLogs_BurstAcrossWindowBoundary(t *testing.T) {
	log := repeatLine(8, logLine{offset: 9 * time.Second}) + repeatLine(8, logLine{offset: 11 * time.Second}) + formatLog(logLine{offset: 11 * time.Second, client: "192.0.2.2"})
	for algorithm, expected := range map[string]int64{"fixed-window": 11, "sliding-log": 6, "sliding-window": 6, "token-bucket": 7} {
		report := mustReplay(t, createOptions(t, "name: a, limits: 5/10s "+algorithm), log)
		assertEqual(t, algorithm, report.Allowed, expected)
		assertTopKeys(t, report.Policies[0], KeyReport{"192.0.2.1", 16, 17 - expected})
	}
}

func TestReplayLogs_PolicyFields(t *testing.T) {
	failure, success := logLine{user: "ann", status: 401}, logLine{user: "ann"}
	for _, test := range []struct {
		fields, log     string
		expectedRefused int64
	}{
		{"limits: 2/h, count_if: 401", formatLog(success, success, success, failure, failure, success), 1},
		{"limits: 2/h, count_if: 401", repeatLine(3, logLine{status: 499}), 1},
		{"limits: 2/h, key: user, reset_if: 2xx", formatLog(failure, success, failure, failure, failure), 1},
		{"limits: 2/h, key: user, reset_if: 4xx", repeatLine(3, logLine{user: "ann", status: 499}), 1},
		{"limits: 1/s, lockout: 1h", formatLog(logLine{}, logLine{offset: 59 * time.Minute}, logLine{offset: 61 * time.Minute}), 1},
		{"limits: 6/h, fixed_cost: 2", repeatLine(5, logLine{}), 2},
		{"limits: unlimited", repeatLine(5, logLine{}), 0},
		{"limits: 6/h, cost: 3", repeatLine(5, logLine{}), 3},
		{"limits: 1/h, overrides: {192.0.2.1: 3/h}", repeatLine(5, logLine{}), 2},
		{"limits: 2/h, lease: 1s", repeatLine(5, logLine{}), 3},
		{"limits: 2/h, max_overshoot: 50%", repeatLine(5, logLine{}), 3},
		{"limits: 1/h, key: global", formatLog(logLine{}, logLine{client: "192.0.2.2"}), 1},
		{"limits: 1/h, except: /health", repeatLine(3, logLine{request: "GET /health?x HTTP/1.1"}), 0},
		{"limits: 0/h, routes: POST /login", formatLog(logLine{}, logLine{request: "POST //%6cogin?a HTTP/1.1"}, logLine{request: "POST http://a.test/login HTTP/1.1"}), 2},
	} {
		report := mustReplay(t, createOptions(t, "name: a, "+test.fields), test.log)
		assertEqual(t, test.fields, report.Refused, test.expectedRefused)
	}
}

func TestReplayLogs_Keys(t *testing.T) {
	for _, test := range []struct {
		key      string
		line     logLine
		expected string
	}{
		{"ip", logLine{client: "2001:db8::1"}, "2001:db8::/64"},
		{"ip", logLine{client: "::ffff:192.0.2.1"}, "192.0.2.1"},
		{"ip", logLine{client: "unix:"}, "unix"},
		{"[ip, path]", logLine{client: "host.test", request: "GET /a/../b?c HTTP/1.1"}, "host.test|path:/b"},
		{"user", logLine{}, "192.0.2.1"},
		{"[global, user]", logLine{user: `\x1b[2J\xff`}, `global|user:\x1b[2J\xff`},
	} {
		report := mustReplay(t, createOptions(t, "name: a, limits: 1/h, key: "+test.key), repeatLine(3, test.line))
		assertTopKeys(t, report.Policies[0], KeyReport{test.expected, 3, 2})
	}
}

func TestReplayLogs_RefusalIsAttributedToOnePolicy(t *testing.T) {
	options := createOptions(t, "name: all, limits: 3/m", "name: login, routes: /login, limits: 1/h")
	report := mustReplay(t, options, repeatLine(4, logLine{request: "POST /login HTTP/1.1"})+repeatLine(3, logLine{}))
	assertTopKeys(t, report.Policies[0], KeyReport{"192.0.2.1", 7, 1})
	assertTopKeys(t, report.Policies[1], KeyReport{"192.0.2.1", 4, 3})
}

func TestReplayLogs_MalformedRequestMatchesOnlyPoliciesWithoutRoutes(t *testing.T) {
	options := createOptions(t, "name: all, limits: 1/h, except: '/{$}'", "name: routed, routes: /, limits: 1/h")
	report := mustReplay(t, options, formatLog(logLine{request: `\x16\x03`}, logLine{request: "-"}, logLine{request: "GET /%zz HTTP/1.1"}))
	assertEqual(t, "MalformedRequests", report.MalformedRequests, 3)
	assertTopKeys(t, report.Policies[0], KeyReport{"192.0.2.1", 3, 2})
	assertEqual(t, "routed requests", report.Policies[1].Requests, 0)
}

func TestReplayLogs_DryRun(t *testing.T) {
	report := mustReplay(t, createOptions(t, "name: current, limits: 4/h", "name: proposed, limits: 1/h, dry_run: true"), repeatLine(5, logLine{}))
	assertEqual(t, "Counts", report.Counts, Counts{Requests: 5, Allowed: 4, Refused: 1, WouldRefuse: 3})
	assertTopKeys(t, report.Policies[1], KeyReport{"192.0.2.1", 5, 3})
}

func TestReplayLogs_Proxies(t *testing.T) {
	options := createOptions(t, "name: a, limits: 1/h")
	log := repeatLine(2, logLine{client: "10.0.0.1", forwardedFor: "203.0.113.9, 192.0.2.7"})
	assertWarning(t, mustReplay(t, options, log), "--trusted-proxies")
	for _, config := range []ratelimit.Config{{TrustedProxies: []string{"10.0.0.0/8"}}, {TrustedHops: 1}} {
		options.Config = config
		assertTopKeys(t, mustReplay(t, options, log).Policies[0], KeyReport{"192.0.2.7", 2, 1})
	}
}

func TestReplayLogs_NamesPoliciesThatLogCannotDecide(t *testing.T) {
	const albLine = `http 2025-01-29T00:00:13Z app/a 192.0.2.1:1 - 0 0 0 200 200 1 1 "GET http://a.test:80/ HTTP/1.1"`
	commonLine := logLine{}.String()
	for _, test := range []struct{ fields, log, expected string }{
		{"limits: 0/h, manual: true", commonLine, "manual"},
		{"max_in_flight: 1", commonLine, "max_in_flight"},
		{"limits: 0/h, unit: tokens", commonLine, "unit (tokens)"},
		{"limits: 0/h, key: [ip, 'header:X-Api-Key']", commonLine, "header:X-Api-Key"},
		{"limits: 0/h, key: route", commonLine, "router"},
		{"limits: 0/h, key: 'user:org'", commonLine, "user:org"},
		{"limits: 0/h, key: 'func:tenant'", commonLine, `Funcs.Key["tenant"]`},
		{"limits: 0/h, cost: size", commonLine, `Funcs.Cost["size"]`},
		{"limits: 0/h, skip: internal", commonLine, `Funcs.Skip["internal"]`},
		{"limits: 0/h, plan: billing, plans: {pro: 1/h}", commonLine, `Funcs.Plan["billing"]`},
		{"limits: 0/h, routes: a.test/", commonLine, "requires the host"},
		{"limits: 0/h, key: user", albLine, "AWS ALB format lacks"},
	} {
		report := mustReplay(t, createOptions(t, "name: a, limits: 1/h", "name: b, "+test.fields), test.log)
		if excluded := report.NotReplayed; report.Refused != 0 || len(excluded) != 1 || excluded[0].Line != 3 || !strings.Contains(excluded[0].Reason, test.expected) {
			t.Errorf("%s: got %d refused and %+v, expected the reason %q", test.fields, report.Refused, excluded, test.expected)
		}
		if _, err := replayText(createOptions(t, "name: b, "+test.fields), test.log); err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%s as the only policy: got error %v, expected %q", test.fields, err, test.expected)
		}
	}
	assertEqual(t, "refused by host", mustReplay(t, createOptions(t, "name: a, limits: 0/h, routes: a.test/"), albLine).Refused, 1)
}

func TestReplayLogs_Warnings(t *testing.T) {
	log := formatLog(logLine{}, logLine{client: "192.0.2.2"}, logLine{client: "192.0.2.2"})
	assertWarning(t, mustReplay(t, createOptions(t, "name: a, limits: 1/h, key: user"), log), "no line has a user")
	assertWarning(t, mustReplay(t, createOptions(t, "name: a, limits: 1/h, max_in_flight: 1"), log), "max_in_flight")

	options := createOptions(t, "name: a, limits: 1/h")
	options.MaxKeys = 1
	report := mustReplay(t, options, log)
	assertWarning(t, report, "--max-keys (1)")
	assertEqual(t, "Keys", report.Policies[0].Keys, 1)
	assertEqual(t, "Refused", report.Policies[0].Refused, 1)
}

func TestReplayLogs_LongKeysStayDistinct(t *testing.T) {
	prefix := strings.Repeat("a", 100_000)
	report := mustReplay(t, createOptions(t, "name: a, limits: 0/h, key: user"), formatLog(logLine{user: prefix + "1"}, logLine{user: prefix + "2"}))
	if keys := report.Policies[0].TopKeys; len(keys) != 2 || len(keys[0].Key) > 2*maxKeyBytes {
		t.Errorf("got %d keys, the first of %d bytes", len(keys), len(keys[0].Key))
	}
}

func TestReplayLogs_Quantiles(t *testing.T) {
	var log strings.Builder
	for index := range 1000 {
		log.WriteString(repeatLine(max(1, index-980), logLine{user: fmt.Sprint(index)}))
	}
	log.WriteString(repeatLine(50, logLine{user: "partner"}))
	report := mustReplay(t, createOptions(t, "name: a, key: user, limits: 5/h, overrides: {'user:partner': 99/h}"), log.String())
	assertEqual(t, "usage", report.Policies[0].Limits[0], LimitUsage{Limit: "5/h", P99: 9, P999: 18, Max: 19})
}

func TestReplayLogs_ZeroCostUsesNoCapacity(t *testing.T) {
	report := mustReplay(t, createOptions(t, "name: a, limits: 1/h, cost: 0"), repeatLine(3, logLine{}))
	assertEqual(t, "usage", report.Policies[0].Limits[0], LimitUsage{Limit: "1/h"})
}

func generateTraffic(seed uint64, requestCount int, maxGap time.Duration) (lines []logLine) {
	random := rand.New(rand.NewPCG(seed, 1))
	var offset time.Duration
	for range requestCount {
		offset += time.Duration(random.Int64N(int64(maxGap))).Truncate(time.Microsecond)
		lines = append(lines, logLine{offset: offset, user: fmt.Sprint(random.IntN(3)), status: []int{200, 401, 401, 404}[random.IntN(4)]})
	}
	return lines
}

func TestReplayLogs_PeakIsLeastLimitThatRefusesNothing(t *testing.T) {
	log := formatLog(generateTraffic(1, 1000, time.Second)...)
	for _, limit := range []string{"%d/m", "%d/m fixed-window", "%d/m sliding-log", "20/m token-bucket burst %d"} {
		for _, fields := range []string{"", ", cost: 2", ", count_if: 401", ", count_if: 401, reset_if: 200"} {
			replayLimit := func(count int64) *Report {
				return mustReplay(t, createOptions(t, "name: a, key: user, limits: "+fmt.Sprintf(limit, count)+fields), log)
			}
			peak := replayLimit(2).Policies[0].Limits[0].Max
			if atPeak, belowPeak := replayLimit(peak).Refused, replayLimit(peak-1).Refused; atPeak != 0 || belowPeak == 0 {
				t.Errorf("%s%s: %d refused at the peak (%d), and %d below it", limit, fields, atPeak, peak, belowPeak)
			}
		}
	}
}

func TestUsageMeter_SlidingLogIsBounded(t *testing.T) {
	const requestsPerWindow = 60_000
	meter := usageMeter{isSlidingLog: true, windowMicros: 60e6}
	var usage keyUsage
	for millis := range int64(3 * requestsPerWindow) {
		meter.recordRequest(&usage, millis*1000, 1, true)
	}
	if len(usage.log) > maxExactEntries+logSliceCount+1 || usage.peak < requestsPerWindow || usage.peak > requestsPerWindow*1.005 {
		t.Errorf("got %d entries and the peak %d, expected about %d", len(usage.log), usage.peak, requestsPerWindow)
	}
}

func TestReplayLogs_TimelineKeepsTotals(t *testing.T) {
	report := mustReplay(t, createOptions(t, "name: a, limits: 1/d"), formatLog(generateTraffic(1, 2000, 12*time.Hour)...))
	var sum Bucket
	for _, bucket := range report.Timeline.Buckets {
		sum.Requests += bucket.Requests
		sum.Refused += bucket.Refused
	}
	assertEqual(t, "sum", sum, Bucket{Requests: 2000, Refused: report.Refused})
	assertEqual(t, "BucketSeconds", report.Timeline.BucketSeconds, 4*86400)
}
