//go:build !unix

package redistest

import "os"

var suspendSignal, resumeSignal os.Signal
