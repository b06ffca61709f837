package admin

import (
	"encoding/json/v2"
	"errors"
	"log/slog"
	"mime"
	"net/http"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/operator"
	"github.com/ratelimit/ratelimit/internal/quantity"
)

// maxBodyBytes holds the longest header that net/http accepts by default.
const maxBodyBytes = 2 * http.DefaultMaxHeaderBytes

// A keyRequest is the body of every POST. It has either Key or ID.
type keyRequest struct {
	Policy   string `json:"policy"`
	Key      string `json:"key"`
	ID       string `json:"id"`
	Units    int    `json:"units"`
	Duration string `json:"duration"`
}

// A target is a keyRequest with the key that it names.
type target struct {
	keyRequest
	policy operator.Policy
	key    knownKey
}

type usageResponse struct {
	keyName
	// State is "allowed", "refused" or "blocked".
	State string `json:"state"`
	// RetryAfterSeconds is negative if no retry can succeed.
	RetryAfterSeconds float64 `json:"retry_after_seconds"`
	// Limits is empty for an unlimited key, and unless IsUsageKnown.
	Limits       []limitUsage `json:"limits"`
	IsUsageKnown bool         `json:"is_usage_known"`
	// IsPlanKnown is false if the policy's default limits substitute for those of LimitsFor.
	IsPlanKnown bool `json:"is_plan_known"`
}

type limitUsage struct {
	Limit             string  `json:"limit"`
	Capacity          int64   `json:"capacity"`
	Remaining         int64   `json:"remaining"`
	ResetAfterSeconds float64 `json:"reset_after_seconds"`
}

func decodeRequest(r *http.Request) (request keyRequest, err error) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return request, newStatusError(http.StatusUnsupportedMediaType, "Content-Type must be application/json")
	}
	err = json.UnmarshalRead(r.Body, &request, json.RejectUnknownMembers(true))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return request, newStatusError(http.StatusRequestEntityTooLarge, "the body exceeds %d bytes", maxBodyBytes)
	}
	if err != nil {
		return request, newStatusError(http.StatusBadRequest, "invalid body: %v", err)
	}
	if (request.Key == "") == (request.ID == "") {
		return request, newStatusError(http.StatusBadRequest, "the body requires either key or id")
	}
	return request, nil
}

func (h *handler) resolveTarget(r *http.Request) (*target, error) {
	request, err := decodeRequest(r)
	if err != nil {
		return nil, err
	}
	policy, err := h.findPolicy(request.Policy)
	if err != nil {
		return nil, err
	}
	t := &target{keyRequest: request, policy: policy}
	if request.ID != "" {
		t.key, err = h.findKeyByID(policy, request.ID)
		return t, err
	}
	t.key.hasWholeHash = true
	t.key.Key, err = h.limiter.ResolveKey(r.Context(), request.Policy, request.Key)
	return t, err
}

func (h *handler) getUsage(r *http.Request) (usageResponse, error) {
	t, err := h.resolveTarget(r)
	if err != nil {
		return usageResponse{}, err
	}
	_ = h.limiter.GetBlocks().Refresh(r.Context()) // after an error, requests use the last copy too
	result, limits, err := h.limiter.QueryKey(r.Context(), t.Policy, t.key.Key)
	if err != nil {
		return usageResponse{}, err
	}
	usage := usageResponse{keyName: t.key.getName(), State: "allowed", IsUsageKnown: t.key.hasWholeHash}
	usage.IsPlanKnown = t.key.HasWholeText || t.policy.LimitsFor == nil && t.policy.MaxInFlightFor == nil
	if result.IsRefused {
		usage.State = "refused"
		usage.RetryAfterSeconds = microsToSeconds(result.RetryDelay)
	}
	if result.RetryDelay == engine.InfiniteDelay {
		usage.RetryAfterSeconds = -1
	}
	// A limit that outlasts the block is the result, and the block of a network is not the key's.
	_, _, isBlocked := h.limiter.GetBlocks().FindBlock(t.policy.NewBlockID(&t.key.Hash))
	if isBlocked || result.Counter == engine.BlockCounter {
		usage.State = "blocked"
	}
	for i := 0; usage.IsUsageKnown && i < len(limits); i++ {
		usage.Limits = append(usage.Limits, newLimitUsage(&limits[i]))
	}
	return usage, nil
}

func newLimitUsage(result *engine.LimitResult) limitUsage {
	limit := &result.Counter.Limit
	usage := limitUsage{limit.String(), limit.Capacity(), result.Remaining, microsToSeconds(result.ResetAt - result.Now)}
	if result.Counter.Role == backends.RoleConcurrency {
		usage.Limit = formatConcurrency(usage.Capacity)
		usage.ResetAfterSeconds = 0
	}
	return usage
}

func (h *handler) resetKey(r *http.Request) (keyName, error) {
	t, err := h.resolveTarget(r)
	if err != nil {
		return keyName{}, err
	}
	return h.reportChange(r, t, "reset", h.limiter.ResetKey(r.Context(), t.Policy, t.key.Key))
}

func (h *handler) refundKey(r *http.Request) (keyName, error) {
	t, err := h.resolveTarget(r)
	switch {
	case err != nil:
		return keyName{}, err
	case t.Units < 1:
		return keyName{}, newStatusError(http.StatusBadRequest, "units (%d) must be at least 1", t.Units)
	case !t.key.hasWholeHash:
		return keyName{}, newStatusError(http.StatusBadRequest, "the id of a block does not identify usage: a refund requires the key")
	}
	return h.reportChange(r, t, "refund", h.limiter.RefundKey(r.Context(), t.Policy, t.key.Key, t.Units), slog.Int("units", t.Units))
}

func (h *handler) blockKey(r *http.Request) (keyName, error) {
	t, err := h.resolveTarget(r)
	if err != nil {
		return keyName{}, err
	}
	duration, err := quantity.ParseDuration(t.Duration)
	if err != nil {
		return keyName{}, newStatusError(http.StatusBadRequest, "duration: %v", err)
	}
	return h.reportChange(r, t, "block", h.limiter.BlockKey(r.Context(), t.Policy, t.key.Key, duration), slog.Duration("duration", duration))
}

// reportChange logs a change that ended with err, and returns its response. A change
// that failed in the backend may have taken effect, so it is logged too.
func (h *handler) reportChange(r *http.Request, t *target, action string, err error, details ...slog.Attr) (keyName, error) {
	if _, isInvalid := errors.AsType[operator.ArgumentError](err); isInvalid {
		return keyName{}, err
	}
	name := t.key.getName()
	attrs := append([]slog.Attr{
		slog.String("action", action), slog.String("policy", t.Policy),
		slog.String("fingerprint", name.ID[:fingerprintLength]), slog.String("peer", r.RemoteAddr),
	}, details...)
	if err != nil {
		h.limiter.GetLogger().LogAttrs(r.Context(), slog.LevelWarn, "rate limit admin change failed", append(attrs, slog.Any("cause", err))...)
		return keyName{}, err
	}
	h.limiter.GetLogger().LogAttrs(r.Context(), slog.LevelInfo, "rate limit admin change", attrs...)
	return name, nil
}
