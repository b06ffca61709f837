package policyfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isEmptyScalar(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && (node.Tag == "!!null" || strings.TrimSpace(node.Value) == "")
}

// reportMissingValue rejects an empty value. Using the default instead could
// remove a limit, or apply a policy to every route.
func (p *parser) reportMissingValue(node *yaml.Node) {
	p.reportErrorf(node.Line, "no value: add one, or remove the field")
}

// isInvisible detects what would make a route or key look correct and match
// nothing. It allows the two joiners, which Persian and emoji require.
func isInvisible(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r)
	}
	return unicode.Is(unicode.C, r) && r != '\u200c' && r != '\u200d'
}

// readText returns a scalar as typed, so quotes and YAML's implicit types have no effect.
func (p *parser) readText(node *yaml.Node) (text string, ok bool) {
	node = resolveAlias(node)
	invisibleIndex := strings.IndexFunc(node.Value, isInvisible)
	switch {
	case node.Kind != yaml.ScalarNode:
		p.reportErrorf(node.Line, "expected a single value, not a list or a mapping")
	case !strings.HasPrefix(node.Tag, "!!"):
		p.reportErrorf(node.Line, "the YAML tag %.40q is not supported", node.Tag)
	case isEmptyScalar(node):
		p.reportMissingValue(node)
	case strings.ContainsRune(node.Value, utf8.RuneError):
		p.reportErrorf(node.Line, "invalid encoding: save the file as UTF-8")
	case invisibleIndex >= 0:
		p.reportErrorf(node.Line, "the value contains an invisible character, %+.1q", node.Value[invisibleIndex:])
	default:
		return strings.TrimSpace(node.Value), !p.isAborted
	}
	return "", false
}

// parseScalar converts a single value.
func parseScalar[T any](p *parser, node *yaml.Node, convert func(string) (T, error)) (value T) {
	node = resolveAlias(node)
	text, ok := p.readText(node)
	if len(text) > maxValueBytes {
		p.reportErrorf(node.Line, "the value has %d bytes: expected at most %d", len(text), maxValueBytes)
		return value
	}
	if !ok || !p.addParsedBytes(node.Line, len(text)) {
		return value
	}
	value, err := convert(text)
	if err != nil {
		p.reportError(node.Line, err)
	}
	return value
}

// getSequenceItems treats any node but a sequence as a sequence of one.
func getSequenceItems(node *yaml.Node) []*yaml.Node {
	node = resolveAlias(node)
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

// readList returns between 1 and maxLength items.
func (p *parser) readList(node *yaml.Node, maxLength int) []*yaml.Node {
	items := getSequenceItems(node)
	switch {
	case len(items) == 0:
		p.reportMissingValue(node)
	case len(items) > maxLength:
		p.reportErrorf(node.Line, "the list has %d values: expected at most %d", len(items), maxLength)
		return nil
	}
	return items
}

func parseList[T any](p *parser, node *yaml.Node, convert func(string) (T, error)) (values []T) {
	for _, item := range p.readList(node, maxListLength) {
		values = append(values, parseScalar(p, item, convert))
	}
	return values
}

// A field is one "name: value" of a mapping.
type field struct {
	name  string
	line  int
	value *yaml.Node
}

// formatRedactedName quotes the name up to its first colon. Errors are logged,
// and an override such as "header:abc123" contains an API token.
func (f field) formatRedactedName() string {
	if kind, _, isKey := strings.Cut(f.name, ":"); isKey {
		return fmt.Sprintf("%.64q", kind+":...")
	}
	return fmt.Sprintf("%.64q", f.name)
}

// parseMapping returns the fields of a mapping, and those that it merges with
// "<<". Two names are duplicates if normalize maps them to one.
func (p *parser) parseMapping(node *yaml.Node, normalize func(string) string) []field {
	type definition struct{ line, mappingIndex int }
	definitions := map[string]definition{}
	var fields []field
	// The stack yields the mappings in order of precedence.
	for mappingIndex, stack := 0, []*yaml.Node{node}; len(stack) > 0 && !p.isAborted; mappingIndex++ {
		mapping := resolveAlias(stack[len(stack)-1])
		stack = stack[:len(stack)-1]
		if !p.checkMapping(mapping) {
			continue
		}
		var merged []*yaml.Node
		for pair := range slices.Chunk(mapping.Content, 2) {
			name, ok := p.readText(pair[0])
			if !ok {
				continue
			}
			f, normalized := field{name, pair[0].Line, pair[1]}, normalize(name)
			previous, exists := definitions[normalized]
			switch {
			case exists && previous.mappingIndex == mappingIndex:
				p.reportErrorf(f.line, "%s is already defined on line %d", f.formatRedactedName(), previous.line)
			case pair[0].Tag == "!!merge":
				merged = getSequenceItems(f.value)
			case !exists:
				fields = append(fields, f)
			}
			definitions[normalized] = definition{f.line, mappingIndex}
		}
		for _, source := range slices.Backward(merged) {
			stack = append(stack, source)
		}
	}
	return fields
}

func (p *parser) checkMapping(node *yaml.Node) bool {
	switch {
	case isEmptyScalar(node):
		p.reportMissingValue(node)
	case node.Kind != yaml.MappingNode:
		p.reportErrorf(node.Line, `expected a mapping, with fields of the form "name: value"`)
	}
	return node.Kind == yaml.MappingNode
}

var separatorRemover = strings.NewReplacer("_", "", "-", "", " ", "")

// normalizeName maps dry_run, dry-run and DryRun to one name.
func normalizeName(name string) string { return strings.ToLower(separatorRemover.Replace(name)) }

// A keywordTable looks up the keywords of the file format by normalized name.
type keywordTable[T any] struct {
	values map[string]T
	names  string // for errors
}

func newKeywordTable[T any](values map[string]T) keywordTable[T] {
	table := keywordTable[T]{values: map[string]T{}, names: formatNames(values)}
	for name, value := range values {
		table.values[normalizeName(name)] = value
	}
	return table
}

func (t keywordTable[T]) lookupName(name string) (value T, ok bool) {
	value, ok = t.values[normalizeName(name)]
	return value, ok
}

func formatNames[T any](values map[string]T) string {
	if len(values) == 0 {
		return "none"
	}
	return strings.Join(slices.Sorted(maps.Keys(values)), ", ")
}
