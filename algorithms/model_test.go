package algorithms

import "math/big"

// A model is a reference implementation of an algorithm's guarantee. It requires
// monotonic time.
type model interface {
	computeUsed(now int64) int64
	addUnits(now, units int64)
}

func newModel(l Limit) model {
	if l.algorithm == (tokenBucket{}) {
		return &bucketModel{rate: big.NewRat(l.n, l.window), level: new(big.Rat)}
	}
	return &windowModel{limit: l}
}

type admission struct{ time, units int64 }

// windowModel stores every admission.
type windowModel struct {
	limit      Limit
	admissions []admission
}

func (m *windowModel) addUnits(now, units int64) {
	m.admissions = append(m.admissions, admission{now, units})
}

func (m *windowModel) computeUsed(now int64) (units int64) {
	for i, a := range m.admissions {
		if now < m.computeExpiry(i) {
			units += a.units
		}
	}
	return units
}

// computeExpiry returns when admission i stops counting.
func (m *windowModel) computeExpiry(i int) int64 {
	l, at := m.limit, m.admissions[i].time
	switch {
	case l.algorithm == slidingLog{}:
		return at + l.window
	case l.algorithm == slidingWindow{}:
		for _, later := range m.admissions[i:] {
			if later.time*l.slices/l.window == at*l.slices/l.window {
				at = later.time
			}
		}
		return at + l.window
	case l.period != 0:
		return l.findBoundaryAfter(at) // calendar_test.go has its model
	case l.options&fromFirstRequest == 0:
		return (at/l.window + 1) * l.window
	}
	var end int64
	for _, a := range m.admissions[:i+1] {
		if a.time >= end {
			end = a.time + l.window
		}
	}
	return end
}

// sumUnitsSince returns the units admitted after a time.
func (m *windowModel) sumUnitsSince(time int64) (units int64) {
	for _, a := range m.admissions {
		if a.time > time {
			units += a.units
		}
	}
	return units
}

// bucketModel drains an exact fraction.
type bucketModel struct {
	rate, level *big.Rat
	time        int64
}

func (m *bucketModel) computeLevel(now int64) *big.Rat {
	level := big.NewRat(m.time-now, 1)
	if level.Mul(level, m.rate).Add(level, m.level).Sign() < 0 {
		return new(big.Rat)
	}
	return level
}

func (m *bucketModel) addUnits(now, units int64) {
	level := m.computeLevel(now)
	m.level, m.time = level.Add(level, big.NewRat(units, 1)), now
}

// computeUsed rounds up, since part of a unit admits nothing.
func (m *bucketModel) computeUsed(now int64) int64 {
	level := m.computeLevel(now)
	whole := new(big.Int).Quo(level.Num(), level.Denom()).Int64()
	if !level.IsInt() {
		whole++
	}
	return whole
}
