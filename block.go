package ratelimit

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/operator"
	"github.com/ratelimit/ratelimit/internal/traffic"
)

// Block refuses key under a policy for duration, from 1 ms to 365 days, in place of
// any earlier block of it. [Limiter.Reset] lifts it. A blocked request is charged to
// no policy. Under DryRun it is only reported as one that would be refused.
//
// The block reaches every instance within two seconds, and holds during an outage,
// whatever the policy's OnOutage. A backend holds 10,000 blocks, and one more is an
// error. Block reads key as [Limiter.Peek] does, and returns the backend's error.
func (l *Limiter) Block(ctx context.Context, policy, key string, duration time.Duration) error {
	compiled, keys, err := l.resolveKeys(ctx, policy, key)
	if err != nil {
		return err
	}
	// Allow receives any text, and a client's identity can contain what looks like an address.
	canBeLiteral := compiled.Manual || len(compiled.keyParts) == 1 && strings.Contains(key, keySeparator)
	if canBeLiteral && !slices.Contains(keys, key) {
		keys = append(keys, key)
	}
	for _, key := range keys {
		if err := l.blockKey(ctx, compiled, operator.Key{Hash: l.hashKey(key), Text: key}, duration); err != nil {
			return err
		}
	}
	return nil
}

func (l *Limiter) hashKey(text string) (hash backends.Key) {
	l.store.HashKey(&hash, []byte(text))
	return hash
}

func (l *Limiter) blockKey(ctx context.Context, policy *compiledPolicy, key operator.Key, duration time.Duration) error {
	if duration < time.Millisecond || duration > blocklist.MaxDuration {
		return operator.ArgumentError{Err: fmt.Errorf("ratelimit: the duration of a block (%v) must be between 1ms and 365 days", duration)}
	}
	if err := l.validateNetworkKey(policy, key.Text); err != nil {
		return operator.ArgumentError{Err: err}
	}
	label := strings.Clone(traffic.TruncateKey(key.Text))
	if err := l.blocks.Block(ctx, policy.core.NewBlockID(&key.Hash), duration, label); err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	return nil
}

// validateNetworkKey reports a network that is the key of no request, since its
// block would refuse nothing.
func (l *Limiter) validateNetworkKey(policy *compiledPolicy, key string) error {
	network, err := netip.ParsePrefix(key)
	if err != nil || policy.Manual {
		return nil
	}
	clientKey, _ := l.clientResolver.ParseKey(network.Addr().String())
	isTier := l.hasIPv6Tiers && network.Addr().Is6() && slices.ContainsFunc(ipv6Tiers[:], func(tier ipv6Tier) bool { return tier.bits == network.Bits() })
	if key == clientKey || isTier {
		return nil
	}
	return fmt.Errorf("ratelimit: no request has the network %v as its key: expected one address, or an IPv6 /56 or /48 if Config.IPv6Prefix is 0", network)
}

// Refund frees up to n units of the newest usage of key, in each of its limits. It
// grants nothing beyond the limit, and lifts neither a lockout nor a block. Other
// instances see it within a second.
//
// It reads key as [Limiter.Peek] does, and returns the backend's error, after which
// a part of the units may be free.
func (l *Limiter) Refund(ctx context.Context, policy, key string, n int) error {
	compiled, keys, err := l.resolveKeys(ctx, policy, key)
	if err != nil {
		return err
	}
	a := l.acquireAdmission(ctx, 0)
	defer a.releaseToPool()
	a.addInspectedKey(compiled, keys[0])
	return a.refundUnits(n)
}

func (a *admission) refundUnits(n int) error {
	if n < 0 {
		return operator.ArgumentError{Err: fmt.Errorf("ratelimit: the units of a refund (%d) must not be negative", n)}
	}
	return a.limiter.engine.Refund(&a.eval, n)
}
