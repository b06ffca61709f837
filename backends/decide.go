package backends

import "github.com/ratelimit/ratelimit/algorithms"

// Decide executes ops on their states as one decision at now, in Unix
// microseconds. A Take is charged only if no Take or Check refuses it; see
// [Op.DryRunGroup]. The other actions always execute.
//
// A backend written in Go locks, loads the states, calls Decide, and stores
// them. A state whose Result.Used is 0, or whose Result.ResetAt has passed,
// equals the zero state and may be deleted.
func Decide(ops []Op, states []algorithms.State, now int64) {
	for i := range ops {
		if op := &ops[i]; op.isTakeCertainlyAllowed(&states[i]) {
			op.Result.Allowed = true
		} else {
			op.execute(&states[i], now, false)
		}
	}
	isRefused := IsGroupRefused(ops, 0)
	for i := range ops {
		op := &ops[i]
		if mayTake := !isRefused && isChargeable(ops, op); mayTake || op.isTakeCertainlyAllowed(&states[i]) {
			op.execute(&states[i], now, mayTake)
		}
	}
}

// isTakeCertainlyAllowed reports whether op is a Take that is within its limit
// even if nothing in state has expired. It needs no Check before it is charged.
func (op *Op) isTakeCertainlyAllowed(state *algorithms.State) bool {
	return op.Action == algorithms.Take && state.Used()+op.Units <= op.Counter.Limit.Capacity()
}

// execute sets op.Result. Unless mayTake is set, a Take executes as a Check.
func (op *Op) execute(state *algorithms.State, now int64, mayTake bool) {
	request := op.Request
	if request.Action == algorithms.Take && !mayTake {
		request.Action = algorithms.Check
	}
	op.Counter.Limit.ApplyRequestInto(&op.Result, state, now, request)
}

// isChargeable reports whether op is a Take that its dry-run group, if it has
// one, does not refuse.
func isChargeable(ops []Op, op *Op) bool {
	return op.Action == algorithms.Take && (op.DryRunGroup == 0 || !IsGroupRefused(ops, op.DryRunGroup))
}

// IsGroupRefused reports whether any op with this DryRunGroup is refused.
func IsGroupRefused(ops []Op, dryRunGroup int32) bool {
	for i := range ops {
		if ops[i].DryRunGroup == dryRunGroup && ops[i].IsRefused() {
			return true
		}
	}
	return false
}

// RollBackOps refunds the charges of part, which executed as a separate
// decision, after another part was refused. apply executes the refunds. If it
// succeeds, the results of part describe the refunded states.
func RollBackOps(part []Op, apply func(refunds []Op) error) {
	if IsGroupRefused(part, 0) {
		return
	}
	var refunds []Op
	var charges []*Op
	for i := range part {
		if op := &part[i]; op.Units > 0 && isChargeable(part, op) {
			refunds, charges = append(refunds, op.NewRefund(op.Units)), append(charges, op)
		}
	}
	if len(refunds) == 0 {
		return
	}
	// A failed refund overcharges the key until the units expire. It never over-admits.
	if err := apply(refunds); err != nil {
		return
	}
	for i, op := range charges {
		op.Result = refunds[i].Result
		op.Result.Allowed = true
	}
}
