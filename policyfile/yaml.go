package policyfile

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
)

// decodeYAML returns the first two documents in text that are not empty.
func (p *parser) decodeYAML(text []byte) (documents []*yaml.Node) {
	if !p.checkSyntaxCost(text) {
		return nil
	}
	loader, err := yaml.NewLoader(bytes.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	for err == nil && len(documents) < 2 {
		var document yaml.Node
		err = loader.Load(&document)
		documents = append(documents, slices.DeleteFunc(document.Content, isEmptyScalar)...)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		p.reportYAMLError(text, err)
	}
	return documents
}

// The cost of an indicator, in nodes. Any indicator adds at most two. Within [ ]
// or { }, the library may also buffer every token until the closing bracket.
const (
	blockIndicatorCost = 2
	flowIndicatorCost  = 10
	propertyCost       = 4 // of an anchor or a tag, which are such tokens
)

// checkSyntaxCost rejects the text that would take the YAML library too much
// time or memory. The library limits only depth, and takes quadratic time in the
// number of %TAG directives.
func (p *parser) checkSyntaxCost(text []byte) bool {
	cost := 0
	for i, b := range text {
		switch b {
		case ',', '[', '{', '?':
			cost += flowIndicatorCost
		case '&', '!':
			cost += propertyCost
		case ':', '-', '#':
			// Before a printable character, a colon or dash is part of a scalar.
			if b == '#' && (i == 0 || text[i-1] != '#') || i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				cost += blockIndicatorCost
			}
		case '%':
			if bytes.HasPrefix(text[i:], []byte("%TAG")) {
				p.reportErrorf(findLine(text, i), "%%TAG directives are not supported")
				return false
			}
		}
		if cost > maxNodeCount {
			p.reportErrorf(findLine(text, i), "too many values for a YAML file: JSON allows more")
			return false
		}
	}
	return true
}

func (p *parser) reportYAMLError(text []byte, err error) {
	loadErr, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		p.reportErrorf(1, "invalid YAML: %w", err)
		return
	}
	line := loadErr.Mark.Line
	switch {
	case loadErr.Stage == yaml.ReaderStage: // it has an offset, but no line
		line = findLine(text, loadErr.Mark.Index)
	case loadErr.ContextMsg == "while scanning a quoted scalar", loadErr.ContextMsg == "while scanning a simple key":
		line = loadErr.ContextMark.Line // where the quote or colon is missing, not where that was detected
	}
	lineText, lineCount := "", 0
	for lineText = range strings.Lines(string(text)) {
		lineCount++
		if lineCount >= line {
			break
		}
	}
	hint := ""
	switch {
	case strings.HasPrefix(strings.TrimLeft(lineText, " "), "\t"):
		hint = ": indent with spaces, not tabs"
	case strings.HasPrefix(lineText, "```"):
		hint = ": remove the Markdown code fence"
	case strings.Contains(lineText, "[") && strings.Contains(lineText, "/{"):
		hint = ": inside [ ], a route with { } requires quotes"
	}
	p.reportErrorf(max(1, lineCount), "invalid YAML: %.200s%s", loadErr.Message, hint)
}
