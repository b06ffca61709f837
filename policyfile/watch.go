package policyfile

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	pollInterval = 250 * time.Millisecond
	// debounceInterval keeps a partially written file from being applied.
	debounceInterval = 500 * time.Millisecond
)

// Watch keeps lim's policies equal to those in a file, and returns when ctx
// is canceled. Start it in a goroutine, after creating lim from the result of [Load].
//
// Content is applied when it has been unchanged for 500 ms. That includes the
// initial content, so an edit made since Load is not missed. A file
// that is invalid, empty or missing, or that [ratelimit.Limiter.Update] rejects,
// changes nothing and is logged once. A nil logger is [slog.Default].
//
// Watch reads the path four times a second, so it follows a file that an editor
// replaces, a symlink that Kubernetes swaps, and network file systems.
func Watch(ctx context.Context, path string, funcs Funcs, lim *ratelimit.Limiter, logger *slog.Logger) {
	logger = cmp.Or(logger, slog.Default())
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()

	var current, lastProcessed snapshot
	var changedAt time.Time
	for {
		if latest := readSnapshot(path); !latest.isEqual(current) {
			current, changedAt = latest, time.Now()
		} else if time.Since(changedAt) >= debounceInterval && !current.isEqual(lastProcessed) {
			lastProcessed = current
			if err := current.applyPolicies(funcs, lim); err != nil {
				logger.ErrorContext(ctx, "rate limit policies not changed", "file", path, "error", err)
			} else {
				logger.InfoContext(ctx, "rate limit policies loaded", "file", path)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// A snapshot is the result of reading a path once. The zero snapshot differs
// from every result of readSnapshot.
type snapshot struct {
	path    string
	content []byte
	err     error
}

func readSnapshot(path string) snapshot {
	content, err := readFile(path)
	return snapshot{path, content, err}
}

func (s snapshot) isEqual(other snapshot) bool {
	if s.err != nil && other.err != nil {
		return s.err.Error() == other.err.Error()
	}
	return s.err == nil && other.err == nil && s.path == other.path && bytes.Equal(s.content, other.content)
}

func (s snapshot) applyPolicies(funcs Funcs, lim *ratelimit.Limiter) error {
	if s.err != nil {
		return s.err
	}
	policies, err := loadContent(s.path, s.content, funcs)
	if err != nil {
		return err
	}
	return lim.Update(policies)
}
