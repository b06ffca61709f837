package redistest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

func TestStart_ServerExitsWhenTestProcessPanics(t *testing.T) {
	const isChild = "REDISTEST_PANIC"
	if os.Getenv(isChild) != "" {
		fmt.Println(Start(t).process.Pid)
		go panic("outside the test's goroutine, so that no cleanup runs")
		select {}
	}

	findProgram(t)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), isChild+"=1", "TMPDIR="+t.TempDir())
	output, _ := child.Output() // the child is expected to fail
	var pid int
	_, err := fmt.Sscan(string(output), &pid)
	requireNoError(t, "read the server's process id", err)

	waitUntilNoError(t, "the server exits", func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err == nil && !bytes.Contains(status, []byte("zombie")) {
			return errors.New("it is still running")
		}
		return nil
	})
}
