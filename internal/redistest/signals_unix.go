//go:build unix

package redistest

import (
	"os"
	"syscall"
)

var suspendSignal, resumeSignal os.Signal = syscall.SIGSTOP, syscall.SIGCONT
