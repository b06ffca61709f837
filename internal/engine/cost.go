package engine

// A CostRange is the range of the costs that some checks reserved. The zero value is empty.
type CostRange struct {
	Min, Max int64
	// HasEnforced is set if Min and Max are valid. Dry runs do not affect them.
	HasEnforced bool
	// HasAny is set if any check was found.
	HasAny bool
}

func (c *PolicyCheck) countsUnit(unit string) bool { return c.isCorrectable && c.Policy.Unit == unit }

// ExtendCostRange extends costs by the checks that [Evaluation.CorrectCost] would correct.
func (eval *Evaluation) ExtendCostRange(costs *CostRange, unit string) {
	for i := range eval.Checks {
		check := &eval.Checks[i]
		if !check.countsUnit(unit) {
			continue
		}
		costs.HasAny = true
		if check.Policy.DryRun {
			continue
		}
		if !costs.HasEnforced {
			*costs = CostRange{Min: check.Cost, Max: check.Cost, HasEnforced: true, HasAny: true}
		}
		costs.Min = min(costs.Min, check.Cost)
		costs.Max = max(costs.Max, check.Cost)
	}
}

// CorrectCost sets the cost that Commit charges to the correctable checks with unit.
func (eval *Evaluation) CorrectCost(unit string, cost int) {
	for i := range eval.Checks {
		if check := &eval.Checks[i]; check.countsUnit(unit) {
			check.finalCost = clampCost(cost)
			eval.needsCommit = true
		}
	}
}

// HasCorrectableCost reports whether CorrectCost applies to any check.
func (eval *Evaluation) HasCorrectableCost() bool {
	for i := range eval.Checks {
		if eval.Checks[i].isCorrectable {
			return true
		}
	}
	return false
}
