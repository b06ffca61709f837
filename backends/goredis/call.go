package goredis

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/backends"
)

// A scriptCall is one execution of a script, for some of a batch's decisions.
type scriptCall struct {
	*redis.StringCmd
	batch       *batch
	indexes     []int            // into batch.decisions
	decisionOps [][]backends.Op  // as encoded
	firstOps    [1][]backends.Op // the initial storage of decisionOps
	script      *script
	payload     []byte
	// isSent is set once payload has been written to a connection.
	isSent bool
	// needsSource is set if the server does not have the script.
	needsSource bool
	// hadClockSkew is set once the call has been resent with other calendar boundaries.
	hadClockSkew bool
}

// NoRetry stops go-redis from resending the call after a lost reply, which
// would charge its units twice.
func (*scriptCall) NoRetry() bool { return true }

// A payloadArg is the argument that holds a call's ops. go-redis marshals it as
// it writes the call to a connection, which distinguishes a call that timed out
// unsent from one that may have executed.
type payloadArg scriptCall

// MarshalBinary returns no bytes, which makes the script a no-op, if one of the
// call's decisions is abandoned.
func (p *payloadArg) MarshalBinary() ([]byte, error) {
	isSendable := p.batch.markSent(p.indexes)
	if !isSendable {
		return nil, nil
	}
	p.isSent = true
	return p.payload, nil
}

// String substitutes for the binary payload in the client's traces and logs.
func (*payloadArg) String() string { return "<ops>" }

// buildCommand encodes the call's decisions, after routingOps if there are any.
func (c *scriptCall) buildCommand(encoder *encoder, routingOps []backends.Op) {
	c.decisionOps = slices.Grow(c.firstOps[:0], len(c.indexes)+len(routingOps))
	if routingOps != nil {
		c.decisionOps = append(c.decisionOps, routingOps)
	}
	for _, index := range c.indexes {
		c.decisionOps = append(c.decisionOps, c.batch.getOps(index))
	}
	var args []any
	c.script, args, c.payload = encoder.encodeCall(c.decisionOps, (*payloadArg)(c))
	if c.needsSource {
		args[0], args[1] = "eval", c.script.source
	}
	c.isSent = false
	c.StringCmd = redis.NewStringCmd(context.Background(), args...)
	c.SetFirstKeyPos(3)
}

// decodeResults sets the results of the call's ops from its reply.
func (c *scriptCall) decodeResults() error {
	reply, err := c.Result()
	if err != nil {
		return classifyError(err, c.isSent)
	}
	return decodeReply(reply, c.decisionOps)
}

// hasOutcome reports whether the call has a reply or an error.
func (c *scriptCall) hasOutcome() bool { return c.Err() != nil || c.Val() != "" }
