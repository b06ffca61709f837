package ratelimit

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/keytext"
)

// Peek reports the decision that the next request of key would get, and the
// status of each of its limits, without charging it. It always calls the backend,
// and returns its error.
//
// Any spelling of an address means its key. Unless the policy is Manual, an unused
// key that lacks the policy's prefix, such as "42" for "user:42", is an error.
func (l *Limiter) Peek(ctx context.Context, policy, key string) (Decision, error) {
	compiled, keys, err := l.resolveKeys(ctx, policy, key)
	if err != nil {
		return Decision{}, err
	}
	a := l.acquireAdmission(ctx, 0)
	defer a.releaseToPool()
	a.addInspectedKey(compiled, keys[0])
	a.addInspectedTiers(keys[0])
	if err := l.engine.Query(&a.eval); err != nil {
		return Decision{}, err
	}
	a.check = &a.eval.Checks[0]
	a.result = a.eval.FindPolicyResult(0)
	return a.buildDecision(), nil
}

// Reset deletes the usage of key under a policy, on every plan that this limiter
// has seen, and lifts its lockout and its block. Other instances see that within two
// seconds. It reads key as [Limiter.Peek] does, and returns the backend's error.
func (l *Limiter) Reset(ctx context.Context, policy, key string) error {
	compiled, keys, err := l.resolveKeys(ctx, policy, key)
	if err != nil {
		return err
	}
	a := l.acquireAdmission(ctx, 0)
	defer a.releaseToPool()
	for _, key := range keys {
		a.addInspectedKey(compiled, key)
	}
	return l.engine.Reset(ctx, &a.eval)
}

// resolveKeys returns the stored keys that a typed key means, the likeliest first.
// Allow stores any text as it is, so a key with usage or a block always means itself.
func (l *Limiter) resolveKeys(ctx context.Context, policyName, typed string) (*compiledPolicy, []string, error) {
	policy := l.policies.Load().findPolicy(policyName)
	if policy == nil {
		return nil, nil, newUnknownPolicyError(policyName)
	}
	canonical := normalizeKeyText(policy.keyParts, l.canonicalizeKey(typed))
	formErr := policy.validateKeyForm(canonical)
	if canonical == typed && formErr == nil {
		return policy, []string{typed}, nil
	}

	a := l.acquireAdmission(ctx, 0)
	defer a.releaseToPool()
	a.addInspectedKey(policy, typed)
	if err := l.engine.Query(&a.eval); err != nil {
		return nil, nil, err
	}
	if slices.ContainsFunc(a.eval.Ops, func(op backends.Op) bool { return op.Result.Used > 0 }) {
		return policy, slices.Compact([]string{typed, canonical}), nil
	}
	return policy, []string{canonical}, formErr
}

const keySeparator = string(keytext.Separator)

// canonicalizeKey replaces each part of key that is an address with that address's key.
func (l *Limiter) canonicalizeKey(key string) string {
	parts := strings.Split(key, keySeparator)
	for i, part := range parts {
		isEscaped := i > 0 && strings.HasSuffix(parts[i-1], `\`)
		if canonical, ok := l.clientResolver.ParseKey(part); ok && !isEscaped {
			parts[i] = canonical
		}
	}
	return strings.Join(parts, keySeparator)
}

// validateKeyForm reports a key that lacks the prefix of the policy's first key part.
func (p *compiledPolicy) validateKeyForm(key string) error {
	prefix := p.keyParts[0].prefix
	firstPart, _, _ := strings.Cut(key, keySeparator)
	_, addrErr := netip.ParseAddr(strings.Split(firstPart, "/")[0])
	if p.Manual || strings.HasPrefix(key, prefix) || addrErr == nil || firstPart == keytext.Unix || firstPart == keytext.Unknown {
		return nil
	}
	if prefix != keytext.UserPrefix { // the value may be a credential, and errors are logged
		key = "VALUE"
	}
	return fmt.Errorf("ratelimit: policy %q has no usage under this key: expected the form %q", p.Name, prefix+key)
}

// findIPv6Network returns the part of key that is an IPv6 network, if tiers apply.
func (l *Limiter) findIPv6Network(key string) (network netip.Prefix, ok bool) {
	for part := range strings.SplitSeq(key, keySeparator) {
		if network, err := netip.ParsePrefix(part); err == nil && network.Addr().Is6() {
			return network, l.hasIPv6Tiers
		}
	}
	return network, false
}

func (a *admission) addInspectedKey(policy *compiledPolicy, key string) {
	scale := engine.Unscaled
	if network, ok := a.limiter.findIPv6Network(key); ok {
		for _, tier := range ipv6Tiers {
			if tier.bits == network.Bits() {
				scale = tier.scale
			}
		}
	}
	a.limiter.engine.AddCheck(&a.eval, policy.core, []byte(key), policy.defaultCost, scale, engine.WithPermit)
}

// addInspectedTiers adds the larger networks of key, whose check is the first.
func (a *admission) addInspectedTiers(key string) {
	network, ok := a.limiter.findIPv6Network(key)
	if !ok || network.Bits() != 64 {
		return
	}
	for _, tier := range ipv6Tiers {
		tierNetwork := netip.PrefixFrom(network.Addr(), tier.bits).Masked()
		tierKey := strings.ReplaceAll(key, network.String(), tierNetwork.String())
		a.limiter.engine.AddAggregateCheck(&a.eval, 0, []byte(tierKey), tier.scale)
	}
}
