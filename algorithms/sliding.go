package algorithms

import "sort"

// sliding is the arithmetic that SlidingLog and SlidingWindow share. The newest
// entry is State.timestamp and State.accumulator, so a key that is used once
// allocates nothing.
type sliding struct{}

// getMaxHistoryCount returns the most entries that a history of l holds, unless
// its usage exceeds the limit.
func (l *Limit) getMaxHistoryCount() int {
	count := max(0, l.capacity-1)
	if l.slices > 0 {
		count = min(count, l.slices)
	}
	return int(count)
}

// isSlidingTakeWellWithinLimit reports whether r is an ordinary Take that a
// sliding limit would allow twice even if nothing had expired. Such a request
// needs only addUnits, which saves one search for expired entries.
func (l *Limit) isSlidingTakeWellWithinLimit(s *State, r Request) bool {
	return l.IsSliding() && r.Action == Take && r.ChargeResetAt == 0 && r.Units > 0 && s.used+2*r.Units <= l.capacity
}

// hasExpiredEntry reports whether any entry of s has a timestamp of at most cutoff.
func (s State) hasExpiredEntry(cutoff int64) bool {
	return s.timestamp <= cutoff || s.history.getCount() > 0 && s.history.oldestTimestamp <= cutoff
}

// countExpiredEntries returns how many entries of the history have a timestamp
// of at most cutoff, and the units of s after them. It requires hasExpiredEntry.
func (s State) countExpiredEntries(cutoff int64) (expiredCount int, used int64) {
	h := s.history
	count := h.getCount()
	if s.timestamp <= cutoff {
		return count, 0
	}
	// Usually few entries have expired, so this is an exponential search.
	low, high := 1, 1
	for ; high < count && h.getPackedEntry(high).getTimestamp(s.timestamp) <= cutoff; high *= 2 {
		low = high + 1
	}
	if low < high {
		low = s.findEntryIndex(low, min(high, count), cutoff+1)
	}
	return low, s.accumulator - h.getPackedEntry(low-1).getTotal(s.accumulator)
}

// findEntryIndex returns the first index from low whose entry is at or after
// timestamp, or high if there is none before high.
func (s State) findEntryIndex(low, high int, timestamp int64) int {
	return low + sort.Search(high-low, func(i int) bool { return s.getEntry(low+i).timestamp >= timestamp })
}

// getTotalBefore returns the running total before entry i.
func (s State) getTotalBefore(i int) int64 {
	if i == 0 {
		return s.accumulator - s.used
	}
	return s.getEntry(i - 1).runningTotal
}

func (sliding) advanceState(l *Limit, s State, now int64) (State, int64) {
	if !s.hasExpiredEntry(now - l.window) {
		return s, s.used
	}
	_, used := s.countExpiredEntries(now - l.window)
	return s, used
}

// dropExpiredEntries requires hasExpiredEntry.
func (s State) dropExpiredEntries(cutoff int64) State {
	expiredCount, used := s.countExpiredEntries(cutoff)
	if expiredCount > 0 {
		s.dropOldestEntries(expiredCount)
	}
	s.used = used
	return s
}

func (sliding) addUnits(l *Limit, s State, now, units int64) (State, int64) {
	if s.hasExpiredEntry(now - l.window) {
		s = s.dropExpiredEntries(now - l.window)
	}
	if s.used == 0 {
		s.timestamp = now
	} else if now > s.timestamp {
		if !isSameEntry(l, s.timestamp, now) {
			s = s.insertEntry(l, s.history.getCount(), entry{s.timestamp, s.accumulator})
		}
		s.timestamp = now
	}
	s.used += units
	s.accumulator += units
	return s, s.timestamp + l.window
}

func (a sliding) addBackdatedUnits(l *Limit, s State, now, units, resetAt int64) State {
	if s.hasExpiredEntry(now - l.window) {
		s = s.dropExpiredEntries(now - l.window)
	}
	admittedAt := resetAt - l.window
	if s.used == 0 || admittedAt >= s.timestamp || isSameEntry(l, admittedAt, s.timestamp) {
		s, _ = a.addUnits(l, s, min(admittedAt, now), units)
		return s
	}
	// This has an effect only if the clock has gone back by eight years.
	admittedAt = max(admittedAt, s.timestamp-maxPackedDelta)
	i := s.findEntryIndex(0, s.history.getCount(), admittedAt)
	switch {
	case isSameEntry(l, admittedAt, s.getEntry(i).timestamp):
	case i > 0 && isSameEntry(l, s.getEntry(i-1).timestamp, admittedAt):
		i--
		s.history.setEntry(i, entry{admittedAt, s.getEntry(i).runningTotal})
	default:
		s = s.insertEntry(l, i, entry{admittedAt, s.getTotalBefore(i)})
	}
	return s.adjustEntryUnits(i, units)
}

func (sliding) refundUnits(l *Limit, s State, now int64, refund Request) State {
	if s.hasExpiredEntry(now - l.window) {
		s = s.dropExpiredEntries(now - l.window)
	}
	admittedAt, count := refund.ChargeResetAt-l.window, s.history.getCount()
	i := count // most refunds are of the newest entry
	if count > 0 && s.getEntry(count-1).timestamp >= admittedAt {
		i = s.findEntryIndex(0, count, admittedAt)
	}
	found := s.getEntry(i)
	if found.timestamp < admittedAt || !isSameEntry(l, admittedAt, found.timestamp) {
		return s
	}
	entryUnits := found.runningTotal - s.getTotalBefore(i)
	s = s.adjustEntryUnits(i, -min(refund.Units, entryUnits))
	if s.used == 0 {
		return State{history: s.history}
	}
	if refund.Units >= entryUnits {
		if i == count {
			i--
			s.timestamp = s.getEntry(i).timestamp
		}
		s.deleteEntry(i)
	}
	return s
}

// adjustEntryUnits adds delta to the units of entry i.
func (s State) adjustEntryUnits(i int, delta int64) State {
	for ; i < s.history.getCount(); i++ {
		e := s.getEntry(i)
		s.history.setEntry(i, entry{e.timestamp, e.runningTotal + delta})
	}
	s.used += delta
	s.accumulator += delta
	return s
}

func (sliding) computeReleaseTime(l *Limit, s State, now, units int64) int64 {
	low, used := 0, s.used
	if s.hasExpiredEntry(now - l.window) {
		low, used = s.countExpiredEntries(now - l.window)
	}
	// The common cases are the reset time, and the retry time of one unit.
	if units == used {
		return s.timestamp + l.window
	}
	targetTotal := s.accumulator - used + units
	if units > 1 {
		start := low
		low += sort.Search(s.history.getCount()-start, func(i int) bool { return s.getEntry(start+i).runningTotal >= targetTotal })
	}
	return s.getEntry(low).timestamp + l.window
}

func (sliding) computeRecoveryTime(l *Limit, _ int64) int64 { return l.window }

// isSameEntry reports whether admissions at two times, earlier <= later, share
// an entry: in a SlidingLog if they are equal, and in a SlidingWindow if they
// are in one slice.
func isSameEntry(l *Limit, earlier, later int64) bool {
	if l.slices == 0 {
		return earlier == later
	}
	// In units of 1/l.slices µs, a slice is l.window long.
	sliceOffset := int64(uint64(earlier*l.slices) % uint64(l.window))
	return later-earlier < l.window && sliceOffset+(later-earlier)*l.slices < l.window
}
