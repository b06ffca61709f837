package remote

import (
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// Charges identify the local charges of one policy and key, for [Client.RefundLocalCharge].
type Charges interface {
	// findWrite returns the charge of counter, or nil.
	findWrite(counter *backends.Counter) *Write
}

// NewCharges returns the charges among writes, whose other elements are nil.
func NewCharges(writes []*Write) Charges {
	if len(writes) == 1 {
		return writes[0] // without an allocation
	}
	return append(writeList(nil), writes...)
}

func (w *Write) findWrite(counter *backends.Counter) *Write {
	if w == nil || w.counter.Name != counter.Name {
		return nil
	}
	return w
}

type writeList []*Write

func (l writeList) findWrite(counter *backends.Counter) *Write {
	for _, write := range l {
		if write.findWrite(counter) != nil {
			return write
		}
	}
	return nil
}

// RefundLocalCharge applies refund to one of charges. It leaves in refund the part
// that has been written back since, which the backend must refund.
func (c *Client) RefundLocalCharge(charges Charges, refund *backends.Op) {
	request := refund.Request
	refund.Units = 0
	write := charges.findWrite(refund.Counter)
	if write == nil {
		return
	}
	now := c.getBackendTime()
	c.updateEntry(refund, now, func(slot *cacheSlot) {
		switch write.status {
		case statusDiscarded:
		case statusWritten:
			refund.Request = write.request
			refund.Units = min(request.Units, write.request.Units)
			write.request.Units -= refund.Units
			if request.ChargeResetAt <= now {
				refund.Units = 0
			}
		default:
			slot.Value.refundWrite(write, request, now)
		}
	})
}

// refundWrite reduces a charge that the backend has not confirmed.
func (e *cacheEntry) refundWrite(write *Write, refund algorithms.Request, now int64) {
	units := refund.Units
	if l := e.limiter; l != nil {
		limit := &l.share.Limit
		usedBefore := limit.ApplyRequest(&l.state, now, algorithms.Request{Action: algorithms.Check}).Used
		freedUnits := usedBefore - limit.ApplyRequest(&l.state, now, refund).Used
		switch {
		case limit.IsTokenBucket() && write.status == statusPending:
			units = freedUnits // the remainder has refilled
		case !limit.IsTokenBucket() && freedUnits != units:
			e.limiter = nil // it was derived after the charge, with other expiry times
		}
	}
	write.request.Units = max(0, write.request.Units-units)
}
