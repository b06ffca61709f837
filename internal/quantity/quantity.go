// Package quantity parses counts and durations, and rejects the spellings whose
// meaning depends on the locale.
package quantity

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	integerPattern = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(,\d{3})+|\d+(_\d+)+)$`)
	// dotGroupedPattern matches 1.000, which is 1000 in much of Europe and 1 elsewhere.
	dotGroupedPattern = regexp.MustCompile(`^[1-9]\d{0,2}(\.\d{3})+$`)
	separatorRemover  = strings.NewReplacer(",", "", "_", "", ".", "")
)

// ParseCount parses a non-negative integer: 1000, 1,000, 1_000, 1.5k or 2M.
func ParseCount(text string) (int, error) {
	if suffixedPattern.MatchString(text) {
		return parseSuffixedCount(text)
	}
	digits := separatorRemover.Replace(text)
	switch {
	case dotGroupedPattern.MatchString(text):
		return 0, fmt.Errorf("%q is ambiguous: write %s if the dot separates thousands", text, digits)
	case !integerPattern.MatchString(text):
		return 0, fmt.Errorf("%q is not a whole number such as 0, 100 or 10,000", text)
	}
	count, err := strconv.Atoi(digits)
	if err != nil {
		return 0, fmt.Errorf("%q is too large", text)
	}
	return count, nil
}

var (
	suffixedPattern   = regexp.MustCompile(`^\d[\d.,]{0,24}[kKmM]$`)
	suffixMultipliers = map[byte]int64{'k': 1e3, 'K': 1e3, 'M': 1e6}
)

func parseSuffixedCount(text string) (int, error) {
	digits, suffix := text[:len(text)-1], text[len(text)-1]
	if suffix == 'm' {
		return 0, fmt.Errorf("%q is ambiguous: write %sM for millions", text, digits)
	}
	number, err := parseDecimal(digits)
	if err != nil {
		return 0, err
	}
	number.Mul(number, big.NewRat(suffixMultipliers[suffix], 1))
	if !number.IsInt() {
		return 0, fmt.Errorf("%q is not a whole number", text)
	}
	return ParseCount(number.RatString())
}

// maxDenominator keeps a rounded fraction such as 0.33 from becoming 33/100,
// which as a rate would allow a burst of 33.
const maxDenominator = 10

// ParseFraction parses what [ParseCount] does, or a decimal such as 0.5, and
// returns it in lowest terms.
func ParseFraction(text string) (numerator, denominator int, err error) {
	if !decimalPattern.MatchString(text) || len(text) > 18 {
		numerator, err = ParseCount(text)
		return numerator, 1, err
	}
	number, err := parseDecimal(text)
	if err != nil {
		return 0, 0, err
	}
	numerator, denominator = int(number.Num().Int64()), int(number.Denom().Int64())
	if numerator != 1 && denominator > maxDenominator || number.Denom().BitLen() > 31 || number.Num().BitLen() > 31 {
		return 0, 0, fmt.Errorf("%q is not a simple fraction such as 0.5 or 2.5: write a whole count and a longer window, such as 1/3s", text)
	}
	return numerator, denominator, nil
}

const day = 24 * time.Hour

var unitDurations = map[string]time.Duration{
	"us": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
	"w": 7 * day, "week": 7 * day,
}

var (
	termPattern    = regexp.MustCompile(`^(\d[\d.,]{0,24})\s*(\pL+)\s*`)
	decimalPattern = regexp.MustCompile(`^\d+\.\d+$`)
)

// maxTermCount allows one term for each unit.
const maxTermCount = 7

// ParseDuration parses a sum of numbers with units: 15m, 1h30m, 1.5 hours, 7 days.
func ParseDuration(text string) (time.Duration, error) {
	total := new(big.Rat)
	for rest, termCount := text, 1; ; termCount++ {
		match := termPattern.FindStringSubmatch(rest)
		if match == nil || termCount > maxTermCount {
			return 0, fmt.Errorf("%q is not a number with a unit, such as 30s, 15m, 2h or 1d", text)
		}
		number, err := parseDecimal(match[1])
		if err != nil {
			return 0, err
		}
		unit, err := parseUnit(match[2])
		if err != nil {
			return 0, err
		}
		total.Add(total, number.Mul(number, big.NewRat(int64(unit), 1)))
		rest = rest[len(match[0]):]
		if rest == "" {
			break
		}
	}
	nanoseconds := new(big.Int).Quo(total.Num(), total.Denom())
	if !nanoseconds.IsInt64() {
		return 0, fmt.Errorf("%q is too long", text)
	}
	return time.Duration(nanoseconds.Int64()), nil
}

func parseDecimal(text string) (*big.Rat, error) {
	switch {
	case dotGroupedPattern.MatchString(text):
		_, err := ParseCount(text)
		return nil, err
	case integerPattern.MatchString(text):
		text = separatorRemover.Replace(text)
	case !decimalPattern.MatchString(text):
		return nil, fmt.Errorf("%q is not a number such as 15 or 1.5", text)
	}
	number, _ := new(big.Rat).SetString(text) // the patterns match only valid decimals
	return number, nil
}

func parseUnit(word string) (time.Duration, error) {
	if word == "M" {
		return 0, fmt.Errorf("%q is ambiguous: write min for minutes, or 30d for 30 days", word)
	}
	name := strings.ToLower(word)
	if len(name) > len("ms") && name != "µs" {
		name = strings.TrimSuffix(name, "s")
	}
	switch name {
	case "mo", "mon", "month":
		return 0, fmt.Errorf("%q is ambiguous, as months differ in length: write days, such as 30d", word)
	case "y", "yr", "year":
		return 0, fmt.Errorf("%q is ambiguous, as years differ in length: write days, such as 365d", word)
	}
	if unit, ok := unitDurations[name]; ok {
		return unit, nil
	}
	return 0, fmt.Errorf("unknown unit %q: expected ms, s, min, h, day or week", word)
}
