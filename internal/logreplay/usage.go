package logreplay

import (
	"strings"

	"github.com/ratelimit/ratelimit/algorithms"
)

// A usageMeter measures the capacity that a limit would require to allow every
// request of a key: it charges each one, whether or not it was refused.
type usageMeter struct {
	limit        algorithms.Limit
	isSlidingLog bool
	windowMicros int64
}

// keyUsage is the state of one key in one usageMeter.
type keyUsage struct {
	peak  int64
	state algorithms.State
	// A sliding log uses these instead of state, whose size grows with the request rate.
	log     []logEntry
	logUsed int64
}

type logEntry struct{ unixMicros, units int64 }

// A log is exact up to maxExactEntries. Beyond that, the requests within one of
// logSliceCount slices of the window share an entry, which can only raise the peak.
const maxExactEntries, logSliceCount = 256, 256

func newUsageMeter(limit algorithms.Limit) usageMeter {
	return usageMeter{limit: limit, isSlidingLog: strings.HasPrefix(limit.ID(), "sl"), windowMicros: limit.Window().Microseconds()}
}

func (m *usageMeter) isTokenBucket() bool { return strings.HasPrefix(m.limit.ID(), "tb") }

// recordRequest includes a request that is not counted in the peak, because the
// limiter reserves its cost while the handler runs.
func (m *usageMeter) recordRequest(usage *keyUsage, nowMicros, cost int64, isCounted bool) {
	chargedUnits := cost
	if !isCounted {
		chargedUnits = 0
	}
	var used int64
	if m.isSlidingLog {
		used = m.chargeLog(usage, nowMicros, chargedUnits)
	} else {
		used = m.limit.ApplyRequest(&usage.state, nowMicros, algorithms.Request{Action: algorithms.ForceTake, Units: chargedUnits}).Used
	}
	usage.peak = max(usage.peak, used-chargedUnits+cost)
}

// chargeLog returns the units in the window that ends at nowMicros.
func (m *usageMeter) chargeLog(usage *keyUsage, nowMicros, units int64) int64 {
	for len(usage.log) > 0 && nowMicros-usage.log[0].unixMicros >= m.windowMicros {
		usage.logUsed -= usage.log[0].units
		usage.log = usage.log[1:]
	}
	if units == 0 {
		return usage.logUsed
	}
	sliceMicros := int64(1)
	if len(usage.log) >= maxExactEntries {
		sliceMicros = m.windowMicros / logSliceCount
	}
	if last := len(usage.log) - 1; last >= 0 && usage.log[last].unixMicros/sliceMicros == nowMicros/sliceMicros {
		usage.log[last] = logEntry{nowMicros, usage.log[last].units + units}
	} else {
		usage.log = append(usage.log, logEntry{nowMicros, units})
	}
	usage.logUsed += units
	return usage.logUsed
}
