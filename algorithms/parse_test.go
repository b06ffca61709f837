package algorithms

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

const day = 24 * time.Hour

var (
	newYork   = loadLocation("America/New_York")
	india     = time.FixedZone("", 5*3600+1800)
	january31 = time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)
)

func loadLocation(name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return location
}

var validInputs = map[string]Limit{
	"100/min":                    SlidingWindow(100, time.Minute),
	"100 / Minute":               SlidingWindow(100, time.Minute),
	"100 per minute":             SlidingWindow(100, time.Minute),
	" 100\u00a0PER\tMIN\r\n":     SlidingWindow(100, time.Minute),
	"100 requests per minute":    SlidingWindow(100, time.Minute),
	"100 req/m":                  SlidingWindow(100, time.Minute),
	"100 rpm":                    SlidingWindow(100, time.Minute),
	"100RPM":                     SlidingWindow(100, time.Minute),
	"100/60s sliding-window":     SlidingWindow(100, time.Minute),
	"100/min slices 20":          SlidingWindow(100, time.Minute),
	"100/min slices 60":          SlidingWindow(100, time.Minute).Slices(60),
	"1,000/h":                    SlidingWindow(1000, time.Hour),
	"5/15m":                      SlidingWindow(5, 15*time.Minute),
	"5 per 15 minutes":           SlidingWindow(5, 15*time.Minute),
	"5/1h30m":                    SlidingWindow(5, 90*time.Minute),
	"5/1h 30m":                   SlidingWindow(5, 90*time.Minute),
	"10r/s":                      SlidingWindow(10, time.Second),
	"10 qps token-bucket":        TokenBucket(10, time.Second),
	"10000/day":                  SlidingWindow(10000, day),
	"10k/day":                    SlidingWindow(10000, day),
	"1.5K rpd":                   SlidingWindow(1500, day),
	"0.5/s":                      SlidingWindow(1, 2*time.Second),
	"0.05 rps":                   SlidingWindow(1, 20*time.Second),
	"2.5/s token-bucket":         TokenBucket(5, 2*time.Second),
	"10.0/s":                     SlidingWindow(10, time.Second),
	"0/s":                        SlidingWindow(0, time.Second),
	"2/250ms SlidingLog":         SlidingLog(2, 250*time.Millisecond),
	"10/s token-bucket burst 20": TokenBucket(10, time.Second).Burst(20),
	" Unlimited":                 Unlimited(),

	"10/s, Token Bucket, BURST=2,000":       TokenBucket(10, time.Second).Burst(2000),
	"7/week fixed_window":                   FixedWindow(7, 7*day),
	"7/d fixed-window from-first-request":   FixedWindow(7, day).FromFirstRequest(),
	"7/day fixed window from first request": FixedWindow(7, day).FromFirstRequest(),

	"1000/month":                           CalendarWindow(1000, Month),
	"2M per 1 Month calendar":              CalendarWindow(2_000_000, Month),
	"12/year":                              CalendarWindow(12, Year),
	"7/week CalendarWindow":                CalendarWindow(7, Week),
	"500/day calendar in America/New_York": CalendarWindow(500, Day).In(newYork),
	"500/day calendar in utc+5:30":         CalendarWindow(500, Day).In(india),
	"1000/month anchor 2026-01-31":         CalendarWindow(1000, Month).Anchor(january31),

	"9/month anchor 2026-01-31T09:30 in America/New_York":     CalendarWindow(9, Month).Anchor(time.Date(2026, 1, 31, 9, 30, 0, 0, newYork)),
	"9/month in America/New_York anchor 2026-01-31T00:00:00Z": CalendarWindow(9, Month).Anchor(january31.In(newYork)),
	"9/month anchor 2026-01-31T05:30:00+05:30":                CalendarWindow(9, Month).Anchor(january31.In(india)),
}

var invalidInputs = map[string]string{
	"":                                  "such as 100/min",
	"100":                               "such as 100/min",
	"100/60":                            "such as 100/min",
	"100-M":                             "write 100/min",
	"5-S":                               "write 5/s",
	"100/min; 5/s":                      "this is a list",
	"200 per day;50 per hour":           "this is a list",
	"100/min, 5/s":                      "this is a list",
	"200 per day and 50 per hour":       "this is a list",
	"1.000/h":                           "write 1000",
	"1.000k/h":                          "write 1000",
	"1m/day":                            "write 1M",
	"1.2345k/h":                         "not a whole number",
	"100/M":                             "write min",
	"0.33/s":                            "such as 1/3s",
	"0.000001/366d":                     "between 1ms and 366 days",
	"-1/s":                              "not a whole number",
	"1 000/h":                           "not a whole number",
	"100/fortnight":                     `unknown unit "fortnight"`,
	"100/0s":                            "between 1ms and 366 days",
	"100/367d":                          "between 1ms and 366 days",
	"100/min leaky-bucket":              "fixed-window, sliding-log, sliding-window, token-bucket, calendar",
	"100/min sliding-log fixed-window":  `unexpected "fixed-window"`,
	"2000000/h sliding-log":             "between 0 and 1000000",
	"10r/s burst=20":                    `write "10/s token-bucket burst 20"`,
	"10/s from-first-request":           `write "10/s fixed-window from-first-request"`,
	"10/s sliding-log burst 20":         "burst requires a token bucket",
	"10/s token-bucket burst":           "burst requires a number",
	"10/s token-bucket burst -5":        "not a whole number",
	"10/s token-bucket burst 5 burst 6": "burst is given twice",
	"100/month sliding-window":          "30d",
	"100/3 months":                      "30d",
	"100/h calendar":                    "must be one day, week, month or year",
	"100/month from-first-request":      "requires a fixed window",
	"500/day in America/New_York":       `write "500/day calendar in America/New_York"`,
	"500/h in UTC":                      "requires a calendar window",
	"500/month in New_York":             `unknown time zone "New_York"`,
	"500/month in ../../etc/hostname":   "unknown time zone",
	"500/month in":                      "in requires a time zone",
	"500/month anchor 2026-02-30":       "not a valid date",
	"500/month anchor 31/01/2026":       "such as 2026-01-31",
	"500/month anchor 0001-01-01":       "between the years 1900 and 9999",
}

func TestParse_ValidInputs(t *testing.T) {
	for text, expected := range validInputs {
		if actual, err := Parse(text); actual != expected || err != nil {
			t.Errorf("Parse(%q) = %q, %v; expected %q", text, actual, err, expected)
		}
	}
}

func TestParse_InvalidInputs(t *testing.T) {
	for text, expected := range invalidInputs {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%q): error %v, expected one with %q", text, err, expected)
		}
	}
}

func TestString_ValidAndInvalidLimits(t *testing.T) {
	for expected, l := range map[string]Limit{
		"":                                       {},
		"unlimited":                              Unlimited(),
		"100/min":                                SlidingWindow(100, time.Minute),
		"5/15m sliding-log":                      SlidingLog(5, 15*time.Minute),
		"10/s token-bucket burst 20":             TokenBucket(10, time.Second).Burst(20),
		"9/day fixed-window from-first-request":  FixedWindow(9, day).FromFirstRequest(),
		"-1/-1h slices 0":                        SlidingWindow(-1, -time.Hour).Slices(0),
		"1/1500us sliding-log burst -2 slices 3": SlidingLog(1, 1500*time.Microsecond).Burst(-2).Slices(3),
		"1000/month anchor 2026-01-31":           CalendarWindow(1000, Month).Anchor(january31),
		"500/day calendar in America/New_York":   CalendarWindow(500, Day).In(newYork),
		"1/Period(9)":                            CalendarWindow(1, 9),

		"1/year in UTC+05:30 anchor 2026-01-31T05:30:00": CalendarWindow(1, Year).Anchor(january31).In(india),
	} {
		if actual := l.String(); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}

func TestMarshalText_RejectsInvalidLimit(t *testing.T) {
	for _, l := range []Limit{{}, FixedWindow(-1, time.Second), Unlimited().Burst(5)} {
		if text, err := l.MarshalText(); err == nil {
			t.Errorf("%q marshals as %q, expected an error", l, text)
		}
	}
}

func TestUnmarshalText_ErrorKeepsLimit(t *testing.T) {
	expected := FixedWindow(1, time.Second)
	l := expected
	if err := l.UnmarshalText([]byte("1/0s")); err == nil || l != expected {
		t.Errorf("got %q and error %v, expected %q and an error", l, err, expected)
	}
}

func TestMarshalText_RoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		assertTextRoundTrip(t, drawLimit(t, rapid.SampledFrom(registeredAlgorithms).Draw(t, "algorithm")))
	})
}

func FuzzParse(f *testing.F) {
	for text := range validInputs {
		f.Add(text)
	}
	for text := range invalidInputs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := Parse(text); err == nil {
			assertTextRoundTrip(t, l)
		}
	})
}

func assertTextRoundTrip(t rapid.TB, l Limit) {
	t.Helper()
	text, err := l.MarshalText()
	if err != nil {
		t.Fatal(err)
	}
	var parsed Limit
	if err := parsed.UnmarshalText(text); parsed != l || err != nil {
		t.Fatalf("%q was parsed as %q, %v", text, parsed, err)
	}
}
