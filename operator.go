package ratelimit

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/operator"
)

func init() {
	operator.OpenLimiter = func(limiter io.Closer) operator.Limiter { return operatorLimiter{limiter.(*Limiter)} }
}

// operatorLimiter implements [operator.Limiter].
type operatorLimiter struct{ *Limiter }

func (l operatorLimiter) GetEngine() *engine.Engine  { return l.engine }
func (l operatorLimiter) GetBlocks() *blocklist.List { return l.blocks }
func (l operatorLimiter) GetLogger() *slog.Logger    { return l.logger.getLogger() }

func (l operatorLimiter) GetPolicies() (policies []operator.Policy) {
	for _, policy := range l.policies.Load().all {
		described := operator.Policy{Policy: policy.core, Routes: policy.Routes, Manual: policy.Manual}
		for _, part := range policy.keyParts {
			name := strings.TrimSuffix(part.prefix, ":")
			switch part.kind {
			case ipKey:
				name = "ip"
			case globalKey:
				name = keytext.Global
			}
			described.KeyParts = append(described.KeyParts, name)
		}
		policies = append(policies, described)
	}
	return policies
}

func (l operatorLimiter) GetHealth() operator.Health {
	health := operator.Health{Backend: l.config.Backend, InstanceCount: l.store.CountInstances(), Outages: map[string]error{}}
	for shard, cause := range l.outages.Range {
		health.Outages[shard.(string)] = cause.(error)
	}
	return health
}

func (l operatorLimiter) HashKey(text string) backends.Key { return l.hashKey(text) }

func (l operatorLimiter) ResolveKey(ctx context.Context, policyName, typed string) (operator.Key, error) {
	policy, keys, err := l.resolveKeys(ctx, policyName, typed)
	if err != nil && policy != nil { // the key does not have the policy's form
		err = operator.ArgumentError{Err: err}
	}
	if err != nil {
		return operator.Key{}, err
	}
	return operator.Key{Hash: l.hashKey(keys[0]), Text: keys[0], HasWholeText: true}, nil
}

// withKey calls operate with an admission that has the check of key.
func (l operatorLimiter) withKey(ctx context.Context, policyName string, key operator.Key, operate func(*admission) error) error {
	policy := l.policies.Load().findPolicy(policyName)
	if policy == nil {
		return operator.ArgumentError{Err: newUnknownPolicyError(policyName)}
	}
	a := l.acquireAdmission(ctx, 0)
	defer a.releaseToPool()
	if key.HasWholeText {
		a.addInspectedKey(policy, key.Text)
	} else {
		a.eval.AddHashedCheck(policy.core, key.Hash)
	}
	return operate(a)
}

func (l operatorLimiter) QueryKey(ctx context.Context, policy string, key operator.Key) (result engine.LimitResult, limits []engine.LimitResult, err error) {
	err = l.withKey(ctx, policy, key, func(a *admission) error {
		if key.HasWholeText {
			a.addInspectedTiers(key.Text)
		}
		if err := l.engine.Query(&a.eval); err != nil {
			return err
		}
		result = a.eval.FindPolicyResult(0)
		limits = a.eval.AppendResults(nil)
		return nil
	})
	return result, limits, err
}

func (l operatorLimiter) ResetKey(ctx context.Context, policy string, key operator.Key) error {
	return l.withKey(ctx, policy, key, func(a *admission) error { return l.engine.Reset(ctx, &a.eval) })
}

func (l operatorLimiter) RefundKey(ctx context.Context, policy string, key operator.Key, units int) error {
	return l.withKey(ctx, policy, key, func(a *admission) error { return a.refundUnits(units) })
}

func (l operatorLimiter) BlockKey(ctx context.Context, policyName string, key operator.Key, duration time.Duration) error {
	policy := l.policies.Load().findPolicy(policyName)
	if policy == nil {
		return operator.ArgumentError{Err: newUnknownPolicyError(policyName)}
	}
	return l.blockKey(ctx, policy, key, duration)
}
