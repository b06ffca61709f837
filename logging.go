package ratelimit

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
)

// An eventLogger writes the limiter's log lines, at a bounded rate. It never
// logs a key, which may be a credential.
type eventLogger struct {
	logger *slog.Logger // nil for the current default

	hasWarnedOfProxy, hasWarnedOfRouter atomic.Bool
}

func (l *eventLogger) getLogger() *slog.Logger {
	if l.logger == nil {
		return slog.Default()
	}
	return l.logger
}

// logRefusal accepts a nil formatClient.
func (l *eventLogger) logRefusal(result *engine.LimitResult, source Source, formatClient func() string) {
	policy := result.Policy
	skippedCount, ok := policy.RefusalLog.Sample(result.Now)
	if !ok {
		return
	}
	logger := l.getLogger().With("policy", policy.Name, "limit", describeCounter(result.Counter), "source", source.String(), "skipped", skippedCount)
	if formatClient != nil && formatClient() != "" {
		logger = logger.With("client", formatClient())
	}
	if policy.DryRun {
		logger.Info("rate limit would refuse (dry run)")
	} else {
		logger.Info("rate limit refused")
	}
}

func describeCounter(counter *backends.Counter) string {
	switch {
	case counter == engine.BlockCounter:
		return "blocked"
	case counter.Role == backends.RoleConcurrency:
		return strconv.FormatInt(counter.Limit.Capacity(), 10) + " in flight"
	case counter.Role == backends.RoleLockout:
		return "paused"
	}
	return counter.Limit.String()
}

func (l *eventLogger) logOutage(shard string, cause error) {
	logger := l.getLogger()
	if shard != "" {
		logger = logger.With("shard", shard)
	}
	if cause != nil {
		logger.Warn("rate limit backend outage began", "cause", cause)
	} else {
		logger.Info("rate limit backend outage ended")
	}
}

func (l *eventLogger) warnUntrustedProxy(peer string) {
	isFirst := l.hasWarnedOfProxy.CompareAndSwap(false, true)
	if isFirst {
		l.getLogger().Warn("rate limit ignores the forwarding header of a private peer, so all its clients share one key; if it is your proxy, add it to TrustedProxies", "peer", peer)
	}
}

func (l *eventLogger) warnNoRouter() {
	isFirst := l.hasWarnedOfRouter.CompareAndSwap(false, true)
	if isFirst {
		l.getLogger().Warn("rate limit detects no router, so ByRoute gives all requests one key; mount it in chi, or directly around or within a ServeMux")
	}
}

func (l *eventLogger) logInvalidLimit(policy *engine.Policy, err error) {
	l.logCallbackError(policy, "rate limit got an invalid limit from a callback, so the policy's default applies", slog.Any("cause", err))
}

func (l *eventLogger) logNegativeCost(policy *engine.Policy, cost int) {
	l.logCallbackError(policy, "rate limit got a negative Cost", slog.Int("cost", cost))
}

func (l *eventLogger) logCallbackError(policy *engine.Policy, message string, detail slog.Attr) {
	skippedCount, ok := policy.ErrorLog.Sample(time.Now().UnixMicro())
	if ok {
		l.getLogger().Error(message, detail, "policy", policy.Name, "skipped", skippedCount)
	}
}
