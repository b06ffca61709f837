package ratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/route"
)

// A compiledPolicy is a validated policy, with all that can be computed before a request.
type compiledPolicy struct {
	Policy
	core        *engine.Policy
	keyParts    []keyPart
	defaultCost int
	routes      []route.Pattern
	except      route.StrictSet
	matcher     policyMatcher // of this policy alone
}

// compilePolicy accepts a nil validator.
func compilePolicy(policy Policy, validator backends.Validator) (*compiledPolicy, error) {
	compiled := &compiledPolicy{Policy: policy, defaultCost: cmp.Or(policy.FixedCost, 1)}
	if err := compiled.compileFields(validator); err != nil {
		return nil, fmt.Errorf("policy %q: %w", policy.Name, err)
	}
	compiled.matcher.addPolicy(compiled)
	return compiled, nil
}

func (p *compiledPolicy) compileFields(validator backends.Validator) error {
	err := p.validateFields()
	if err != nil {
		return err
	}
	p.keyParts, err = compileKey(p.Key)
	if err != nil {
		return err
	}
	p.routes, err = parsePatterns(p.Routes)
	if err != nil {
		return err
	}
	exceptions, err := parsePatterns(p.Except)
	if err != nil {
		return err
	}
	for _, pattern := range exceptions {
		p.except.AddPattern(pattern)
	}
	p.core, err = engine.NewPolicy(engine.PolicyConfig{
		Name:             p.Name,
		Unit:             p.Unit,
		Limits:           p.Limits,
		LimitsFor:        p.LimitsFor,
		MaxInFlight:      p.MaxInFlight,
		MaxInFlightFor:   p.MaxInFlightFor,
		HasEstimatedCost: p.Cost != nil || p.Unit != "",
		CountIf:          p.CountIf,
		ResetIf:          p.ResetIf,
		Lockout:          p.Lockout,
		MaxWait:          p.MaxWait,
		DryRun:           p.DryRun,
		Lease:            p.Lease,
		MaxOvershoot:     p.MaxOvershoot,
		OnOutage:         engine.OutageMode(p.OnOutage),
	}, validator)
	return err
}

func parsePatterns(texts []string) ([]route.Pattern, error) {
	patterns := make([]route.Pattern, len(texts))
	for i, text := range texts {
		pattern, err := route.Parse(text)
		if err != nil {
			return nil, err
		}
		patterns[i] = pattern
	}
	return patterns, nil
}

// A policyMatcher finds the policies of one mount whose Routes match a request.
type policyMatcher struct {
	policies        []*compiledPolicy
	unroutedIndexes []int
	routeTable      route.Table
}

func (m *policyMatcher) addPolicy(policy *compiledPolicy) {
	for _, pattern := range policy.routes {
		m.routeTable.AddPattern(pattern, len(m.policies))
	}
	if len(policy.routes) == 0 {
		m.unroutedIndexes = append(m.unroutedIndexes, len(m.policies))
	}
	m.policies = append(m.policies, policy)
}

// matchPolicies returns the indexes of the matching policies, in ascending order.
func (m *policyMatcher) matchPolicies(buffer []int, r *http.Request, next http.Handler) []int {
	if m.routeTable.IsEmpty() {
		return m.unroutedIndexes
	}
	indexes := m.routeTable.AppendMatches(append(buffer, m.unroutedIndexes...), r, next)
	slices.Sort(indexes)
	return indexes
}

// A policySet is all the policies in force. It is immutable.
type policySet struct {
	all             []*compiledPolicy
	byName          map[string]*compiledPolicy
	handlerPolicies policyMatcher
}

func compilePolicies(policies []Policy, backend backends.Backend) (*policySet, error) {
	if len(policies) == 0 {
		return nil, errors.New("no policies: at least one is required")
	}
	validator, _ := backend.(backends.Validator)
	set := &policySet{byName: map[string]*compiledPolicy{}}
	for _, policy := range policies {
		compiled, err := compilePolicy(policy, validator)
		if err != nil {
			return nil, err
		}
		if set.byName[policy.Name] != nil {
			return nil, fmt.Errorf("two policies are named %q", policy.Name)
		}
		set.all = append(set.all, compiled)
		set.byName[policy.Name] = compiled
		if !policy.Manual {
			set.handlerPolicies.addPolicy(compiled)
		}
	}
	return set, nil
}

// findPolicy returns nil if no policy has this name.
func (s *policySet) findPolicy(name string) *compiledPolicy { return s.byName[name] }

func newUnknownPolicyError(name string) error {
	return fmt.Errorf("ratelimit: no policy is named %q", name)
}
