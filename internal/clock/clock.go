// Package clock provides the time in Unix microseconds, from the system or from an
// injected function.
package clock

import (
	"sync/atomic"
	"time"
)

// A Clock is the Unix time at its creation plus the monotonic time since, so
// setting the system's clock does not move it.
type Clock struct {
	startTime      time.Time
	startUnixNanos int64
	nowFunc        func() time.Time
}

// New returns a clock that reads now, or the system clock if now is nil.
func New(now func() time.Time) Clock {
	if now != nil {
		return Clock{nowFunc: now}
	}
	startTime := time.Now()
	return Clock{startTime: startTime, startUnixNanos: startTime.UnixNano()}
}

// Now returns the time in Unix microseconds.
func (c *Clock) Now() int64 {
	if c.nowFunc != nil {
		return c.nowFunc().UnixMicro()
	}
	return (c.startUnixNanos + int64(time.Since(c.startTime))) / 1000
}

// IsInjected reports whether c reads an injected function. A backend then uses
// c instead of its server's clock.
func (c *Clock) IsInjected() bool { return c.nowFunc != nil }

// A Manual clock changes only through Set and Advance.
type Manual struct{ micros atomic.Int64 }

// NewManual returns a clock that is set to t.
func NewManual(t time.Time) *Manual {
	m := new(Manual)
	m.Set(t)
	return m
}

// Now returns the time.
func (m *Manual) Now() time.Time { return time.UnixMicro(m.micros.Load()) }

// Set moves the clock to t.
func (m *Manual) Set(t time.Time) { m.micros.Store(t.UnixMicro()) }

// Advance moves the clock by d, which may be negative.
func (m *Manual) Advance(d time.Duration) { m.micros.Add(d.Microseconds()) }
