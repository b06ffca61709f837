package ratelimit_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestRootPackage_LinksNoRedisYAMLOrPrometheus(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(output), "go-chi/chi") {
		t.Fatalf("go list: %v\n%s", err, output)
	}
	for dependency := range strings.FieldsSeq(string(output)) {
		for _, forbidden := range []string{"redis", "yaml", "prometheus"} {
			if strings.Contains(dependency, forbidden) {
				t.Errorf("the root package links %s", dependency)
			}
		}
	}
}
