// Package ratelimit limits the rate of HTTP requests, in one process or across
// many, as middleware for net/http and chi.
//
// One line limits each client address in memory:
//
//	r.Use(ratelimit.PerIP(100, time.Minute))
//
// [New] takes several policies, each with its own routes, key and limits, and a
// backend such as Redis. A refused request gets 429, with exact Retry-After and
// X-RateLimit headers. If the backend fails, the limiter fails open to an
// in-process limiter that starts from each key's last known state.
package ratelimit

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/clientip"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// A Limiter enforces a set of policies. It is safe for concurrent use.
type Limiter struct {
	config          Config
	policies        atomic.Pointer[policySet]
	engine          *engine.Engine
	store           engine.Store
	blocks          *blocklist.List
	clientResolver  *clientip.Resolver
	hasIPv6Tiers    bool
	proxyCheckCount atomic.Int32
	logger          eventLogger

	mu     sync.Mutex        // orders Update and Middleware
	mounts map[string]*mount // by policy name, and "" for Handler

	shutdownSignals sync.Map // *http.Server → chan struct{}
	outages         sync.Map // shard → cause
}

// New validates config and returns a limiter for it. It does not contact the backend.
func New(config Config) (*Limiter, error) {
	l, err := newLimiter(config)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	return l, nil
}

func newLimiter(config Config) (*Limiter, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.applyDefaults()
	clientResolver, err := clientip.New(clientip.Options{
		Header:         config.ClientIPHeader,
		IPv6Prefix:     config.IPv6Prefix,
		TrustedProxies: config.TrustedProxies,
		TrustedHops:    config.TrustedHops,
		Exempt:         config.Exempt,
	})
	if err != nil {
		return nil, err
	}
	policies, err := compilePolicies(config.Policies, config.Backend)
	if err != nil {
		return nil, err
	}

	l := &Limiter{config: config, clientResolver: clientResolver, hasIPv6Tiers: config.IPv6Prefix == 0, mounts: map[string]*mount{}}
	l.logger.logger = config.Logger
	if backend, ok := config.Backend.(*memory.Backend); ok {
		l.store = engine.NewMemoryStore(backend)
		l.blocks = engine.GetMemoryBlockList(backend)
	} else {
		store := newFallbackStore(&config, l.reportOutage)
		l.store = store
		l.blocks = blocklist.NewShared(blocklist.Options{Backend: config.Backend, Heartbeat: store.client, Timeout: config.Timeout, Clock: config.Clock})
		store.client.AddHeartbeatTask(l.blocks)
	}
	l.setPolicies(policies)
	options := engine.Options{
		Store:           l.store,
		Blocks:          l.blocks,
		Timeout:         config.Timeout,
		Clock:           config.Clock,
		RetainsKeys:     config.Observer != nil || config.OnThreshold != nil,
		MeasuresLatency: config.Observer != nil,
		OnInvalidLimit:  l.logger.logInvalidLimit,
	}
	if config.OnThreshold != nil {
		options.OnThreshold = l.reportThreshold
	}
	l.engine = engine.New(options)
	return l, nil
}

// Update replaces the policies atomically, also for the requests that are
// waiting. Usage is kept for each limit whose policy name, algorithm and window
// stay the same. After an error nothing has changed.
func (l *Limiter) Update(policies []Policy) error {
	updated, err := compilePolicies(policies, l.config.Backend)
	if err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for name := range l.mounts {
		if policy := updated.findPolicy(name); name != "" && (policy == nil || !policy.Manual) {
			return fmt.Errorf("ratelimit: policy %q is mounted with Middleware, so it must stay in the set and stay Manual", name)
		}
	}
	previous := l.policies.Load()
	for _, policy := range updated.all {
		if replaced := previous.findPolicy(policy.Name); replaced != nil {
			policy.core.InheritFrom(replaced.core)
		}
	}
	l.setPolicies(updated)
	for _, policy := range previous.all {
		policy.core.Retire()
	}
	return nil
}

func (l *Limiter) setPolicies(policies *policySet) {
	cores := make([]*engine.Policy, len(policies.all))
	for i, policy := range policies.all {
		cores[i] = policy.core
	}
	l.store.SetPolicies(cores)
	l.policies.Store(policies)
}

// Close refuses the requests that are waiting, releases this instance's
// concurrency permits and leases, flushes pending writes to the backend, and stops
// the limiter's goroutines. It does not close the backend or its client. Call it
// after [net/http.Server.Shutdown], which itself ends that server's waits.
func (l *Limiter) Close() error {
	l.engine.Close()
	return nil
}
