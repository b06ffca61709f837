package table

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func generateCandidates(random *rand.Rand, exhaustedPercent, policyCount int) []Candidate {
	candidates := make([]Candidate, 1+random.IntN(600))
	for i, age := range random.Perm(len(candidates)) {
		candidates[i] = Candidate{
			Handle:      uint64(i),
			Age:         uint32(age),
			ExpiresAt:   random.Uint32N(30),
			PolicyHash:  uint16(1 + random.IntN(1+random.IntN(policyCount))),
			UsageBucket: ComputeUsageBucket(1 + random.Int64N(1<<random.IntN(20))),
			Exhausted:   random.IntN(100) < exhaustedPercent,
		}
	}
	return candidates
}

func compareEvictionOrder(a, b Candidate) int {
	if a.Exhausted {
		return cmp.Compare(a.ExpiresAt, b.ExpiresAt)
	}
	return cmp.Or(cmp.Compare(a.UsageBucket, b.UsageBucket), cmp.Compare(b.Age, a.Age))
}

func TestSelectVictims_RandomCandidates(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var selector EvictionSelector
	for round := range 600 {
		candidates := generateCandidates(random, []int{0, 50, 99, 100}[round%4], []int{1, 2, 9}[round%3])
		insertingPolicy, policyCounts := uint16(1+random.IntN(3)), make([]int, 10)
		selector.Reset()
		for _, candidate := range candidates {
			selector.AddCandidate(candidate)
			policyCounts[candidate.PolicyHash]++
		}
		exhausted := selector.SelectVictims(insertingPolicy)
		var victims []Candidate
		for handle := range selector.Victims() {
			victims = append(victims, candidates[handle])
		}
		if len(victims) == 0 || len(victims) > max(1, len(candidates)/batchDivisor) {
			t.Fatalf("round %d: %d victims among %d candidates", round, len(victims), len(candidates))
		}

		policy := victims[0].PolicyHash
		hasGuaranteedShare := policyCounts[insertingPolicy]*guaranteedShareDivisor >= len(candidates)
		if hasGuaranteedShare && policy != insertingPolicy || !hasGuaranteedShare && policyCounts[policy] != slices.Max(policyCounts) {
			t.Fatalf("round %d: policy %d evicts from policy %d, with counts %v", round, insertingPolicy, policy, policyCounts)
		}

		eligible := slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return c.PolicyHash != policy || c.Exhausted != exhausted })
		slices.SortFunc(eligible, func(a, b Candidate) int { return cmp.Compare(b.Age, a.Age) })
		protectedCount := len(eligible) * 3 / 4
		if !exhausted {
			protectedCount = max(len(eligible)/4, min(len(candidates)/reserveDivisor, policyCounts[policy]/4)/2)
		} else if partlyUsedCount := policyCounts[policy] - len(eligible); partlyUsedCount > len(candidates)/reserveDivisor {
			t.Fatalf("round %d: the victims are exhausted, although %d candidates are partly used", round, partlyUsedCount)
		}
		eligible = eligible[:len(eligible)-protectedCount]
		slices.SortFunc(eligible, compareEvictionOrder)
		for _, victim := range victims {
			if !slices.Contains(eligible, victim) || compareEvictionOrder(victim, eligible[len(victims)-1]) > 0 {
				t.Fatalf("round %d: victim %+v is not among the first of %+v", round, victim, eligible)
			}
		}
	}
}
