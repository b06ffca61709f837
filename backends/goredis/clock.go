package goredis

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/internal/clock"
)

// A serverClock estimates the server's time to within hours, to select the
// calendar boundaries that a call carries. The server's own clock decides.
type serverClock struct {
	local        clock.Clock
	offsetMicros atomic.Int64
}

func (c *serverClock) estimateNow() int64 { return c.local.Now() + c.offsetMicros.Load() }

func (c *serverClock) synchronize(serverNow int64) { c.offsetMicros.Store(serverNow - c.local.Now()) }

// A clockSkewError reports that a script did not execute, because the calendar
// boundaries of the call did not cover the server's time.
type clockSkewError struct{ serverNow int64 }

func (e *clockSkewError) Error() string {
	return fmt.Sprintf("goredis: the server's time (%s) is outside the calendar periods of the call (%v)",
		time.UnixMicro(e.serverNow).UTC().Format(time.RFC3339), backends.ErrNotRun)
}

func (*clockSkewError) Unwrap() error { return backends.ErrNotRun }
