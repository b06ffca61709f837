package policyfile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
)

// These bound the time and memory that any file takes.
const (
	maxFileBytes = 4 << 20
	// The size of the tree with its aliases expanded. maxDepth also ends a cyclic alias.
	maxNodeCount     = 500_000
	maxExpandedBytes = 2 * maxFileBytes
	maxDepth         = 64

	maxValueBytes = 1024
	maxListLength = 100 // of any list of values but routes and except
	maxLimitCount = 32  // of one policy, plan or override
	// maxParsedBytes bounds the values that are converted, each counted with
	// valueOverheadBytes. A repeated limit is converted once.
	maxParsedBytes     = 1 << 20
	valueOverheadBytes = 8
	maxErrorCount      = 100
)

// A parser converts one file, and collects its errors. A method that reports an
// error returns a zero value.
type parser struct {
	path  string
	funcs Funcs
	// stubsFuncs replaces every function that the file names with a stub.
	stubsFuncs bool

	errs []*Error
	// fieldName is the policy field being parsed, which prefixes its errors.
	fieldName   string
	isAborted   bool
	parsedBytes int
	limitCache  map[string][]algorithms.Limit
}

// parseContent returns the policies in content, or else its errors in line order.
func (p *parser) parseContent(content []byte) ([]PolicyInfo, []*Error) {
	p.limitCache = map[string][]algorithms.Limit{}
	var policies []PolicyInfo
	if root := p.parseDocument(content); root != nil {
		policies = p.parsePolicies(root)
	}
	if len(p.errs) == 0 {
		return policies, nil
	}
	slices.SortStableFunc(p.errs, func(a, b *Error) int { return cmp.Compare(a.Line, b.Line) })
	// An anchor's error is reported once per alias.
	return nil, slices.CompactFunc(p.errs, func(a, b *Error) bool { return a.Error() == b.Error() })
}

func (p *parser) reportError(line int, err error) {
	if p.isAborted {
		return
	}
	if p.fieldName != "" {
		err = fmt.Errorf("%s: %w", p.fieldName, err)
	}
	p.errs = append(p.errs, &Error{p.path, line, err})
	if len(p.errs) == maxErrorCount {
		p.errs = append(p.errs, &Error{p.path, line, fmt.Errorf("parsing stopped after %d errors", maxErrorCount)})
		p.isAborted = true
	}
}

func (p *parser) reportErrorf(line int, format string, args ...any) {
	p.reportError(line, fmt.Errorf(format, args...))
}

// addParsedBytes reports whether the file is within maxParsedBytes, and aborts if not.
func (p *parser) addParsedBytes(line, byteCount int) bool {
	p.parsedBytes += byteCount + valueOverheadBytes
	if p.parsedBytes > maxParsedBytes {
		p.reportErrorf(line, "too many policies, patterns and distinct limits: expected at most 1 MB of them")
		p.isAborted = true
	}
	return !p.isAborted
}
