package policyfile

import (
	"errors"

	"github.com/ratelimit/ratelimit"
)

// PolicyInfo describes one policy of a file, for tools.
type PolicyInfo struct {
	// Policy has a stub for each of FuncRefs: an empty user, key or plan, a cost
	// of 1, and no skipping.
	Policy ratelimit.Policy
	// Line is where the policy starts.
	Line int
	// KeyParts are the parts of the key, at least one: "ip", "path", "route",
	// "global", "user:NAME", "header:NAME" or "func:NAME".
	KeyParts []string
	// FuncRefs are the functions that [Load] requires for the policy.
	FuncRefs []FuncRef
}

// A FuncRef names a function in [Funcs].
type FuncRef struct {
	Kind string // the field of Funcs: "User", "Key", "Plan", "Cost" or "Skip"
	Name string
}

// Inspect validates a file as [Load] does, but requires no functions. For invalid
// content it returns the [errors.Join] of up to 100 [*Error] values, in line order.
// A policy's fields are checked against each other only if each of them is valid.
func Inspect(path string) ([]PolicyInfo, error) {
	content, err := readFile(path)
	if err != nil {
		return nil, err
	}
	p := parser{path: path, stubsFuncs: true}
	policies, fileErrs := p.parseContent(content)
	errs := make([]error, len(fileErrs))
	for i, err := range fileErrs {
		errs[i] = err
	}
	return policies, errors.Join(errs...)
}
