package policyfile

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A jsonDecoder builds the tree that the YAML library would. That library rejects
// tabs and some escapes, and buffers every token of a JSON document.
type jsonDecoder struct {
	decoder *jsontext.Decoder
	text    []byte
	// line is that of offset, the end of the last token.
	line, offset int
	nodeCount    int
}

var errJSONTooLarge = errors.New("too many values, or too deeply nested")

// decodeJSON returns the first two values in text, which it modifies.
func (p *parser) decodeJSON(text []byte) (documents []*yaml.Node) {
	blankJSONExtensions(text)
	// parseMapping reports duplicate names, with both lines.
	d := jsonDecoder{decoder: jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true)), text: text, line: 1}
	for len(documents) < 2 {
		document, err := d.decodeValue()
		if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			// The cause alone omits the JSON pointer, which may contain an override's token.
			offset := min(int(syntaxErr.ByteOffset), len(bytes.TrimRight(text, " \n")))
			p.reportErrorf(findLine(text, offset), "invalid JSON: %w", syntaxErr.Err)
		} else if err != nil && !errors.Is(err, io.EOF) {
			p.reportError(d.line, err)
		}
		if err != nil {
			break
		}
		documents = append(documents, document)
	}
	return documents
}

func (d *jsonDecoder) decodeValue() (*yaml.Node, error) {
	token, err := d.decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	end := int(d.decoder.InputOffset())
	d.line += bytes.Count(d.text[d.offset:end], []byte("\n"))
	d.offset = end
	d.nodeCount++
	if d.nodeCount > maxNodeCount || d.decoder.StackDepth() > maxDepth {
		return nil, errJSONTooLarge
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: d.line}
	switch token.Kind() {
	case '{':
		node.Kind, node.Tag = yaml.MappingNode, "!!map"
		return node, d.decodeChildren(node, '}')
	case '[':
		node.Kind, node.Tag = yaml.SequenceNode, "!!seq"
		return node, d.decodeChildren(node, ']')
	case 'n':
		node.Tag = "!!null"
	case '0': // many encoders write the integer 8 as 8.0
		node.Value = strings.TrimSuffix(token.String(), ".0")
	default:
		node.Value = token.String()
	}
	return node, nil
}

func (d *jsonDecoder) decodeChildren(parent *yaml.Node, closingKind jsontext.Kind) error {
	for d.decoder.PeekKind() != closingKind {
		child, err := d.decodeValue()
		if err != nil {
			return err
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := d.decoder.ReadToken()
	return err
}

// blankJSONExtensions overwrites comments and trailing commas with spaces.
func blankJSONExtensions(text []byte) {
	previous := 0 // the offset of the last character that is not white space
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case ' ', '\t', '\n':
			continue
		case '"':
			i = findClosingQuote(text, i)
		case ']', '}':
			if text[previous] == ',' {
				text[previous] = ' '
			}
		case '/':
			if blankComment(text[i:]) {
				continue
			}
			return // the decoder reports it
		}
		previous = i
	}
}

// findClosingQuote returns the last offset in text if the string does not end.
func findClosingQuote(text []byte, start int) int {
	for i := start + 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return len(text) - 1
}

// blankComment reports whether text starts with a comment. It keeps line breaks.
func blankComment(text []byte) bool {
	var comment []byte
	if bytes.HasPrefix(text, []byte("//")) {
		comment, _, _ = bytes.Cut(text, []byte("\n"))
	} else if rest, isBlock := bytes.CutPrefix(text, []byte("/*")); isBlock {
		if length := bytes.Index(rest, []byte("*/")); length >= 0 {
			comment = text[:length+len("/**/")]
		}
	}
	for i, b := range comment {
		if b != '\n' {
			comment[i] = ' '
		}
	}
	return comment != nil
}
