package filelock

import (
	"context"
	"fmt"
	"os"
	"time"
)

const (
	// A running process holds the lock for about a microsecond, so spinning
	// usually avoids a sleep.
	spinCount       = 16
	minPollInterval = 200 * time.Microsecond
)

// A fileLock excludes other processes and other goroutines. It polls, because a
// blocking flock cannot be interrupted at a deadline.
type fileLock struct {
	file *os.File
	fd   int
	// semaphore excludes goroutines, which flock does not: they share fd.
	semaphore chan struct{}
	closed    chan struct{}
}

func newFileLock(file *os.File) *fileLock {
	return &fileLock{file, int(file.Fd()), make(chan struct{}, 1), make(chan struct{})}
}

func (l *fileLock) acquireLock(ctx context.Context, deadline time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case l.semaphore <- struct{}{}:
		locked, _ := tryLockFile(l.fd) // pollLock reports a persistent error
		if locked {
			return nil
		}
		l.releaseSemaphore()
	default:
	}

	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err := l.waitForLock(ctx); err != nil {
		return fmt.Errorf("waiting for the lock: %w", err)
	}
	return nil
}

func (l *fileLock) waitForLock(ctx context.Context) error {
	if err := l.acquireSemaphore(ctx); err != nil {
		return err
	}
	err := l.pollLock(ctx)
	if err != nil {
		l.releaseSemaphore()
	}
	return err
}

func (l *fileLock) releaseLock() {
	unlockFile(l.fd)
	l.releaseSemaphore()
}

func (l *fileLock) acquireSemaphore(ctx context.Context) error {
	select {
	case l.semaphore <- struct{}{}:
		return nil
	case <-l.closed:
		return os.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *fileLock) releaseSemaphore() { <-l.semaphore }

func (l *fileLock) pollLock(ctx context.Context) error {
	// The interval grows, so that a suspended lock holder costs its waiters little CPU.
	for interval := minPollInterval; ; interval += interval / 32 {
		for range spinCount {
			locked, err := tryLockFile(l.fd)
			if locked || err != nil {
				return err
			}
		}
		select {
		case <-time.After(interval):
		case <-l.closed:
			return os.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// closeFile acquires the semaphore permanently, and closes the file.
func (l *fileLock) closeFile() error {
	close(l.closed)
	l.semaphore <- struct{}{}
	return l.file.Close()
}
