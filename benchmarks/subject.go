package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/filelock"
	"github.com/ratelimit/ratelimit/backends/goredis"
)

const policyName = "api"

var (
	errDegraded    = errors.New("the fallback made a decision")
	errNotDegraded = errors.New("a decision during the outage is not Degraded")
)

// A limiterConfig configures this module's limiter. Every other setting has its default.
type limiterConfig struct {
	name           string
	newLimit       func(limit int, window time.Duration) algorithms.Limit // nil calls ratelimit.PerIP
	modifyPolicy   func(*ratelimit.Policy)
	modifyConfig   func(*ratelimit.Config)
	prepareLimiter func(*ratelimit.Limiter)
	// newMiddleware replaces Limiter.Handler, and newAllowFunc replaces Limiter.Allow.
	newMiddleware func(*ratelimit.Limiter) middleware
	newAllowFunc  func(*ratelimit.Limiter, *instance) allowFunc
	writesBehind  bool
}

var (
	perIP         = limiterConfig{name: "PerIP"}
	fixedWindow   = limiterConfig{name: "FixedWindow", newLimit: algorithms.FixedWindow}
	tokenBucket   = limiterConfig{name: "TokenBucket", newLimit: algorithms.TokenBucket}
	slidingWindow = limiterConfig{name: "SlidingWindow", newLimit: algorithms.SlidingWindow}
	slidingLog    = limiterConfig{name: "SlidingLog", newLimit: algorithms.SlidingLog}

	allAlgorithms = []limiterConfig{fixedWindow, tokenBucket, slidingWindow, slidingLog}
)

func (c limiterConfig) newCase(w workload) benchmarkCase {
	if c.newLimit == nil {
		return benchmarkCase{w, implementation{c.name, openPerIP}}
	}
	return benchmarkCase{w, implementation{c.name, c.openLimiter}}
}

func openPerIP(inst *instance) limiter {
	var proxies []string
	if inst.request == forwardedRequest {
		proxies = []string{trustedProxies}
	}
	return limiter{wrap: ratelimit.PerIP(inst.quota.limit, inst.quota.window, proxies...)}
}

func (c limiterConfig) buildConfig(inst *instance) ratelimit.Config {
	policy := ratelimit.Policy{Name: policyName}
	for _, q := range inst.listQuotas() {
		policy.Limits = append(policy.Limits, c.newLimit(q.limit, q.window))
	}
	if c.modifyPolicy != nil {
		c.modifyPolicy(&policy)
	}
	config := ratelimit.Config{Backend: openBackend(inst), Policies: []ratelimit.Policy{policy}, Timeout: inst.backendTimeout}
	if c.modifyConfig != nil {
		c.modifyConfig(&config)
	}
	return config
}

func (c limiterConfig) openLimiter(inst *instance) limiter {
	config := c.buildConfig(inst)
	lim, err := ratelimit.New(config)
	abortOnError(err)
	inst.Cleanup(func() { lim.Close() })
	if c.prepareLimiter != nil {
		c.prepareLimiter(lim)
	}

	opened := limiter{
		wrap: lim.Handler,
		allow: func(key string) (bool, error) {
			decision, err := lim.Allow(context.Background(), policyName, key)
			return inst.checkDegraded(&decision, err)
		},
		omitsHeaders: !slices.ContainsFunc(config.Policies, func(p ratelimit.Policy) bool { return !p.DryRun }),
		writesBehind: c.writesBehind,
	}
	if inst.usesRedis() && inst.request != directCall {
		allow := opened.allow
		inst.healthChecks = append(inst.healthChecks, func() error {
			_, err := allow("health-check")
			return err
		})
	}
	if c.newMiddleware != nil {
		opened.wrap = c.newMiddleware(lim)
	}
	if c.newAllowFunc != nil {
		opened.allow = c.newAllowFunc(lim, inst)
	}
	return opened
}

// checkDegraded returns an error unless the decision is Degraded exactly during an outage.
func (env *runEnvironment) checkDegraded(decision *ratelimit.Decision, err error) (bool, error) {
	switch {
	case err != nil || decision.Degraded == env.isInOutage:
		return decision.Allowed, err
	case decision.Degraded:
		return false, errDegraded
	default:
		return false, errNotDegraded
	}
}

func openBackend(inst *instance) backends.Backend {
	switch inst.backend {
	case memoryBackend:
		return nil
	case fileBackend:
		directory, err := os.MkdirTemp("", "ratelimit-bench")
		abortOnError(err)
		inst.Cleanup(func() { os.RemoveAll(directory) })
		file, err := filelock.Open(filepath.Join(directory, "counters"))
		abortOnError(err)
		inst.Cleanup(func() { file.Close() })
		return file
	default:
		return goredis.New(inst.getGoRedisClient(), inst.namespace+"shop")
	}
}
