package ratelimit

import (
	"bytes"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// requestState is the part of an admission that concerns an HTTP request.
type requestState struct {
	request *http.Request
	next    http.Handler
	// policyName selects one policy. If it is empty, all but the Manual ones apply.
	policyName string
	isOutbound bool
	// outer is set if this limiter may have charged the request already.
	outer *mountContext

	client           clientip.Client
	isClientResolved bool
	keyOrigin
}

// keyOrigin records what the last extracted key consists of.
type keyOrigin struct{ hasAddress, hasIdentity bool }

type ipv6Tier struct {
	bits  int
	scale engine.Scale
}

// ipv6Tiers are the networks that one IPv6 customer commonly receives.
var ipv6Tiers = [...]ipv6Tier{{56, engine.Scale8}, {48, engine.Scale64}}

// addMatchingPolicies adds a check for each policy that applies to the request.
func (a *admission) addMatchingPolicies() error {
	l := a.limiter
	r := a.request
	policies := l.policies.Load()
	matcher := &policies.handlerPolicies
	if a.policyName != "" {
		policy := policies.findPolicy(a.policyName)
		if policy == nil {
			return newUnknownPolicyError(a.policyName)
		}
		matcher = &policy.matcher
	}
	if l.clientResolver.HasExempt() && !a.isOutbound && l.clientResolver.IsExempt(r, a.resolveClient()) {
		return nil
	}
	for _, index := range matcher.matchPolicies(make([]int, 0, 8), r, a.next) {
		policy := matcher.policies[index]
		if policy.except.MatchesRequest(r) || policy.Skip != nil && policy.Skip(r) {
			continue
		}
		cost := policy.defaultCost
		if policy.Cost != nil {
			cost = policy.Cost(r)
		}
		if cost >= 0 {
			a.addRequestCheck(policy, cost)
			continue
		}
		l.logger.logNegativeCost(policy.core, cost)
		if !policy.DryRun {
			return newNegativeCostError(policy, cost)
		}
	}
	return nil
}

func (a *admission) addRequestCheck(policy *compiledPolicy, cost int) {
	l := a.limiter
	a.keyOrigin = keyOrigin{}
	a.key = a.appendKey(a.key[:0], policy.keyParts)
	options := a.checkOptions
	if a.hasAddress && !a.hasIdentity {
		options |= engine.WithoutReset
	}
	index := len(a.eval.Checks)
	l.engine.AddCheck(&a.eval, policy.core, a.key, cost, engine.Unscaled, options)
	switch {
	case a.outer != nil && a.outer.hasCharged(l, &a.eval.Checks[index]):
		a.eval.RemoveChecks(index)
	case a.hasAddress && l.hasIPv6Tiers && a.client.IsIPv6():
		a.addIPv6Tiers(index, len(policy.keyParts) == 1)
	}
}

// addIPv6Tiers repeats the check at index, whose key is a.key, for the larger
// networks of a.client.
func (a *admission) addIPv6Tiers(index int, isKeyOnlyAddress bool) {
	resolver := a.limiter.clientResolver
	for _, tier := range ipv6Tiers {
		key := resolver.AppendNetworkKey(a.key[len(a.key):], &a.client, tier.bits)
		if !isKeyOnlyAddress {
			key = bytes.ReplaceAll(a.key, resolver.AppendKey(nil, &a.client), key)
		}
		a.limiter.engine.AddAggregateCheck(&a.eval, index, key, tier.scale)
	}
}

// appendClientKey appends the key of the client's address.
func (a *admission) appendClientKey(dst []byte) []byte {
	l := a.limiter
	if a.shouldCheckForProxy() {
		if l.clientResolver.IsUntrustedProxy(a.request, a.resolveClient()) {
			l.logger.warnUntrustedProxy(a.request.RemoteAddr)
		}
	} else if key, ok := l.clientResolver.FindDirectIPv4(a.request); ok {
		return append(dst, key...)
	}
	return l.clientResolver.AppendKey(dst, a.resolveClient())
}

// After initialProxyChecks requests, one in proxyCheckInterval is checked for an
// untrusted proxy. A proxy forwards many requests, and each check takes four map
// lookups. The interval is prime, since limiters share the pooled counters.
const (
	initialProxyChecks = 1000
	proxyCheckInterval = 61
)

func (a *admission) shouldCheckForProxy() bool {
	checkCount := &a.limiter.proxyCheckCount
	if checkCount.Load() < initialProxyChecks {
		checkCount.Add(1)
		return true
	}
	a.addressKeyCount++
	return a.addressKeyCount%proxyCheckInterval == 1 // also the first, since an idle pool is emptied
}

// resolveClient finds the client's address once, and only if it is required.
func (a *admission) resolveClient() *clientip.Client {
	if !a.isClientResolved {
		a.limiter.clientResolver.Resolve(a.request, &a.client)
		a.isClientResolved = true
	}
	return &a.client
}
