// Command benchmarks compares this module with other Go rate limiters, and
// prints Markdown tables of the results and their targets.
//
//	go run .                                # every row
//	go run . -list                          # the row names
//	go run . -run 'redis/.*callers=64/' -v  # some rows, with every implementation
//	go run . -run 'ipv4/keys=10k/callers=1/PerIP' -no-baselines -time 1s -cpuprofile cpu.out
//	go run . -json 1.json                   # also write the results to a file
//	go run . -summarize 1.json 2.json       # each row's lowest ratio in those runs
//
// It starts its own Redis: $REDIS_SERVER, or else redis-server on PATH.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

type options struct {
	runSettings
	rowPattern                                    regexp.Regexp
	skipBaselines, listRows, summarize, isVerbose bool
	profilePath, jsonPath                         string
}

func main() {
	logging.Disable() // go-redis would log the outage that one row injects

	var o options
	flag.TextVar(&o.rowPattern, "run", regexp.MustCompile(""), "run only the rows whose names match this `regexp`")
	flag.IntVar(&o.roundCount, "rounds", 5, "number of interleaved rounds to take the median of")
	flag.DurationVar(&o.roundTime, "time", 80*time.Millisecond, "duration for which each implementation is timed in a round")
	flag.DurationVar(&o.backendTimeout, "timeout", 0, "Config.Timeout, for a machine so loaded that the default causes fallbacks")
	flag.BoolVar(&o.skipBaselines, "no-baselines", false, "measure only each row's subject, as for a profile")
	flag.BoolVar(&o.isVerbose, "v", false, "also print the figures of every implementation")
	flag.BoolVar(&o.listRows, "list", false, "print the row names, and run nothing")
	flag.BoolVar(&o.summarize, "summarize", false, "print each row's lowest ratio in the -json files given as arguments, and run nothing")
	flag.StringVar(&o.profilePath, "cpuprofile", "", "write a CPU profile, labelled by implementation, to this `file`")
	flag.StringVar(&o.jsonPath, "json", "", "also write the results to this `file`")
	flag.Parse()

	if err := runCommand(&o, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "benchmarks:", err)
		os.Exit(1)
	}
}

func runCommand(o *options, args []string) error {
	suites := selectRows(buildSuites(false), &o.rowPattern, false)
	switch {
	case o.summarize && len(args) == 0:
		return errors.New("-summarize requires the paths of -json files as arguments")
	case o.summarize:
		return printSummary(args, o.isVerbose)
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q: select rows with -run", args[0])
	case o.roundCount < 1 || o.roundTime <= 0:
		return fmt.Errorf("-rounds (%d) and -time (%v) must be positive", o.roundCount, o.roundTime)
	case len(suites) == 0:
		return fmt.Errorf("-run (%q) matches no row: see -list", &o.rowPattern)
	case o.listRows:
		printRowNames(suites)
		return nil
	}
	return runInScope(func(scope *cleanupScope) { runBenchmarks(scope, o) })
}

func runBenchmarks(scope *cleanupScope, o *options) {
	h := newHarness(scope, o.runSettings)
	client := h.getServer().Client(scope)
	if o.profilePath != "" {
		file, err := os.Create(o.profilePath)
		abortOnError(err)
		scope.Cleanup(func() { file.Close() })
		abortOnError(pprof.StartCPUProfile(file))
		scope.Cleanup(pprof.StopCPUProfile)
	}

	result := runResult{
		Environment: fmt.Sprintf("%s on %s/%s, GOMAXPROCS %d, %s. Medians of %d interleaved rounds of %v.",
			runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), readServerVersion(client), o.roundCount, o.roundTime),
		Suites: h.runSuites(selectRows(buildSuites(supportsIncrex(client)), &o.rowPattern, o.skipBaselines), os.Stderr),
	}
	if o.backendTimeout != 0 {
		result.Environment += fmt.Sprintf(" Config.Timeout is %v.", o.backendTimeout)
	}
	printReport(os.Stdout, result, o.isVerbose)
	if o.jsonPath != "" {
		abortOnError(writeRunResult(o.jsonPath, result))
	}
	abortOnError(joinSubjectErrors(result))
}

func joinSubjectErrors(result runResult) error {
	var errs []error
	for _, s := range result.Suites {
		for _, r := range s.Rows {
			if r.Subject.Error != "" {
				errs = append(errs, fmt.Errorf("%s: %s", r.Name, r.Subject.Error))
			}
		}
	}
	return errors.Join(errs...)
}

func printSummary(paths []string, includeCases bool) error {
	summary, err := summarizeFiles(paths)
	if err != nil {
		return err
	}
	printReport(os.Stdout, summary, includeCases)
	return nil
}

func printRowNames(suites []suite) {
	for _, s := range suites {
		for _, r := range s.rows {
			fmt.Println(r.getName())
		}
	}
}
