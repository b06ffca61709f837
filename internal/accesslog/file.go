package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	readBufferBytes = 64 << 10
	maxLineBytes    = 1 << 20
	maxExcerptBytes = 200
	gzipMagic       = "\x1f\x8b"
)

var errLineTooLong = fmt.Errorf("line is longer than %d bytes", maxLineBytes)

// A SkippedLine is a line that could not be parsed.
type SkippedLine struct {
	File   string `json:"file"`
	Line   int64  `json:"line"`
	Reason string `json:"reason"`
	// Text is the start of the line.
	Text string `json:"text"`
}

// A fileReader parses one log, which may be compressed with gzip.
type fileReader struct {
	name    string
	scanner *bufio.Scanner
	parser  parser

	lineNumber, entryCount, skippedCount int64
	firstSkipped                         *SkippedLine
	// isDiscarding is set within the remainder of a line over maxLineBytes.
	isDiscarding bool

	// current is the entry that readEntry last returned true for.
	current record
}

func newFileReader(name string, input io.Reader) (*fileReader, error) {
	buffered := bufio.NewReaderSize(input, readBufferBytes)
	input = buffered
	magic, err := buffered.Peek(2)
	if string(magic) == gzipMagic {
		input, err = gzip.NewReader(buffered)
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r := &fileReader{name: name}
	r.scanner = bufio.NewScanner(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
	r.scanner.Buffer(make([]byte, readBufferBytes), maxLineBytes+2)
	r.scanner.Split(r.splitLine)
	return r, nil
}

// splitLine is bufio.ScanLines, except that a lone CR also ends a line, and a
// line over maxLineBytes is truncated instead of ending the scan.
func (r *fileReader) splitLine(data []byte, atEOF bool) (advance int, line []byte, _ error) {
	if len(data) > 0 && data[0] == 0 { // logrotate's copytruncate can leave any number of NUL bytes
		return len(data) - len(bytes.TrimLeft(data, "\x00")), data[:0], nil
	}
	line, _, isTerminated := bytes.Cut(data, []byte("\n"))
	advance = min(len(line)+1, len(data))
	if index := bytes.IndexByte(line, '\r'); index >= 0 && index < len(line)-1 {
		line, advance, isTerminated = line[:index], index+1, true
	}
	if len(data) == 0 || !isTerminated && !atEOF && len(line) <= maxLineBytes {
		return 0, nil, nil
	}
	if r.isDiscarding {
		line = line[:0]
	} else {
		r.lineNumber++
	}
	r.isDiscarding = !isTerminated
	return advance, line, nil
}

// readEntry advances to the next line that parses, and returns false at the end
// of the log. A log without any such line is an error.
func (r *fileReader) readEntry() (bool, error) {
	for r.scanner.Scan() {
		rawLine := r.scanner.Text()
		line := strings.TrimSpace(strings.TrimPrefix(rawLine, "\ufeff")) // concatenated logs have several byte-order marks
		if line == "" {
			continue
		}
		err := errLineTooLong
		if len(rawLine) <= maxLineBytes {
			err = r.parser.parseLine(line, &r.current.Entry)
		}
		if err == nil {
			r.entryCount++
			r.current.lineBytes = len(rawLine)
			return true, nil
		}
		r.recordSkippedLine(line, err)
	}
	err := r.scanner.Err()
	switch {
	case err != nil:
		return false, fmt.Errorf("%s: after line %d: %w", r.name, r.lineNumber, err)
	case r.entryCount > 0:
		return false, nil
	case r.firstSkipped == nil:
		return false, fmt.Errorf("%s: no readable line: the log is empty", r.name)
	}
	return false, fmt.Errorf("%s: no readable line among %d; line %d: %s: %q", r.name, r.skippedCount, r.firstSkipped.Line, r.firstSkipped.Reason, r.firstSkipped.Text)
}

func (r *fileReader) recordSkippedLine(line string, cause error) {
	r.skippedCount++
	if r.firstSkipped == nil {
		excerpt := strings.Clone(line[:min(len(line), maxExcerptBytes)])
		r.firstSkipped = &SkippedLine{File: r.name, Line: r.lineNumber, Reason: cause.Error(), Text: excerpt}
	}
}

// A countingReader adds the bytes that it reads to byteCount.
type countingReader struct {
	io.Reader
	byteCount *atomic.Int64
}

func (r countingReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	r.byteCount.Add(int64(n))
	return n, err
}
