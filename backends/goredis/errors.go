package goredis

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
)

var (
	errNotSent    = fmt.Errorf("goredis: the call was not sent to Redis before its caller returned (%w)", backends.ErrNotRun)
	errCrossSlot  = fmt.Errorf("goredis: the keys of one call are on different shards (%w)", backends.ErrNotRun)
	errTooManyOps = fmt.Errorf("goredis: more than %d limits in one decision (%w, %w)", maxDecisionOps, backends.ErrNotRun, backends.ErrKeyBusy)
	errBadReply   = errors.New("goredis: malformed reply from the script")

	// These two timeouts are no evidence of an outage.
	errOverloaded     = fmt.Errorf("%w while Redis was executing other calls (%w)", os.ErrDeadlineExceeded, backends.ErrKeyBusy)
	errDeadlinePassed = fmt.Errorf("goredis: %w before the call (%w, %w)", os.ErrDeadlineExceeded, backends.ErrNotRun, backends.ErrKeyBusy)
)

// preExecutionErrors are the prefixes of the errors that Redis returns before a
// script's first write.
var preExecutionErrors = []string{
	"OOM", "READONLY", "LOADING", "NOAUTH", "WRONGPASS", "BUSY", "MISCONF", "NOREPLICAS",
	"MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK", "NOSCRIPT", "NOPERM", "max number of clients",
	"Protocol error: unauthenticated", // instead of NOAUTH, for a long command
}

// classifyError wraps err in [backends.ErrNotRun] if the call cannot have had an effect.
func classifyError(err error, isSent bool) error {
	hasPrefix := func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) }
	switch {
	case hasPrefix("CROSSSLOT"):
		return errCrossSlot
	case redis.IsTryAgainError(err): // the key's slot is migrating
		return fmt.Errorf("goredis: %w (%w, %w)", err, backends.ErrNotRun, backends.ErrKeyBusy)
	case !isSent || slices.ContainsFunc(preExecutionErrors, hasPrefix):
		return fmt.Errorf("goredis: %w (%w)", err, backends.ErrNotRun)
	}
	return fmt.Errorf("goredis: %w", err)
}
