package algorithms

import (
	"testing"
	"time"
)

func BenchmarkApplyRequest(b *testing.B) {
	for _, limit := range []Limit{
		FixedWindow(1e9, 24*time.Hour),
		CalendarWindow(1e9, Month).In(newYork).Anchor(january31),
		SlidingLog(1e6, time.Second),
		SlidingWindow(1e9, time.Minute),
		TokenBucket(1e9, 24*time.Hour),
	} {
		b.Run(limit.ID(), func(b *testing.B) {
			state, result, now := new(State), new(Result), int64(1.8e15)
			for b.Loop() {
				now += 10
				*result = limit.ApplyRequest(state, now, Request{Units: 1})
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	for _, text := range []string{"100/min", "10/s token-bucket burst 20", "1000/month in America/New_York anchor 2026-01-31"} {
		b.Run(text, func(b *testing.B) {
			for b.Loop() {
				if _, err := Parse(text); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// Each iteration starts a window, which is when a calendar computes a boundary.
func BenchmarkApplyRequest_UnusedKey(b *testing.B) {
	for _, limit := range []Limit{FixedWindow(100, day), CalendarWindow(100, Day), CalendarWindow(100, Month), CalendarWindow(100, Month).In(newYork)} {
		b.Run(limit.String(), func(b *testing.B) {
			for b.Loop() {
				limit.ApplyRequest(&State{}, 1.8e15, Request{Units: 1})
			}
		})
	}
}
