package route

import (
	"net/http"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
)

// A Table finds every pattern that a request may match, in a time that does not
// depend on their number. The zero Table is empty.
type Table struct {
	root *node // its literals are case-folded
}

// AddPattern makes requests that match pattern yield id.
func (t *Table) AddPattern(pattern Pattern, id int) {
	if t.root == nil {
		t.root = new(node)
	}
	t.root.addEntry(entry{pattern, id}, foldCase)
}

// IsEmpty reports whether t has no patterns.
func (t *Table) IsEmpty() bool { return t.root == nil }

// AppendMatches appends the ids that match any variant of r's path, each once. It
// ignores letter case and trailing slashes. It also ignores a file extension,
// unless next is a ServeMux that does not route r to a subtree.
func (t *Table) AppendMatches(ids []int, r *http.Request, next http.Handler) []int {
	if t.root == nil {
		return ids
	}
	routeContext := chi.RouteContext(r.Context())
	m := matcher{request: r, method: r.Method, isLenient: true}
	if routeContext != nil && routeContext.RouteMethod != "" {
		m.method = routeContext.RouteMethod
	}
	variants := appendUpstreamVariants(appendPathVariants(make([]pathVariant, 0, inlineVariantCount), r, routeContext))
	for _, variant := range variants {
		ids = m.matchNode(ids, t.root, variant)
	}
	exactMatchCount := len(ids)
	for _, variant := range appendWithoutExtensions(variants)[len(variants):] {
		ids = m.matchNode(ids, t.root, variant)
	}
	if mux, ok := next.(*http.ServeMux); ok && len(ids) > exactMatchCount && routeContext == nil {
		if _, pattern := mux.Handler(r); !strings.HasSuffix(pattern, "/") && !strings.HasSuffix(pattern, "...}") {
			return ids[:exactMatchCount]
		}
	}
	return ids
}

// A StrictSet holds patterns that a request matches only if it does under every
// interpretation of its path. The zero StrictSet is empty.
type StrictSet struct {
	root *node
	// hasUpstreamSyntax is set if a pattern shows that ; or \ is part of the paths.
	hasUpstreamSyntax bool
}

// AddPattern adds pattern to s.
func (s *StrictSet) AddPattern(pattern Pattern) {
	if s.root == nil {
		s.root = new(node)
	}
	s.root.addEntry(entry{Pattern: pattern}, func(literal string) string { return literal })
	s.hasUpstreamSyntax = s.hasUpstreamSyntax || slices.ContainsFunc(pattern.segments, func(s segment) bool { return hasUpstreamSyntax(s.literal) })
}

// MatchesRequest reports whether every variant of r's path matches a pattern.
func (s *StrictSet) MatchesRequest(r *http.Request) bool {
	return s.root != nil && s.matchesAllVariants(r) // inlined, so that an empty set costs no call
}

func (s *StrictSet) matchesAllVariants(r *http.Request) bool {
	m := matcher{request: r, method: r.Method}
	variants := appendPathVariants(make([]pathVariant, 0, inlineVariantCount), r, chi.RouteContext(r.Context()))
	if !s.hasUpstreamSyntax {
		variants = appendUpstreamVariants(variants)
	}
	for _, variant := range variants {
		if len(m.matchNode(make([]int, 0, 1), s.root, variant)) == 0 {
			return false
		}
	}
	return true
}
