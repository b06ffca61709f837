package accesslog

import (
	"strconv"
	"strings"
)

// cutQuotedField splits text, which starts after an opening quote, at the first
// quote that no backslash escapes.
func cutQuotedField(text string) (field, rest string, found bool) {
	for offset := 0; ; {
		index := strings.IndexByte(text[offset:], '"')
		if index < 0 {
			return "", "", false
		}
		segment := text[offset : offset+index]
		offset += index + 1
		backslashCount := len(segment) - len(strings.TrimRight(segment, `\`))
		if backslashCount%2 == 0 {
			return text[:offset-1], text[offset:], true
		}
	}
}

// unescapeField decodes nginx's \xHH, and Apache's \xhh, \", \\, \n and \t.
func unescapeField(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for text != "" {
		value, isMultibyte, rest, err := strconv.UnquoteChar(text, '"')
		if err != nil || isMultibyte {
			value, rest = rune(text[0]), text[1:]
		}
		decoded = append(decoded, byte(value))
		text = rest
	}
	return string(decoded)
}
