package policyfile

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func inspectErrorLines(t *testing.T, content string) (lines []int, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "p.yaml")
	writeFile(t, path, content)
	policies, err := Inspect(path)
	joined, ok := err.(interface{ Unwrap() []error })
	if policies != nil || !ok {
		t.Fatalf("Inspect = %v, %v; expected joined errors", policies, err)
	}
	for _, err := range joined.Unwrap() {
		fileErr, ok := errors.AsType[*Error](err)
		if !ok || fileErr.Path != path {
			t.Fatalf("error %v, expected an *Error with the path", err)
		}
		lines = append(lines, fileErr.Line)
	}
	return lines, err
}

func TestInspect_RequiresNoFuncs(t *testing.T) {
	infos, err := Inspect("testdata/full.yaml")
	requireNoError(t, err)
	var actual []string
	for _, info := range infos {
		requireNoError(t, info.Policy.Validate())
		actual = append(actual, fmt.Sprintf("%d %s %v %v", info.Line, info.Policy.Name, info.KeyParts, info.FuncRefs))
	}
	expected := []string{
		"3 api [user:user] [{User user} {Skip internal} {Plan billing} {Cost pages}]",
		"20 login [ip header:X-Account] []",
		"29 export [func:tenant] [{Key tenant}]",
		"39 café [global] []",
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("policies %q, expected %q", actual, expected)
	}
}

func TestInspect_ReportsEveryErrorInLineOrder(t *testing.T) {
	lines, err := inspectErrorLines(t, `x-shared: &shared {lockout: soon}
policies:
  - name: a
    limits:
      - 1/M
      - 2/s
      - many
    rutes: /a
    routes:
      - post /a
      - /u/:id
  - name: a
    limits: 1/s
    cost: 2
  - {name: b, limits: 1/s, <<: *shared}
  - {name: c, limits: 1/s, <<: *shared}
  - name: d
    limits: 1/s
    overrides:
      42: 1/s
      43: 1/s
`)
	if expected := []int{1, 5, 7, 8, 10, 11, 12, 14, 20, 21}; !slices.Equal(lines, expected) {
		t.Errorf("errors on lines %v, expected %v:\n%v", lines, expected, err)
	}
}

func TestInspect_ErrorCountIsBounded(t *testing.T) {
	lines, err := inspectErrorLines(t, strings.Repeat("- text\n", 1000))
	if len(lines) != maxErrorCount+1 || !strings.HasSuffix(err.Error(), "parsing stopped after 100 errors") {
		t.Errorf("%d errors, expected %d and a final notice", len(lines), maxErrorCount)
	}
}
