package algorithms

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/ratelimit/ratelimit/internal/quantity"
)

// defaultAlgorithm applies to a text that names none.
var defaultAlgorithm algorithm = slidingWindow{}

// Parse reads a valid limit from text: a count, "/" or "per", and a window,
// then an algorithm unless it is [SlidingWindow], and that algorithm's options.
// A month or a year is a [CalendarWindow].
//
//	100/min
//	1,000 per hour
//	10k/day
//	100 rpm
//	0.5/s
//	5/15m sliding-log
//	100/min sliding-window slices 60
//	10000/day fixed-window from-first-request
//	10/s token-bucket burst 20
//	1000/month anchor 2026-01-31
//	500/day calendar in America/New_York
//	unlimited
//
// Spacing is ignored, and so is letter case, except in a time zone and in M for
// million. Ambiguous text, such as 1.000/h or 100/M, gives an error that shows
// the correct form.
func Parse(text string) (Limit, error) {
	normalized := strings.Join(strings.Fields(text), " ")
	l, err := parseLimit(normalized)
	if err != nil {
		return Limit{}, fmt.Errorf("limit %q: %w", text, cmp.Or(detectOtherSyntax(normalized), err))
	}
	return l, nil
}

// detectOtherSyntax returns an error if text is in a form of another library.
func detectOtherSyntax(text string) error {
	if listPattern.MatchString(text) {
		return errors.New("expected one limit, but this is a list: pass each limit separately, such as 200/day and 50/h")
	}
	if match := hyphenatedPattern.FindStringSubmatch(text); match != nil {
		return fmt.Errorf(`expected "/" between the count and the window: write %s/%s`, match[1], unitAliases["1"+strings.ToLower(match[2])])
	}
	return nil
}

var (
	// limitPattern captures the count, the window and the words after them.
	limitPattern = regexp.MustCompile(`(?i)^([^/]+?) ?(?:r|reqs?|requests?)? ?(?:/| per ) ?` +
		`([\d.,]* ?\pL+(?: ?\d[\d.,]* ?\pL+)*)(?:[ ,]+(.*))?$`)
	// abbreviationPattern captures the same parts of "100 rpm".
	abbreviationPattern = regexp.MustCompile(`(?i)^([^/ ]+?) ?[rq]p([smhd])(?:[ ,]+(.*))?$`)
	// hyphenatedPattern matches "100-M", in which M may be a minute or a month.
	hyphenatedPattern = regexp.MustCompile(`(?i)^(\d+) ?- ?([smhd])$`)
	// listPattern matches the start of a second limit.
	listPattern = regexp.MustCompile(`(?i);|\pL(?:, ?| | and )\d[\d.,_]*[km]? ?(?:/ ?\d* ?\pL|per |[rq]p[smhd])`)
	// calendarUnitPattern captures the multiplier and the unit of a calendar period.
	calendarUnitPattern = regexp.MustCompile(`(?i)^([\d.,]+) ?(mo|mon|month|y|yr|year)s?$`)
)

func parseLimit(text string) (Limit, error) {
	if strings.EqualFold(text, unlimitedMetadata.name) {
		return Unlimited(), nil
	}
	countText, windowText, words, err := splitLimit(text)
	if err != nil {
		return Limit{}, err
	}
	n, windowFactor, err := quantity.ParseFraction(countText)
	if err != nil {
		return Limit{}, err
	}
	named, words := cutAlgorithm(words)
	l, err := newLimitFromText(named, n, windowFactor, windowText)
	if err != nil {
		return Limit{}, err
	}
	options, err := parseOptions(words)
	if err != nil {
		return Limit{}, err
	}
	result, err := options.applyTo(l)
	if err != nil && named == nil {
		for _, a := range registeredAlgorithms {
			if suggestion, ok := tryAlgorithm(a, n, windowFactor, windowText, options); ok {
				return Limit{}, fmt.Errorf("%w: write %q", err, suggestion)
			}
		}
	}
	return result, err
}

func tryAlgorithm(a algorithm, n, windowFactor int, windowText string, options textOptions) (_ Limit, isValid bool) {
	l, err := newLimitFromText(a, n, windowFactor, windowText)
	if err == nil {
		l, err = options.applyTo(l)
	}
	return l, err == nil
}

// splitLimit returns a window that starts with a number, such as "1min".
func splitLimit(text string) (count, window string, words []string, err error) {
	match := limitPattern.FindStringSubmatch(text)
	if match == nil {
		match = abbreviationPattern.FindStringSubmatch(text)
		if match == nil {
			return "", "", nil, errors.New("expected a count and a window, such as 100/min or 5/15m")
		}
		match[2] = strings.ToLower(match[2])
	}
	window = match[2]
	if strings.IndexFunc(window, unicode.IsLetter) == 0 {
		window = "1" + window
	}
	return match[1], window, strings.Fields(wordSeparatorReplacer.Replace(match[3])), nil
}

// newLimitFromText returns n units per windowFactor times windowText. a is nil if
// the text names no algorithm.
func newLimitFromText(a algorithm, n, windowFactor int, windowText string) (Limit, error) {
	isCalendar := a == calendarWindow{}
	match := calendarUnitPattern.FindStringSubmatch(windowText)
	if match != nil && match[1] == "1" && windowFactor == 1 && (a == nil || isCalendar) {
		if strings.EqualFold(match[2][:1], "y") {
			return CalendarWindow(n, Year), nil
		}
		return CalendarWindow(n, Month), nil
	}
	window, err := quantity.ParseDuration(windowText)
	if err != nil {
		return Limit{}, err
	}
	if window > math.MaxInt64/time.Duration(windowFactor) {
		return Limit{}, fmt.Errorf("window (%v times %d) must be between 1ms and 366 days", window, windowFactor)
	}
	window *= time.Duration(windowFactor)
	if isCalendar {
		for _, period := range []Period{Day, Week} {
			if l := CalendarWindow(n, period); l.Window() == window {
				return l, nil
			}
		}
		return Limit{}, fmt.Errorf("calendar window (%v) must be one day, week, month or year", window)
	}
	l := newLimit(cmp.Or(a, defaultAlgorithm), n, window)
	if l.algorithm.getMetadata().supportedOptions&withSlices != 0 {
		l = l.Slices(defaultSlices)
	}
	return l, nil
}

// cutAlgorithm removes the name of an algorithm, if any, from the start of words.
func cutAlgorithm(words []string) (algorithm, []string) {
	if rest, ok := cutName(words, "calendar-window"); ok {
		return calendarWindow{}, rest
	}
	for _, a := range registeredAlgorithms {
		if rest, ok := cutName(words, a.getMetadata().name); ok {
			return a, rest
		}
	}
	return nil, words
}

var (
	wordSeparatorReplacer = strings.NewReplacer("=", " ", ", ", " ")
	separatorRemover      = strings.NewReplacer("-", "", "_", "")
)

// cutName removes name from the start of words, whether it is spelled
// token-bucket, token_bucket, TokenBucket or token bucket.
func cutName(words []string, name string) (rest []string, ok bool) {
	if len(words) == 0 || !strings.EqualFold(words[0][:1], name[:1]) {
		return words, false
	}
	for n := 1; n <= min(len(words), strings.Count(name, "-")+1); n++ {
		if strings.EqualFold(separatorRemover.Replace(strings.Join(words[:n], "")), separatorRemover.Replace(name)) {
			return words[n:], true
		}
	}
	return words, false
}

// textOptions maps the name of each option in a text to its value.
type textOptions map[string]string

const fromFirstRequestName = "from-first-request"

// valueOptions are in the order of application: an anchor depends on the zone.
var valueOptions = []valueOption{
	{"burst", "a number", newCountOption(Limit.Burst)},
	{"slices", "a number", newCountOption(Limit.Slices)},
	{"in", "a time zone", applyLocationText},
	{"anchor", "a date", applyAnchorText},
}

type valueOption struct {
	name, valueDescription string
	apply                  func(l Limit, value string) (Limit, error)
}

func parseOptions(words []string) (textOptions, error) {
	options := textOptions{}
	for len(words) > 0 {
		if rest, ok := cutName(words, fromFirstRequestName); ok {
			options[fromFirstRequestName], words = "", rest
			continue
		}
		name := strings.ToLower(words[0])
		index := slices.IndexFunc(valueOptions, func(o valueOption) bool { return o.name == name })
		switch {
		case index < 0:
			return nil, newUnexpectedWordError(words[0])
		case options[name] != "":
			return nil, fmt.Errorf("%s is given twice", name)
		case len(words) == 1:
			return nil, fmt.Errorf("%s requires %s after it", name, valueOptions[index].valueDescription)
		}
		options[name], words = words[1], words[2:]
	}
	return options, nil
}

// applyTo returns l with the options set, or an error if that is invalid.
func (options textOptions) applyTo(l Limit) (Limit, error) {
	if _, ok := options[fromFirstRequestName]; ok {
		l = l.FromFirstRequest()
	}
	for _, option := range valueOptions {
		if value, ok := options[option.name]; ok {
			var err error
			l, err = option.apply(l, value)
			if err != nil {
				return Limit{}, fmt.Errorf("%s: %w", option.name, err)
			}
		}
	}
	return l, l.validateFields()
}

func newCountOption(setCount func(Limit, int) Limit) func(Limit, string) (Limit, error) {
	return func(l Limit, value string) (Limit, error) {
		count, err := quantity.ParseCount(value)
		return setCount(l, count), err
	}
}

func applyLocationText(l Limit, name string) (Limit, error) {
	location, err := parseLocation(name)
	return l.In(location), err
}

func applyAnchorText(l Limit, text string) (Limit, error) {
	upperText := strings.ToUpper(text)
	if instant, err := time.Parse(time.RFC3339, upperText); err == nil {
		_, offset := instant.Zone() // Parse returns the host's zone if that has this offset
		if max(offset, -offset) < secondsPerDay {
			return l.Anchor(instant.In(internFixedZone(offset))), nil
		}
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", anchorLayout} {
		if wallTime, err := time.Parse(layout, upperText); err == nil {
			l.anchor = wallTime.Unix()
			l.options |= withAnchor
			return l, nil
		}
	}
	return l, fmt.Errorf("%q is not a valid date such as 2026-01-31, 2026-01-31T09:30 or 2026-01-31T09:30:00+01:00", text)
}

func newUnexpectedWordError(word string) error {
	var names []string
	for _, a := range registeredAlgorithms {
		names = append(names, a.getMetadata().name)
	}
	return fmt.Errorf("unexpected %q: after the window, expected an algorithm (%s) and then burst N, slices N, %s, in ZONE or anchor DATE",
		word, strings.Join(names, ", "), fromFirstRequestName)
}
