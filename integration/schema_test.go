package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/policyfile"
)

func loadPolicySchema(t *testing.T) *jsonschema.Resolved {
	t.Helper()
	var schema jsonschema.Schema
	requireNoError(t, json.Unmarshal([]byte(readFile(t, repositoryRoot+"/policyfile/schema.json")), &schema))
	resolved, err := schema.Resolve(nil)
	requireNoError(t, err)
	return resolved
}

// assertValidity checks that both the schema and the loader accept content, or that both reject it.
func assertValidity(t *testing.T, schema *jsonschema.Resolved, content string, expected bool) {
	t.Helper()
	var document any
	requireNoError(t, yaml.Load([]byte(content), &document))
	schemaErr := schema.Validate(document)
	_, loaderErr := policyfile.Inspect(writeFile(t, t.TempDir(), "policies.yaml", content))
	if (schemaErr == nil) != expected || (loaderErr == nil) != expected {
		t.Errorf("%s\nschema error: %v\nloader error: %v\nexpected valid = %t", content, schemaErr, loaderErr, expected)
	}
}

// formatPolicyWith returns a valid policy in which the fields of overlay are added or replaced.
func formatPolicyWith(overlay string) string {
	return "policies: [{<<: {name: a, limits: 100/min, key: user}, " + overlay + "}]"
}

func TestSchema_HasTheFieldsOfTheLoader(t *testing.T) {
	_, err := policyfile.Inspect(writeFile(t, t.TempDir(), "policies.yaml", formatPolicyWith("unknown: 1")))
	expected := strings.Join(slices.Sorted(maps.Keys(loadPolicySchema(t).Schema().Defs["policy"].Properties)), ", ")
	if err == nil || !strings.HasSuffix(err.Error(), "a policy has "+expected) {
		t.Errorf("error %v, expected one that lists the schema's fields: %s", err, expected)
	}
}

func TestSchema_ExamplesLoadAndOtherTypesDoNot(t *testing.T) {
	schema := loadPolicySchema(t)
	for name, property := range schema.Schema().Defs["policy"].Properties {
		for _, value := range slices.Concat(property.Examples, property.Enum) {
			encoded, err := json.Marshal(value)
			requireNoError(t, err)
			assertValidity(t, schema, formatPolicyWith(fmt.Sprintf("%s: %s", name, encoded)), true)
		}
		for _, value := range []string{"null", `""`, "[null]", "[[a]]", "{a: {b: c}}"} {
			assertValidity(t, schema, formatPolicyWith(name+": "+value), false)
		}
	}
}

func TestSchema_AcceptsTheProjectsFiles(t *testing.T) {
	schema := loadPolicySchema(t)
	contents := findCodeBlocks(readFile(t, repositoryRoot+"/docs/policy-files.md"), "yaml")
	for _, path := range []string{"policyfile/testdata/full.yaml", "policyfile/testdata/full.json", "_example/policies.yaml"} {
		contents = append(contents, readFile(t, repositoryRoot+"/"+path))
	}
	for _, content := range contents {
		assertValidity(t, schema, content, true)
	}
}

func TestSchema_AgreesWithTheLoader(t *testing.T) {
	schema := loadPolicySchema(t)
	for content, expected := range map[string]bool{
		"- {name: a, max_in_flight: 1}":                                     true,
		`{"$schema": "s.json", "policies": {"name": "a", "limits": "1/s"}}`: true,
		"policies: []": false,
		"version: 1\npolicies: [{name: a, limits: 1/s}]": false,
		"- {name: a}":     false,
		"- {limits: 1/s}": false,
		"- {name: a, limits: 1/s, reset_if: 200}": false,
		"- {name: a, max_in_flight: 1, cost: 2}":  false,
	} {
		assertValidity(t, schema, content, expected)
	}
	for overlay, expected := range map[string]bool{
		"limits: 10k/day": true, "limits: 100 rpm": true, "limits: 0.5/s": true, "limits: 1000/month": true,
		"limits: unlimited": true, "limits: 100": false, "limits: many": false, "limits: []": false,
		"key: func:tenant": true, "key: cookie": false, "key: header": false,
		"routes: PROPFIND example.com/dav/": true, "routes: login": false, "routes: post /login": false, "routes: []": false,
		"manual: true": true, "dry_run: maybe": false, "on_outage: open": false, "rutes: /a": false,
		"cost: -1": false, "cost: 1.5": false, "fixed_cost: 0": false, "fixed_cost: 2, cost: 2": false, "fixed_cost: 2, unit: a": false,
		"count_if: 600": false, "count_if: 4x": false, "max_in_flight: '1,000'": true, "max_in_flight: -1": false,
		"lockout: 0": true, "lockout: 1.5 hours": true, "lockout: 15": false, "lockout: 15M": false,
		"max_overshoot: 100%": true, "max_overshoot: 0": true, "max_overshoot: 5": false, "max_overshoot: 1": false, "max_overshoot: 150%": false,
		"plan: p": false, "plans: {pro: 1/s}": false, "plan: p, plans: {}": false, "plan: p, plans: {pro: {}}": false,
		"plan: p, plans: {pro: {max_in_flight: 0}}": false, "plan: p, plans: {pro: {limits: unlimited, max_in_flight: 2}}": true,
		"max_in_flight: 1, plan: p, plans: {pro: {max_in_flight: unlimited}}": true,
	} {
		assertValidity(t, schema, formatPolicyWith(overlay), expected)
	}
}
