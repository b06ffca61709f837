package goredis

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/backends"
)

// listDeniedLua returns the commands in ARGV that the user may not run. Redis 8
// requires a valid argument count, and earlier versions only enough arguments.
const listDeniedLua = `local denied, args = {}, {KEYS[1], KEYS[1], KEYS[1], KEYS[1]}
for _, command in ipairs(ARGV) do
  for argCount = #args, 0, -1 do
    local isValid, isPermitted = pcall(redis.acl_check_cmd, command, unpack(args, 1, argCount))
    if isValid then
      if not isPermitted then denied[#denied + 1] = command end
      break
    end
  end
end
return denied`

var (
	luaCommandPattern = regexp.MustCompile(`call\('([A-Z]+)'`)
	// The first form is Redis 7.0's, which does not name the command.
	permissionErrorPattern = regexp.MustCompile(`The user executing the script can't|ACL failure in script`)
)

// An aclDenial is the commands of a script that the Redis user may not run.
//
// While there is one, every call fails unsent. Otherwise a script could be
// interrupted between two writes, and calls that need only permitted commands,
// such as a circuit breaker's probe, would end the outage repeatedly.
type aclDenial struct {
	commands []string
	key      backends.Key // of the call that was denied
}

func (d *aclDenial) Error() string {
	return "goredis: the ACL of the Redis user denies " + strings.Join(d.commands, ", ")
}

func isPermissionError(err error) bool { return permissionErrorPattern.MatchString(err.Error()) }

// recordDenial adds the names of the denied commands to err, the error of call.
func (e *executor) recordDenial(call *scriptCall, err error) error {
	denied, queryErr := e.backend.listDeniedCommands(call.getKey(), listCommands(call.script))
	if queryErr != nil || len(denied) == 0 {
		return err
	}
	denial := &aclDenial{denied, call.getKey()}
	e.batcher.denial.Store(denial)
	return fmt.Errorf("%w: %w", denial, err)
}

// checkPermissions returns an error until the ACL permits one of the commands
// that it denied. If the script needs the others too, its next call finds that.
func (e *executor) checkPermissions() error {
	denial := e.batcher.denial.Load()
	if denial == nil {
		return nil
	}
	denied, err := e.backend.listDeniedCommands(denial.key, denial.commands)
	if err != nil {
		return classifyError(err, false)
	}
	if len(denied) < len(denial.commands) {
		e.batcher.denial.CompareAndSwap(denial, nil)
		return nil
	}
	return fmt.Errorf("%w (%w)", denial, backends.ErrNotRun)
}

func (b *Backend) listDeniedCommands(key backends.Key, commands []string) ([]string, error) {
	return b.client.Eval(context.Background(), listDeniedLua, []string{b.getRoutingKeyName(key)}, commands).StringSlice()
}

// listCommands returns the Redis commands in the source of script.
func listCommands(script *script) []string {
	var commands []string
	for _, match := range luaCommandPattern.FindAllStringSubmatch(script.source, -1) {
		commands = append(commands, match[1])
	}
	slices.Sort(commands)
	return slices.Compact(commands)
}
