package goredis

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// A call's keys are the states of its ops, and its first argument is a binary
// payload. Counts are varints, and times are 7 bytes, big-endian.
//
//	single.lua  limit request
//	batch.lua   limitCount limit... op...
//	limit       see algorithms.Limit.AppendLuaArgs
//	op          keyIndex(2) limitIndex(2) request [dryRunGroup | runLength(1) repeatCount(1)]
//	request     action+flags(1) units [chargeResetAt chargedAt]
const (
	flagTimes = 8 << iota
	flagContinuesDecision
	// flagPrecheck marks a copy of a later op, which only finds out whether that op
	// refuses the decision, before any Take is charged. It has no result.
	flagPrecheck
	flagDryRun
	// flagRun marks decisions of one op each: repeatCount on each of runLength
	// consecutive keys.
	flagRun
)

// The reply is one string. It is skippedReply if the payload was empty, and has
// no results if the script did not execute because of clock skew.
//
//	reply   now result...
//	result  flags(1) used(2 or 7) [resetAt] [retryAt]
//
// Without either reset flag, resetAt is the last one that was sent, or else now.
const (
	flagAllowed = 1 << iota
	flagWideUsed
	flagResetAfterWindow
	flagResetAt
	flagRetryAt
)

const (
	skippedReply = "-"
	timeSize     = 7
	maxTime      = 1 << 53
	// maxScannedCount is the length up to which a scan is faster than a map.
	maxScannedCount = 8
)

// An indexer numbers distinct values from 1, in order of first use.
type indexer[T comparable] struct {
	values  []T
	indexes map[T]uint16 // of the values after the first maxScannedCount
}

func (x *indexer[T]) reset() {
	if len(x.values) > maxScannedCount {
		clear(x.indexes)
	}
	x.values = x.values[:0]
}

func (x *indexer[T]) getIndex(value T) (index uint16, isNew bool) {
	if i := slices.Index(x.values[:min(len(x.values), maxScannedCount)], value); i >= 0 {
		return uint16(i + 1), false
	}
	if len(x.values) >= maxScannedCount {
		if index, ok := x.indexes[value]; ok {
			return index, false
		}
		if x.indexes == nil {
			x.indexes = map[T]uint16{}
		}
		x.indexes[value] = uint16(len(x.values) + 1)
	}
	x.values = append(x.values, value)
	return uint16(len(x.values)), true
}

// An encoder builds script calls, reusing its buffers. It is not safe for
// concurrent use.
type encoder struct {
	prefix keyPrefix
	clock  *serverClock

	states   indexer[uint64]
	counters indexer[*backends.Counter]
	names    []byte
	nameEnds []int
	limits   []byte
	ops      []byte
}

// encodeCall returns the EVALSHA command that executes decisions in order. args
// contains payloadArg, which must marshal to payload, or to no bytes to make the
// script return without executing anything.
func (e *encoder) encodeCall(decisions [][]backends.Op, payloadArg any) (s *script, args []any, payload []byte) {
	e.names, e.nameEnds, e.limits, e.ops = e.names[:0], e.nameEnds[:0], e.limits[:0], e.ops[:0]
	if len(decisions) == 1 && len(decisions[0]) == 1 {
		op := &decisions[0][0]
		e.appendKeyName(op)
		e.limits = op.Counter.Limit.AppendLuaArgs(e.limits, e.clock.estimateNow)
		e.appendRequest(op.Request, 0)
		s, payload = singleScripts[op.Counter.Limit.GetLuaVariant()](), slices.Concat(e.limits, e.ops)
	} else {
		payload = e.encodeBatch(decisions)
		s = selectBatchScript(e.counters.values)
	}

	args = make([]any, 0, 5+len(e.nameEnds))
	args = append(args, "evalsha", s.sha, len(e.nameEnds))
	names, start := string(e.names), 0
	for _, end := range e.nameEnds {
		args, start = append(args, names[start:end]), end
	}
	args = append(args, payloadArg)
	if e.clock.local.IsInjected() {
		args = append(args, e.clock.local.Now())
	}
	return s, args, payload
}

func selectBatchScript(counters []*backends.Counter) *script {
	variant := counters[0].Limit.GetLuaVariant()
	if slices.ContainsFunc(counters[1:], func(c *backends.Counter) bool { return c.Limit.GetLuaVariant() != variant }) {
		variant = allAlgorithms
	}
	return batchScripts[variant]()
}

func (e *encoder) encodeBatch(decisions [][]backends.Op) []byte {
	e.states.reset()
	e.counters.reset()
	for len(decisions) > 0 {
		if len(decisions[0]) > 1 {
			e.appendDecision(decisions[0])
			decisions = decisions[1:]
		} else {
			decisions = decisions[e.appendRun(decisions):]
		}
	}
	payload := make([]byte, 0, binary.MaxVarintLen16+len(e.limits)+len(e.ops))
	return append(append(binary.AppendUvarint(payload, uint64(len(e.counters.values))), e.limits...), e.ops...)
}

// appendRun encodes the first of decisions, which has one op, together with the
// next ones if they apply the same request to the same counter: all on one key, or
// on consecutive keys of the call. It returns how many it has encoded.
func (e *encoder) appendRun(decisions [][]backends.Op) int {
	first := &decisions[0][0]
	keyIndex := e.registerKey(first)
	e.appendOp(first, keyIndex, flagRun)
	runLength, repeatCount := 1, 1
	for _, ops := range decisions[1:min(len(decisions), math.MaxUint8)] {
		op := &ops[0]
		if len(ops) > 1 || op.Counter != first.Counter || op.Request != first.Request {
			break
		}
		if runLength == 1 && op.Key == first.Key && op.Action == algorithms.Take && op.ChargeResetAt == 0 {
			repeatCount++
		} else if repeatCount == 1 && e.registerKey(op) == keyIndex+uint16(runLength) {
			runLength++
		} else {
			break
		}
	}
	e.ops = append(e.ops, byte(runLength), byte(repeatCount))
	return runLength * repeatCount
}

// appendDecision prechecks the ops after the first Take that can refuse it.
func (e *encoder) appendDecision(ops []backends.Op) {
	for i := range ops {
		e.registerKey(&ops[i]) // in order, since a proxy routes the call by its first key
	}
	var flags byte
	hasTake := false
	for i := range ops {
		op := &ops[i]
		if hasTake && (op.Action == algorithms.Take || op.Action == algorithms.Check) {
			e.appendMember(op, flags|flagPrecheck)
			flags = flagContinuesDecision
		}
		hasTake = hasTake || op.Action == algorithms.Take
	}
	for i := range ops {
		e.appendMember(&ops[i], flags)
		flags = flagContinuesDecision
	}
}

func (e *encoder) appendMember(op *backends.Op, flags byte) {
	if op.DryRunGroup == 0 {
		e.appendOp(op, e.registerKey(op), flags)
		return
	}
	e.appendOp(op, e.registerKey(op), flags|flagDryRun)
	e.ops = binary.AppendUvarint(e.ops, uint64(uint32(op.DryRunGroup)))
}

func (e *encoder) appendOp(op *backends.Op, keyIndex uint16, flags byte) {
	limitIndex, isNew := e.counters.getIndex(op.Counter)
	if isNew {
		e.limits = op.Counter.Limit.AppendLuaArgs(e.limits, e.clock.estimateNow)
	}
	e.ops = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(e.ops, keyIndex), limitIndex)
	e.appendRequest(op.Request, flags)
}

// registerKey returns the index of the op's state in the call's keys.
func (e *encoder) registerKey(op *backends.Op) uint16 {
	keyIndex, isNew := e.states.getIndex(op.StateID())
	if isNew {
		e.appendKeyName(op)
	}
	return keyIndex
}

func (e *encoder) appendKeyName(op *backends.Op) {
	e.names = e.prefix.appendName(e.names, op)
	e.nameEnds = append(e.nameEnds, len(e.names))
}

func (e *encoder) appendRequest(request algorithms.Request, flags byte) {
	if request.ChargeResetAt != 0 {
		flags |= flagTimes
	}
	e.ops = binary.AppendUvarint(append(e.ops, byte(request.Action)|flags), uint64(request.Units))
	if request.ChargeResetAt != 0 {
		e.ops = appendTime(appendTime(e.ops, request.ChargeResetAt), request.ChargedAt)
	}
}

func appendTime(dst []byte, micros int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(min(max(micros, 0), maxTime))<<8)[:len(dst)+timeSize]
}

// decodeReply sets the Result of each op of the decisions passed to encodeCall.
func decodeReply(reply string, decisions [][]backends.Op) error {
	if reply == skippedReply {
		return errNotSent
	}
	reader := replyReader{unread: reply}
	now := reader.readInteger(timeSize)
	if len(reply) == timeSize {
		return &clockSkewError{now}
	}
	reader.previousResetAt = now
	for _, ops := range decisions {
		for i := range ops {
			reader.readResult(&ops[i], now)
		}
	}
	if reader.isTruncated || reader.unread != "" {
		return errBadReply
	}
	return nil
}

type replyReader struct {
	unread          string
	previousResetAt int64
	isTruncated     bool
}

func (r *replyReader) readResult(op *backends.Op, now int64) {
	flags, usedSize := r.readInteger(1), 2
	if flags&flagWideUsed != 0 {
		usedSize = timeSize
	}
	result := algorithms.Result{Allowed: flags&flagAllowed != 0, Used: r.readInteger(usedSize), Now: now, RetryAt: now}
	if flags&flagResetAt != 0 {
		r.previousResetAt = r.readInteger(timeSize)
	}
	result.ResetAt = r.previousResetAt
	if flags&flagResetAfterWindow != 0 {
		result.ResetAt = now + op.Counter.Limit.Window().Microseconds()
	}
	if flags&flagRetryAt != 0 {
		result.RetryAt = r.readInteger(timeSize)
	} else if op.Units > op.Counter.Limit.Capacity() {
		result.RetryAt = algorithms.RetryNever
	}
	op.Result = result
}

func (r *replyReader) readInteger(size int) (value int64) {
	if len(r.unread) < size {
		r.isTruncated = true
		return 0
	}
	for i := range size {
		value = value<<8 | int64(r.unread[i])
	}
	r.unread = r.unread[size:]
	return value
}
