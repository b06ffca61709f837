package admin

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/keytext"
)

const (
	maxLabelRunes = 80
	mask          = "••••"
)

var (
	// partPattern matches a part of a composite key, with its escapes and separator.
	partPattern = regexp.MustCompile(`(?s)(?:[^|\\]|\\.?)*\|?`)
	// A KeyFunc or a caller of Allow may also use a credential. These match one
	// after its scheme, and the characters of a generated one.
	schemePattern = regexp.MustCompile(`(?is)\b(bearer|basic)\s.*`)
	tokenPattern  = regexp.MustCompile(`[\w+/=.~-]{20,}`)
)

// formatLabel returns the text of a key for display: masked, escaped and truncated.
func formatLabel(text string) string {
	var label strings.Builder
	isInHeader := false
	for _, part := range partPattern.FindAllString(text, -1) {
		// The value of a key that is not composite can contain an unescaped separator.
		isContinuation := isInHeader && !keytext.IsRequestKey(part)
		if isContinuation {
			continue
		}
		if isInHeader {
			label.WriteByte(keytext.Separator)
		}
		isInHeader = strings.HasPrefix(part, keytext.HeaderPrefix)
		label.WriteString(maskPart(part))
	}
	return formatText(label.String(), maxLabelRunes)
}

func maskPart(part string) string {
	switch {
	case strings.HasPrefix(part, keytext.HeaderPrefix):
		return keytext.HeaderPrefix + mask
	case keytext.IsRequestKey(part) && !strings.HasPrefix(part, keytext.FuncPrefix):
		return part
	}
	return tokenPattern.ReplaceAllStringFunc(schemePattern.ReplaceAllString(part, "$1 "+mask), func(token string) string {
		if !strings.ContainsAny(token, "0123456789") && strings.ToLower(token) == token {
			return token // a long name
		}
		return token[:4] + mask
	})
}

// formatText truncates text, and escapes what is invisible or could reorder the
// text around it.
func formatText(text string, maxRunes int) string {
	var formatted strings.Builder
	for runeCount := 0; text != ""; runeCount++ {
		if runeCount == maxRunes {
			return formatted.String() + "…"
		}
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&formatted, `\x%02x`, text[0])
		case !unicode.IsPrint(r):
			fmt.Fprintf(&formatted, `\u%04x`, r)
		default:
			formatted.WriteRune(r)
		}
		text = text[size:]
	}
	return formatted.String()
}
