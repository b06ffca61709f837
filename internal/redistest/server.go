package redistest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// readyPattern is what a server, or a sentinel, logs once it is listening. Unlike
// a PING, it cannot come from another process that bound the port first.
var readyPattern = regexp.MustCompile(`Ready to accept connections|\+monitor master`)

var errPortInUse = errors.New("the port is in use")

// Server is one Redis process. It is killed when its test ends.
type Server struct {
	// Addr is the host and port. It stays the same across restarts.
	Addr string

	program, dir, port string
	args               []string
	process            *os.Process
	exited             chan struct{}
}

// Start runs an empty server that saves nothing, and waits until it is ready.
// The args are added to its command line, as in "--maxmemory", "2mb".
func Start(t TB, args ...string) *Server {
	t.Helper()
	return startServer(t, func() []string { return args })
}

// startServer calls args for each attempt, because they may contain free ports too.
func startServer(t TB, args func() []string) *Server {
	t.Helper()
	program := findProgram(t)
	s := &Server{program: program, dir: createTempDirectory(t)}
	t.Cleanup(s.Kill)

	var err error
	// Another process may bind a free port before the server does.
	for range 5 {
		s.port, s.args = findFreePort(t), args()
		s.Addr = net.JoinHostPort(loopback, s.port)
		err = s.launchProcess(t)
		if !errors.Is(err, errPortInUse) {
			break
		}
	}
	requireNoError(t, "start "+program, err)
	return s
}

// Client returns a new client with default options, closed when t ends.
func (s *Server) Client(t TB) *redis.Client {
	return newClient(t, s.Addr)
}

// Kill stops the server as a crash would, even if it is suspended, and waits
// until it has exited. It does nothing if the server is not running.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill() // fails only if it has already exited
		<-s.exited
	}
}

// Restart kills the server if it is running, and starts it again on the same
// port. It restarts empty, unless [Server.Save] was called or it was started
// with "--appendonly", "yes".
func (s *Server) Restart(t TB) {
	t.Helper()
	s.Kill()
	requireNoError(t, "restart "+s.Addr, s.launchProcess(t))
}

// Save writes the snapshot that every later [Server.Restart] loads.
func (s *Server) Save(t TB) {
	t.Helper()
	s.runCommand(t, "SAVE")
}

// Suspend stops the process: connections stay open and new ones are accepted,
// but no command is executed until [Server.Resume]. On Windows it skips the test.
func (s *Server) Suspend(t TB) {
	t.Helper()
	s.sendSignal(t, suspendSignal)
	// The signal is asynchronous, so the server could still answer one more command.
	WaitUntil(t, "the server is suspended", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.process.Pid))
		return err != nil || bytes.Contains(stat, []byte(") T ")) // only Linux has this file
	})
}

// Resume continues a suspended server, which then executes the buffered commands.
func (s *Server) Resume(t TB) {
	t.Helper()
	s.sendSignal(t, resumeSignal)
}

func (s *Server) sendSignal(t TB, signal os.Signal) {
	t.Helper()
	if signal == nil {
		t.Skipf("redistest: cannot suspend a process on %s", runtime.GOOS)
	}
	requireNoError(t, "signal "+s.Addr, s.process.Signal(signal))
}

func (s *Server) launchProcess(t TB) error {
	t.Helper()
	// Sentinels need a file to keep their state in; plain servers leave it empty.
	config := filepath.Join(s.dir, "redis.conf")
	file, err := os.OpenFile(config, os.O_CREATE|os.O_WRONLY, 0o600)
	requireNoError(t, "create the configuration", err)
	file.Close()
	log, err := os.Create(filepath.Join(s.dir, "redis.log"))
	requireNoError(t, "create the log", err)
	defer log.Close()

	cmd := exec.Command(s.program, slices.Concat([]string{
		config, "--bind", loopback, "--port", s.port, "--save", "",
		"--repl-diskless-sync-delay", "0",
	}, s.args)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	err = s.spawnProcess(cmd)
	if err != nil {
		return err
	}
	return s.waitUntilReady(t, log.Name())
}

func (s *Server) spawnProcess(cmd *exec.Cmd) error {
	setParentDeathSignal(cmd)
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// To Linux the parent is this thread, so it must outlive the server.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait() // the process normally exits by SIGKILL
	}()
	err := <-started
	s.process, s.exited = cmd.Process, exited
	return err
}

// waitUntilReady returns an error, with the log, if the server exits instead.
func (s *Server) waitUntilReady(t TB, logPath string) error {
	t.Helper()
	var log []byte
	waitUntilNoError(t, "the server starts", func() (err error) {
		exited := s.hasExited() // read first, so that the log is then complete
		log, err = os.ReadFile(logPath)
		if err != nil || exited || readyPattern.Match(log) {
			return err
		}
		return fmt.Errorf("its log ends:\n%s", log)
	})
	switch {
	case readyPattern.Match(log):
		return nil
	case bytes.Contains(log, []byte("Address already in use")):
		return errPortInUse
	default:
		return fmt.Errorf("it exited:\n%s", log)
	}
}

func (s *Server) hasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// queryServer runs one command on a connection of its own, and formats the reply.
func (s *Server) queryServer(command ...any) (string, error) {
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2})
	defer rdb.Close()
	reply, err := rdb.Do(context.Background(), command...).Result()
	return fmt.Sprint(reply), err
}

func (s *Server) runCommand(t TB, command ...any) string {
	t.Helper()
	reply, err := s.queryServer(command...)
	requireNoError(t, fmt.Sprintf("%v on %s", command, s.Addr), err)
	return reply
}

// waitForReply polls until the reply to command contains expected.
func (s *Server) waitForReply(t TB, expected string, command ...any) {
	t.Helper()
	s.waitForMatchCount(t, 1, expected, command...)
}

// waitForMatchCount polls until the reply to command contains expected at least minCount times.
func (s *Server) waitForMatchCount(t TB, minCount int, expected string, command ...any) {
	t.Helper()
	waitUntilNoError(t, fmt.Sprintf("%q occurs %d times in %v on %s", expected, minCount, command, s.Addr), func() error {
		reply, err := s.queryServer(command...)
		if err == nil && strings.Count(reply, expected) < minCount {
			return fmt.Errorf("the reply is %s", reply)
		}
		return err
	})
}

func getAddrs(servers []*Server) []string {
	list := make([]string, len(servers))
	for i, s := range servers {
		list[i] = s.Addr
	}
	return list
}
