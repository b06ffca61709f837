package integration

import (
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// startExample builds and runs the example at packagePath, and returns its
// address and its log.
func startExample(t *testing.T, packagePath string, args ...string) (string, *limittest.Log) {
	t.Helper()
	executable := buildProgram(t, packagePath)
	address, logs := findFreeAddress(t), new(limittest.Log)
	startServer(t, address, logs, executable, append(args, "-addr", address)...)
	return address, logs
}

func TestExamples_RefuseSixthRequest(t *testing.T) {
	for name, commandLine := range map[string][]string{
		"chi":         {"./_example"},
		"ServeMux":    {"./_example/stdlib"},
		"policy file": {"./_example", "-policies", repositoryRoot + "/_example/policies.yaml"},
	} {
		t.Run(name, func(t *testing.T) {
			address, _ := startExample(t, commandLine[0], commandLine[1:]...)
			assertLimit(t, 5, func() httpResult { return fetchURL(t, "http://"+address+"/hello") })
		})
	}
}

// statusCountScript makes wrk print a line such as "status 200: 123" per status.
const statusCountScript = `
counts, threads = {}, {}
function setup(thread) table.insert(threads, thread) end
function response(status) counts[status] = (counts[status] or 0) + 1 end
function done()
  for status, count in pairs(threads[1]:get("counts")) do print("status " .. status .. ": " .. count) end
end`

func TestExample_ServesThroughRedisRestartUnderLoad(t *testing.T) {
	requireProgram(t, "wrk")
	server := redistest.Start(t)
	address, logs := startExample(t, "./_example", "-redis", "redis://"+server.Addr)
	scriptPath := writeFile(t, t.TempDir(), "count.lua", statusCountScript)
	wrk := exec.CommandContext(t.Context(), "wrk", "-t1", "-c32", "-d8s", "--timeout", "8s", "-s", scriptPath, "http://"+address+"/users/1")
	var output strings.Builder
	wrk.Stdout = &output
	requireNoError(t, wrk.Start())

	waitForLogLine := func(text string) {
		t.Helper()
		redistest.WaitUntil(t, "the example logs "+text, func() bool { return len(logs.FindLines(text)) > 0 })
	}
	waitForLogLine("refused")
	server.Kill()
	waitForLogLine("outage began")
	server.Restart(t)
	waitForLogLine("outage ended")
	requireNoError(t, wrk.Wait())

	t.Log(output.String())
	countsByStatus := map[string]string{}
	for _, match := range regexp.MustCompile(`status (\d+): (\d+)`).FindAllStringSubmatch(output.String(), -1) {
		countsByStatus[match[1]] = match[2]
	}
	if !slices.Equal(slices.Sorted(maps.Keys(countsByStatus)), []string{"200", "429"}) || strings.Contains(output.String(), "Socket errors") {
		t.Errorf("statuses %v, expected only 200 and 429, and no socket errors", countsByStatus)
	}
	keys := server.Client(t).Keys(t.Context(), "example:*:api:*").Val()
	if len(keys) == 0 {
		t.Error("the restarted Redis has no counter of the policy api")
	}
}
