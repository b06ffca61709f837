// Package logreplay runs access logs through a limiter on the logs' own clock,
// and reports what each policy would have refused.
package logreplay

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/accesslog"
)

// Options configure [ReplayLogs].
type Options struct {
	PolicyPath string
	// Config supplies the fields that identify a client, such as TrustedProxies.
	Config ratelimit.Config
	// TopKeyCount is how many of the most refused keys each policy reports.
	TopKeyCount int
	// MaxKeys is how many keys of each policy have statistics.
	MaxKeys int
	// OnProgress, if not nil, is called every few thousand requests.
	OnProgress func(requestCount int64)
}

const progressInterval = 4096

// A replayer holds the state of one replay.
type replayer struct {
	options  Options
	limiter  *ratelimit.Limiter
	policies []*policyStats
	excluded []ExcludedPolicy
	builder  requestBuilder
	waiters  waitScheduler
	timeline timeline

	nowMicros int64
	// entry is the request that is being decided, and matches are its policies.
	entry   *accesslog.Entry
	matches []policyMatch

	totals                 Counts
	firstMicros            int64
	lastMicros             int64
	malformedCount         int64
	ignoredForwardingCount int64
}

// A policyMatch is a policy that applies to a request, with the request's key.
type policyMatch struct {
	policy      *policyStats
	key         string
	hasOverride bool
	// stats is nil until the match is recorded, and beyond Options.MaxKeys.
	stats       *keyStats
	wouldRefuse bool // by a dry run
}

// ReplayLogs decides every entry of logs under the policies of Options.PolicyPath.
func ReplayLogs(logs *accesslog.Reader, options Options) (*Report, error) {
	r := &replayer{options: options, waiters: waitScheduler{queues: map[queueKey]*waitQueue{}}}
	if err := r.createLimiter(logs.GetFormats()); err != nil {
		return nil, err
	}
	defer r.limiter.Close()

	if err := logs.ForEachEntry(r.replayEntry); err != nil {
		return nil, err
	}
	if err := r.retryWaiters(math.MaxInt64); err != nil {
		return nil, err
	}
	return r.buildReport(logs), nil
}

func (r *replayer) createLimiter(formats []accesslog.Format) (err error) {
	config := r.options.Config
	config.Policies, err = r.loadPolicies(formats)
	if err != nil {
		return err
	}
	config.Clock = func() time.Time { return time.UnixMicro(r.nowMicros) }
	config.Logger = slog.New(slog.DiscardHandler)
	if slices.ContainsFunc(config.Policies, func(p ratelimit.Policy) bool { return p.DryRun }) {
		config.Observer = dryRunObserver{r}
	}
	r.builder.trustsProxies = len(config.TrustedProxies) > 0 || config.TrustedHops > 0
	r.limiter, err = ratelimit.New(config)
	return err
}

func (r *replayer) replayEntry(entry *accesslog.Entry) error {
	if err := r.retryWaiters(entry.UnixMicros); err != nil {
		return err
	}
	r.nowMicros = entry.UnixMicros
	reservation, err := r.reserveEntry(entry)
	if err != nil {
		return err
	}
	r.recordArrival()
	decision := reservation.Decision()
	if decision.Allowed {
		r.commitReservation(reservation)
	} else if !r.enqueueWaiter(&decision) {
		r.recordRefusal(decision.Policy)
	}
	return nil
}

// reserveEntry decides entry at r.nowMicros, and sets r.entry and r.matches.
func (r *replayer) reserveEntry(entry *accesslog.Entry) (*ratelimit.Reservation, error) {
	r.entry = entry
	r.matches = r.matches[:0]
	return r.limiter.ReserveRequest(r.builder.buildRequest(entry))
}

func (r *replayer) findMatch(policyName string) *policyMatch {
	index := slices.IndexFunc(r.matches, func(match policyMatch) bool { return match.policy.Name == policyName })
	return &r.matches[index]
}

// recordArrival counts r.entry once, however often it is retried.
func (r *replayer) recordArrival() {
	if r.totals.Requests == 0 {
		r.firstMicros = r.nowMicros
	}
	r.lastMicros = r.nowMicros
	r.totals.Requests++
	r.timeline.findBucket(r.nowMicros).Requests++
	if r.builder.isMalformed {
		r.malformedCount++
	}
	if r.entry.ForwardedFor != "" && !r.builder.trustsProxies {
		r.ignoredForwardingCount++
	}
	for i := range r.matches {
		match := &r.matches[i]
		match.policy.recordRequest(match, r.entry)
	}
	if r.totals.Requests%progressInterval == 0 && r.options.OnProgress != nil {
		r.options.OnProgress(r.totals.Requests)
	}
}

func (r *replayer) commitReservation(reservation *ratelimit.Reservation) {
	reservation.Commit(r.entry.Status)
	r.totals.Allowed++
	isDryRunRefusal := false
	for i := range r.matches {
		if match := &r.matches[i]; match.wouldRefuse {
			match.policy.recordRefusal(match, r.entry)
			isDryRunRefusal = true
		}
	}
	if isDryRunRefusal {
		r.totals.WouldRefuse++
		r.timeline.findBucket(r.entry.UnixMicros).WouldRefuse++
	}
}

func (r *replayer) recordRefusal(policyName string) {
	r.totals.Refused++
	r.timeline.findBucket(r.entry.UnixMicros).Refused++
	match := r.findMatch(policyName)
	match.policy.recordRefusal(match, r.entry)
}

// A dryRunObserver marks the refusals of dry runs, which a Decision omits.
type dryRunObserver struct{ replayer *replayer }

func (o dryRunObserver) Decided(event ratelimit.Event) {
	if event.Outcome == ratelimit.WouldRefuse {
		o.replayer.findMatch(event.Policy).wouldRefuse = true
	}
}

func (dryRunObserver) OutageChanged(ratelimit.Outage) {}
