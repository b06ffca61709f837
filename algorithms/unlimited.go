package algorithms

// Unlimited admits every request and counts nothing, for a plan without a limit.
// A limiter sends nothing to its backend for it.
func Unlimited() Limit { return Limit{algorithm: unlimited{}, n: MaxUsed, capacity: MaxUsed} }

// IsUnlimited reports whether l is [Unlimited].
func (l Limit) IsUnlimited() bool { return l == Unlimited() }

var unlimitedMetadata = metadata{name: "unlimited", idPrefix: "unlimited", maxCount: MaxUsed}

// unlimited has no Lua implementation, because it has no state.
type unlimited struct{}

func (unlimited) getMetadata() *metadata { return &unlimitedMetadata }

func (unlimited) advanceState(*Limit, State, int64) (State, int64) { return State{}, 0 }

func (unlimited) addUnits(_ *Limit, _ State, now, _ int64) (State, int64) { return State{}, now }

func (unlimited) addBackdatedUnits(*Limit, State, int64, int64, int64) State { return State{} }

func (unlimited) refundUnits(*Limit, State, int64, Request) State { return State{} }

func (unlimited) computeReleaseTime(_ *Limit, _ State, now, _ int64) int64 { return now }

func (unlimited) computeRecoveryTime(*Limit, int64) int64 { return 0 }
