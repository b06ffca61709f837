package algorithms

import (
	_ "embed"
	"time"
)

// FixedWindow admits at most n units in each window. Windows are aligned to the
// Unix epoch, so up to 2n can pass around a boundary. It is the cheapest
// algorithm, and suits quotas that reset on the hour.
func FixedWindow(n int, window time.Duration) Limit { return newLimit(fixedWindow{}, n, window) }

// FromFirstRequest makes a [FixedWindow] start at a key's first request, so
// that clients do not all reset together.
func (l Limit) FromFirstRequest() Limit {
	l.options |= fromFirstRequest
	return l
}

//go:embed fixedwindow.lua
var fixedWindowLua string

var fixedWindowMetadata = metadata{
	name: "fixed-window", idPrefix: "fw", maxCount: maxUnits, supportedOptions: fromFirstRequest, luaSource: fixedWindowLua,
}

// fixedWindow stores the end of the window in State.timestamp.
type fixedWindow struct{}

func (fixedWindow) isFixedWindow() {}

func (fixedWindow) getMetadata() *metadata { return &fixedWindowMetadata }

func (fixedWindow) advanceState(_ *Limit, s State, now int64) (State, int64) {
	if now >= s.timestamp {
		return State{}, 0
	}
	return s, s.used
}

func (fixedWindow) addUnits(l *Limit, s State, now, units int64) (State, int64) {
	if s.used == 0 {
		s = State{timestamp: l.computeWindowEnd(now)}
	}
	s.used += units
	return s, s.timestamp
}

// computeWindowEnd returns the end of a window whose first charge is at now.
func (l *Limit) computeWindowEnd(now int64) int64 {
	switch {
	case l.period != 0:
		return l.findBoundaryAfter(now)
	case l.options&fromFirstRequest != 0:
		return now + l.window
	}
	return now - now%l.window + l.window
}

func (a fixedWindow) addBackdatedUnits(l *Limit, s State, now, units, resetAt int64) State {
	isFirstCharge := s.used == 0
	s, _ = a.addUnits(l, s, now, units)
	// A calendar period may end on a boundary of a previous time zone or anchor.
	if isFirstCharge && (l.period != 0 || l.options&fromFirstRequest != 0) {
		s.timestamp = min(max(s.timestamp, now+l.window), resetAt)
	}
	return s
}

func (fixedWindow) refundUnits(_ *Limit, s State, _ int64, refund Request) State {
	if refund.ChargeResetAt != s.timestamp {
		return s
	}
	if refund.Units >= s.used {
		return State{}
	}
	s.used -= refund.Units
	return s
}

func (fixedWindow) computeReleaseTime(_ *Limit, s State, _, _ int64) int64 { return s.timestamp }

func (fixedWindow) computeRecoveryTime(l *Limit, _ int64) int64 { return l.window }
