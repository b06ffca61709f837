package ratelimit

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
)

// Config describes a [Limiter]. Only Policies is required: the zero value of
// every other field is a safe default.
type Config struct {
	// Policies are the policies to enforce. All that match a request make one
	// decision, and a refused request is charged to none of them.
	Policies []Policy

	// Backend stores the counters. Nil is memory.New(), for one process.
	Backend backends.Backend

	// TrustedProxies are the addresses and CIDRs of your own proxies, or "unix"
	// for the peer of a Unix socket. ClientIPHeader is trusted only from these.
	TrustedProxies []string

	// TrustedHops is for proxies whose addresses are unknown: it trusts this many
	// hops, the peer included. With TrustedProxies, the peer must also be listed there.
	TrustedHops int

	// ClientIPHeader is the header in which trusted proxies report the client:
	// X-Forwarded-For (the default), Forwarded, or one that holds a single
	// address, such as CF-Connecting-IP.
	ClientIPHeader string

	// IPv6Prefix is the prefix length that identifies an IPv6 client. Zero is 64,
	// and also limits the client's /56 to 8 times each limit and its /48 to 64 times.
	IPv6Prefix int

	// Exempt are the addresses and CIDRs of clients that no policy applies to.
	// It never matches a proxy for an unknown client, nor a peer whose forwarding
	// header was ignored.
	Exempt []string

	// Timeout bounds the total time that a request waits for the backend, after
	// which Policy.OnOutage applies. Zero is 100 ms.
	Timeout time.Duration

	// Instances is the number of processes that share the backend, which divide a
	// quota among them in an outage. Zero discovers it through the backend.
	Instances int

	// Headers selects the response headers. Zero is [XRateLimitHeaders].
	Headers Headers

	// OnRefused writes the response to a refused request, whose headers are
	// already set. The status is 429 unless it sets another. If it is nil or
	// writes nothing, the body is {"error":"rate_limit_exceeded","retry_after":30}.
	OnRefused func(http.ResponseWriter, *http.Request, Decision)

	// OnError writes the response to a request that could not be decided. Unless it
	// sets another, the status is 500 for [ErrNegativeCost], and 503 for
	// [ErrUnavailable] or the context's error. If it is nil or writes nothing, the
	// body is {"error":"internal_error"} or {"error":"service_unavailable"}.
	OnError func(http.ResponseWriter, *http.Request, error)

	// OnThreshold is called when a key reaches 80% of a limit: once, on one
	// instance, until that usage has expired. It may run on the limiter's own
	// goroutine, so it must not panic, block or call Close.
	OnThreshold func(ThresholdEvent)

	// DecisionInContext lets handlers call [FromContext]. It costs a copy of each request.
	DecisionInContext bool

	// Logger receives outages and misconfigurations, and at level Info a sample of
	// refusals. Nil is slog.Default(), with only the refusals of dry runs.
	Logger *slog.Logger

	// Observer, if set, is notified of every decision and outage.
	Observer Observer

	// Clock replaces the system clock in this process, for tests and for replaying
	// logs. A Backend that is set has its own clock.
	Clock func() time.Time
}

// validate checks the fields that no other package validates.
func (c *Config) validate() error {
	switch {
	case c.Timeout != 0 && c.Timeout < time.Millisecond:
		return fmt.Errorf("Config.Timeout (%v) must be at least 1ms", c.Timeout)
	case c.Instances < 0:
		return fmt.Errorf("Config.Instances (%d) must not be negative", c.Instances)
	case !c.Headers.isValid():
		return fmt.Errorf("Config.Headers (%d) is not a Headers constant", c.Headers)
	case c.ClientIPHeader != "" && !isHeaderName(c.ClientIPHeader):
		return fmt.Errorf("Config.ClientIPHeader (%q) is not a valid header name", c.ClientIPHeader)
	case c.ClientIPHeader != "" && len(c.TrustedProxies) == 0 && c.TrustedHops == 0:
		return fmt.Errorf("Config.ClientIPHeader (%q) requires Config.TrustedProxies or Config.TrustedHops", c.ClientIPHeader)
	}
	return nil
}

func (c *Config) applyDefaults() {
	if c.Backend == nil {
		c.Backend = memory.New(memory.Clock(c.Clock))
	}
	c.Timeout = cmp.Or(c.Timeout, 100*time.Millisecond)
}

func isHeaderName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
