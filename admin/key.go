package admin

import (
	"encoding/hex"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/blocklist"
	"github.com/ratelimit/ratelimit/internal/operator"
	"github.com/ratelimit/ratelimit/internal/traffic"
)

// The ID of a key is its hash in hexadecimal, so every instance accepts it. Only
// the start of the hash is known of a key that was found in the block list.
const (
	idLength          = 2 * len(backends.Key{})
	partialIDLength   = blocklist.KeyBits / 4
	fingerprintLength = 8
)

// A knownKey is as much of a key as this instance knows.
type knownKey struct {
	operator.Key
	hasWholeHash bool
}

// keyName identifies a key in a response.
type keyName struct {
	ID string `json:"id"`
	// Label is "" if this instance has not seen the key.
	Label string `json:"label"`
}

func (k *knownKey) getName() keyName {
	id := hex.EncodeToString(k.Hash[:])
	if !k.hasWholeHash {
		id = id[:partialIDLength]
	}
	return keyName{ID: id, Label: formatLabel(traffic.TruncateKey(k.Text))}
}

// newRecordedKey takes the result of [traffic.TruncateKey].
func newRecordedKey(hash backends.Key, text string) knownKey {
	return knownKey{operator.Key{Hash: hash, Text: text, HasWholeText: len(text) <= traffic.MaxKeyBytes}, true}
}

// findKeyByID adds to the hash in id what this instance knows of its key.
func (h *handler) findKeyByID(policy operator.Policy, id string) (knownKey, error) {
	hash, err := hex.DecodeString(id + strings.Repeat("0", max(0, idLength-len(id))))
	if err != nil || len(id) != idLength && len(id) != partialIDLength {
		return knownKey{}, newStatusError(http.StatusBadRequest, "id must be %d or %d hexadecimal digits", idLength, partialIDLength)
	}
	given := knownKey{operator.Key{Hash: backends.Key(hash)}, len(id) == idLength}
	entry := blocklist.Entry{ID: policy.NewBlockID(&given.Hash)}
	entry.Label = h.limiter.GetBlocks().FindLabel(entry.ID)
	found := h.identifyBlocks(policy, []blocklist.Entry{entry})[0]
	if given.hasWholeHash && found.Hash != given.Hash {
		given.Text = found.Text
		return given, nil
	}
	found.hasWholeHash = found.hasWholeHash || given.hasWholeHash
	return found, nil
}

// identifyBlocks returns the key of each entry, from its label or from the sketches.
func (h *handler) identifyBlocks(policy operator.Policy, entries []blocklist.Entry) []knownKey {
	keys := make([]knownKey, len(entries))
	indexes := map[blocklist.ID]int{}
	for i, entry := range entries {
		indexes[entry.ID] = i
		keys[i] = newRecordedKey(h.limiter.HashKey(entry.Label), entry.Label)
		if policy.NewBlockID(&keys[i].Hash) != entry.ID { // the label is missing or truncated
			keys[i] = knownKey{Key: operator.Key{Hash: entry.ID.GetPartialKey(policy.BlockHash), Text: entry.Label}}
		}
	}
	if !slices.ContainsFunc(keys, func(key knownKey) bool { return !key.hasWholeHash }) {
		return keys
	}
	for _, recorded := range policy.Traffic.FindKeys(func(hash *backends.Key) bool {
		_, isBlocked := indexes[policy.NewBlockID(hash)]
		return isBlocked
	}) {
		keys[indexes[policy.NewBlockID(&recorded.Key)]] = newRecordedKey(recorded.Key, recorded.Text)
	}
	return keys
}
