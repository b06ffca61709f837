// Package algorithms defines limits and implements their arithmetic.
//
// Most programs need only the constructors, such as [SlidingWindow] and
// [TokenBucket]. The rest of the package is for backends: [Limit.ApplyRequest]
// is a pure state transition, which a backend applies under its own lock and
// clock.
package algorithms

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

const (
	maxUnits  = 1_000_000_000_000
	minWindow = time.Millisecond
	maxWindow = 366 * 24 * time.Hour
)

// A Limit is a quota of units per window, with the algorithm that enforces it.
// Limits are comparable. The zero Limit is invalid.
type Limit struct {
	algorithm algorithm
	n         int64
	window    int64 // in microseconds, as is all time in this package
	capacity  int64 // the burst of a token bucket, otherwise n
	slices    int64
	anchor    int64 // of a calendar window, in wall time; see findWallBoundaryAfter
	period    Period
	options   option
	// remainderNanos lets an error quote a window that is too short, such as the
	// 60ns that results from omitting time.Second.
	remainderNanos int16
}

// An option records that a method such as Burst was called, so that Validate
// can reject it for an algorithm that would ignore it.
type option uint8

const (
	withBurst option = 1 << iota
	withSlices
	fromFirstRequest
	withAnchor
	withInvalidLocation // In was called with nil, or not on a calendar window
)

func newLimit(a algorithm, n int, window time.Duration) Limit {
	micros := window.Microseconds()
	if window > minWindow && window%time.Microsecond != 0 {
		micros++ // the longer window is the stricter one
	}
	l := Limit{algorithm: a, n: int64(n), capacity: int64(n), window: micros}
	if window < minWindow {
		l.remainderNanos = int16(window % time.Microsecond)
	}
	return l
}

// Capacity is the most units that a key can have in use: the burst of a token
// bucket, [MaxUsed] for [Unlimited], and n otherwise.
func (l Limit) Capacity() int64 { return l.capacity }

// Window is the period that the limit's n refers to. For a [CalendarWindow] it
// is 1, 7, 31 or 366 days, and for [Unlimited] it is 0.
func (l Limit) Window() time.Duration {
	return time.Duration(l.window)*time.Microsecond + time.Duration(l.remainderNanos)
}

// DivideByInstances returns l with its n and burst divided by instances and
// rounded up. The result has the same ID. If instances is below 2, it is l.
func (l Limit) DivideByInstances(instances int64) Limit {
	if instances < 2 {
		return l
	}
	return l.scaleCounts(func(count int64) int64 { return (count-1)/instances + 1 })
}

// Multiply returns l with its n and burst multiplied by factor, up to the
// algorithm's maximum. The result has the same ID. If factor is below 2, it is l.
func (l Limit) Multiply(factor int64) Limit {
	if factor < 2 {
		return l
	}
	return l.scaleCounts(func(count int64) int64 {
		product, _ := mulDiv(count, factor, 0, 1)
		return min(product, l.algorithm.getMetadata().maxCount)
	})
}

func (l Limit) scaleCounts(scale func(count int64) int64) Limit {
	if l.n <= 0 || l.capacity <= 0 || l.algorithm == nil || l.algorithm == (unlimited{}) {
		return l
	}
	l.n, l.capacity = scale(l.n), scale(l.capacity)
	if l.algorithm == (tokenBucket{}) {
		// Rounding must not push the refill time of the burst past its bound.
		maxBurst, _ := mulDiv(maxBurstRefillMicros, l.n, 0, max(l.window, 1))
		l = l.withCapacity(min(l.capacity, maxBurst))
	}
	return l
}

// ID names the state that l counts in, such as "sw1m". It excludes n, the
// burst, the time zone and the anchor, so that usage survives a change to them.
// IDs are part of stored formats. The ID of the zero Limit is empty.
func (l Limit) ID() string {
	if l.algorithm == nil {
		return ""
	}
	id := l.algorithm.getMetadata().idPrefix
	switch l.algorithm.(type) {
	case unlimited:
		return id
	case calendarWindow:
		return id + l.period.String()
	}
	id += formatDuration(l.window)
	if l.options&withSlices != 0 {
		id += "/" + strconv.FormatInt(l.slices, 10)
	}
	if l.options&fromFirstRequest != 0 {
		id += "/first"
	}
	return id
}

// formatDuration formats micros in the largest unit that divides it.
func formatDuration(micros int64) string {
	for _, unit := range [...]struct {
		micros int64
		name   string
	}{{86400e6, "d"}, {3600e6, "h"}, {60e6, "m"}, {1e6, "s"}, {1e3, "ms"}} {
		if micros != 0 && micros%unit.micros == 0 {
			return strconv.FormatInt(micros/unit.micros, 10) + unit.name
		}
	}
	return strconv.FormatInt(micros, 10) + "us"
}

// Validate reports why l cannot be used, or nil if it can.
func (l Limit) Validate() error {
	if l.algorithm == nil {
		return errors.New("empty limit: create one with a constructor such as algorithms.SlidingWindow")
	}
	if err := l.validateFields(); err != nil {
		return fmt.Errorf("limit %q: %w", l, err)
	}
	return nil
}

func (l Limit) validateFields() error {
	meta := l.algorithm.getMetadata()
	_, isCalendar := l.algorithm.(calendarWindow)
	switch unsupportedOptions := l.options &^ meta.supportedOptions; {
	case unsupportedOptions&withBurst != 0:
		return errors.New("burst requires a token bucket")
	case unsupportedOptions&withSlices != 0:
		return errors.New("slices require a sliding window")
	case unsupportedOptions&fromFirstRequest != 0:
		return errors.New("from-first-request requires a fixed window")
	case unsupportedOptions != 0 && !isCalendar:
		return errors.New("a time zone or an anchor requires a calendar window")
	case l.IsUnlimited():
		return nil
	case l.n < 0 || l.n > meta.maxCount:
		return fmt.Errorf("count (%d) must be between 0 and %d", l.n, meta.maxCount)
	case isCalendar:
		return l.validateCalendar()
	case l.window < minWindow.Microseconds() || l.window > maxWindow.Microseconds():
		return fmt.Errorf("window (%v) must be between 1ms and 366 days", l.Window())
	case l.options&withBurst != 0:
		return l.validateBurst()
	case l.options&withSlices != 0 && (l.slices < 1 || l.slices > maxSlices):
		return fmt.Errorf("slices (%d) must be between 1 and %d", l.slices, maxSlices)
	}
	return nil
}
