package quantity

import (
	"strings"
	"testing"
	"time"
)

func TestParseCount_ValidInputs(t *testing.T) {
	for text, expected := range map[string]int{"0": 0, "010": 10, "1,000": 1000, "1_000": 1000, "12,345,678": 12345678, "10k": 10_000, "1.5K": 1500, "2M": 2_000_000} {
		if actual, err := ParseCount(text); actual != expected || err != nil {
			t.Errorf("ParseCount(%q) = %d, %v; expected %d", text, actual, err, expected)
		}
	}
}

func TestParseCount_InvalidInputs(t *testing.T) {
	for text, expected := range map[string]string{
		"": "whole number", "-1": "whole number", "1.5": "whole number", "1,5": "whole number",
		"0,100": "whole number", "1e3": "whole number", "0x10": "whole number",
		"1.000": "write 1000", "2m": "write 2M", "1.0005k": "whole number", "99999999999999999999": "too large",
	} {
		if _, err := ParseCount(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParseCount(%q): error %v, expected one with %q", text, err, expected)
		}
	}
}

func TestParseDuration_ValidInputs(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"0s": 0, "250ms": 250 * time.Millisecond, "250MS": 250 * time.Millisecond, "1500µs": 1500 * time.Microsecond,
		"010s": 10 * time.Second, "0.001s": time.Millisecond, "1,000 secs": 1000 * time.Second,
		"15 Minutes": 15 * time.Minute, "1h30m": 90 * time.Minute, "1 hour 30 mins": 90 * time.Minute,
		"1.5H": 90 * time.Minute, "2 days": 2 * day, "1w": 7 * day,
	} {
		if actual, err := ParseDuration(text); actual != expected || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; expected %v", text, actual, err, expected)
		}
	}
}

func TestParseDuration_InvalidInputs(t *testing.T) {
	for text, expected := range map[string]string{
		"": "with a unit", "15": "with a unit", "-1s": "with a unit", "1h30": "with a unit", "00:15:00": "with a unit",
		"15M": "write min", "2 months": "30d", "1y": "365d", "1.000ms": "write 1000", "1,5h": "1.5",
		"1s1s1s1s1s1s1s1s": "with a unit", "3 fortnights": "unknown unit", "999999 weeks": "too long",
	} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParseDuration(%q): error %v, expected one with %q", text, err, expected)
		}
	}
}

func TestParseFraction_LowestTerms(t *testing.T) {
	for text, expected := range map[string][2]int{"7": {7, 1}, "2k": {2000, 1}, "0.0": {0, 1}, "0.5": {1, 2}, "2.50": {5, 2}, "0.001": {1, 1000}} {
		numerator, denominator, err := ParseFraction(text)
		if [2]int{numerator, denominator} != expected || err != nil {
			t.Errorf("ParseFraction(%q) = %d/%d, %v; expected %v", text, numerator, denominator, err, expected)
		}
	}
	for _, text := range []string{"0.33", "1.000", "0,5", "-0.5", "0.0000000001"} {
		if _, _, err := ParseFraction(text); err == nil {
			t.Errorf("ParseFraction(%q) succeeded, expected an error", text)
		}
	}
}
