// Package operator gives package admin access to a limiter, without adding to the
// API of the root package.
package operator

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// OpenLimiter is set by the root package. limiter is a *ratelimit.Limiter, which
// this package cannot import.
var OpenLimiter func(limiter io.Closer) Limiter

// A Limiter is the operator's interface of a limiter. Its methods on a key return
// an [ArgumentError], or else the error of the backend or of the block list.
type Limiter interface {
	GetEngine() *engine.Engine
	GetBlocks() *blocklist.List
	GetLogger() *slog.Logger
	GetPolicies() []Policy
	GetHealth() Health

	HashKey(text string) backends.Key
	// ResolveKey reads typed as Peek does.
	ResolveKey(ctx context.Context, policy, typed string) (Key, error)
	// QueryKey returns the most restrictive limit of key, and each of its limits.
	QueryKey(ctx context.Context, policy string, key Key) (engine.LimitResult, []engine.LimitResult, error)
	ResetKey(ctx context.Context, policy string, key Key) error
	RefundKey(ctx context.Context, policy string, key Key, units int) error
	BlockKey(ctx context.Context, policy string, key Key, duration time.Duration) error
}

// A Policy is a policy in force.
type Policy struct {
	*engine.Policy
	// KeyParts names each part of the key, such as "ip" or "header".
	KeyParts []string
	Routes   []string
	Manual   bool
}

// Health is a limiter's knowledge of its backend.
type Health struct {
	Backend       backends.Backend
	InstanceCount int
	// Outages holds the cause of each outage by shard.
	Outages map[string]error
}

// A Key is the hash of a key, and as much of its text as is known.
type Key struct {
	Hash backends.Key
	Text string
	// HasWholeText is required for LimitsFor. Without it the default limits apply.
	HasWholeText bool
}

// An ArgumentError is the error of an invalid argument.
type ArgumentError struct{ Err error }

func (e ArgumentError) Error() string { return e.Err.Error() }
