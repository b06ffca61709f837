package logreplay

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/accesslog"
)

// maxKeyBytes is the length beyond which a key is stored as a prefix and a hash.
const maxKeyBytes = 200

// policyStats accumulates the results of one policy.
type policyStats struct {
	ratelimit.Policy
	cost             int64
	usesUser, usesIP bool
	meters           []usageMeter

	keys               map[string]*keyStats
	maxKeys            int
	hasOmittedKeys     bool
	hasLoggedUser      bool
	requestCount       int64
	refusedCount       int64
	delayedCount       int64
	longestDelayMicros int64
}

type keyStats struct {
	requestCount, refusedCount int64
	// usages has one element for each meter, or none if the key has an override.
	usages []keyUsage
}

func newPolicyStats(policy ratelimit.Policy, keyParts []string, options *Options) *policyStats {
	stats := &policyStats{
		Policy:   policy,
		cost:     int64(cmp.Or(policy.FixedCost, 1)),
		usesUser: slices.Contains(keyParts, loggedUserPart),
		usesIP:   slices.Contains(keyParts, "ip"),
		keys:     map[string]*keyStats{},
		maxKeys:  options.MaxKeys,
	}
	if policy.Cost != nil { // a constant: policies with a named function are not replayed
		stats.cost = int64(policy.Cost(new(http.Request)))
	}
	for _, limit := range slices.DeleteFunc(slices.Clone(policy.Limits), algorithms.Limit.IsUnlimited) {
		stats.meters = append(stats.meters, newUsageMeter(limit))
	}
	return stats
}

// findKeyStats returns nil for a new key beyond p.maxKeys.
func (p *policyStats) findKeyStats(match *policyMatch, entry *accesslog.Entry) *keyStats {
	key := match.key
	if entry.ClientIsHostname {
		key = restoreHostname(key, entry)
	}
	if len(key) > maxKeyBytes {
		hash := sha256.Sum256([]byte(key))
		key = fmt.Sprintf("%s…%x", key[:maxKeyBytes], hash[:8])
	}
	if stats := p.keys[key]; stats != nil {
		return stats
	}
	if len(p.keys) >= p.maxKeys {
		p.hasOmittedKeys = true
		return nil
	}
	stats := new(keyStats)
	if !match.hasOverride {
		stats.usages = make([]keyUsage, len(p.meters))
	}
	p.keys[strings.Clone(key)] = stats
	return stats
}

func (p *policyStats) recordRequest(match *policyMatch, entry *accesslog.Entry) {
	p.requestCount++
	p.hasLoggedUser = p.hasLoggedUser || entry.User != ""
	stats := p.findKeyStats(match, entry)
	match.stats = stats
	if stats == nil {
		return
	}
	stats.requestCount++
	isCounted := p.CountIf == nil || p.CountIf(entry.Status)
	isReset := p.ResetIf != nil && !p.isAddressKey(entry) && p.ResetIf(entry.Status)
	for i := range stats.usages {
		usage := &stats.usages[i]
		p.meters[i].recordRequest(usage, entry.UnixMicros, p.cost, isCounted)
		if isReset {
			*usage = keyUsage{peak: usage.peak}
		}
	}
}

// isAddressKey reports whether the key of entry has an address and no identity.
// The limiter never resets such a key.
func (p *policyStats) isAddressKey(entry *accesslog.Entry) bool {
	if p.usesUser {
		return entry.User == ""
	}
	return p.usesIP
}

func (p *policyStats) recordRefusal(match *policyMatch, entry *accesslog.Entry) {
	p.refusedCount++
	stats := match.stats
	if stats == nil {
		stats = p.findKeyStats(match, entry)
	}
	if stats != nil {
		stats.refusedCount++
	}
}

func (p *policyStats) recordDelay(delayMicros int64) {
	p.delayedCount++
	p.longestDelayMicros = max(p.longestDelayMicros, delayMicros)
}
