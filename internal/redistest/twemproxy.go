package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/redis/go-redis/v9"
)

// StartTwemproxy runs twemproxy (the program nutcracker) in front of servers, and
// returns a client for it. hashTag is its hash_tag setting: "{}", or "" for none.
func StartTwemproxy(t TB, hashTag string, servers ...*Server) *redis.Client {
	t.Helper()
	program := requireProgram(t, "nutcracker", "install nutcracker")
	addr := net.JoinHostPort(loopback, findFreePort(t))
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  hash: murmur\n", addr)
	if hashTag != "" {
		config += fmt.Sprintf("  hash_tag: %q\n", hashTag)
	}
	config += "  servers:\n"
	for _, server := range servers {
		config += fmt.Sprintf("    - %s:1\n", server.Addr)
	}
	configPath := filepath.Join(createTempDirectory(t), "nutcracker.yml")
	requireNoError(t, "write the configuration", os.WriteFile(configPath, []byte(config), 0o600))

	var proxy Server
	t.Cleanup(proxy.Kill)
	cmd := exec.Command(program, "--conf-file", configPath, "--stats-addr", loopback, "--stats-port", findFreePort(t))
	requireNoError(t, "start "+program, proxy.spawnProcess(cmd))

	rdb := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true})
	t.Cleanup(func() { rdb.Close() })
	rdb.AddHook(ProcessHook(rejectHello))
	waitUntilNoError(t, "twemproxy starts", func() error { return rdb.Ping(context.Background()).Err() })
	return rdb
}

// rejectHello fails HELLO as an old server would. twemproxy closes the connection
// instead, which go-redis does not tolerate.
func rejectHello(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return unknownCommandError{}
		}
		return next(ctx, cmd)
	}
}

type unknownCommandError struct{}

func (unknownCommandError) Error() string { return "ERR unknown command" }

func (unknownCommandError) RedisError() {}

// ProcessHook is a [redis.Hook] that intercepts only single commands.
type ProcessHook func(next redis.ProcessHook) redis.ProcessHook

// ProcessHook implements [redis.Hook].
func (h ProcessHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return h(next) }

// DialHook implements [redis.Hook].
func (ProcessHook) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessPipelineHook implements [redis.Hook].
func (ProcessHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
