package table

import (
	"iter"
	"math/bits"
	"math/rand/v2"
)

const (
	// A policy with less than 1/guaranteedShareDivisor of a shard grows at the
	// expense of the largest policy.
	guaranteedShareDivisor = 3
	// One eviction removes up to 1/batchDivisor of a shard, to amortize the scan,
	// or half as many if the victims are exhausted.
	batchDivisor = 8
	// Partly used entries are evicted only once they are 1/reserveDivisor of a shard.
	reserveDivisor = 16

	indexBitCount = 24
	indexMask     = 1<<indexBitCount - 1
	// indexMultiplier is 2^24 over the golden ratio, and indexInverse is its
	// inverse modulo 2^24.
	indexMultiplier, indexInverse = 0x9e3779, 0xb382c9
)

// A Candidate describes an unexpired entry to an [EvictionSelector].
type Candidate struct {
	// Handle identifies the entry to the caller.
	Handle uint64
	// Age is the number of insertions since the entry's last use.
	Age        uint32
	ExpiresAt  uint32
	PolicyHash uint16
	// UsageBucket is the result of [ComputeUsageBucket].
	UsageBucket uint8
	Exhausted   bool
}

// ComputeUsageBucket returns the order of magnitude of usedUnits.
func ComputeUsageBucket(usedUnits int64) uint8 { return uint8(bits.Len64(uint64(usedUnits))) }

// ComputeReserve returns how many entries a shard needs in addition to
// entryCount so that insertions of partly used keys evict none of entryCount
// exhausted keys of their policy.
func ComputeReserve(entryCount int) int { return entryCount / (reserveDivisor - 1) }

// An EvictionSelector selects a batch of entries to evict from a full shard.
//
// All victims belong to one policy: the inserting one, or the largest if the
// inserting one has less than a third of the shard. Partly used entries are
// selected first, in order of usage and then of last use, except that the most
// recently used quarter is protected. If too few remain, exhausted entries are
// selected from their least recently used quarter, in order of expiry.
//
// Call Reset, AddCandidate for each entry, SelectVictims, and then Victims.
type EvictionSelector struct {
	candidates []Candidate
	// ranks holds a sort key above each candidate's index. See encodeRank.
	ranks []uint64
	// policyCounts is indexed by policy hash, and is all zero between calls.
	policyCounts *[1 << 16]uint16
}

// Reset removes all candidates and keeps the buffers.
func (s *EvictionSelector) Reset() { s.candidates = s.candidates[:0] }

// AddCandidate adds an unexpired entry.
func (s *EvictionSelector) AddCandidate(candidate Candidate) {
	s.candidates = append(s.candidates, candidate)
}

// SelectVictims selects at least one candidate, if there is any, for an
// insertion by insertingPolicy. It reports whether the victims are exhausted.
func (s *EvictionSelector) SelectVictims(insertingPolicy uint16) (exhausted bool) {
	policy, policyCount := s.selectPolicy(insertingPolicy)
	batchSize := max(1, min(len(s.candidates)/batchDivisor, policyCount/4))
	minPartlyUsedCount := max(1, min(len(s.candidates)/reserveDivisor, policyCount/4))

	s.rankByAge(policy, false)
	if partlyUsedCount := len(s.ranks); partlyUsedCount >= minPartlyUsedCount {
		s.keepLowestRanks(partlyUsedCount - max(minPartlyUsedCount/2, partlyUsedCount/4))
		for i, rank := range s.ranks {
			s.ranks[i] |= uint64(s.candidates[decodeIndex(rank)].UsageBucket) << (32 + indexBitCount)
		}
		s.keepLowestRanks(batchSize)
		return false
	}

	s.rankByAge(policy, true)
	s.keepLowestRanks(len(s.ranks) - len(s.ranks)*3/4)
	for i, rank := range s.ranks {
		index := decodeIndex(rank)
		s.ranks[i] = encodeRank(uint64(s.candidates[index].ExpiresAt), index)
	}
	s.keepLowestRanks(max(1, batchSize/2))
	return true
}

// rankByAge sets s.ranks to the candidates of policy whose Exhausted field
// equals exhausted. The least recently used has the lowest rank.
func (s *EvictionSelector) rankByAge(policy uint16, exhausted bool) {
	s.ranks = s.ranks[:0]
	for i := range s.candidates {
		if c := &s.candidates[i]; c.PolicyHash == policy && c.Exhausted == exhausted {
			s.ranks = append(s.ranks, encodeRank(uint64(^c.Age), i))
		}
	}
}

// Victims yields the Handle of each selected candidate.
func (s *EvictionSelector) Victims() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, rank := range s.ranks {
			if !yield(s.candidates[decodeIndex(rank)].Handle) {
				return
			}
		}
	}
}

// selectPolicy returns the policy to evict from, and its candidate count.
func (s *EvictionSelector) selectPolicy(insertingPolicy uint16) (policy uint16, count int) {
	for i := range s.candidates {
		if s.candidates[i].PolicyHash == insertingPolicy {
			count++
		}
	}
	if count*guaranteedShareDivisor >= len(s.candidates) {
		return insertingPolicy, count
	}

	if s.policyCounts == nil {
		s.policyCounts = new([1 << 16]uint16)
	}
	policy = insertingPolicy
	for i := range s.candidates {
		hash := s.candidates[i].PolicyHash
		s.policyCounts[hash]++
		if int(s.policyCounts[hash]) > count {
			policy, count = hash, int(s.policyCounts[hash])
		}
	}
	for i := range s.candidates {
		s.policyCounts[s.candidates[i].PolicyHash] = 0
	}
	return policy, count
}

// encodeRank permutes index, so that candidates with equal keys are evicted at
// even intervals. Evicting adjacent slots would lengthen the probe sequences in
// the rest of the shard.
func encodeRank(key uint64, index int) uint64 {
	return key<<indexBitCount | uint64(index)*indexMultiplier&indexMask
}

func decodeIndex(rank uint64) int { return int(rank * indexInverse & indexMask) }

// keepLowestRanks truncates s.ranks to its count lowest elements, in any order.
// It is quickselect: sorting would cost more than the rest of an insertion.
func (s *EvictionSelector) keepLowestRanks(count int) {
	ranks := s.ranks
	count = min(count, len(ranks))
	for low, high := 0, len(ranks); low < count && count < high; {
		pivotIndex := low + rand.IntN(high-low)
		pivot := ranks[pivotIndex]
		ranks[pivotIndex] = ranks[high-1]
		boundary := low
		for i, rank := range ranks[low : high-1] {
			ranks[low+i], ranks[boundary] = ranks[boundary], rank
			// The borrow is 1 if rank < pivot. A branch would be mispredicted.
			_, borrow := bits.Sub64(rank, pivot, 0)
			boundary += int(borrow)
		}
		ranks[high-1], ranks[boundary] = ranks[boundary], pivot
		if boundary < count {
			low = boundary + 1
		} else {
			high = boundary
		}
	}
	s.ranks = ranks[:count]
}
