package algorithms

// An algorithm is the arithmetic of a Limit. The Lua file with the same base
// name implements it for Redis. Only the methods that add or refund units write
// to a state's history, so a refusal has no side effect.
type algorithm interface {
	getMetadata() *metadata
	// advanceState returns s in the form that the other methods require at now,
	// and the number of unexpired units.
	advanceState(l *Limit, s State, now int64) (_ State, used int64)
	// addUnits charges units, and returns when the whole state expires. The used
	// field of the returned state is exact.
	addUnits(l *Limit, s State, now, units int64) (_ State, resetAt int64)
	// addBackdatedUnits charges units that expire at resetAt, which is after now.
	addBackdatedUnits(l *Limit, s State, now, units, resetAt int64) State
	// refundUnits removes the unexpired part of the charge that refund identifies.
	// s is in use, and has not been advanced.
	refundUnits(l *Limit, s State, now int64, refund Request) State
	// computeReleaseTime returns when the oldest units expire. It requires
	// 0 < units <= used.
	computeReleaseTime(l *Limit, s State, now, units int64) int64
	// computeRecoveryTime returns the longest lifetime of units charged to an
	// empty state.
	computeRecoveryTime(l *Limit, units int64) int64
}

type metadata struct {
	name             string // in a limit's text
	idPrefix         string
	maxCount         int64
	supportedOptions option
	luaSource        string
}

var (
	// luaAlgorithms have a Lua file. A calendar window uses that of the fixed window.
	luaAlgorithms        = [...]algorithm{fixedWindow{}, slidingLog{}, slidingWindow{}, tokenBucket{}}
	registeredAlgorithms = append(luaAlgorithms[:], calendarWindow{})
)
