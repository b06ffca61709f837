package integration

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// replayTotals are the top-level counts of "ratelimit replay --json".
type replayTotals struct {
	Requests          int `json:"requests"`
	Allowed           int `json:"allowed"`
	Refused           int `json:"refused"`
	SkippedLines      int `json:"skipped_lines"`
	MalformedRequests int `json:"malformed_requests"`
}

func assertReplayTotals(t *testing.T, executable, policyPath, logPath string, expected replayTotals) {
	t.Helper()
	output := runCommand(t, t.TempDir(), nil, executable, "replay", "--json", "--policies", policyPath, logPath)
	var totals replayTotals
	requireNoError(t, json.Unmarshal([]byte(output), &totals))
	if totals != expected {
		t.Errorf("got %+v, expected %+v for:\n%s", totals, expected, readFile(t, logPath))
	}
}

// installAndRunCommand runs script outside any module, and then the command that it installs.
func installAndRunCommand(t *testing.T, script string, env []string) {
	t.Helper()
	directory := t.TempDir()
	runCommand(t, directory, append(env, "GOBIN="+directory), "sh", "-ec", script)
	executable := filepath.Join(directory, "ratelimit")

	policyPath := writeFile(t, directory, "policies.yaml", "policies: [{name: api, limits: 2/m}]")
	if output := runCommand(t, directory, nil, executable, "validate", policyPath); !strings.Contains(output, "1 valid policy") {
		t.Errorf("validate printed %q", output)
	}
	logPath := writeFile(t, directory, "access.log", strings.Repeat(`192.0.2.1 - - [29/Jan/2025:00:00:13 +0000] "GET / HTTP/1.1" 200 1`+"\n", 3))
	assertReplayTotals(t, executable, policyPath, logPath, replayTotals{Requests: 3, Allowed: 2, Refused: 1})
}

func TestCommand_InstallsFromGitURL(t *testing.T) {
	for _, script := range findCodeBlocks(readFile(t, repositoryRoot+"/docs/command.md"), "sh") {
		if strings.Contains(script, "$URL") {
			installAndRunCommand(t, script, append(newOfflineEnv(t), "URL=file://"+copyRepository(t)))
			return
		}
	}
	t.Fatal("docs/command.md has no shell block that contains $URL")
}

func TestCommand_InstallsFromModuleZip(t *testing.T) {
	installAndRunCommand(t, "go install "+modulePath+"/cmd/ratelimit@"+zipVersion, newOfflineEnv(t, createModuleProxy(t)))
}

func TestCommand_LibrariesAreNotLinkedByRootPackage(t *testing.T) {
	commandImports := runCommand(t, repositoryRoot, nil, "go", "list", "-deps", "./cmd/ratelimit")
	rootImports := runCommand(t, repositoryRoot, nil, "go", "list", "-deps", ".")
	for _, library := range []string{"go-pretty", "pflag", "x/term", "x/text/message", "yaml", "internal/accesslog", "internal/logreplay"} {
		isInCommand, isInRoot := strings.Contains(commandImports, library), strings.Contains(rootImports, library)
		if !isInCommand || isInRoot {
			t.Errorf("%s: linked by the command %v, and by the root package %v; expected true and false", library, isInCommand, isInRoot)
		}
	}
}

const loggingNginxConfig = `daemon off;
pid nginx.pid;
events {}
http {
    access_log access.log combined;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen %s;
        location / { return 200; }
        location /login { return 401; }
    }
}`

func TestCommand_ReplaysLogOfRealNginx(t *testing.T) {
	directory, address := t.TempDir(), findFreeAddress(t)
	configPath := writeFile(t, directory, "nginx.conf", fmt.Sprintf(loggingNginxConfig, address))
	startServer(t, address, io.Discard, "nginx", "-p", directory, "-e", "stderr", "-c", configPath)

	const headers = " HTTP/1.0\r\nAuthorization: Basic YSBbYl0gImMiOng=\r\nUser-Agent: \"é\\\r\n\r\n" // the user is: a [b] "c"
	requests := []string{
		"POST /login" + headers,
		"POST /%6cogin?next=\"é" + headers,
		"POST //login" + headers,
		"GET /" + headers,
		"\x16\x03\x01 \x02\r\n\r\n",
	}
	for _, request := range requests {
		conn, err := net.Dial("tcp", address)
		requireNoError(t, err)
		_, err = io.WriteString(conn, request)
		requireNoError(t, err)
		_, _ = io.Copy(io.Discard, conn) // nginx may reset the connection of a malformed request
		conn.Close()
	}
	logPath := filepath.Join(directory, "access.log")
	redistest.WaitUntil(t, "nginx has logged every request", func() bool { return strings.Count(readFile(t, logPath), "\n") == len(requests) })

	policyPath := writeFile(t, directory, "policies.yaml",
		`policies: [{name: login, routes: POST /login, key: user, count_if: 401, limits: 9/h, overrides: {'user:a [b] "c"': 1/h}}]`)
	assertReplayTotals(t, buildProgram(t, "./cmd/ratelimit"), policyPath, logPath, replayTotals{Requests: 5, Allowed: 3, Refused: 2, MalformedRequests: 1})
}
