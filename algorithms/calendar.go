package algorithms

import (
	"errors"
	"fmt"
	"time"
)

// A Period is the calendar unit of a [CalendarWindow].
type Period uint8

// The default boundaries are at 00:00 UTC.
const (
	Day   Period = iota + 1 // every day
	Week                    // on Monday
	Month                   // on the 1st
	Year                    // on 1 January
)

var periods = [...]struct {
	name    string
	maxDays int64
}{Day: {"day", 1}, Week: {"week", 7}, Month: {"month", 31}, Year: {"year", 366}}

func (p Period) isValid() bool { return p >= Day && p <= Year }

// String returns "day", "week", "month" or "year".
func (p Period) String() string {
	if !p.isValid() {
		return fmt.Sprintf("Period(%d)", uint8(p))
	}
	return periods[p].name
}

const (
	secondsPerDay = 86400
	// defaultAnchor is Monday, 1 January 2001, 00:00.
	defaultAnchor = 978307200
	minAnchorYear = 1900
	maxAnchorYear = 9999
)

// CalendarWindow admits at most n units in each calendar day, week, month or
// year. By default a period starts at 00:00 UTC; see [Limit.In] and
// [Limit.Anchor].
//
// Changing the time zone or the anchor keeps a key's usage: its current period
// ends when it would have, and the next one ends on the new boundary.
func CalendarWindow(n int, period Period) Limit {
	l := Limit{algorithm: calendarWindow{}, n: int64(n), capacity: int64(n), period: period, anchor: defaultAnchor}
	if period.isValid() {
		l.window = periods[period].maxDays * secondsPerDay * 1e6
	}
	return l
}

// In makes the periods of a [CalendarWindow] follow the local time of location.
// An anchor is converted to that location. A boundary that daylight saving time
// skips is at the transition, and one that it repeats is at the first occurrence.
//
// Locations with the same name are treated as the same time zone.
func (l Limit) In(location *time.Location) Limit {
	if _, isCalendar := l.algorithm.(calendarWindow); !isCalendar || location == nil {
		l.options |= withInvalidLocation
		return l
	}
	anchoredAt := time.Unix(resolveWallTime(l.anchor, l.getLocation()), 0)
	previous := l.getLocation()
	l.algorithm = calendarWindow{location: internLocation(location)}
	if l.options&withAnchor != 0 && l.getLocation() != previous {
		l.anchor = computeWallTime(anchoredAt.In(l.getLocation()))
	}
	return l
}

// Anchor makes the periods of a [CalendarWindow] start on the day and at the
// wall-clock time of start, to the second, such as a subscription's billing date.
// The time zone is that of [Limit.In], or else the location of start. In a month
// that lacks the day, the boundary is on the last day: an anchor on 31 January
// gives 28 or 29 February, and then 31 March.
func (l Limit) Anchor(start time.Time) Limit {
	l.options |= withAnchor
	calendar, isCalendar := l.algorithm.(calendarWindow)
	if !isCalendar {
		return l
	}
	if calendar.location == nil {
		if location := internLocation(start.Location()); location != time.UTC {
			l.algorithm = calendarWindow{location: location}
		}
	}
	l.anchor = computeWallTime(start.In(l.getLocation()))
	return l
}

var calendarWindowMetadata = metadata{
	name: "calendar", idPrefix: "cal-", maxCount: maxUnits, supportedOptions: withAnchor,
}

// calendarWindow is a fixed window whose end comes from findBoundaryAfter.
type calendarWindow struct {
	fixedWindow
	location *time.Location // nil until one is set
}

func (calendarWindow) getMetadata() *metadata { return &calendarWindowMetadata }

func (l *Limit) getLocation() *time.Location {
	if calendar, _ := l.algorithm.(calendarWindow); calendar.location != nil {
		return calendar.location
	}
	return time.UTC
}

func (l Limit) validateCalendar() error {
	switch anchor := time.Unix(l.anchor, 0).UTC(); {
	case !l.period.isValid():
		return fmt.Errorf("period (%d) must be Day, Week, Month or Year", uint8(l.period))
	case l.options&withInvalidLocation != 0:
		return errors.New("the location passed to In is nil")
	case anchor.Year() < minAnchorYear || anchor.Year() > maxAnchorYear:
		return fmt.Errorf("anchor (%s) must be between the years %d and %d", anchor.Format(time.DateOnly), minAnchorYear, maxAnchorYear)
	}
	return nil
}

// findBoundaryAfter returns the first period boundary after now.
func (l *Limit) findBoundaryAfter(now int64) int64 {
	location := l.getLocation()
	wallNow := computeWallTime(time.UnixMicro(now).In(location))
	for {
		wallNow = l.findWallBoundaryAfter(wallNow)
		// A boundary in an hour that the clock repeats may have passed already.
		if boundary := resolveWallTime(wallNow, location) * 1e6; boundary > now {
			return boundary
		}
	}
}

// findWallBoundaryAfter is findBoundaryAfter in wall time: the seconds since
// 1970-01-01 00:00 on the local clock, in which every day has 24 hours.
func (l *Limit) findWallBoundaryAfter(wallTime int64) int64 {
	if l.period <= Week {
		length := l.window / 1e6
		return wallTime - floorMod(wallTime-l.anchor, length) + length
	}
	year, month, day := time.Unix(wallTime, 0).UTC().Date()
	_, anchorMonth, anchorDay := time.Unix(l.anchor, 0).UTC().Date()
	monthStep := time.Month(1)
	if l.period == Year {
		month, monthStep = anchorMonth, 12
	} else if day > anchorDay {
		month++
	}
	for ; ; month += monthStep {
		date := time.Date(year, month, anchorDay, 0, 0, 0, 0, time.UTC).Unix()
		if anchorDay > 28 {
			lastDayOfMonth := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Unix()
			date = min(date, lastDayOfMonth)
		}
		if boundary := date + floorMod(l.anchor, secondsPerDay); boundary > wallTime {
			return boundary
		}
	}
}

func floorMod(dividend, divisor int64) int64 { return (dividend%divisor + divisor) % divisor }
