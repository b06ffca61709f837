package integration

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

const repositoryRoot = ".."

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// requireProgram skips the test if program is not installed, or fails it if $CI is set.
func requireProgram(t *testing.T, program string) {
	t.Helper()
	_, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	requireNoError(t, err)
}

// runCommand returns the combined output of a command that must succeed. env is
// appended to the environment of the test.
func runCommand(t *testing.T, directory string, env []string, program string, args ...string) string {
	t.Helper()
	requireProgram(t, program)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = directory, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

// buildProgram compiles a main package, given relative to repositoryRoot, and
// returns the path of the executable.
func buildProgram(t *testing.T, packagePath string) string {
	t.Helper()
	executable := filepath.Join(t.TempDir(), "program")
	runCommand(t, repositoryRoot, nil, "go", "build", "-o", executable, packagePath)
	return executable
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	requireNoError(t, err)
	return string(content)
}

// writeFile creates the file name in directory, and returns its path.
func writeFile(t *testing.T, directory, name, content string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	requireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// findFreeAddress returns a loopback address with an unused TCP port.
func findFreeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// startServer runs program until the test ends, and waits until it listens on address.
func startServer(t *testing.T, address string, stderr io.Writer, program string, args ...string) {
	t.Helper()
	requireProgram(t, program)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr, cmd.WaitDelay = stderr, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the error only reports the interrupt
	redistest.WaitUntil(t, program+" listens on "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

// An httpResult is a response whose body has been read.
type httpResult struct {
	status int
	header http.Header
	body   string
}

func newRequest(t *testing.T, method, url string, body io.Reader) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	requireNoError(t, err)
	return request
}

func sendRequest(t *testing.T, client *http.Client, request *http.Request) httpResult {
	t.Helper()
	response, err := client.Do(request)
	requireNoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	requireNoError(t, err)
	return httpResult{response.StatusCode, response.Header, string(body)}
}

func fetchURL(t *testing.T, url string) httpResult {
	t.Helper()
	return sendRequest(t, http.DefaultClient, newRequest(t, http.MethodGet, url, nil))
}

// assertLimit checks that limitCount requests are admitted, and that the next
// receives the default 429 response.
func assertLimit(t *testing.T, limitCount int, sendNextRequest func() httpResult) {
	t.Helper()
	for i := range limitCount {
		result := sendNextRequest()
		if result.status != http.StatusOK || result.header.Get("X-RateLimit-Remaining") == "" {
			t.Fatalf("request %d: %+v, expected 200 with X-RateLimit-Remaining", i+1, result)
		}
	}
	result := sendNextRequest()
	expectedBody := `{"error":"rate_limit_exceeded","retry_after":` + result.header.Get("Retry-After") + "}"
	if result.status != http.StatusTooManyRequests || result.body != expectedBody ||
		result.header.Get("X-RateLimit-Remaining") != "0" || result.header.Get("Content-Type") != "application/json" {
		t.Fatalf("request %d: %+v, expected the default 429 response", limitCount+1, result)
	}
}
