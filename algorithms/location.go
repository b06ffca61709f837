package algorithms

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxInternedLocations exceeds the size of the IANA database.
const maxInternedLocations = 4096

// internedLocations holds one *time.Location for each name, so that equivalent
// limits compare equal and a zone file is read once.
var (
	internedLocations     sync.Map
	internedLocationCount atomic.Int32
)

// internLocation returns the canonical pointer for location. A zone without
// transitions is named by its offset, because time.FixedZone accepts any name.
func internLocation(location *time.Location) *time.Location {
	if location == time.UTC {
		return location
	}
	sample := time.Unix(defaultAnchor, 0).In(location)
	if start, end := sample.ZoneBounds(); start.IsZero() && end.IsZero() {
		_, offset := sample.Zone()
		return internFixedZone(offset)
	}
	if interned, ok := internedLocations.Load(location.String()); ok {
		return interned.(*time.Location)
	}
	return storeLocation(location.String(), location)
}

func internFixedZone(offset int) *time.Location {
	if offset == 0 {
		return time.UTC
	}
	sign, seconds := "+", offset
	if offset < 0 {
		sign, seconds = "-", -offset
	}
	name := fmt.Sprintf("UTC%s%02d:%02d", sign, seconds/3600, seconds/60%60)
	if seconds%60 != 0 {
		name += fmt.Sprintf(":%02d", seconds%60)
	}
	if interned, ok := internedLocations.Load(name); ok {
		return interned.(*time.Location)
	}
	return storeLocation(name, time.FixedZone(name, offset))
}

func storeLocation(name string, location *time.Location) *time.Location {
	if internedLocationCount.Load() >= maxInternedLocations {
		return location
	}
	internedLocationCount.Add(1)
	interned, _ := internedLocations.LoadOrStore(strings.Clone(name), location)
	return interned.(*time.Location)
}

var utcOffsetPattern = regexp.MustCompile(`(?i)^(?:UTC)?([+-])([01]?\d|2[0-3])(?::([0-5]\d))?(?::([0-5]\d))?$`)

// parseLocation reads an IANA name, or an offset such as UTC+05:30.
func parseLocation(name string) (*time.Location, error) {
	if strings.EqualFold(name, "UTC") {
		return time.UTC, nil
	}
	if interned, ok := internedLocations.Load(name); ok {
		return interned.(*time.Location), nil
	}
	if match := utcOffsetPattern.FindStringSubmatch(name); match != nil {
		offset := 0
		for _, digits := range match[2:] {
			value, _ := strconv.Atoi(match[1] + digits) // 0 for an omitted field
			offset = offset*60 + value
		}
		return internFixedZone(offset), nil
	}
	location, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf("unknown time zone %q: expected a case-sensitive IANA name such as America/New_York, or an offset "+
			"such as UTC+05:30; a host without a zone database requires the import of time/tzdata", name)
	}
	return storeLocation(name, internLocation(location)), nil
}

// computeWallTime returns the seconds since 1970-01-01 00:00 on t's local clock.
func computeWallTime(t time.Time) int64 {
	_, offset := t.Zone()
	return t.Unix() + int64(offset)
}

// resolveWallTime returns the first Unix second at which the clock in location
// has reached wallTime. time.Date leaves that choice unspecified around a
// transition.
func resolveWallTime(wallTime int64, location *time.Location) int64 {
	if location == time.UTC {
		return wallTime
	}
	_, earlierOffset := time.Unix(wallTime-secondsPerDay, 0).In(location).Zone()
	candidate := time.Unix(wallTime-int64(earlierOffset), 0).In(location)
	_, offset := candidate.Zone()
	if offset == earlierOffset {
		return candidate.Unix()
	}
	transition, _ := candidate.ZoneBounds()
	return max(transition.Unix(), wallTime-int64(offset))
}
