package admin

import (
	"strings"
	"testing"
)

func TestFormatLabel_MasksEscapesAndTruncates(t *testing.T) {
	for text, expected := range map[string]string{
		"192.0.2.1":                      "192.0.2.1",
		"2001:db8:1234:5678::/64":        "2001:db8:1234:5678::/64",
		"user:<b>é</b>":                  "user:<b>é</b>",
		"user:a\n\u202eb\xff":            `user:a\u000a\u202eb\xff`,
		"path:/files/2026/Report-1.pdf":  "path:/files/2026/Report-1.pdf",
		"key:acme-international-holding": "key:acme-international-holding",

		"header:abc":                   "header:••••",
		"header:12|abc|def":            "header:••••",
		`header:a\|user:b|192.0.2.1`:   "header:••••|192.0.2.1",
		"route:GET /a|header:abc":      "route:GET /a|header:••••",
		"header:a|header:b|user:42":    "header:••••|header:••••|user:42",
		`user:a\\|header:abc`:          `user:a\\|header:••••`,
		"key:Bearer abc":               "key:Bearer ••••",
		"key:tok_4f9a0c1d2e3b4a5c6d7e": "key:tok_••••",
		"AbCdEfGhIjKlMnOpQrStUv":       "AbCd••••",

		"user:" + strings.Repeat("é", 2000): "user:" + strings.Repeat("é", 75) + "…",
	} {
		assertEqual(t, "label of "+text, formatLabel(text), expected)
	}
}
