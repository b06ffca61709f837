package accesslog

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// formatLines returns a line for each offset, in seconds, whose target is its index.
func formatLines(offsets ...int) string {
	var lines strings.Builder
	for index, offset := range offsets {
		timestamp := time.UnixMicro(sampleMicros + int64(offset)*1e6).UTC().Format(commonTimeLayout)
		fmt.Fprintf(&lines, "192.0.2.1 - - [%s] \"GET /%06d HTTP/1.1\" 200 1\n", timestamp, index)
	}
	return lines.String()
}

func compressText(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(writer, text) // a bytes.Buffer does not fail
	writer.Close()
	return compressed.String()
}

func writeLog(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.log")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readEntries(stdin string, sortLines int, paths ...string) (entries []Entry, _ Stats, _ error) {
	reader, err := Open(paths, strings.NewReader(stdin), sortLines)
	if err != nil {
		return nil, Stats{}, err
	}
	defer reader.Close()
	err = reader.ForEachEntry(func(entry *Entry) error {
		entries = append(entries, *entry)
		return nil
	})
	return entries, reader.GetStats(), err
}

func assertOffsets(t *testing.T, entries []Entry, err error, expected ...int) {
	t.Helper()
	var offsets []int
	for _, entry := range entries {
		offsets = append(offsets, int(entry.UnixMicros-sampleMicros)/1e6)
	}
	if err != nil || !slices.Equal(offsets, expected) {
		t.Errorf("got offsets %v, %v; expected %v", offsets, err, expected)
	}
}

func TestReader_Encodings(t *testing.T) {
	lines := formatLines(0, 1, 2)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	for name, content := range map[string]string{
		"CRLF":              strings.ReplaceAll(lines, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(lines, "\n", "\r"),
		"blank lines":       strings.ReplaceAll(lines, "\n", "\n \n"),
		"no final newline":  strings.TrimSpace(lines),
		"byte-order mark":   "\ufeff" + lines,
		"UTF-16":            utf16,
		"leading NUL bytes": "\x00\x00" + lines,
		"sparse file":       strings.Repeat("\x00", 2*maxLineBytes) + lines,
		"gzip members":      compressText(formatLines(0)) + compressText(formatLines(1, 2)),
	} {
		t.Run(name, func(t *testing.T) {
			entries, stats, err := readEntries(content, 10, StdinPath)
			assertOffsets(t, entries, err, 0, 1, 2)
			if stats != (Stats{}) {
				t.Errorf("got %+v, expected no skipped line", stats)
			}
		})
	}
}

func TestReader_MergesLogsInAnyOrder(t *testing.T) {
	entries, _, err := readEntries(formatLines(1, 4), 0, writeLog(t, formatLines(7, 8)), StdinPath, writeLog(t, compressText(formatLines(0, 2, 5))))
	assertOffsets(t, entries, err, 0, 1, 2, 4, 5, 7, 8)
}

func TestReader_SortIsStable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	offsets := make([]int, 5000)
	for i := range offsets {
		offsets[i] = i/20 + random.IntN(3)
	}
	offsets[10] = 1e8 // an outlier must not flush the buffer
	entries, stats, err := readEntries(formatLines(offsets...), 100, StdinPath)
	isSorted := slices.IsSortedFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.UnixMicros, b.UnixMicros), cmp.Compare(a.Target, b.Target))
	})
	if err != nil || len(entries) != len(offsets) || !isSorted {
		t.Errorf("got %d of %d entries, sorted %v, %+v, %v", len(entries), len(offsets), isSorted, stats, err)
	}
}

func TestReader_LateLineIsCounted(t *testing.T) {
	expected := slices.Repeat([]int{5}, 100)
	entries, stats, err := readEntries(formatLines(append(expected, 0)...), 10, StdinPath)
	assertOffsets(t, entries, err, expected...)
	if stats.LateLines != 1 {
		t.Errorf("LateLines = %d, expected 1", stats.LateLines)
	}
}

func TestReader_UnreadableLinesAreCounted(t *testing.T) {
	content := formatLines(0) + "\n" + strings.Repeat("x", 3*maxLineBytes) + "\ninvalid\n" + formatLines(1)
	entries, stats, err := readEntries(content, 10, StdinPath)
	assertOffsets(t, entries, err, 0, 1)
	expected := SkippedLine{"standard input", 3, errLineTooLong.Error(), strings.Repeat("x", maxExcerptBytes)}
	if stats.SkippedLines != 2 || *stats.FirstSkipped != expected {
		t.Errorf("got %d skipped lines, the first %+v", stats.SkippedLines, stats.FirstSkipped)
	}
}

func TestReader_Errors(t *testing.T) {
	valid := writeLog(t, formatLines(0))
	compressed := compressText(formatLines(0, 1, 2))
	for expected, paths := range map[string][]string{
		"the log is empty":                 {writeLog(t, "")},
		"no readable line among 2; line 1": {valid, writeLog(t, "a\nb\n")},
		"unexpected EOF":                   {writeLog(t, compressed[:len(compressed)-4])},
		"would count twice":                {valid, valid},
		"missing.log":                      {"missing.log"},
		"2 of 4 lines are over 1 lines":    {writeLog(t, formatLines(8, 9, 1, 2))},
	} {
		if _, _, err := readEntries("", 1, paths...); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got error %v, expected %q", err, expected)
		}
	}
}

func TestReader_CallbackErrorStopsReading(t *testing.T) {
	reader, err := Open([]string{StdinPath}, strings.NewReader(formatLines(make([]int, 10*batchSize)...)), 0)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	callCount := 0
	err = reader.ForEachEntry(func(*Entry) error {
		callCount++
		return io.ErrClosedPipe
	})
	if !errors.Is(err, io.ErrClosedPipe) || callCount != 1 {
		t.Errorf("got %v after %d calls, expected the callback's error after 1", err, callCount)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(formatLines(2, 1, 3) + "invalid\r\n")
	f.Add(compressText(formatLines(0, 1)))
	f.Fuzz(func(t *testing.T, content string) {
		entries, _, _ := readEntries(content, 2, StdinPath)
		if !slices.IsSortedFunc(entries, func(a, b Entry) int { return cmp.Compare(a.UnixMicros, b.UnixMicros) }) {
			t.Errorf("entries are not sorted: %+v", entries)
		}
	})
}
