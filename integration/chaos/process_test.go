//go:build chaos && unix

package chaos

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends/filelock"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// backendVariable holds the backend of a child process: a file's absolute path,
// or the addresses of Redis, separated by commas.
const backendVariable = "CHAOS_CHILD_BACKEND"

// Each command is a line on a child's standard input, and its reply is an integer.
const (
	countInstancesCommand = "count-instances"
	countOutagesCommand   = "count-outages"
	countFallbacksCommand = "count-fallbacks"
	startBurstCommand     = "start-burst" // replies after the first fallback decision
	endBurstCommand       = "end-burst"   // replies with the admitted count
	startLoadCommand      = "start-load"
)

// A process is an instance with the policy hundredPerMinute in a child process.
type process struct {
	*os.Process
	commands io.Writer
	replies  io.Reader
}

// startProcess runs the calling test again in a child, where it must call runIfChild first.
func startProcess(t *testing.T, backend string) *process {
	t.Helper()
	testName, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+testName+"$")
	cmd.Env = append(os.Environ(), backendVariable+"="+backend)
	cmd.Stderr = t.Output()
	commands, err := cmd.StdinPipe()
	requireNoError(t, err)
	replies, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of t.Context kills it
	return &process{cmd.Process, commands, bufio.NewReader(replies)}
}

func (p *process) sendCommand(command string) { fmt.Fprintln(p.commands, command) }

func (p *process) readReply(t *testing.T) (reply int) {
	t.Helper()
	_, err := fmt.Fscanln(p.replies, &reply)
	requireNoError(t, err)
	return reply
}

func (p *process) runCommand(t *testing.T, command string) int {
	t.Helper()
	p.sendCommand(command)
	return p.readReply(t)
}

// runIfChild does not return in a child process.
func runIfChild(t *testing.T) {
	backend := os.Getenv(backendVariable)
	if backend == "" {
		return
	}
	config := ratelimit.Config{Policies: []ratelimit.Policy{hundredPerMinute}}
	var rdb redis.UniversalClient
	if filepath.IsAbs(backend) {
		file, err := filelock.Open(backend)
		requireNoError(t, err)
		config.Backend = file
	} else {
		rdb = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(backend, ",")})
	}
	child := &childState{instance: newConfiguredInstance(t, rdb, config)}
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		fmt.Println(child.executeCommand(t, commands.Text()))
	}
	t.SkipNow()
}

type childState struct {
	instance  *instance
	stopBurst func() (admittedCount int)
}

func (c *childState) executeCommand(t *testing.T, command string) int {
	inst := c.instance
	switch command {
	case countInstancesCommand:
		return inst.fetchInstanceCount()
	case countOutagesCommand:
		return int(inst.outageCount.Load())
	case countFallbacksCommand:
		return int(inst.fallbackCount.Load())
	case startBurstCommand:
		priorCount := inst.fallbackCount.Load()
		c.stopBurst = service{inst}.startClients(t, 20, 10*time.Millisecond)
		redistest.WaitUntil(t, "a call times out", func() bool { return inst.fallbackCount.Load() > priorCount })
		return 0
	case endBurstCommand:
		service{inst}.waitUntilHealthy(t)
		time.Sleep(maxCacheAge)
		return c.stopBurst() + inst.sendRequests(t, clientKey, 100)
	}
	// Health checks are never refused from the cache, so calls are always in flight.
	service{inst}.waitUntilHealthy(t)
	go service{inst}.sumConcurrently(4, func(inst *instance) int {
		for t.Context().Err() == nil {
			inst.checkHealth()
		}
		return 0
	})
	return int(inst.outageCount.Load())
}

func TestFileBackend_HeldLockAdmitsAtMostHalfALimitMore(t *testing.T) {
	runIfChild(t)
	path := filepath.Join(t.TempDir(), "limits")
	processes := make([]*process, 8)
	for i := range processes {
		processes[i] = startProcess(t, path)
	}
	sumReplies := func(command string) (sum int) {
		for _, p := range processes {
			p.sendCommand(command)
		}
		for _, p := range processes {
			sum += p.readReply(t)
		}
		return sum
	}
	redistest.WaitUntil(t, "the processes discover each other", func() bool {
		return sumReplies(countInstancesCommand) == len(processes)*len(processes)
	})

	file, err := os.Open(path)
	requireNoError(t, err)
	defer file.Close()
	requireNoError(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	unlockTime := time.Now().Add(pauseDuration)
	sumReplies(startBurstCommand)
	time.Sleep(time.Until(unlockTime))
	requireNoError(t, syscall.Flock(int(file.Fd()), syscall.LOCK_UN))
	admittedCount := sumReplies(endBurstCommand)
	assertBetween(t, "admitted", admittedCount, 100, 150)
}

func TestSuspendedApplication_StartsNoOutage(t *testing.T) {
	runIfChild(t)
	application := startProcess(t, redistest.Start(t).Addr)
	priorCount := application.runCommand(t, startLoadCommand)
	for range 8 {
		requireNoError(t, application.Signal(syscall.SIGSTOP))
		time.Sleep(2 * defaultTimeout)
		requireNoError(t, application.Signal(syscall.SIGCONT))
		time.Sleep(2 * defaultTimeout) // for a call and a probe to fail
	}
	t.Logf("%d fallback decisions", application.runCommand(t, countFallbacksCommand))
	assertCount(t, "outages", application.runCommand(t, countOutagesCommand)-priorCount, 0)
}

func TestDiscovery_KilledInstanceLeavesWithin30Seconds(t *testing.T) {
	runIfChild(t)
	forEachTopology(t, func(t *testing.T, topology topology) {
		survivors := topology.addInstances(t, nil, 2, hundredPerMinute)
		victim := startProcess(t, strings.Join(topology.addrs, ","))
		victim.runCommand(t, countInstancesCommand)
		survivors.waitForInstanceCount(t, 3)
		requireNoError(t, victim.Kill())
		assertBetween(t, "time to leave", survivors.waitForInstanceCount(t, 2), 0, 30*time.Second)
	})
}
