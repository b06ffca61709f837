package logreplay

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/route"
	"github.com/ratelimit/ratelimit/policyfile"
)

// loggedUserPart is the key part that "key: user" stands for.
const loggedUserPart = "user:user"

// loadPolicies returns the policies that logs of formats can decide, and fills
// in r.policies and r.excluded.
func (r *replayer) loadPolicies(formats []accesslog.Format) ([]ratelimit.Policy, error) {
	infos, err := policyfile.Inspect(r.options.PolicyPath)
	if err != nil {
		return nil, err
	}
	var policies []ratelimit.Policy
	var reasons strings.Builder
	for _, info := range infos {
		if reason := findExclusionReason(&info, formats); reason != "" {
			r.excluded = append(r.excluded, ExcludedPolicy{Name: info.Policy.Name, Line: info.Line, Reason: reason})
			fmt.Fprintf(&reasons, "\n%s:%d: policy %q: %s", r.options.PolicyPath, info.Line, info.Policy.Name, reason)
			continue
		}
		policies = append(policies, r.instrumentPolicy(&info))
	}
	if len(policies) == 0 {
		return nil, fmt.Errorf("no policy can be replayed:%s", &reasons)
	}
	return policies, nil
}

// findExclusionReason returns what a policy requires that logs of formats lack, or "".
func findExclusionReason(info *policyfile.PolicyInfo, formats []accesslog.Format) string {
	policy := &info.Policy
	switch {
	case policy.Manual:
		return "manual: the program selects its requests and keys"
	case len(policy.Limits) == 0:
		return "max_in_flight requires the start and end time of each request"
	case policy.Unit != "":
		return fmt.Sprintf("unit (%s) requires the cost that the handler reports", policy.Unit)
	}
	for _, part := range info.KeyParts {
		if reason := findKeyExclusionReason(part, formats); reason != "" {
			return reason
		}
	}
	for _, ref := range info.FuncRefs {
		if ref.Kind != "User" {
			return fmt.Sprintf("requires the program's function Funcs.%s[%q]", ref.Kind, ref.Name)
		}
	}
	formatIndex := slices.IndexFunc(formats, func(format accesslog.Format) bool { return !format.HasHost() })
	for _, text := range slices.Concat(policy.Routes, policy.Except) {
		if pattern, _ := route.Parse(text); pattern.HasHost() && formatIndex >= 0 { // Inspect has validated text
			return fmt.Sprintf("pattern (%s) requires the host, which the %s format lacks", text, formats[formatIndex])
		}
	}
	return ""
}

func findKeyExclusionReason(part string, formats []accesslog.Format) string {
	formatIndex := slices.IndexFunc(formats, func(format accesslog.Format) bool { return !format.HasUser() })
	switch {
	case part == loggedUserPart && formatIndex >= 0:
		return fmt.Sprintf("key (user) requires the user, which the %s format lacks", formats[formatIndex])
	case part != loggedUserPart && strings.HasPrefix(part, "user:"):
		return fmt.Sprintf("key (%s) requires the program's function; \"key: user\" replays the logged user", part)
	case strings.HasPrefix(part, "header:"):
		return fmt.Sprintf("key (%s) requires a request header, which replay does not read", part)
	case part == "route":
		return "key (route) requires the program's router"
	}
	return ""
}

// instrumentPolicy returns a policy that reads its inputs from r.entry, reports
// its key in r.matches, and never blocks.
func (r *replayer) instrumentPolicy(info *policyfile.PolicyInfo) ratelimit.Policy {
	policy := info.Policy
	policy.CountIf = overrideWithoutResponse(policy.CountIf, true)
	policy.ResetIf = overrideWithoutResponse(policy.ResetIf, false)
	stats := newPolicyStats(policy, info.KeyParts, &r.options)
	r.policies = append(r.policies, stats)

	if stats.usesUser {
		policy.Key = r.buildKey(info.KeyParts)
	}
	if len(policy.Routes) > 0 {
		policy.Skip = func(*http.Request) bool { return r.builder.isMalformed }
	}
	policy.LimitsFor = func(ctx context.Context, key string) (override []algorithms.Limit) {
		if stats.LimitsFor != nil {
			override = stats.LimitsFor(ctx, key)
		}
		r.matches = append(r.matches, policyMatch{policy: stats, key: key, hasOverride: len(override) > 0})
		return override
	}
	policy.MaxWait = 0 // the waitScheduler applies it on the log's clock
	policy.MaxInFlight, policy.MaxInFlightFor = 0, nil
	return policy
}

var builtInKeys = map[string]ratelimit.Key{"ip": ratelimit.ByIP, "path": ratelimit.ByPath, "global": ratelimit.Global}

// buildKey replaces the user function of a key with the logged user.
func (r *replayer) buildKey(parts []string) ratelimit.Key {
	userKey := ratelimit.ByUser(func(*http.Request) string { return r.entry.User })
	keys := make([]ratelimit.Key, len(parts))
	for i, part := range parts {
		keys[i] = cmp.Or(builtInKeys[part], userKey)
	}
	return ratelimit.Join(keys...)
}

// The statuses that servers log if the client disconnected before the response.
const (
	statusNone              = 0
	statusALBClientClosed   = 460
	statusNginxClientClosed = 499 // also Caddy and Traefik
)

// overrideWithoutResponse returns predicate, with a fixed result for a client that
// disconnected. The middleware counts such a request, and resets nothing.
func overrideWithoutResponse(predicate func(status int) bool, result bool) func(status int) bool {
	if predicate == nil {
		return nil
	}
	return func(status int) bool {
		if status == statusNone || status == statusALBClientClosed || status == statusNginxClientClosed {
			return result
		}
		return predicate(status)
	}
}
