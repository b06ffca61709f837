package keytext

import (
	"regexp"
	"strings"
	"testing"
)

func FuzzNormalizeCredentials_IgnoresSchemeCaseAndSpacing(f *testing.F) {
	for _, scheme := range []string{"Bearer", "basic", "dpop", "Api-Key", "x"} {
		f.Add(scheme, "YTpiYx==")
		f.Add(scheme, "a b=")
	}
	schemePattern := regexp.MustCompile(`^[\w.-]+$`)
	f.Fuzz(func(t *testing.T, scheme, credential string) {
		if !schemePattern.MatchString(scheme) {
			return
		}
		expected := normalizeCredentials(scheme + " " + credential)
		for _, value := range []string{expected, strings.ToUpper(scheme) + "  " + credential, strings.ToLower(scheme) + "\t" + credential} {
			if actual := normalizeCredentials(value); actual != expected {
				t.Errorf("normalizeCredentials(%q) = %q, expected %q", value, actual, expected)
			}
		}
		if !strings.EqualFold(scheme, "Basic") && !strings.HasSuffix(expected, " "+strings.TrimSpace(credential)) {
			t.Errorf("the credential %q became %q", credential, expected)
		}
	})
}

func TestNormalizeCredentials_CanonicalValueDoesNotAllocate(t *testing.T) {
	for _, value := range []string{"Bearer abc", "Basic YTpiYw==", "Token abc", "abc"} {
		if count := testing.AllocsPerRun(10, func() { normalizeCredentials(value) }); count != 0 {
			t.Errorf("%q: %v allocations, expected 0", value, count)
		}
	}
}
