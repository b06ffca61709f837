//go:build !linux

package redistest

import "os/exec"

// setParentDeathSignal requires Linux. Elsewhere only the test's cleanup stops a server.
func setParentDeathSignal(*exec.Cmd) {}
