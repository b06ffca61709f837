package accesslog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/minheap"
)

// StdinPath is the path that stands for standard input.
const StdinPath = "-"

// DefaultSortLines covers 10 seconds of disorder at 10,000 requests a second.
const DefaultSortLines = 100_000

// ErrUnsorted is returned, wrapped, if more than 1% of the lines are late.
var ErrUnsorted = errors.New("log is not in timestamp order")

const maxLatePercent = 1

// Stats describes the lines that a [Reader] did not return.
type Stats struct {
	SkippedLines int64        `json:"skipped_lines"`
	FirstSkipped *SkippedLine `json:"first_skipped_line,omitempty"`
	// LateLines were too far out of order to sort.
	LateLines int64 `json:"late_lines"`
}

// A Reader merges logs in timestamp order. It opens a regular file only while
// the merge is within the file's time range, so the number of logs is not
// bounded by file descriptors or buffer memory.
type Reader struct {
	sources []*source
	pending minheap.Heap[*source] // by the timestamp of each source's next entry
	buffer  sortBuffer
	formats []Format
	stats   Stats

	lastUnixMicros int64
	totalBytes     int64
	hasStream      bool
	bytesRead      atomic.Int64
}

type source struct {
	path   string
	index  int64
	info   os.FileInfo // nil for standard input
	file   *os.File
	reader *fileReader // nil while the file is closed
}

// Open reads the first entry of each log. sortLines is how many lines out of
// order an entry may be.
func Open(paths []string, stdin io.Reader, sortLines int) (*Reader, error) {
	r := &Reader{buffer: sortBuffer{maxLines: sortLines}}
	for _, path := range paths {
		if err := r.addSource(path, stdin); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *Reader) addSource(path string, stdin io.Reader) (err error) {
	s := &source{path: path, index: int64(len(r.sources))}
	if path != StdinPath {
		s.info, err = os.Stat(path)
		if err != nil {
			return err
		}
	}
	if index := slices.IndexFunc(r.sources, s.isSameLog); index >= 0 {
		return fmt.Errorf("%s and %s are the same log, whose requests would count twice", r.sources[index].path, path)
	}
	r.sources = append(r.sources, s)

	initialBytesRead := r.bytesRead.Load()
	if err := s.openLog(stdin, &r.bytesRead); err != nil {
		return err
	}
	first := s.reader.current
	if !slices.Contains(r.formats, first.Format) {
		r.formats = append(r.formats, first.Format)
	}
	r.pending.Push(minheap.Priority{Time: first.UnixMicros, Sequence: s.index}, s)
	if s.info == nil || !s.info.Mode().IsRegular() {
		r.hasStream = true
		return nil
	}
	r.totalBytes += s.info.Size()
	r.bytesRead.Store(initialBytesRead) // the file is read again from its start
	s.closeLog()
	return nil
}

func (s *source) isSameLog(other *source) bool {
	return s.path == other.path || s.info != nil && other.info != nil && os.SameFile(s.info, other.info)
}

// openLog opens the log and reads its first entry.
func (s *source) openLog(stdin io.Reader, bytesRead *atomic.Int64) (err error) {
	name, input := "standard input", stdin
	if s.path != StdinPath {
		s.file, err = os.Open(s.path)
		if err != nil {
			return err
		}
		name, input = s.path, s.file
	}
	s.reader, err = newFileReader(name, countingReader{input, bytesRead})
	if err != nil {
		return err
	}
	_, err = s.reader.readEntry()
	return err
}

func (s *source) closeLog() {
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.reader = nil, nil
}

// readSortedEntry stores the next entry, or returns io.EOF after the last. Timestamps
// never decrease.
func (r *Reader) readSortedEntry(entry *Entry) error {
	for {
		for !r.buffer.isFull() && r.pending.Len() > 0 {
			if err := r.bufferNextEntry(); err != nil {
				return err
			}
		}
		if r.buffer.isEmpty() {
			return r.checkOrder()
		}
		r.buffer.popEarliest(entry)
		if entry.UnixMicros >= r.lastUnixMicros {
			r.lastUnixMicros = entry.UnixMicros
			return nil
		}
		r.stats.LateLines++
	}
}

// checkOrder returns io.EOF, unless so many lines were late that the rest would
// misrepresent the traffic.
func (r *Reader) checkOrder() error {
	if entryCount := r.buffer.pushCount; r.stats.LateLines*100 > entryCount*maxLatePercent {
		return fmt.Errorf("%w: %d of %d lines are over %d lines out of order", ErrUnsorted, r.stats.LateLines, entryCount, r.buffer.maxLines)
	}
	return io.EOF
}

func (r *Reader) bufferNextEntry() error {
	s := r.pending.Pop()
	if s.reader == nil {
		if err := s.openLog(nil, &r.bytesRead); err != nil {
			return err
		}
	}
	r.buffer.pushRecord(&s.reader.current)
	hasEntry, err := s.reader.readEntry()
	if hasEntry {
		r.pending.Push(minheap.Priority{Time: s.reader.current.UnixMicros, Sequence: s.index}, s)
		return nil
	}
	r.stats.SkippedLines += s.reader.skippedCount
	if r.stats.FirstSkipped == nil {
		r.stats.FirstSkipped = s.reader.firstSkipped
	}
	s.closeLog()
	return err
}

// GetFormats returns the distinct formats of the logs' first entries.
func (r *Reader) GetFormats() []Format { return r.formats }

// GetStats returns the totals, once ForEachEntry has returned.
func (r *Reader) GetStats() Stats { return r.stats }

// GetProgress returns the bytes read and the size of all logs, which is 0 if one
// is a pipe. It is safe to call during ForEachEntry.
func (r *Reader) GetProgress() (bytesRead, totalBytes int64) {
	if r.hasStream {
		return r.bytesRead.Load(), 0
	}
	return r.bytesRead.Load(), r.totalBytes
}

// Close closes the files that are still open.
func (r *Reader) Close() {
	for _, s := range r.sources {
		s.closeLog()
	}
}
