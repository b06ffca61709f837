package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/traffic"
)

// PolicyConfig holds the fields of the public Policy that do not involve HTTP.
type PolicyConfig struct {
	Name           string
	Unit           string
	Limits         []algorithms.Limit
	LimitsFor      func(ctx context.Context, key string) []algorithms.Limit
	MaxInFlight    int
	MaxInFlightFor func(ctx context.Context, key string) int
	// HasEstimatedCost is set if the cost can be corrected after admission.
	HasEstimatedCost bool
	CountIf, ResetIf func(status int) bool
	Lockout          time.Duration
	MaxWait          time.Duration
	DryRun           bool
	Lease            time.Duration
	MaxOvershoot     float64
	OnOutage         OutageMode
}

// UsesReservation reports whether a charge is provisional until it is committed.
func (c *PolicyConfig) UsesReservation() bool {
	return c.HasEstimatedCost || c.CountIf != nil || c.ResetIf != nil
}

// A Policy is a PolicyConfig with its counters.
type Policy struct {
	PolicyConfig
	RefusalLog, ErrorLog LogSampler
	BlockHash            blocklist.PolicyHash
	// Traffic is empty until [Engine.StartRecording].
	Traffic *traffic.Recorder

	validator          backends.Validator // or nil
	limits             []*limitCounters
	lockoutCounter     *backends.Counter // or nil
	pauseCounter       *backends.Counter
	concurrencyCounter *backends.Counter // or nil
	hasFastPath        bool
	hasMaxWait         bool
	usesReservation    bool

	limitCache       boundedCache[algorithms.Limit, *limitCounters]
	concurrencyCache boundedCache[int, *backends.Counter]
	// usedLimits has one entry for each counter name that LimitsFor has produced.
	usedLimits *boundedCache[string, *limitCounters]

	retired chan struct{}
}

// NewPolicy creates the counters of config. validator may be nil.
func NewPolicy(config PolicyConfig, validator backends.Validator) (*Policy, error) {
	p := &Policy{
		PolicyConfig:    config,
		BlockHash:       blocklist.HashPolicy(config.Name),
		Traffic:         new(traffic.Recorder),
		validator:       validator,
		hasMaxWait:      config.MaxWait > 0 && !config.DryRun,
		usesReservation: config.UsesReservation(),
		usedLimits:      new(boundedCache[string, *limitCounters]),
		retired:         make(chan struct{}),
	}
	p.pauseCounter = p.newCounter("pause", algorithms.SlidingLog(1, MaxPause), backends.RoleLockout)
	if config.Lockout != 0 {
		limit := algorithms.FixedWindow(1, config.Lockout).FromFirstRequest()
		if err := p.validateLimit(limit); err != nil {
			return nil, fmt.Errorf("Policy.Lockout (%v): %w", config.Lockout, err)
		}
		p.lockoutCounter = p.newCounter("lock", limit, backends.RoleLockout)
	}

	var err error
	if config.MaxInFlight != 0 {
		p.concurrencyCounter, err = p.getConcurrencyCounter(config.MaxInFlight)
		if err != nil {
			return nil, fmt.Errorf("Policy.MaxInFlight (%d): %w", config.MaxInFlight, err)
		}
	}
	p.limits, err = p.appendLimitCounters(nil, config.Limits)
	if err != nil {
		return nil, fmt.Errorf("Policy.Limits: %w", err)
	}
	p.hasFastPath = len(p.limits) == 1 && p.LimitsFor == nil && p.Lockout == 0 && p.MaxWait == 0 && !p.DryRun
	return p, nil
}

// InheritFrom carries over what previous, the policy that p replaces, has
// learned from LimitsFor and recorded. It must be called before p is used.
func (p *Policy) InheritFrom(previous *Policy) {
	p.usedLimits = previous.usedLimits
	p.Traffic = previous.Traffic
}

// Retire makes the waiters of p rebuild their evaluations. It must be called
// once, after p has been replaced.
func (p *Policy) Retire() { close(p.retired) }

// A LogSampler allows one log line a second.
type LogSampler struct{ lastLineAt, skippedCount atomic.Int64 }

// Sample reports whether to log at nowMicros, and how many lines were skipped
// since the last one.
func (s *LogSampler) Sample(nowMicros int64) (skippedCount int64, ok bool) {
	last := s.lastLineAt.Load()
	ok = max(nowMicros-last, last-nowMicros) >= 1e6 && s.lastLineAt.CompareAndSwap(last, nowMicros)
	if ok {
		return s.skippedCount.Swap(0), true
	}
	s.skippedCount.Add(1)
	return 0, false
}
