package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/quantity"
	"github.com/ratelimit/ratelimit/internal/route"
)

func parseString(text string) (string, error) { return text, nil }

// parseLimits converts a list of values, each of which has one limit or several.
func (p *parser) parseLimits(node *yaml.Node) (limits []algorithms.Limit) {
	items := p.readList(node, maxListLength)
	if len(items) == 1 {
		return p.parseLimitValue(items[0])
	}
	for _, item := range items {
		limits = append(limits, p.parseLimitValue(item)...)
		if len(limits) > maxLimitCount {
			p.reportError(node.Line, errTooManyLimits)
			return nil
		}
	}
	return limits
}

func (p *parser) parseLimitValue(node *yaml.Node) []algorithms.Limit {
	node = resolveAlias(node)
	limits, isCached := p.limitCache[node.Value]
	if !isCached || node.Tag != "!!str" {
		limits = parseScalar(p, node, splitLimits)
	}
	if !isCached && limits != nil {
		p.limitCache[node.Value] = limits
	}
	return limits
}

var errTooManyLimits = fmt.Errorf("too many limits: expected at most %d", maxLimitCount)

// splitLimits converts "200 per day; 50 per hour".
func splitLimits(text string) ([]algorithms.Limit, error) {
	var limits []algorithms.Limit
	for part := range strings.SplitSeq(strings.TrimSuffix(text, ";"), ";") {
		limit, err := algorithms.Parse(strings.TrimSpace(part))
		if err != nil {
			return nil, err
		}
		limits = append(limits, limit)
	}
	if len(limits) > maxLimitCount {
		return nil, errTooManyLimits
	}
	return slices.Clip(limits), nil
}

func (p *parser) parseRoutes(node *yaml.Node) (patterns []string) {
	for _, item := range p.readList(node, math.MaxInt) {
		pattern := parseScalar(p, item, parseRoute)
		// Each segment becomes a node of a routing tree.
		if !p.addParsedBytes(item.Line, strings.Count(pattern, "/")*valueOverheadBytes) {
			break
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// parseExcept converts the only list that is safe when empty.
func (p *parser) parseExcept(node *yaml.Node) []string {
	if len(getSequenceItems(node)) == 0 {
		return nil
	}
	return p.parseRoutes(node)
}

// multipleRoutesPattern detects a list without brackets or dashes, which would
// parse as one path that no request matches.
var multipleRoutesPattern = regexp.MustCompile(`/.*[\s,;]/`)

func parseRoute(text string) (string, error) {
	if multipleRoutesPattern.MatchString(text) {
		return "", fmt.Errorf("%q contains several routes: write them as a list", text)
	}
	_, err := route.Parse(text)
	return text, err
}

func parseFixedCost(text string) (int, error) {
	cost, err := quantity.ParseCount(text)
	if err == nil && cost == 0 {
		return 0, errors.New(`expected at least 1; "cost: 0" reserves nothing`)
	}
	return cost, err
}

// parseStatusSet returns the function that reports whether a status is in the list.
func (p *parser) parseStatusSet(node *yaml.Node) func(status int) bool {
	ranges := parseList(p, node, parseStatusRange)
	return func(status int) bool {
		return slices.ContainsFunc(ranges, func(r statusRange) bool { return r.first <= status && status <= r.last })
	}
}

type statusRange struct{ first, last int }

var statusPattern = regexp.MustCompile(`^([1-5](?:\d\d|xx))(?: ?- ?([1-5](?:\d\d|xx)))?$`)

func parseStatusRange(text string) (statusRange, error) {
	if match := statusPattern.FindStringSubmatch(strings.ToLower(text)); match != nil {
		first, _ := strconv.Atoi(strings.Replace(match[1], "xx", "00", 1))
		last, _ := strconv.Atoi(strings.Replace(cmp.Or(match[2], match[1]), "xx", "99", 1))
		if first <= last {
			return statusRange{first, last}, nil
		}
	}
	return statusRange{}, fmt.Errorf("%q is not a status, class or range: expected 401, 4xx, 500-504 or a list such as [401, 403]", text)
}

func parseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	return quantity.ParseDuration(text)
}

// fractionPattern matches a percentage, or else a number below 1. Without its %,
// 1 could mean 1% or 100%.
var fractionPattern = regexp.MustCompile(`^(?:(\d{1,3}(?:\.\d+)?) ?%|0|0?\.\d+)$`)

func parseFraction(text string) (float64, error) {
	match := fractionPattern.FindStringSubmatch(text)
	switch {
	case match == nil:
		return 0, fmt.Errorf("invalid value %q: expected a percentage such as 5%% or 2.5%%, or a fraction below 1 such as 0.05", text)
	case match[1] != "":
		return strconv.ParseFloat(match[1]+"e-2", 64)
	}
	return strconv.ParseFloat(text, 64)
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

func parseBool(text string) (bool, error) {
	value, ok := booleans[strings.ToLower(text)]
	if !ok {
		return false, fmt.Errorf("%q is neither true nor false", text)
	}
	return value, nil
}

var outageModes = newKeywordTable(map[string]ratelimit.OutageMode{
	"fall_back": ratelimit.FallBack, "allow_all": ratelimit.AllowAll, "refuse_all": ratelimit.RefuseAll,
})

func parseOutageMode(text string) (ratelimit.OutageMode, error) {
	mode, ok := outageModes.lookupName(text)
	if !ok {
		return mode, fmt.Errorf("invalid value %q: expected one of %s", text, outageModes.names)
	}
	return mode, nil
}
