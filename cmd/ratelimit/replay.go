package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/logreplay"
)

const replayHelp = `Usage: ratelimit replay --policies FILE [flags] [LOG...]

Runs access logs through the limiter on the logs' own clock, and reports what
each policy would have refused. A LOG is in common, combined, AWS ALB, Caddy JSON
or Traefik JSON format, plain or gzipped. "-" or no LOG reads standard input.

Flags:
`

// replayArgs is the command line of replay.
type replayArgs struct {
	options    logreplay.Options
	logPaths   []string
	sortLines  int
	htmlPath   string
	printsJSON bool
}

func parseReplayArgs(args []string, std streams) (*replayArgs, error) {
	parsed := new(replayArgs)
	options := &parsed.options
	flags := pflag.NewFlagSet("replay", pflag.ContinueOnError)
	flags.StringVar(&options.PolicyPath, "policies", "", "the policy `FILE` (required)")
	flags.BoolVar(&parsed.printsJSON, "json", false, "print the report as JSON")
	flags.StringVar(&parsed.htmlPath, "html", "", "also write the report, with a chart, to `FILE`")
	flags.IntVar(&options.TopKeyCount, "top", 10, "list the `N` most refused keys of each policy")
	flags.StringSliceVar(&options.Config.TrustedProxies, "trusted-proxies", nil, "read the logged X-Forwarded-For of these `CIDRS`")
	flags.IntVar(&options.Config.TrustedHops, "trusted-hops", 0, "trust `N` proxies, the logged peer included")
	flags.StringSliceVar(&options.Config.Exempt, "exempt", nil, "apply no policy to these `CIDRS`")
	flags.IntVar(&options.Config.IPv6Prefix, "ipv6-prefix", 0, "identify an IPv6 client by this many `BITS` (default 64)")
	flags.IntVar(&parsed.sortLines, "sort-lines", accesslog.DefaultSortLines, "sort lines up to `N` lines out of order")
	flags.IntVar(&options.MaxKeys, "max-keys", 1_000_000, "keep statistics for `N` keys of each policy")
	if err := parseFlags(flags, args, replayHelp, std.stdout); err != nil {
		return nil, err
	}
	parsed.logPaths = flags.Args()
	switch {
	case options.PolicyPath == "":
		return nil, newUsageError("replay requires --policies FILE")
	case options.TopKeyCount < 0:
		return nil, newUsageError("--top (%d) must not be negative", options.TopKeyCount)
	case parsed.sortLines < 0:
		return nil, newUsageError("--sort-lines (%d) must not be negative", parsed.sortLines)
	case options.MaxKeys < 1:
		return nil, newUsageError("--max-keys (%d) must be at least 1", options.MaxKeys)
	case flags.NArg() == 0 && isTerminal(std.stdin):
		return nil, newUsageError("replay requires a log file, or a log on standard input")
	case flags.NArg() == 0:
		parsed.logPaths = []string{accesslog.StdinPath}
	}
	return parsed, nil
}

func runReplay(args []string, std streams) error {
	parsed, err := parseReplayArgs(args, std)
	if err != nil {
		return err
	}
	if parsed.htmlPath != "" {
		if err := checkHTMLPath(parsed.htmlPath); err != nil {
			return err
		}
	}
	report, err := replayLogs(parsed, std)
	if errors.Is(err, accesslog.ErrUnsorted) {
		return fmt.Errorf("%w; pass each log as its own argument instead of concatenating them, or raise --sort-lines", err)
	}
	if err != nil {
		return err
	}
	writeReport := writeTextReport
	if parsed.printsJSON {
		writeReport = writeJSONReport
	}
	err = writeReport(std.stdout, report)
	if err == nil && parsed.htmlPath != "" {
		return writeHTMLFile(parsed.htmlPath, report)
	}
	return err
}

func replayLogs(args *replayArgs, std streams) (*logreplay.Report, error) {
	logs, err := accesslog.Open(args.logPaths, std.stdin, args.sortLines)
	if err != nil {
		return nil, err
	}
	defer logs.Close()
	if isTerminal(std.stderr) {
		bar := newProgressBar(std.stderr, logs.GetProgress)
		defer bar.stopRendering()
		args.options.OnProgress = bar.updateProgress
	}
	return logreplay.ReplayLogs(logs, args.options)
}

func writeJSONReport(output io.Writer, report *logreplay.Report) error {
	return json.MarshalEncode(jsontext.NewEncoder(output, jsontext.WithIndent("  ")), report)
}
