package policyfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func assertLoadError(t *testing.T, path, content string, line int, cause string) {
	t.Helper()
	policies, err := loadContent(path, []byte(content), testFuncs)
	location := fmt.Sprintf("%s:%d: ", path, line)
	if policies != nil || err == nil || !strings.HasPrefix(err.Error(), location) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s\nactual: %d policies and error: %v\nexpected: %s...%s", content, len(policies), err, location, cause)
	}
}

// minimalFile is a valid file, to which a test adds a fourth line.
const minimalFile = "policies:\n  - name: api\n    limits: 5/min\n"

func TestLoad_InvalidField(t *testing.T) {
	for field, cause := range map[string]string{
		"rutes: /a":                 `unknown field "rutes": a policy has cost, count_if`,
		"limits: 500/min":           `"limits" is already defined on line 3`,
		"Limits: 500/min":           `"Limits" is already defined on line 3`,
		"key: cookie":               `key: invalid key "cookie": expected ip, user`,
		"key: header":               "header",
		"key: ip, path":             `invalid key "ip, path"`,
		"key: header:X-Key, ip":     "header",
		"key: user:nobody":          `no function is named "nobody": the program's Funcs.User has user`,
		"key: func:nobody":          "Funcs.Key has tenant",
		"skip: true":                "Funcs.Skip has internal",
		"cost: -1":                  "not a whole number",
		"cost: bytes":               "Funcs.Cost has pages",
		"routes: GET /a, GET /b":    "write them as a list",
		"routes: /a,/b":             "write them as a list",
		"routes: {GET: /a}":         "expected a single value",
		"routes: !not /a":           "YAML tag",
		"routes: /caf\xe9":          "save the file as UTF-8",
		"routes: /login\u200b":      `an invisible character, "\u200b"`,
		`routes: "/login\0"`:        `an invisible character, "\x00"`,
		"count_if: 401, 403":        "a list such as [401, 403]",
		"count_if: 600":             "not a status",
		"count_if: 504-500":         "not a status",
		"lockout: 15":               `lockout: "15" is not a number with a unit`,
		"lockout: 15M":              "ambiguous",
		"max_in_flight: 1.000":      "write 1000",
		"dry_run: maybe":            "neither true nor false",
		"on_outage: open":           "allow_all, fall_back, refuse_all",
		"plans: {pro: 9/s}":         `"plans" requires "plan: NAME"`,
		"plans: [pro]":              "expected a mapping",
		"overrides: {user:1: 9/M}":  `overrides: limit "9/M"`,
		"overrides: {a: 1/s, a: 2}": `"a" is already defined`,

		"cost: 6":                                                 `(6) exceeds the limit "5/min"`,
		"fixed_cost: 6":                                           `(6) exceeds the limit "5/min"`,
		"fixed_cost: 0":                                           "expected at least 1",
		"max_overshoot: 5":                                        "a percentage such as 5%",
		"max_overshoot: 1":                                        "a percentage such as 5%",
		"max_overshoot: 2,5%":                                     "a percentage such as 5%",
		"max_overshoot: 150%":                                     "between 0 and 1",
		"overrides: {user:1: {}}":                                 "no value",
		"overrides: {user:1: {limit: 1/s}}":                       `unknown field "limit": expected limits or max_in_flight`,
		"overrides: {user:1: {max_in_flight: 0}}":                 "ambiguous",
		"overrides: {user:1: {max_in_flight: unlimited}}":         `requires the policy's own "max_in_flight"`,
		"overrides: {user:1: 1/s;; 2/h}":                          `limit ""`,
		"unit: " + strings.Repeat("x", 1025):                      "expected at most 1024",
		"count_if: [" + strings.Repeat("401,", 101) + "]":         "expected at most 100",
		"overrides: {user:1: " + strings.Repeat("1/s;", 33) + "}": "expected at most 32",

		"routes: login":                     `"login"`,
		"except: [/a, '/{x']":               `"/{x"`,
		"reset_if: 2xx":                     "ResetIf",
		"overrides: {'user:1': [1/s, 2/s]}": "2/s",
	} {
		assertLoadError(t, "p.yaml", minimalFile+"    "+field+"\n    manual: false\n", 4, cause)
	}
}

func TestLoad_EmptyValueIsRejected(t *testing.T) {
	for _, empty := range []string{"", "null", "~", `""`, `" "`, "[]", "[null]", "# 5/min"} {
		for _, name := range []string{"routes", "key", "count_if", "reset_if"} {
			assertLoadError(t, "p.yaml", minimalFile+"    "+name+": "+empty+"\n", 4, name+": no value")
		}
		assertLoadError(t, "p.yaml", "- name: api\n  max_in_flight: 1\n  limits: "+empty+"\n", 3, "limits: no value")
		assertLoadError(t, "p.yaml", minimalFile+"    plan: billing\n    plans:\n      pro: "+empty+"\n", 6, "plans: no value")
		assertLoadError(t, "p.yaml", "policies: "+empty+"\n", 1, "")
	}
	for _, name := range []string{"lockout", "max_in_flight", "on_outage", "cost", "overrides"} {
		assertLoadError(t, "p.yaml", minimalFile+"    "+name+":\n", 4, name+": no value")
	}
}

func TestLoad_InvalidDocument(t *testing.T) {
	for _, test := range []struct {
		content string
		line    int
		cause   string
	}{
		{"", 1, "empty"},
		{"\ufeff\n# nothing\n---\n", 1, "empty"},
		{"{}", 1, "no policies"},
		{"hello", 1, "expected a mapping"},
		{"version: 2\n" + minimalFile, 1, `unknown field "version"`},
		{minimalFile + minimalFile, 4, `"policies" is already defined on line 1`},
		{minimalFile + "---\n" + minimalFile, 5, "a second document"},
		{minimalFile + "  - name: api\n    limits: 9/s\n", 4, `the policy on line 2 is already named "api"`},
		{minimalFile + "  - limits: 9/s\n", 4, "ame"},
		{minimalFile + "  - name: idle\n", 4, "idle"},
		{minimalFile + "  -\n", 4, "no value"},
		{minimalFile + "    plan: billing\n", 2, `has "plan" but no "plans"`},
		{"- name: a\n  limits:\n    - 1/s\n    - 100/M\n", 4, "ambiguous"},
		{"- name: a\n  limits: [1,000/h]\n", 2, `limit "1"`},

		{minimalFile + "   key: ip\n    manual: true\n", 4, "invalid YAML"},
		{minimalFile + "\tkey: ip\n", 4, "indent with spaces"},
		{minimalFile + "    key: 'ip\n    manual: true\n", 4, "invalid YAML"},
		{minimalFile + "    routes: [GET /u/{id}]\n", 4, "requires quotes"},
		{minimalFile + "    routes: *nowhere\n    key: ip\n", 4, "unknown anchor"},
		{minimalFile + "\x00\x00\x00\n", 4, "control characters"},
		{minimalFile + "    key ip\n    manual: true\n", 4, "invalid YAML"},
		{"```yaml\n" + minimalFile + "```\n", 1, "code fence"},
		{"%TAG ! tag:example.com,2030:\n---\n" + minimalFile, 1, "%TAG"},
		{"- {name: a, limits: 10/h, cost: 50}", 1, "every request would be refused"},
		{"- {name: a, limits: 10/h, cost: 50, unit: tokens}", 1, "every request would be refused"},
		{"- {name: a, limits: 10/h, cost: 5,\n   overrides: {user:1: 4/h}}", 2, `exceeds the limit "4/h"`},
		{minimalFile + "    cost: 2\n    fixed_cost: 2\n", 5, "incompatible"},
		{minimalFile + "    fixed_cost: 2\n    unit: tokens\n", 5, "incompatible"},
		{minimalFile + "    lease: 1s\n    overrides: {user:1: {max_in_flight: 2}}\n", 5, "incompatible"},
		{"- {name: a, max_in_flight: 1,\n   overrides: {user:1: 4/h}}", 2, `the policy's own "limits"`},
		{minimalFile + "    key: header:Host\n    overrides:\n      header:a.test: 1/s\n      header:A.test:80: 2/s\n", 7, "line 6 has another spelling"},
		{"policies: &self\n  - <<: *self\n", 2, "too deeply nested"},
	} {
		assertLoadError(t, "p.yaml", test.content, test.line, test.cause)
	}
}

func TestLoad_InvalidJSON(t *testing.T) {
	const start = "{\"policies\": [{\n\"name\": \"api\",\n/* two\nlines */ \"limits\": \"5/min\""
	assertLoadError(t, "p.json", start+"\n\"key\": \"ip\"}]}", 5, "invalid JSON: invalid character")
	assertLoadError(t, "p.json", start+",\n\"key\": \"ip\"\n", 5, "unexpected EOF")
	assertLoadError(t, "p.json", start+",\n\"name\": \"other\"}]}", 5, `"name" is already defined on line 2`)
	assertLoadError(t, "p.json", start+",\n\"routes\": null}]}", 5, "routes: no value")
}

func TestOverrides_UnmatchableKeyIsRejected(t *testing.T) {
	override := func(key string) string { return minimalFile + "    overrides: {'" + key + "': 9/s}\n" }
	for _, key := range []string{"42", "User:42", "user: 42", "10.0.0.0/8", "2001:db8:0::1", "2001:DB8::/64", "2001:db8::1/64"} {
		assertLoadError(t, "p.yaml", override(key), 4, "no request has this key")
		requirePolicies(t, "p.yaml", override(key)+"    manual: true\n")
	}
	for _, key := range []string{"user:42", "header:abc", "key:acme", "192.0.2.1", "2001:db8::/64", "unix", "unknown", "global", "192.0.2.1|route:GET /u/{id}"} {
		requirePolicies(t, "p.yaml", override(key))
	}
}

func TestOverrides_ErrorsOmitTokens(t *testing.T) {
	for _, fields := range []string{
		"overrides: {header:s3cret: 9/M}",
		"overrides: {header:s3cret: 1/s, header:s3cret: 2/s}",
		"overrides: {s3cret: 1/s}",
		"header:s3cret: 1/s",
	} {
		if _, err := loadContent("p.yaml", []byte(minimalFile+"    "+fields), Funcs{}); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: error %v", fields, err)
		}
	}
}

func TestLoad_ExponentialAliasesAreRejected(t *testing.T) {
	aliasExpansion := "x-0: &a0 [1/s]\n"
	for i := range 20 {
		aliasExpansion += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	if _, err := loadContent("p.yaml", []byte(aliasExpansion+minimalFile), Funcs{}); err == nil || !strings.Contains(err.Error(), "aliases") {
		t.Errorf("error %v, expected one about aliases", err)
	}
}

func TestLoad_MaxFileSize(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	path := filepath.Join(t.TempDir(), "p.yaml")
	largest := minimalFile + strings.Repeat("#", maxFileBytes-len(minimalFile))
	writeFile(t, path, largest)
	if _, err := Load(path, Funcs{}); err != nil {
		t.Error(err)
	}
	writeFile(t, path, largest+"#")
	if _, err := Load(path, Funcs{}); err == nil || !strings.Contains(err.Error(), "larger than 4 MB") {
		t.Errorf("error %v, expected one about the size", err)
	}
}

func TestLoad_MissingFile(t *testing.T) {
	if _, err := Load(filepath.Join(t.TempDir(), "p.yaml"), Funcs{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("error %v, expected fs.ErrNotExist", err)
	}
}

func FuzzLoad_AnyContent(f *testing.F) {
	for _, path := range samplePaths {
		content, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(content, filepath.Ext(path) == ".json")
	}
	f.Add([]byte(`[{"name": "a\"", /* c */ "limits": ["1/s; 2/h",],}] // d`), true)
	f.Add([]byte("x-a: &a {limits: 1/s}\npolicies: {<<: *a, name: b}"), false)
	location := regexp.MustCompile(`^p\.\w+:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, content []byte, isJSON bool) {
		policies, err := loadContent(map[bool]string{true: "p.json", false: "p.yaml"}[isJSON], content, testFuncs)
		if err == nil {
			newLimiter(t, nil, policies)
		} else if !location.MatchString(err.Error()) {
			t.Errorf("no file and line in %q", err)
		}
	})
}
