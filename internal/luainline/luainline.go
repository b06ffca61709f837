// Package luainline inlines the functions and constants of a Lua script.
//
// Redis executes a script's whole chunk on every call, so each function in it
// would cost a closure allocation per call.
//
// The source is ordinary Lua, restricted so that it can be processed by line:
//   - Strings are in single quotes, and contain no escaped quote or "--".
//   - A constant is defined by "local UPPER_CASE = expression".
//   - A function is defined by "local function name(...)", ends at the next "end"
//     with the same indentation, and is not recursive.
//   - An inlined function returns only in its last statement, and does not shadow
//     a variable that it uses.
//   - A call to it is a whole line: "f(x)", "a, b = f(x)" or "local a, b = f(x)".
//   - A rarely called function has "-- noinline" after its parameters, which keeps
//     the script short. It and the functions that it calls become closures that are
//     created at its call site.
package luainline

import (
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	definitionPattern  = regexp.MustCompile(`^( *)local function (\w+)\((.*)\)( -- noinline)?$`)
	constantPattern    = regexp.MustCompile(`^local ([A-Z][A-Z_]+) = (.*)$`)
	callPattern        = regexp.MustCompile(`^(?:(local )?([\w, \[\]]+) = )?(\w+)\((.*)\)$`)
	declarationPattern = regexp.MustCompile(`\b(?:local|for) (\w+(?:, \w+)*)`)
)

type function struct {
	index            int // in order of definition
	name, parameters string
	body             string
	isClosure        bool
	scope            scope // at its definition
	expansion        *expansion
}

// An expansion is a function's body, inlined, with unique names for its locals.
type expansion struct {
	parameters, results string
	lines               []string
}

type scope map[string]*function

// Inline returns source without comments, function definitions or constants. It
// panics if source violates the package's restrictions, since it is embedded.
func Inline(source string) string {
	var output []string
	functions, constants := scope{}, map[string]string{}
	lines := strings.Split(strings.ReplaceAll(source, "\r", ""), "\n")
	for i := 0; i < len(lines); i++ {
		if match := definitionPattern.FindStringSubmatch(lines[i]); match != nil {
			bodyLength := slices.Index(lines[i+1:], match[1]+"end")
			if bodyLength < 0 {
				panic(fmt.Sprintf("luainline: function %s has no end with the same indentation", match[2]))
			}
			functions[match[2]] = &function{
				index: i, name: match[2], parameters: match[3], isClosure: match[4] != "", scope: maps.Clone(functions),
				body: replaceNames(stripLines(lines[i+1:][:bodyLength]), constants),
			}
			i += bodyLength + 1
			continue
		}
		line := stripLines(lines[i : i+1])
		if match := constantPattern.FindStringSubmatch(line); match != nil {
			constants[match[1]] = "(" + replaceNames(match[2], constants) + ")"
		} else {
			output = functions.appendExpanded(output, replaceNames(line, constants))
		}
	}
	return strings.Join(output, "\n")
}

// stripLines joins lines without their comments and indentation.
func stripLines(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		code, _, _ := strings.Cut(line, "--")
		code = strings.TrimSpace(code)
		if code != "" {
			text.WriteString(code + "\n")
		}
	}
	return strings.TrimSuffix(text.String(), "\n")
}

func (s scope) appendExpanded(output []string, line string) []string {
	if line == "" {
		return output
	}
	if len(s.findCallees(line)) == 0 {
		return append(output, line)
	}
	match := callPattern.FindStringSubmatch(line)
	if match == nil || s[match[3]] == nil {
		s.requireNoCall(line)
	}
	isDeclaration, targets, f, arguments := match[1] != "", match[2], s[match[3]], match[4]
	s.requireNoCall(arguments)
	if isDeclaration {
		output = append(output, "local "+targets)
	}
	output = append(output, "do")
	if f.isClosure {
		for _, callee := range f.listDependencies() {
			output = append(output, fmt.Sprintf("local function %s(%s)\n%s\nend", callee.name, callee.parameters, callee.body))
		}
		return append(output, strings.TrimPrefix(line, "local "), "end")
	}
	inlined := f.getExpansion()
	if inlined.parameters != "" {
		output = append(output, "local "+inlined.parameters+" = "+arguments)
	}
	output = append(output, inlined.lines...)
	if targets != "" {
		output = append(output, targets+" = "+inlined.results)
	}
	return append(output, "end")
}

func (s scope) requireNoCall(text string) {
	if len(s.findCallees(text)) > 0 {
		panic(fmt.Sprintf("luainline: a call must be a whole statement: %q", text))
	}
}

func (s scope) findCallees(text string) (callees []*function) {
	for start, end := range iterateNames(text) {
		if f := s[text[start:end]]; f != nil {
			callees = append(callees, f)
		}
	}
	return callees
}

// listDependencies returns f and every function that it calls, directly or not,
// in order of definition.
func (f *function) listDependencies() []*function {
	found := []*function{f}
	for i := 0; i < len(found); i++ {
		for _, callee := range found[i].scope.findCallees(found[i].body) {
			if !slices.Contains(found, callee) {
				found = append(found, callee)
			}
		}
	}
	slices.SortFunc(found, func(a, b *function) int { return a.index - b.index })
	return found
}

// getExpansion renames the parameters and locals, so that they cannot capture a
// name at a call site.
func (f *function) getExpansion() *expansion {
	if f.expansion != nil {
		return f.expansion
	}
	uniqueNames := map[string]string{}
	for _, match := range declarationPattern.FindAllStringSubmatch("local "+f.parameters+"\n"+f.body, -1) {
		for name := range strings.SplitSeq(match[1], ", ") {
			if uniqueNames[name] == "" {
				uniqueNames[name] = fmt.Sprintf("v%d_%d", f.index, len(uniqueNames))
			}
		}
	}
	e := &expansion{parameters: replaceNames(f.parameters, uniqueNames)}
	for line := range strings.SplitSeq(replaceNames(f.body, uniqueNames), "\n") {
		results, isReturn := strings.CutPrefix(line, "return ")
		if e.results != "" || !isReturn && slices.Contains(strings.Fields(line), "return") {
			panic(fmt.Sprintf("luainline: function %s returns before its last statement", f.name))
		}
		if isReturn {
			f.scope.requireNoCall(results)
			e.results = results
		} else {
			e.lines = f.scope.appendExpanded(e.lines, line)
		}
	}
	f.expansion = e
	return e
}

// iterateNames yields the start and end of each name in text, except those in
// strings and those of fields.
func iterateNames(text string) iter.Seq2[int, int] {
	isSeparator := func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	return func(yield func(start, end int) bool) {
		isInString := false
		for start := 0; start < len(text); {
			length := strings.IndexFunc(text[start:], isSeparator)
			if length < 0 {
				length = len(text) - start
			}
			isField := strings.HasSuffix(text[:start], ".") && !strings.HasSuffix(text[:start], "..")
			if length > 0 && !isInString && !isField && !yield(start, start+length) {
				return
			}
			isInString = isInString != (text[start] == '\'')
			start += max(length, 1)
		}
	}
}

func replaceNames(text string, replacements map[string]string) string {
	var result strings.Builder
	copiedLength := 0
	for start, end := range iterateNames(text) {
		if replacement, ok := replacements[text[start:end]]; ok {
			result.WriteString(text[copiedLength:start])
			result.WriteString(replacement)
			copiedLength = end
		}
	}
	return result.String() + text[copiedLength:]
}
