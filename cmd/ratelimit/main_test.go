package main

import (
	"encoding/json/v2"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	samplePolicies = "policies:\n  - {name: api, key: user, limits: 2/m}\n  - {name: keys, key: 'func:tenant', limits: 1/s}\n"
	sampleLine     = `192.0.2.1 - ann [29/Jan/2025:00:00:13 +0000] "GET / HTTP/1.1" 200 1` + "\n"
)

// createFiles changes to a new directory that contains policies.yaml, access.log and files.
func createFiles(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	defaults := map[string]string{"policies.yaml": samplePolicies, "access.log": strings.Repeat(sampleLine, 5) + "invalid\n"}
	for _, contents := range []map[string]string{defaults, files} {
		for name, content := range contents {
			if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func runAndAssertStatus(t *testing.T, commandLine, stdin string, expectedStatus int) (stdout, stderr string) {
	t.Helper()
	var output, errorOutput strings.Builder
	status := runCommand(strings.Fields(commandLine), streams{strings.NewReader(stdin), &output, &errorOutput})
	if status != expectedStatus {
		t.Fatalf("%s: exit status %d, expected %d\n%s%s", commandLine, status, expectedStatus, &output, &errorOutput)
	}
	return output.String(), errorOutput.String()
}

func assertContains(t *testing.T, text string, expected ...string) {
	t.Helper()
	for _, substring := range expected {
		if !strings.Contains(text, substring) {
			t.Errorf("expected %q in:\n%s", substring, text)
		}
	}
}

func TestCommand_Help(t *testing.T) {
	for commandLine, expected := range map[string]string{"--help": "ratelimit validate", "validate -h": "FILE:LINE", "replay --help": "--trusted-proxies CIDRS"} {
		stdout, _ := runAndAssertStatus(t, commandLine, "", 0)
		assertContains(t, stdout, expected)
	}
}

func TestCommand_UsageErrors(t *testing.T) {
	for commandLine, expected := range map[string]string{
		"":                                    "a command is required",
		"check":                               `unknown command "check"`,
		"validate":                            "requires a policy file",
		"replay access.log":                   "requires --policies",
		"replay --policy a":                   "unknown flag: --policy",
		"replay --policies a --top -1":        "--top (-1)",
		"replay --policies a --sort-lines -1": "--sort-lines (-1)",
		"replay --policies a --max-keys 0":    "--max-keys (0)",
	} {
		_, stderr := runAndAssertStatus(t, commandLine, "", exitUsage)
		assertContains(t, stderr, expected, "Usage:")
	}
}

func TestValidate_ListsRequiredFunctions(t *testing.T) {
	createFiles(t, nil)
	stdout, _ := runAndAssertStatus(t, "validate policies.yaml", "", 0)
	assertContains(t, stdout, `policies.yaml: 2 valid policies; the program must provide Funcs.Key["tenant"], Funcs.User["user"]`)
}

func TestValidate_ReportsEveryError(t *testing.T) {
	createFiles(t, map[string]string{"bad.yaml": "policies:\n  - name: a\n    limits: many\n    lockuot: 1m\n  - name: b\n    limits: 1/s\n    count_if: 999\n"})
	stdout, stderr := runAndAssertStatus(t, "validate bad.yaml missing.yaml policies.yaml", "", exitFailure)
	assertContains(t, stderr, "bad.yaml:3: ", "\nbad.yaml:4: ", "\nbad.yaml:7: ", "missing.yaml")
	assertContains(t, stdout, "policies.yaml: 2 valid")
}

func TestReplay_TextReport(t *testing.T) {
	createFiles(t, nil)
	stdout, stderr := runAndAssertStatus(t, "replay --policies policies.yaml access.log", "", 0)
	assertContains(t, strings.Join(strings.Fields(stdout), " "),
		"2 allowed, 3 refused (60.0%)", `Not replayed: policy "keys" (line 3)`, "1 unreadable line. The first is access.log:6",
		"│ api │ 5 │ 3 │ 60.0% │ 1 │ 1 │ 100.0% │", "│ api │ 2/min │ 5/min │ 5/min │ 5/min │", "│ user:ann │ 5 │ 3 │ 60.0% │")
	if stderr != "" {
		t.Errorf("stderr = %q, expected none", stderr)
	}
}

func TestReplay_JSONReport(t *testing.T) {
	createFiles(t, nil)
	type totals struct {
		Requests     int `json:"requests"`
		Allowed      int `json:"allowed"`
		Refused      int `json:"refused"`
		SkippedLines int `json:"skipped_lines"`
	}
	for commandLine, expected := range map[string]totals{
		"replay --json --policies policies.yaml":                                  {1, 1, 0, 0},
		"replay access.log - --policies=policies.yaml --json":                     {6, 2, 4, 1},
		"replay access.log --policies policies.yaml --json --exempt 192.0.2.0/24": {5, 5, 0, 1},
	} {
		stdout, _ := runAndAssertStatus(t, commandLine, sampleLine, 0)
		var actual totals
		if err := json.Unmarshal([]byte(stdout), &actual); err != nil || actual != expected {
			t.Errorf("%s: got %+v, %v; expected %+v", commandLine, actual, err, expected)
		}
	}
}

func TestReplay_LogTextIsEscaped(t *testing.T) {
	const text = "<script>\x1b[2J\u009b\u202e\xff"
	createFiles(t, map[string]string{"access.log": strings.Repeat(strings.Replace(sampleLine, "ann", text, 1), 3) + text, "invalid.log": text})
	textReport, _ := runAndAssertStatus(t, "replay --policies policies.yaml --html report.html access.log", "", 0)
	jsonReport, _ := runAndAssertStatus(t, "replay --policies policies.yaml --json access.log", "", 0)
	_, errorText := runAndAssertStatus(t, "replay --policies policies.yaml invalid.log", "", exitFailure)
	page := readFile(t, "report.html")
	for _, output := range []string{textReport, jsonReport, errorText, page} {
		assertContains(t, output, `\x1b[2J`)
		if strings.ContainsAny(output, "\x1b\u009b\u202e\ufffd") {
			t.Errorf("output has a control character or invalid UTF-8: %q", output)
		}
	}
	if strings.Contains(page, "<script") {
		t.Errorf("page has a script element:\n%s", page)
	}
}

func TestReplay_HTMLChart(t *testing.T) {
	createFiles(t, nil)
	for range 2 { // the second run overwrites the report
		runAndAssertStatus(t, "replay --policies policies.yaml --html report access.log", "", 0)
	}
	assertContains(t, readFile(t, "report"), `title="2025-01-29 00:00:13 UTC: 5 requests, 3 refused"`,
		`class="refused" style="height: 37.50%"`, `class="allowed" style="height: 25.00%"`, "<span>8</span>", "user:ann")
}

func TestReplay_Errors(t *testing.T) {
	earlierLine := strings.Replace(sampleLine, "29/Jan", "28/Jan", 1)
	createFiles(t, map[string]string{"unsorted.log": sampleLine + earlierLine})
	for arguments, expected := range map[string]string{
		"--html access.log unsorted.log":     "not overwritten",
		"--html missing/a.html access.log":   "--html (missing/a.html)",
		"--sort-lines 0 unsorted.log":        "raise --sort-lines",
		"--trusted-proxies proxy access.log": `"proxy" is not an IP address`,
		"policies.yaml":                      "policies.yaml: no readable line",
	} {
		_, stderr := runAndAssertStatus(t, "replay --policies policies.yaml "+arguments, "", exitFailure)
		assertContains(t, stderr, expected)
	}
	assertContains(t, readFile(t, "access.log"), sampleLine)
}

func TestProgressBar_AppearsOnlyInLongRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		bar := newProgressBar(&output, func() (int64, int64) { return 250, 1000 })
		bar.updateProgress(1)
		time.Sleep(progressDelay)
		if output.Len() != 0 {
			t.Errorf("output before progressDelay = %q, expected none", &output)
		}
		bar.updateProgress(12345)
		time.Sleep(time.Second)
		bar.stopRendering()
		assertContains(t, output.String(), "12,345 requests", "25.00%")
	})
}
