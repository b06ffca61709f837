package main

import (
	"fmt"
	"slices"
)

// A cleanupScope is this command's equivalent of testing.T: it collects
// cleanups, and can abort the function that it runs.
type cleanupScope struct{ cleanups []func() }

type abortError struct{ err error }

// runInScope calls fn with a new scope, and then runs the scope's cleanups.
func runInScope(fn func(*cleanupScope)) error {
	scope := new(cleanupScope)
	defer scope.runCleanups()
	return catchAbort(func() { fn(scope) })
}

// catchAbort calls fn, and returns the error that aborted it, if any.
func catchAbort(fn func()) (err error) {
	defer func() {
		value := recover()
		if abort, ok := value.(abortError); ok {
			err = abort.err
		} else if value != nil {
			panic(value)
		}
	}()
	fn()
	return nil
}

func abortOnError(err error) {
	if err != nil {
		panic(abortError{err})
	}
}

func (s *cleanupScope) runCleanups() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.cleanups = nil
}

// These methods implement redistest.TB.

func (s *cleanupScope) Helper()                           {}
func (s *cleanupScope) Cleanup(fn func())                 { s.cleanups = append(s.cleanups, fn) }
func (s *cleanupScope) Fatalf(format string, args ...any) { abortOnError(fmt.Errorf(format, args...)) }
func (s *cleanupScope) Skipf(format string, args ...any)  { s.Fatalf(format, args...) }
