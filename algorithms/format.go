package algorithms

import (
	"cmp"
	"fmt"
	"time"
)

// unitAliases are the windows that are written without their 1.
var unitAliases = map[string]string{"1ms": "ms", "1s": "s", "1m": "min", "1h": "h", "1d": "day"}

const anchorLayout = "2006-01-02T15:04:05"

// String returns l in the form that [Parse] reads, such as "100/min". It
// describes an invalid limit too. For the zero Limit it is empty.
func (l Limit) String() string {
	var text string
	switch a := l.algorithm.(type) {
	case nil:
		return ""
	case unlimited:
		text = unlimitedMetadata.name
	case calendarWindow:
		text = l.formatCalendar(a.location)
	default:
		window := formatDuration(l.window)
		if l.remainderNanos != 0 {
			window = l.Window().String()
		}
		text = fmt.Sprintf("%d/%s", l.n, cmp.Or(unitAliases[window], window))
		if a != defaultAlgorithm {
			text += " " + a.getMetadata().name
		}
	}
	if l.options&withBurst != 0 {
		text += fmt.Sprintf(" burst %d", l.capacity)
	}
	if l.options&withSlices != 0 {
		text += fmt.Sprintf(" slices %d", l.slices)
	}
	if l.options&fromFirstRequest != 0 {
		text += " from-first-request"
	}
	return text
}

func (l Limit) formatCalendar(location *time.Location) string {
	text := fmt.Sprintf("%d/%s", l.n, l.period)
	if l.period < Month { // a month or a year is always a calendar period
		text += " " + calendarWindowMetadata.name
	}
	if location != nil {
		text += " in " + location.String()
	}
	if l.options&withAnchor != 0 {
		layout := anchorLayout
		if l.anchor%secondsPerDay == 0 {
			layout = time.DateOnly
		}
		text += " anchor " + time.Unix(l.anchor, 0).UTC().Format(layout)
	}
	return text
}

// MarshalText returns the text of [Limit.String], or an error if l is invalid.
func (l Limit) MarshalText() ([]byte, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	return []byte(l.String()), nil
}

// UnmarshalText sets l to the result of [Parse]. After an error, l is unchanged.
func (l *Limit) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}
