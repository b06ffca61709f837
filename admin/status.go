package admin

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/operator"
	"github.com/ratelimit/ratelimit/internal/traffic"
)

const blocksPerResponse = 50

type statusResponse struct {
	Backend       backendStatus   `json:"backend"`
	InstanceCount int             `json:"instance_count"`
	BlockCount    int             `json:"block_count"`
	Policies      []policySummary `json:"policies"`
}

type backendStatus struct {
	Name      string `json:"name"`
	IsHealthy bool   `json:"is_healthy"`
	// Errors has an element for each shard in an outage.
	Errors []string `json:"errors"`
}

type policySummary struct {
	Name   string   `json:"name"`
	Key    []string `json:"key"`
	Routes []string `json:"routes"`
	Limits []string `json:"limits"`
	// Options describes the other fields that are set.
	Options           []string `json:"options"`
	IsDryRun          bool     `json:"is_dry_run"`
	AllowedLastMinute int64    `json:"allowed_last_minute"`
	RefusedLastMinute int64    `json:"refused_last_minute"`
}

func (h *handler) getStatus(r *http.Request) (statusResponse, error) {
	// The read also tests the backend of an instance that has no traffic.
	readErr := h.limiter.GetBlocks().Refresh(r.Context())
	health := h.limiter.GetHealth()
	packageName, _, _ := strings.Cut(strings.TrimPrefix(fmt.Sprintf("%T", health.Backend), "*"), ".")
	status := statusResponse{Backend: backendStatus{Name: packageName}, InstanceCount: health.InstanceCount, BlockCount: len(h.limiter.GetBlocks().GetEntries())}
	for _, shard := range slices.Sorted(maps.Keys(health.Outages)) {
		status.Backend.Errors = append(status.Backend.Errors, strings.TrimPrefix(shard+": "+formatError(health.Outages[shard]), ": "))
	}
	if readErr != nil && len(health.Outages) == 0 {
		status.Backend.Errors = []string{formatError(readErr)}
	}
	status.Backend.IsHealthy = len(status.Backend.Errors) == 0

	now := h.limiter.GetEngine().GetTrafficTime()
	for _, policy := range h.limiter.GetPolicies() {
		status.Policies = append(status.Policies, summarizePolicy(policy, now))
	}
	return status, nil
}

func summarizePolicy(policy operator.Policy, now int64) policySummary {
	summary := policySummary{Name: policy.Name, Key: policy.KeyParts, Routes: policy.Routes, IsDryRun: policy.DryRun, Options: describeOptions(policy)}
	for _, limit := range policy.Limits {
		summary.Limits = append(summary.Limits, limit.String())
	}
	if policy.MaxInFlight > 0 {
		summary.Limits = append(summary.Limits, formatConcurrency(int64(policy.MaxInFlight)))
	}
	rates := policy.Traffic.GetRates(now)
	for i := len(rates.Allowed) - int(time.Minute/traffic.BucketDuration); i < len(rates.Allowed); i++ {
		summary.AllowedLastMinute += rates.Allowed[i]
		summary.RefusedLastMinute += rates.Refused[i]
	}
	return summary
}

func formatConcurrency(maxInFlight int64) string { return fmt.Sprintf("%d in flight", maxInFlight) }

func describeOptions(policy operator.Policy) (options []string) {
	for _, option := range []struct {
		isSet bool
		text  string
	}{
		{policy.Manual, "manual"},
		{policy.LimitsFor != nil || policy.MaxInFlightFor != nil, "limits vary by key"},
		{policy.Unit != "", "counts " + policy.Unit},
		{policy.CountIf != nil, "counts by status"},
		{policy.ResetIf != nil, "resets by status"},
		{policy.Lockout > 0, "lockout " + policy.Lockout.String()},
		{policy.MaxWait > 0, "max wait " + policy.MaxWait.String()},
		{policy.Lease > 0, "lease " + policy.Lease.String()},
		{policy.MaxOvershoot > 0, fmt.Sprintf("max overshoot %.4g%%", 100*policy.MaxOvershoot)},
		{policy.OnOutage == engine.AllowAll, "allows all in an outage"},
		{policy.OnOutage == engine.RefuseAll, "refuses all in an outage"},
	} {
		if option.isSet {
			options = append(options, option.text)
		}
	}
	return options
}

type policyResponse struct {
	// Allowed and Refused are counts for each BucketSeconds, oldest first.
	BucketSeconds float64 `json:"bucket_seconds"`
	Allowed       []int64 `json:"allowed"`
	Refused       []int64 `json:"refused"`

	BusiestKeys     []keyCount    `json:"busiest_keys"`
	MostRefusedKeys []keyCount    `json:"most_refused_keys"`
	Blocks          []activeBlock `json:"blocks"`
	BlockCount      int           `json:"block_count"`
}

type keyCount struct {
	keyName
	Count int64 `json:"count"`
	// Share is Count as a fraction of the count of all keys.
	Share float64 `json:"share"`
}

type activeBlock struct {
	keyName
	RemainingSeconds float64 `json:"remaining_seconds"`
}

func (h *handler) getPolicyDetails(r *http.Request) (policyResponse, error) {
	query := r.URL.Query()
	policy, err := h.findPolicy(query.Get("name"))
	if err != nil {
		return policyResponse{}, err
	}
	blockOffset, err := strconv.Atoi(cmp.Or(query.Get("block_offset"), "0"))
	if err != nil || blockOffset < 0 {
		return policyResponse{}, newStatusError(http.StatusBadRequest, "block_offset (%q) must be an integer of at least 0", query.Get("block_offset"))
	}

	now := h.limiter.GetEngine().GetTrafficTime()
	rates := policy.Traffic.GetRates(now)
	busiest, refused := policy.Traffic.GetTopKeys(now)
	response := policyResponse{
		BucketSeconds: traffic.BucketDuration.Seconds(), Allowed: rates.Allowed[:], Refused: rates.Refused[:],
		BusiestKeys: newKeyCounts(busiest), MostRefusedKeys: newKeyCounts(refused),
	}
	response.Blocks, response.BlockCount = h.listBlocks(policy, blockOffset)
	return response, nil
}

func newKeyCounts(list traffic.KeyList) (counts []keyCount) {
	for _, recorded := range list.Keys {
		key := newRecordedKey(recorded.Key, recorded.Text)
		counts = append(counts, keyCount{key.getName(), recorded.Count, float64(recorded.Count) / float64(list.Total)})
	}
	return counts
}

// listBlocks returns the blocks of policy from offset, the earliest expiry first.
func (h *handler) listBlocks(policy operator.Policy, offset int) (blocks []activeBlock, totalCount int) {
	list := h.limiter.GetBlocks()
	now := list.Now()
	entries := slices.DeleteFunc(list.GetEntries(), func(entry blocklist.Entry) bool { return !entry.ID.HasPolicy(policy.BlockHash) })
	slices.SortStableFunc(entries, func(a, b blocklist.Entry) int { return cmp.Compare(a.ExpiresAt, b.ExpiresAt) })
	totalCount = len(entries)
	entries = entries[min(offset, totalCount):]
	entries = entries[:min(len(entries), blocksPerResponse)]
	for i, key := range h.identifyBlocks(policy, entries) {
		blocks = append(blocks, activeBlock{key.getName(), microsToSeconds(entries[i].ExpiresAt - now)})
	}
	return blocks, totalCount
}

func microsToSeconds(micros int64) float64 { return float64(micros) / 1e6 }
