package policyfile

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// buildFile appends formatItem(0), formatItem(1), ... to prefix, up to maxCount
// items or the largest file size, and then suffix.
func buildFile(prefix string, maxCount int, formatItem func(index int) string, suffix string) []byte {
	content := []byte(prefix)
	for i := range maxCount {
		item := formatItem(i)
		if len(content)+len(item)+len(suffix) > maxFileBytes {
			break
		}
		content = append(content, item...)
	}
	return append(content, suffix...)
}

type largeFile struct {
	name, prefix string
	maxCount     int
	// item is repeated, with each @ replaced by its index.
	item, suffix string
	// expectedError is empty if the file is valid.
	expectedError string
}

func (f largeFile) buildContent() []byte {
	return buildFile(f.prefix, f.maxCount, func(i int) string { return strings.ReplaceAll(f.item, "@", fmt.Sprint(i+1)) }, f.suffix)
}

const (
	overridesPrefix = minimalFile + "    overrides:\n"
	untilFull       = maxFileBytes
	maxCost         = maxNodeCount - 100
)

var largeFiles = []largeFile{
	{"overrides", overridesPrefix, untilFull, "      user:@: 5000/min\n", "", ""},
	{"short overrides", minimalFile + "    manual: true\n    overrides:\n", maxCost / 2, "     @: 1/s\n", "", ""},
	{"JSON overrides", `[{"name":"a","limits":"1/s","overrides":{`, untilFull, `"user:@": ["5000/min"],` + "\n", `}}]`, ""},
	{"distinct overrides", overridesPrefix, untilFull, "      user:@: @/min\n", "", "too many"},
	{"calendar overrides", overridesPrefix, untilFull, "      user:@: @/month in America/New_York\n", "", "too many"},
	{"JSON override lists", `[{"name":"a","limits":"1/s","overrides":{`, untilFull, `"user:@":["1/s","2/h"],`, `}}]`, "too many"},
	{"long override lists", "x-a: &a [" + string(buildFile("", maxLimitCount, func(i int) string { return fmt.Sprintf("1/%ds,", i+1) }, "")) + "]\n" + overridesPrefix,
		maxCost / 36, "      user:@: *a\n", "", ""},
	{"policies", "", maxCost / 10, "- name: p@\n  limits: 1/s\n  key: user\n  except: /a/@\n", "", "too many policies"},
	{"invalid policies", "", 50_000, "- name: p@\n  limits: 1/s\n  lease: 1h\n  key: user\n", "", "Lease"},
	{"deep patterns", minimalFile + "    except:\n", untilFull, "    - /@" + strings.Repeat("/a", 500) + "\n", "", "too many"},
	{"long durations", "", 50_000, "- name: p@\n  limits: 1/s\n  lockout: 1s1s1s1s1s1s\n", "", "too many"},
	{"flow sequence", "[", untilFull, "a,", "]", "too many values"},
	{"JSON array", "[", untilFull, "1,", "]", "too many values"},
	{"flow mapping", "{", maxCost / flowIndicatorCost, `"a@":b,`, "}", "unknown field"},
	{"tagged flow mapping", "{", maxCost / 26, `&a@ !b "a@":&b !b b,`, "}", "tag"},
	{"nested sequences", "[", maxCost / 30, "[[a]],", "]", "expected a mapping"},
	{"anchors", "x-a:\n", maxCost / 6, "- &a@ b\n", minimalFile, ""},
	{"empty documents", "", maxCost / 2, "---\n", "", "empty"},
	{"comments", minimalFile, maxCost / 2, "\n #\n", "", ""},
	{"commented items", "x-a:\n", maxCost / 6, "#\n- a #\n", minimalFile, ""},
	{"unclosed JSON comments", "[", untilFull, "/* ", "", "invalid"},
	{"late syntax error", overridesPrefix, untilFull, "      user:@: 5000/min\n", "  'x", "invalid YAML"},
}

func (f largeFile) getPath() string {
	if strings.Contains(f.name, "JSON") {
		return "p.json"
	}
	return "p.yaml"
}

func TestLoad_FileBeyondABoundIsRejected(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	for _, file := range largeFiles {
		if file.name == "flow sequence" || file.name == "deep patterns" {
			file.assertResult(t, file.buildContent())
		}
	}
	assertLoadError(t, "p.json", strings.Repeat("[", 100), 1, "too deeply nested")
	assertLoadError(t, "p.yaml", strings.Repeat("[", 100), 1, "depth")
}

func (f largeFile) assertResult(t testing.TB, content []byte) {
	t.Helper()
	_, err := loadContent(f.getPath(), content, testFuncs)
	if (err == nil) != (f.expectedError == "") || err != nil && !strings.Contains(err.Error(), f.expectedError) {
		t.Errorf("%s: error %.200v, expected %q", f.name, err, f.expectedError)
	}
}

// BenchmarkLoad_LargeFile also reports the peak memory of the process, over the
// files so far.
func BenchmarkLoad_LargeFile(b *testing.B) {
	for _, file := range largeFiles {
		b.Run(file.name, func(b *testing.B) {
			content := file.buildContent()
			b.ReportAllocs()
			for b.Loop() {
				file.assertResult(b, content)
			}
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			b.ReportMetric(float64(stats.Sys>>20), "process-MB")
		})
	}
}
