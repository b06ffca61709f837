package policyfile

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// whitespaceNormalizer also replaces no-break spaces, which text pasted from a web page has.
var whitespaceNormalizer = strings.NewReplacer("\u00a0", " ", "\r\n", "\n", "\r", "\n")

// parseDocument returns the root of the only document in content, or nil.
// Traversing it, aliases included, takes bounded time.
func (p *parser) parseDocument(content []byte) *yaml.Node {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	if err != nil {
		p.reportError(1, err)
		return nil
	}
	text := []byte(whitespaceNormalizer.Replace(string(decoded)))
	decode := p.decodeYAML
	if strings.EqualFold(filepath.Ext(p.path), ".json") || json.Valid(text) {
		decode = p.decodeJSON
	}
	documents := slices.DeleteFunc(decode(text), isEmptyScalar)
	switch {
	case len(p.errs) > 0:
	case len(documents) == 0:
		p.reportErrorf(1, "the file is empty")
	case len(documents) > 1:
		p.reportErrorf(documents[1].Line, "a second document starts here: expected all policies in one list")
	case p.checkExpansion(documents[0], 0, new(expandedSize)):
		return documents[0]
	}
	return nil
}

func findLine(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

type expandedSize struct{ nodeCount, byteCount int }

// checkExpansion adds node to size as if its aliases were expanded.
func (p *parser) checkExpansion(node *yaml.Node, depth int, size *expandedSize) bool {
	target := resolveAlias(node)
	size.nodeCount++
	size.byteCount += len(target.Value)
	if size.nodeCount > maxNodeCount || size.byteCount > maxExpandedBytes || depth > maxDepth {
		p.reportErrorf(node.Line, "the document is too large or too deeply nested with its aliases expanded")
		return false
	}
	for _, child := range target.Content {
		if !p.checkExpansion(child, depth+1, size) {
			return false
		}
	}
	return true
}
