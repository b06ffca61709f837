package promlimit

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit"
)

const alertsPath = "../docs/alerts.yml"

func TestAlertRules_PassPromtool(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "" {
		t.Skip("promtool is not on PATH")
	}
	for _, args := range [][]string{{"check", "rules", alertsPath}, {"test", "rules", "testdata/alerts_test.yml"}} {
		output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
		if err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}

func TestAlertRules_UseExposedMetricsAndLabels(t *testing.T) {
	rules, err := os.ReadFile(alertsPath)
	selectors := regexp.MustCompile(`(ratelimit_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(string(rules), -1)
	if len(selectors) == 0 {
		t.Fatalf("%s selects no metric (read error: %v)", alertsPath, err)
	}
	c := New()
	c.Decided(ratelimit.Event{Policy: "api"})
	exposed := scrapeMetrics(t, c)
	for _, selector := range selectors {
		name, label := selector[1], selector[2]
		if !strings.Contains(exposed, "# TYPE "+name+" ") || !strings.Contains(exposed, label) {
			t.Errorf("no exposed series matches %s", selector[0])
		}
	}
}
