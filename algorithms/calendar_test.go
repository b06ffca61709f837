package algorithms

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func parseTime(t *testing.T, text string) time.Time {
	t.Helper()
	parsed, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestCalendarWindow_Boundaries(t *testing.T) {
	// The first time of each list is the first request's, and the rest are the
	// boundaries that follow it.
	for text, times := range map[string][]string{
		"1/day calendar":  {"2026-12-31T23:59:59Z", "2027-01-01T00:00:00Z", "2027-01-02T00:00:00Z"},
		"1/week calendar": {"2027-01-01T12:00:00Z", "2027-01-04T00:00:00Z", "2027-01-11T00:00:00Z"},
		"1/month":         {"2027-12-01T00:00:00Z", "2028-01-01T00:00:00Z", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		"1/year":          {"2027-06-01T00:00:00Z", "2028-01-01T00:00:00Z", "2029-01-01T00:00:00Z"},

		"1/month anchor 2026-01-31":               {"2026-01-31T00:00:00Z", "2026-02-28T00:00:00Z", "2026-03-31T00:00:00Z", "2026-04-30T00:00:00Z"},
		"1/month anchor 2030-01-31T09:30":         {"2028-01-31T09:29:59Z", "2028-01-31T09:30:00Z", "2028-02-29T09:30:00Z", "2028-03-31T09:30:00Z"},
		"1/year anchor 2024-02-29":                {"2026-03-01T00:00:00Z", "2027-02-28T00:00:00Z", "2028-02-29T00:00:00Z"},
		"1/week calendar anchor 1969-12-31T18:00": {"2027-01-01T00:00:00Z", "2027-01-06T18:00:00Z", "2027-01-13T18:00:00Z"},
		"1/month in Pacific/Kiritimati":           {"2027-01-31T10:00:00Z", "2027-03-01T00:00:00+14:00"},

		// Days of 23 and 25 hours.
		"1/day calendar in America/New_York": {"2026-03-07T12:00:00-05:00", "2026-03-08T00:00:00-05:00", "2026-03-09T00:00:00-04:00"},
		"1/day calendar in Europe/Berlin":    {"2026-10-24T12:00:00+02:00", "2026-10-25T00:00:00+02:00", "2026-10-26T00:00:00+01:00"},
		// A skipped midnight, a repeated one, and a skipped day.
		"1/day calendar in America/Santiago": {"2026-09-05T12:00:00-04:00", "2026-09-06T01:00:00-03:00", "2026-09-07T00:00:00-03:00"},
		"1/day calendar in America/Havana":   {"2026-10-31T12:00:00-04:00", "2026-11-01T00:00:00-04:00", "2026-11-02T00:00:00-05:00"},
		"1/day calendar in Pacific/Apia":     {"2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00", "2012-01-01T00:00:00+14:00"},
		// A skipped anchor time, and a request before the second occurrence of one.
		"1/day calendar in America/New_York anchor 2026-01-01T02:30": {"2026-03-07T12:00:00-05:00", "2026-03-08T03:00:00-04:00", "2026-03-09T02:30:00-04:00"},
		"1/day calendar in America/New_York anchor 2026-01-01T01:30": {"2026-11-01T01:10:00-05:00", "2026-11-02T01:30:00-05:00"},
	} {
		limit, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		var state State
		for i, boundaryText := range times[1:] {
			start, boundary := parseTime(t, times[i]).UnixMicro(), parseTime(t, boundaryText).UnixMicro()
			first := limit.ApplyRequest(&state, start, Request{Units: 1})
			last := limit.ApplyRequest(&state, boundary-1, Request{Units: 1})
			if !first.Allowed || last.Allowed || first.ResetAt != boundary || last.RetryAt != boundary {
				t.Errorf("%s from %s: got %+v and %+v, expected one admission and the boundary %s", text, times[i], first, last, boundaryText)
			}
		}
	}
}

// computePeriodIndex is the reference model: the number of the period that
// contains a wall time, found with the time package's calendar.
func computePeriodIndex(l Limit, wallTime int64) int {
	anchor := time.Unix(l.anchor, 0).UTC()
	shifted := time.Unix(wallTime, 0).UTC().Add(-anchor.Sub(anchor.Truncate(day)))
	dayCount := int(shifted.Unix() / secondsPerDay)
	anchorDay := min(anchor.Day(), time.Date(shifted.Year(), shifted.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day())
	monthCount := 12*shifted.Year() + int(shifted.Month())
	if shifted.Day() < anchorDay {
		monthCount--
	}
	return map[Period]int{
		Day:   dayCount,
		Week:  dayCount - int(shifted.Weekday()-anchor.Weekday()+7)%7,
		Month: monthCount,
		Year:  (monthCount - int(anchor.Month())) / 12,
	}[l.period]
}

func TestCalendarWindow_BoundaryIsWhereLocalPeriodChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := drawLimit(t, calendarWindow{})
		getIndex := func(micros int64) int {
			return computePeriodIndex(l, computeWallTime(time.UnixMicro(micros).In(l.getLocation())))
		}
		start := l.findBoundaryAfter(rapid.Int64Range(1.7e15, 2.5e15).Draw(t, "now"))
		for range 40 {
			end := l.findBoundaryAfter(start)
			if getIndex(end-1) != getIndex(start) || getIndex(end) <= getIndex(start) || l.findBoundaryAfter(end-1) != end {
				t.Fatalf("%v: %v to %v is not one period", l, time.UnixMicro(start).UTC(), time.UnixMicro(end).UTC())
			}
			start = end
		}
	})
}

func TestCalendarWindow_ChangedZoneOrAnchorKeepsUsage(t *testing.T) {
	now, original := parseTime(t, "2027-01-31T20:00:00Z"), CalendarWindow(5, Month)
	for _, changed := range []Limit{original.In(loadLocation("Asia/Tokyo")), original.Anchor(now)} {
		var state State
		expected := original.ApplyRequest(&state, now.UnixMicro(), Request{Units: 5}).ResetAt
		result := changed.ApplyRequest(&state, now.Add(time.Hour).UnixMicro(), Request{Units: 1})
		if result.Allowed || result.RetryAt != expected || changed.ID() != original.ID() {
			t.Errorf("%v has ID %q and gives %+v, expected ID %q and a refusal until %d", changed, changed.ID(), result, original.ID(), expected)
		}
	}
}

func TestCalendarWindow_EquivalentLimitsCompareEqual(t *testing.T) {
	monthly, start := CalendarWindow(5, Month), time.Date(2026, 1, 31, 22, 0, 0, 999, newYork)
	expected := monthly.Anchor(start)
	for _, l := range []Limit{
		monthly.In(loadLocation("America/New_York")).Anchor(start.UTC()),
		monthly.Anchor(start.UTC()).In(newYork),
		monthly.Anchor(start.Truncate(time.Second)).In(newYork),
	} {
		if l != expected {
			t.Errorf("got %q, expected %q", l, expected)
		}
	}
}

func TestCalendarWindow_ConstructionDoesNotAllocate(t *testing.T) {
	var l Limit
	if count := testing.AllocsPerRun(100, func() { l = CalendarWindow(5, Month).In(newYork).Anchor(january31) }); count != 0 {
		t.Errorf("%v takes %v allocations, expected 0", l, count)
	}
}
