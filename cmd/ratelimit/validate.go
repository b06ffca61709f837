package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ratelimit/ratelimit/policyfile"
)

const validateHelp = `Usage: ratelimit validate FILE...

Reports every error in each policy file as FILE:LINE: CAUSE, and exits with
status 1 if there is any. Lists the Go functions that a valid file requires.
`

func runValidate(args []string, std streams) error {
	flags := pflag.NewFlagSet("validate", pflag.ContinueOnError)
	if err := parseFlags(flags, args, validateHelp, std.stdout); err != nil {
		return err
	}
	if flags.NArg() == 0 {
		return newUsageError("validate requires a policy file")
	}
	var errs []error
	for _, path := range flags.Args() {
		infos, err := policyfile.Inspect(path)
		if err == nil {
			_, err = fmt.Fprintf(std.stdout, "%s: %s\n", path, describePolicies(infos))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func describePolicies(infos []policyfile.PolicyInfo) string {
	description := formatQuantity(int64(len(infos)), "valid policy", "valid policies")
	var functions []string
	for _, info := range infos {
		for _, ref := range info.FuncRefs {
			functions = append(functions, fmt.Sprintf("Funcs.%s[%q]", ref.Kind, ref.Name))
		}
	}
	if len(functions) == 0 {
		return description
	}
	slices.Sort(functions)
	return description + "; the program must provide " + strings.Join(slices.Compact(functions), ", ")
}
