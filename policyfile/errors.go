package policyfile

import "fmt"

// An Error is an error in the content of a policy file.
type Error struct {
	Path string
	Line int // starts at 1
	Err  error
}

// Error returns "path:line: cause".
func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %v", e.Path, e.Line, e.Err) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }
