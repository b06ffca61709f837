package limittest

import (
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit"
)

// A Log records log lines in slog's text format. The zero Log is valid and is
// safe for concurrent use.
type Log struct{ lines syncSlice[string] }

// NewLogger returns a logger that writes to l.
func (l *Log) NewLogger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write records one line.
func (l *Log) Write(line []byte) (int, error) {
	l.lines.appendItem(strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

// FindLines returns the lines that contain text.
func (l *Log) FindLines(text string) []string {
	return slices.DeleteFunc(l.lines.copyItems(), func(line string) bool { return !strings.Contains(line, text) })
}

// An Observer records the notifications of a limiter. The zero Observer is valid and
// is safe for concurrent use.
type Observer struct {
	events  syncSlice[ratelimit.Event]
	outages syncSlice[ratelimit.Outage]
}

// Decided implements [ratelimit.Observer].
func (o *Observer) Decided(event ratelimit.Event) { o.events.appendItem(event) }

// OutageChanged implements [ratelimit.Observer].
func (o *Observer) OutageChanged(outage ratelimit.Outage) { o.outages.appendItem(outage) }

// GetEvents returns the recorded decisions.
func (o *Observer) GetEvents() []ratelimit.Event { return o.events.copyItems() }

// GetOutages returns the recorded starts and ends of outages.
func (o *Observer) GetOutages() []ratelimit.Outage { return o.outages.copyItems() }

type syncSlice[T any] struct {
	mu    sync.Mutex
	items []T
}

func (s *syncSlice[T]) appendItem(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items = append(s.items, item)
}

func (s *syncSlice[T]) copyItems() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.items)
}
