package redistest

import (
	"os/exec"
	"syscall"
)

// setParentDeathSignal covers a panic or a timeout, after which no cleanup runs.
func setParentDeathSignal(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
