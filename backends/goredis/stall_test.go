//go:build unix

package goredis_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const (
	childAddrVariable = "GOREDIS_TEST_ADDR"
	childBackendCount = 16
	childTimeout      = time.Second
)

// runStalledChild makes one call on each of its backends, when its input ends.
func runStalledChild(t *testing.T, addr string) {
	instances := make([]*goredis.Backend, childBackendCount)
	for i := range instances {
		instances[i] = goredis.New(newClient(t, &redis.Options{Addr: addr}), "shop")
		getUsage(t, instances[i], "a")
		assertUsageAfterTake(t, instances[i], fmt.Sprint("warm-up", i), 1)
		if i%2 == 0 {
			instances[i].OpenDirectConn()
		}
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	var results []<-chan error
	for _, backend := range instances {
		results = append(results, startTake(t.Context(), backend, time.Now().Add(childTimeout), "a"))
	}
	for _, result := range results {
		if err := <-result; err != nil {
			t.Error(err)
		}
	}
}

func TestApply_ReplyDuringProcessSuspensionIsNoTimeout(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	if addr := os.Getenv(childAddrVariable); addr != "" {
		runStalledChild(t, addr)
		return
	}
	t.Parallel()
	server := redistest.Start(t)
	admin := server.Client(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childAddrVariable+"="+server.Addr)
	stdin, _ := child.StdinPipe()
	stdout, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(stdout)
	firstLine, _ := output.ReadString('\n')
	if firstLine != "ready\n" {
		t.Fatalf("the child printed %q", firstLine)
	}

	runCommand(t, admin, "CLIENT", "PAUSE", longTimeout.Milliseconds(), "WRITE")
	stdin.Close()
	redistest.WaitUntil(t, "every call is sent", func() bool {
		return admin.InfoMap(t.Context(), "clients").Item("Clients", "blocked_clients") == fmt.Sprint(childBackendCount)
	})
	_ = child.Process.Signal(syscall.SIGSTOP)
	time.Sleep(childTimeout + 200*time.Millisecond)
	runCommand(t, admin, "CLIENT", "UNPAUSE")
	runCommand(t, admin, "PING") // the replies have now been written
	_ = child.Process.Signal(syscall.SIGCONT)

	report, _ := io.ReadAll(output)
	if err := child.Wait(); err != nil {
		t.Errorf("the child failed: %v\n%s", err, report)
	}
}
