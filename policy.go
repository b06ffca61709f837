package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/algorithms"
)

// A Policy defines which requests count, their rate-limit key, and the quota. It
// requires a Name, and Limits or a concurrency cap. A zero field costs nothing.
type Policy struct {
	// Name is unique, and at most 128 bytes. It separates counters, and labels
	// logs and metrics.
	Name string

	// Limits must all allow a request. No two may have the same algorithm and window.
	Limits []algorithms.Limit

	// Key extracts the rate-limit key of a request. Nil is [ByIP].
	Key Key

	// Routes are the requests that the policy applies to, as http.ServeMux
	// patterns, which may also end in chi's "/*". None means every request. A
	// request matches if any normalized variant of its path does.
	Routes []string

	// Except are patterns of requests to exclude. A request matches only if its
	// raw, decoded and cleaned paths all do.
	Except []string

	// Skip reports whether the policy ignores a request.
	Skip func(*http.Request) bool

	// Manual excludes the policy from [Limiter.Handler]. It is for
	// [Limiter.Middleware], [Limiter.Allow], [Limiter.Reserve] or [Limiter.Transport].
	Manual bool

	// LimitsFor returns the limits of a key, such as "user:42", for plans and
	// per-customer limits. None, or an invalid one, means Limits. Usage carries
	// over between limits with the same algorithm and window.
	LimitsFor func(ctx context.Context, key string) []algorithms.Limit

	// Cost returns the units to reserve for a request, instead of 1. The handler can
	// correct it with [SetCost] or [SetUnitCost]. A negative cost is answered with 500.
	Cost func(*http.Request) int

	// FixedCost is the units that every request costs, instead of 1. It is never corrected.
	FixedCost int

	// Unit names what Cost counts, such as "output_tokens". Only [SetUnitCost] with
	// this name corrects the policy.
	Unit string

	// CountIf reports whether a response with this status counts. The cost is
	// reserved while the handler runs, and refunded if not. A handler that panics
	// before it writes has the status 500. If the client disconnects before there
	// is a status, the request counts and resets nothing.
	CountIf func(status int) bool

	// ResetIf reports whether a response with this status resets the key. It
	// requires an explicit Key, and never resets a key that is, or fell back to, the
	// address: anyone could clear their failures by signing in to their own account.
	ResetIf func(status int) bool

	// Lockout refuses a key for this long once a committed charge leaves less than
	// its cost in a limit. Reservations never start it, and attempts do not extend it.
	Lockout time.Duration

	// MaxWait delays a request for up to this long, until it is within the limits.
	// One that cannot be allowed in that time, or before its context's deadline, is
	// refused immediately, as is one beyond 1,000 waiters for its key or 10,000 in all.
	MaxWait time.Duration

	// MaxInFlight is how many requests of a key may be in their handlers
	// concurrently. One more is refused, not queued. Allow takes no permit.
	MaxInFlight int

	// MaxInFlightFor returns the MaxInFlight of a key, for plans. Zero means MaxInFlight.
	MaxInFlightFor func(ctx context.Context, key string) int

	// DryRun counts and reports, but never refuses, delays or writes a header.
	DryRun bool

	// Lease lets a hot key take units from a shared backend in blocks, and consume
	// them locally for this long. A unit may then be consumed that much later than
	// it was counted, and other instances may be refused while it is held.
	Lease time.Duration

	// MaxOvershoot, from 0 to 1, lets instances decide in process and write behind.
	// Together they admit at most limit*(1+MaxOvershoot). Zero is exact.
	MaxOvershoot float64

	// OnOutage is the behaviour while the backend fails. Zero is [FallBack].
	OnOutage OutageMode
}

const maxNameBytes = 128

// Validate reports why [New] would reject p, regardless of the backend and the
// other policies.
func (p Policy) Validate() error {
	_, err := compilePolicy(p, nil)
	return err
}

// validateFields checks what compilation does not.
func (p *Policy) validateFields() error {
	switch {
	case p.Name == "":
		return errors.New("Policy.Name is required")
	case len(p.Name) > maxNameBytes || !utf8.ValidString(p.Name):
		return fmt.Errorf("Policy.Name must be valid UTF-8 of at most %d bytes", maxNameBytes)
	case p.MaxInFlight < 0:
		return fmt.Errorf("Policy.MaxInFlight (%d) must not be negative", p.MaxInFlight)
	case p.FixedCost < 0:
		return fmt.Errorf("Policy.FixedCost (%d) must not be negative", p.FixedCost)
	case p.MaxWait < 0:
		return fmt.Errorf("Policy.MaxWait (%v) must not be negative", p.MaxWait)
	case p.Lease != 0 && (p.Lease < time.Millisecond || p.Lease > time.Minute):
		return fmt.Errorf("Policy.Lease (%v) must be between 1ms and 1m", p.Lease)
	case !(p.MaxOvershoot >= 0 && p.MaxOvershoot <= 1): // also rejects NaN
		return fmt.Errorf("Policy.MaxOvershoot (%v) must be between 0 and 1, such as 0.05 for 5%%", p.MaxOvershoot)
	case p.OnOutage != FallBack && p.OnOutage != AllowAll && p.OnOutage != RefuseAll:
		return fmt.Errorf("Policy.OnOutage (%d) is not an OutageMode constant", p.OnOutage)
	case len(p.Limits) == 0 && p.MaxInFlight == 0 && p.MaxInFlightFor == nil:
		return errors.New("Policy.Limits or Policy.MaxInFlight is required")
	case p.ResetIf != nil && p.Key == nil:
		return errors.New("Policy.ResetIf requires an explicit Policy.Key, such as the account name: by IP, anyone could clear their failures by signing in to their own account")
	}
	if err := p.validateCombinations(); err != nil {
		return err
	}
	for _, limit := range p.Limits {
		if capacity := limit.Capacity(); !limit.IsUnlimited() && capacity > 0 && int64(p.FixedCost) > capacity && p.LimitsFor == nil {
			return fmt.Errorf("Policy.FixedCost (%d) exceeds the limit %q, so every request would be refused", p.FixedCost, limit)
		}
	}
	return nil
}

// A policyField is the name of a field with its value, or "" if the field is zero.
type policyField string

func describeValue[T comparable](name string, value T) policyField {
	var zero T
	if value == zero {
		return ""
	}
	return policyField(fmt.Sprintf("Policy.%s (%v)", name, value))
}

func describeFunc(name string, isSet bool) policyField {
	if !isSet {
		return ""
	}
	return policyField("Policy." + name)
}

func (p *Policy) validateCombinations() error {
	cost := cmp.Or(describeFunc("Cost", p.Cost != nil), describeValue("Unit", p.Unit))
	fixedCost := describeValue("FixedCost", p.FixedCost)
	lockout := describeValue("Lockout", p.Lockout)
	lease := describeValue("Lease", p.Lease)
	overshoot := describeValue("MaxOvershoot", p.MaxOvershoot)

	requiresLimits := cmp.Or(cost, fixedCost, lockout, describeValue("MaxWait", p.MaxWait),
		describeFunc("LimitsFor", p.LimitsFor != nil), describeFunc("CountIf", p.CountIf != nil), describeFunc("ResetIf", p.ResetIf != nil))
	if requiresLimits != "" && len(p.Limits) == 0 {
		return fmt.Errorf("%s requires Policy.Limits", requiresLimits)
	}

	// These call the backend on every request, which Lease and MaxOvershoot exist to avoid.
	perRequestCall := cmp.Or(lockout, describeValue("MaxInFlight", p.MaxInFlight), describeFunc("MaxInFlightFor", p.MaxInFlightFor != nil))
	for _, pair := range [...][2]policyField{{fixedCost, cost}, {lease, overshoot}, {lease, perRequestCall}, {overshoot, perRequestCall}} {
		if pair[0] != "" && pair[1] != "" {
			return fmt.Errorf("%s is incompatible with %s", pair[0], pair[1])
		}
	}
	return nil
}
