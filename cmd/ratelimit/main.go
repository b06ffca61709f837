// Command ratelimit validates policy files, and replays access logs through them.
//
//	ratelimit validate policies.yaml
//	ratelimit replay --policies policies.yaml access.log access.log.1.gz
//
// docs/command.md describes the flags, the log formats and the report.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ratelimit/ratelimit/internal/logreplay"
)

const usage = `Usage:
  ratelimit validate FILE...                  report every error in policy files
  ratelimit replay --policies FILE [LOG...]   show what policies would have refused

"ratelimit COMMAND --help" describes a command.
`

const exitFailure, exitUsage = 1, 2

// A usageError is an invalid command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func newUsageError(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// streams are the standard streams of the process.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

func main() {
	os.Exit(runCommand(os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

// runCommand returns the exit status.
func runCommand(args []string, std streams) int {
	err := dispatchCommand(args, std)
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(std.stderr, logreplay.EscapeText(line))
	}
	if errors.As(err, new(usageError)) {
		fmt.Fprint(std.stderr, "\n", usage)
		return exitUsage
	}
	return exitFailure
}

func dispatchCommand(args []string, std streams) error {
	if len(args) == 0 {
		return newUsageError("a command is required")
	}
	switch args[0] {
	case "validate":
		return runValidate(args[1:], std)
	case "replay":
		return runReplay(args[1:], std)
	case "help", "-h", "-help", "--help":
		_, err := io.WriteString(std.stdout, usage)
		return err
	}
	return newUsageError("unknown command %q", args[0])
}

// parseFlags prints help and the flags to stdout for --help.
func parseFlags(flags *pflag.FlagSet, args []string, help string, stdout io.Writer) error {
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		fmt.Fprint(stdout, help, flags.FlagUsages())
	}
	if err != nil {
		return usageError{err}
	}
	return nil
}
