package algorithms_test

import (
	"flag"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
)

func Example() {
	limits := []algorithms.Limit{
		algorithms.TokenBucket(10, time.Second).Burst(20),
		algorithms.SlidingWindow(1000, time.Hour),
	}
	fmt.Printf("%q\n", limits)
	// Output: ["10/s token-bucket burst 20" "1000/h"]
}

func ExampleCalendarWindow() {
	berlin, _ := time.LoadLocation("Europe/Berlin")
	subscribedAt := time.Date(2026, time.January, 31, 9, 30, 0, 0, berlin)

	daily := algorithms.CalendarWindow(500, algorithms.Day).In(berlin)
	monthly := algorithms.CalendarWindow(10_000, algorithms.Month).Anchor(subscribedAt)
	fmt.Println(daily)
	fmt.Println(monthly)
	// Output:
	// 500/day calendar in Europe/Berlin
	// 10000/month in Europe/Berlin anchor 2026-01-31T09:30:00
}

func ExampleParse() {
	fmt.Println(algorithms.Parse("1,000 per hour"))
	_, err := algorithms.Parse("100/M")
	fmt.Println(err)
	// Output:
	// 1000/h <nil>
	// limit "100/M": "M" is ambiguous: write min for minutes, or 30d for 30 days
}

func ExampleLimit_UnmarshalText() {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	var limit algorithms.Limit
	flags.TextVar(&limit, "limit", algorithms.SlidingWindow(100, time.Minute), "requests per client")

	_ = flags.Parse([]string{"-limit", "5/15m sliding-log"})
	fmt.Println(limit.Capacity(), limit.Window())
	// Output: 5 15m0s
}
