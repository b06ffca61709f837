package policyfile

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/quantity"
)

// parsePolicies converts the root of a document.
func (p *parser) parsePolicies(root *yaml.Node) (policies []PolicyInfo) {
	nodes := p.findPolicyNodes(root)
	if len(nodes) == 0 && len(p.errs) == 0 {
		p.reportErrorf(root.Line, "the file has no policies")
	}
	linesByName := map[string]int{}
	for _, node := range nodes {
		if !p.addParsedBytes(node.Line, 0) {
			break
		}
		info := p.parsePolicy(node)
		name := info.Policy.Name
		if line, exists := linesByName[name]; exists && name != "" {
			p.reportErrorf(node.Line, "the policy on line %d is already named %q", line, name)
			continue
		}
		linesByName[name] = node.Line
		policies = append(policies, info)
	}
	return policies
}

func (p *parser) findPolicyNodes(root *yaml.Node) (nodes []*yaml.Node) {
	if root.Kind == yaml.SequenceNode {
		return root.Content
	}
	for _, f := range p.parseMapping(root, normalizeName) {
		switch {
		case normalizeName(f.name) == "policies":
			nodes = getSequenceItems(f.value)
		case f.name != "$schema" && !strings.HasPrefix(f.name, "x-"): // extension fields hold anchors
			p.reportErrorf(f.line, `unknown field %s: the top level has only "policies"`, f.formatRedactedName())
		}
	}
	return nodes
}

func (p *parser) parsePolicy(node *yaml.Node) PolicyInfo {
	errorCount := len(p.errs)
	fields := p.parseMapping(node, normalizeName)
	b := p.parseFields(fields)
	b.normalizeOverrideKeys()
	if len(p.errs) == errorCount && !p.isAborted {
		if err := b.validateQuota(b.getDefaultQuota()); err != nil {
			p.reportError(cmp.Or(p.findInvalidFieldLine(fields), node.Line), err)
		} else {
			b.addPlans(node.Line)
		}
	}
	b.applyCost()
	if b.keyParts == nil {
		b.keyParts = []string{"ip"}
	}
	return PolicyInfo{Policy: b.Policy, Line: node.Line, KeyParts: b.keyParts, FuncRefs: b.funcRefs}
}

// findInvalidFieldLine returns the line of the last field without which an
// invalid policy is valid, or 0 if there is none.
func (p *parser) findInvalidFieldLine(fields []field) int {
	fields = slices.DeleteFunc(slices.Clone(fields), func(f field) bool { // these are large, and validated separately
		return slices.Contains([]string{"routes", "except", "plans", "overrides"}, normalizeName(f.name))
	})
	for i, f := range slices.Backward(fields) {
		b := p.parseFields(slices.Concat(fields[:i], fields[i+1:]))
		if b.validateQuota(b.getDefaultQuota()) == nil {
			return f.line
		}
	}
	return 0
}

// A policyBuilder holds a policy, and the fields that determine its functions.
type policyBuilder struct {
	ratelimit.Policy
	parser   *parser
	keyParts []string
	funcRefs []FuncRef
	// constantCost is set, with Cost, by "cost: N".
	constantCost     int
	getPlan          func(ctx context.Context, key string) string
	plans, overrides []namedQuota
}

var policyFields = newKeywordTable(map[string]func(*policyBuilder, *yaml.Node){
	"name":          func(b *policyBuilder, n *yaml.Node) { b.Name = parseScalar(b.parser, n, parseString) },
	"limits":        func(b *policyBuilder, n *yaml.Node) { b.Limits = b.parser.parseLimits(n) },
	"key":           func(b *policyBuilder, n *yaml.Node) { b.Key = b.parseKey(n) },
	"routes":        func(b *policyBuilder, n *yaml.Node) { b.Routes = b.parser.parseRoutes(n) },
	"except":        func(b *policyBuilder, n *yaml.Node) { b.Except = b.parser.parseExcept(n) },
	"manual":        func(b *policyBuilder, n *yaml.Node) { b.Manual = parseScalar(b.parser, n, parseBool) },
	"skip":          func(b *policyBuilder, n *yaml.Node) { b.Skip = parseScalar(b.parser, n, b.lookupSkip) },
	"plan":          func(b *policyBuilder, n *yaml.Node) { b.getPlan = parseScalar(b.parser, n, b.lookupPlan) },
	"plans":         func(b *policyBuilder, n *yaml.Node) { b.plans = b.parser.parseNamedQuotas(n) },
	"overrides":     func(b *policyBuilder, n *yaml.Node) { b.overrides = b.parser.parseNamedQuotas(n) },
	"cost":          func(b *policyBuilder, n *yaml.Node) { b.Cost = parseScalar(b.parser, n, b.parseCost) },
	"fixed_cost":    func(b *policyBuilder, n *yaml.Node) { b.FixedCost = parseScalar(b.parser, n, parseFixedCost) },
	"unit":          func(b *policyBuilder, n *yaml.Node) { b.Unit = parseScalar(b.parser, n, parseString) },
	"count_if":      func(b *policyBuilder, n *yaml.Node) { b.CountIf = b.parser.parseStatusSet(n) },
	"reset_if":      func(b *policyBuilder, n *yaml.Node) { b.ResetIf = b.parser.parseStatusSet(n) },
	"lockout":       func(b *policyBuilder, n *yaml.Node) { b.Lockout = parseScalar(b.parser, n, parseDuration) },
	"max_wait":      func(b *policyBuilder, n *yaml.Node) { b.MaxWait = parseScalar(b.parser, n, parseDuration) },
	"max_in_flight": func(b *policyBuilder, n *yaml.Node) { b.MaxInFlight = parseScalar(b.parser, n, quantity.ParseCount) },
	"dry_run":       func(b *policyBuilder, n *yaml.Node) { b.DryRun = parseScalar(b.parser, n, parseBool) },
	"lease":         func(b *policyBuilder, n *yaml.Node) { b.Lease = parseScalar(b.parser, n, parseDuration) },
	"max_overshoot": func(b *policyBuilder, n *yaml.Node) { b.MaxOvershoot = parseScalar(b.parser, n, parseFraction) },
	"on_outage":     func(b *policyBuilder, n *yaml.Node) { b.OnOutage = parseScalar(b.parser, n, parseOutageMode) },
})

func (p *parser) parseFields(fields []field) *policyBuilder {
	b := &policyBuilder{parser: p}
	for _, f := range fields {
		parseField, ok := policyFields.lookupName(f.name)
		if !ok {
			p.reportErrorf(f.line, "unknown field %s: a policy has %s", f.formatRedactedName(), policyFields.names)
			continue
		}
		p.fieldName = f.name
		parseField(b, f.value)
		p.fieldName = ""
	}
	return b
}

func (b *policyBuilder) parseCost(text string) (func(*http.Request) int, error) {
	if !strings.ContainsAny(text[:1], "+-.0123456789") {
		return b.lookupCost(text)
	}
	cost, err := quantity.ParseCount(text)
	b.constantCost = cost
	return func(*http.Request) int { return cost }, err
}

// applyCost makes a positive constant cost fixed, unless a unit makes it an estimate.
func (b *policyBuilder) applyCost() {
	if b.constantCost > 0 && b.Unit == "" {
		b.Cost, b.FixedCost = nil, b.constantCost
	}
}

// validateQuota validates the policy with the limits and concurrency cap of q.
// For a plan, the limiter could do so only when a request selects it.
func (b *policyBuilder) validateQuota(q quota) error {
	candidate := b.Policy
	candidate.Routes, candidate.Except = nil, nil // parseRoutes has validated them
	if q.limits != nil {
		candidate.Limits = q.limits
	}
	if q.maxInFlight > 0 {
		candidate.MaxInFlight = q.maxInFlight
	}
	if b.Cost != nil && b.FixedCost != 0 {
		return errors.New(`"cost" is incompatible with "fixed_cost"`)
	}
	if b.constantCost > 0 { // an estimate above a limit also refuses every request
		candidate.Cost, candidate.Unit, candidate.FixedCost = nil, "", b.constantCost
	}
	return candidate.Validate()
}
