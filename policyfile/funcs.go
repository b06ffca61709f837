package policyfile

import (
	"context"
	"fmt"
	"net/http"
	"slices"
)

// lookupFunc returns funcs[ref.Name], or stub for Inspect, and records the reference.
func lookupFunc[F any](b *policyBuilder, ref FuncRef, funcs map[string]F, stub F) (F, error) {
	if !slices.Contains(b.funcRefs, ref) {
		b.funcRefs = append(b.funcRefs, ref)
	}
	if b.parser.stubsFuncs {
		return stub, nil
	}
	f, ok := funcs[ref.Name]
	if !ok {
		return f, fmt.Errorf("no function is named %q: the program's Funcs.%s has %s", ref.Name, ref.Kind, formatNames(funcs))
	}
	return f, nil
}

func getEmptyIdentity(*http.Request) string { return "" }

func (b *policyBuilder) lookupPlan(name string) (func(context.Context, string) string, error) {
	return lookupFunc(b, FuncRef{"Plan", name}, b.parser.funcs.Plan, func(context.Context, string) string { return "" })
}

func (b *policyBuilder) lookupCost(name string) (func(*http.Request) int, error) {
	return lookupFunc(b, FuncRef{"Cost", name}, b.parser.funcs.Cost, func(*http.Request) int { return 1 })
}

func (b *policyBuilder) lookupSkip(name string) (func(*http.Request) bool, error) {
	return lookupFunc(b, FuncRef{"Skip", name}, b.parser.funcs.Skip, func(*http.Request) bool { return false })
}
