package backendtest

import (
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
)

// getDateOffset returns the offset from startTime of a midnight, UTC.
func getDateOffset(year int, month time.Month, dayOfMonth int) time.Duration {
	return time.Date(year, month, dayOfMonth, 0, 0, 0, 0, time.UTC).Sub(startTime)
}

var (
	may1      = getDateOffset(2030, time.May, 1)
	june1     = getDateOffset(2030, time.June, 1)
	july1     = getDateOffset(2030, time.July, 1)
	april30   = getDateOffset(2030, time.April, 30)
	may31     = getDateOffset(2030, time.May, 31)
	start2031 = getDateOffset(2031, time.January, 1)
	start2032 = getDateOffset(2032, time.January, 1)
	start2033 = getDateOffset(2033, time.January, 1)

	// utcPlus9 is a fixed zone, so the suite needs no time zone database.
	utcPlus9 = time.FixedZone("UTC+9", 9*3600)
)

var calendarScenarios = []scenario{
	{"CalendarWindow/MonthsDifferInLength", algorithms.CalendarWindow(2, algorithms.Month), []step{
		{0, newTake(1), true, 1, may1, 0},
		{may1 - us, newTake(1), true, 2, may1, may1},
		{may1 - us, newTake(1), false, 2, may1, may1},
		{may1, newTake(2), true, 2, june1, june1},
		{june1 - us, newCheck(3), false, 2, june1, retryNever},
		{june1, newTake(1), true, 1, july1, june1},
	}},
	{"CalendarWindow/WeekStartsOnMonday", algorithms.CalendarWindow(1, algorithms.Week), []step{
		{0, newTake(1), true, 1, 2 * day, 2 * day},
		{2 * day, newTake(1), true, 1, 9 * day, 9 * day},
	}},
	{"CalendarWindow/LeapYear", algorithms.CalendarWindow(1, algorithms.Year), []step{
		{0, newTake(1), true, 1, start2031, start2031},
		{start2032, newTake(1), true, 1, start2033, start2033},
		{start2032 + 365*day, newTake(1), false, 1, start2033, start2033},
	}},
	{"CalendarWindow/LocalMidnight", algorithms.CalendarWindow(1, algorithms.Day).In(utcPlus9), []step{
		{0, newTake(1), true, 1, 15 * time.Hour, 15 * time.Hour},
		{15*time.Hour - us, newTake(1), false, 1, 15 * time.Hour, 15 * time.Hour},
		{15 * time.Hour, newTake(1), true, 1, 39 * time.Hour, 39 * time.Hour},
	}},
	{"CalendarWindow/AnchorIsClampedToMonthEnd", algorithms.CalendarWindow(1, algorithms.Month).Anchor(time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC)), []step{
		{0, newTake(1), true, 1, april30, april30},
		{april30, newTake(1), true, 1, may31, may31},
	}},
	{"CalendarWindow/RefundAppliesToPeriodOfCharge", algorithms.CalendarWindow(5, algorithms.Month), []step{
		{0, newForceTake(8), false, 8, may1, retryNever},
		{day, newRefundOfStep(1, 4), false, 4, may1, may1},
		{may1, newTake(2), true, 2, june1, may1},
		{may1, newRefundOfStep(1, 2), true, 2, june1, may1},
	}},
	{"CalendarWindow/BackdatedCharge_AppliesToItsPeriod", algorithms.CalendarWindow(5, algorithms.Month), []step{
		{may1 + day, newBackdatedCharge(2, may1), true, 0, may1 + day, may1 + day},
		{may1 + day, newBackdatedCharge(2, june1), true, 2, june1, may1 + day},
		{june1, newCheck(5), true, 0, june1, june1},
	}},
}

func testChangedCalendarBoundary(f *fixture) {
	daily := algorithms.CalendarWindow(2, algorithms.Day)
	utc, local := f.newDefaultCounter(daily), f.newDefaultCounter(daily.In(utcPlus9))
	f.assertResult(utc.newTake(2), true, 2)
	f.setClock(day - us)
	f.assertResult(local.newTake(1), false, 2)
	f.setClock(day)
	f.assertResult(local.newTake(2), true, 2)
	f.setClock(day + 15*time.Hour)
	f.assertUsage(local, 0)
}

func testCalendarWithOtherLimit(f *fixture) {
	monthly := f.newDefaultCounter(algorithms.CalendarWindow(3, algorithms.Month))
	perMinute := f.newDefaultCounter(algorithms.SlidingWindow(2, time.Minute))
	f.assertAllowed(monthly.newTake(2), perMinute.newTake(2))
	f.assertRefused(monthly.newTake(1), perMinute.newTake(1))
	f.assertUsage(monthly, 2)
	f.setClock(time.Minute)
	f.assertRefused(perMinute.newTake(2), monthly.newTake(2))
	f.assertUsage(perMinute, 0)
}
