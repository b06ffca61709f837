package route

import (
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/keytext"
)

// A node holds the patterns that start with the segments that lead to it.
type node struct {
	literals map[string]*node
	wildcard *node
	entries  []entry // the patterns that have no more segments
}

type entry struct {
	Pattern
	id int
}

func (n *node) addEntry(e entry, normalizeLiteral func(string) string) {
	for _, s := range e.segments {
		s.literal = normalizeLiteral(s.literal)
		n = n.getOrAddChild(s)
	}
	n.entries = append(n.entries, e)
}

func (n *node) getOrAddChild(s segment) *node {
	if s.isWildcard {
		if n.wildcard == nil {
			n.wildcard = new(node)
		}
		return n.wildcard
	}
	if n.literals == nil {
		n.literals = map[string]*node{}
	}
	if n.literals[s.literal] == nil {
		n.literals[s.literal] = new(node)
	}
	return n.literals[s.literal]
}

// foldCase maps the strings that are equal in lower case, or in upper case, to one.
func foldCase(text string) string {
	for i := range len(text) {
		if b := text[i]; b >= utf8.RuneSelf || 'A' <= b && b <= 'Z' {
			return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
		}
	}
	return text
}

// A matcher matches one request against a tree.
type matcher struct {
	request   *http.Request
	method    string // the one that chi routes on
	isLenient bool
}

// matchNode appends the ids at and below n that match the rest of a path.
func (m *matcher) matchNode(ids []int, n *node, rest pathVariant) []int {
	for n != nil {
		for i := range n.entries {
			if e := &n.entries[i]; m.matchesSuffix(e.suffix, rest) && m.matchesMethodAndHost(&e.Pattern) && !slices.Contains(ids, e.id) {
				ids = append(ids, e.id)
			}
		}
		if len(rest.path) < 2 {
			break
		}
		segment := rest.path[1:]
		if end := strings.IndexByte(segment, '/'); end >= 0 {
			segment = segment[:end]
		}
		rest.path = rest.path[1+len(segment):]
		if n.wildcard != nil && m.matchesWildcard(segment) {
			ids = m.matchNode(ids, n.wildcard, rest)
		}
		if n.literals == nil {
			break
		}
		if rest.isEscaped {
			segment = unescapeSegment(segment)
		}
		if m.isLenient {
			segment = foldCase(segment)
		}
		n = n.literals[segment]
	}
	return ids
}

// matchesWildcard reports whether segment matches {name}. chi allows an empty
// parameter, and its URLFormat rewrites ".json" to one.
func (m *matcher) matchesWildcard(segment string) bool {
	return m.isLenient || segment != "" && segment[0] != '.'
}

// matchesSuffix reports whether a pattern with no segments left matches the rest of a path.
func (m *matcher) matchesSuffix(suffix suffixKind, rest pathVariant) bool {
	switch {
	case m.isLenient && strings.TrimLeft(rest.path, "/") == "": // each router may strip a slash
		return true
	case m.isLenient && rest.isEscaped && strings.EqualFold(rest.path, "/%2F"): // to ServeMux, a trailing slash
		return suffix != suffixNone
	case rest.path == "":
		return suffix == suffixNone
	case rest.path == "/":
		return suffix != suffixNone
	}
	return suffix == suffixSubtree
}

func (m *matcher) matchesMethodAndHost(p *Pattern) bool {
	if p.host != "" && p.host != keytext.NormalizeHost(m.request.Host) {
		return false
	}
	method := m.request.Method
	if m.isLenient && p.method != method { // some servers convert the method to upper case
		method = strings.ToUpper(method)
	}
	return p.method == "" || p.method == m.method || p.method == method || p.method == http.MethodGet && method == http.MethodHead
}
