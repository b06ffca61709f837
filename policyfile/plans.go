package policyfile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/quantity"
)

// A quota is what a plan or an override sets. A zero field is inherited.
type quota struct {
	limits      []algorithms.Limit
	maxInFlight int
}

// unlimitedInFlight is the quota.maxInFlight that removes the policy's cap.
const unlimitedInFlight = -1

// A namedQuota is one entry of "plans" or "overrides".
type namedQuota struct {
	name string
	line int
	quota
}

func (p *parser) parseNamedQuotas(node *yaml.Node) []namedQuota {
	fields := p.parseMapping(node, func(name string) string { return name })
	entries := make([]namedQuota, len(fields))
	for i, f := range fields {
		entries[i] = namedQuota{f.name, f.line, p.parseQuota(f.value)}
	}
	return entries
}

// parseQuota converts limits, or a mapping of "limits" and "max_in_flight".
func (p *parser) parseQuota(node *yaml.Node) (q quota) {
	node = resolveAlias(node)
	if node.Kind != yaml.MappingNode {
		return quota{limits: p.parseLimits(node)}
	}
	fields := p.parseMapping(node, normalizeName)
	if len(fields) == 0 {
		p.reportMissingValue(node)
	}
	for _, f := range fields {
		switch normalizeName(f.name) {
		case "limits":
			q.limits = p.parseLimits(f.value)
		case "maxinflight":
			q.maxInFlight = parseScalar(p, f.value, parseQuotaMaxInFlight)
		default:
			p.reportErrorf(f.line, "unknown field %s: expected limits or max_in_flight", f.formatRedactedName())
		}
	}
	return q
}

func parseQuotaMaxInFlight(text string) (int, error) {
	if strings.EqualFold(text, "unlimited") {
		return unlimitedInFlight, nil
	}
	count, err := quantity.ParseCount(text)
	if err == nil && count == 0 {
		return 0, errors.New(`max_in_flight 0 is ambiguous: expected a positive number, or "unlimited"`)
	}
	return count, err
}

func (b *policyBuilder) getDefaultQuota() quota { return quota{b.Limits, b.MaxInFlight} }

// addPlans sets LimitsFor and MaxInFlightFor of the valid policy that starts on line.
func (b *policyBuilder) addPlans(line int) {
	switch {
	case b.getPlan == nil && len(b.plans) > 0:
		b.parser.reportErrorf(b.plans[0].line, `"plans" requires "plan: NAME", the function that returns a key's plan`)
	case b.getPlan != nil && len(b.plans) == 0:
		b.parser.reportErrorf(line, `policy %q has "plan" but no "plans"`, b.Name)
	}
	b.validateEntries("plans", b.plans)
	b.validateEntries("overrides", b.overrides)

	b.LimitsFor = buildQuotaLookup(b, nil, func(q quota) ([]algorithms.Limit, bool) { return q.limits, q.limits != nil })
	b.MaxInFlightFor = buildQuotaLookup(b, b.MaxInFlight, func(q quota) (int, bool) { return max(0, q.maxInFlight), q.maxInFlight != 0 })
	isUncapped := func(entry namedQuota) bool { return entry.maxInFlight == unlimitedInFlight }
	if slices.ContainsFunc(b.plans, isUncapped) || slices.ContainsFunc(b.overrides, isUncapped) {
		b.MaxInFlight = 0 // so that 0 from MaxInFlightFor means no cap
	}
}

func (b *policyBuilder) validateEntries(fieldName string, entries []namedQuota) {
	// Entries with the same single value share the slice that parseLimits has cached.
	type quotaID struct {
		firstLimit  *algorithms.Limit
		maxInFlight int
	}
	validIDs := map[quotaID]bool{}
	for _, entry := range entries {
		id := quotaID{maxInFlight: entry.maxInFlight}
		if entry.limits != nil {
			id.firstLimit = &entry.limits[0]
		}
		if validIDs[id] || b.parser.isAborted {
			continue
		}
		err := b.validateQuota(entry.quota)
		switch {
		case entry.limits != nil && b.Limits == nil:
			err = errors.New(`limits require the policy's own "limits", which may be "unlimited"`)
		case entry.maxInFlight == unlimitedInFlight && b.MaxInFlight == 0:
			err = errors.New(`"max_in_flight: unlimited" requires the policy's own "max_in_flight"`)
		}
		if err != nil {
			b.parser.reportError(entry.line, fmt.Errorf("%s: %w", fieldName, err))
		}
		validIDs[id] = err == nil
	}
}

// buildQuotaLookup returns the function that gives one field of a key's quota: its
// override's, or else its plan's, or else defaultValue. It returns nil if no entry sets the field.
func buildQuotaLookup[T any](b *policyBuilder, defaultValue T, getField func(quota) (T, bool)) func(context.Context, string) T {
	buildMap := func(entries []namedQuota) map[string]T {
		values := map[string]T{}
		for _, entry := range entries {
			if value, isSet := getField(entry.quota); isSet {
				values[entry.name] = value
			}
		}
		return values
	}
	plans, overrides, getPlan := buildMap(b.plans), buildMap(b.overrides), b.getPlan
	if len(plans) == 0 && len(overrides) == 0 {
		return nil
	}
	return func(ctx context.Context, key string) T {
		value, ok := overrides[key]
		if !ok && len(plans) > 0 {
			value, ok = plans[getPlan(ctx, key)]
		}
		if !ok {
			return defaultValue
		}
		return value
	}
}
