package goredis_test

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/clock"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// maxLogRewrites is MAX_REWRITES in slidinglog.lua.
const maxLogRewrites = 128

// A longLog is one SlidingLog key on Redis, and its exact state in Go.
type longLog struct {
	testing.TB
	rdb     *redis.Client
	clock   *clock.Manual
	backend *goredis.Backend
	counter *backends.Counter
	exact   algorithms.State
	charges []backends.Op
}

// newLongLog charges entryCount entries, one millisecond apart, of 1 to maxUnits each.
func newLongLog(t testing.TB, entryCount int, maxUnits int64) *longLog {
	l := &longLog{TB: t, rdb: redistest.Start(t).Client(t), clock: clock.NewManual(time.Unix(1_800_000_000, 0))}
	l.backend = goredis.New(l.rdb, "shop", goredis.Clock(l.clock.Now))
	l.counter = backends.NewCounter("log", algorithms.SlidingLog(1_000_000, time.Hour))
	var batch [][]backends.Op
	for i := range entryCount {
		resetAt := l.clock.Now().Add(time.Hour - time.Duration(entryCount-i)*time.Millisecond).UnixMicro()
		op := backends.Op{Counter: l.counter, Units: 1 + int64(i)%maxUnits, ChargeResetAt: resetAt}
		op.Result = l.counter.Limit.ApplyRequest(&l.exact, l.clock.Now().UnixMicro(), op.Request)
		l.charges, batch = append(l.charges, op), append(batch, []backends.Op{op})
		if len(batch) == 1000 || i == entryCount-1 {
			l.applyDecisions(batch)
			batch = nil
		}
	}
	return l
}

func (l *longLog) applyDecisions(decisions [][]backends.Op) {
	if err := l.backend.ApplyTogether(decisions); err != nil {
		l.Fatal(err)
	}
}

func (l *longLog) applyRequest(request algorithms.Request) (actual, exact algorithms.Result) {
	ops := []backends.Op{{Counter: l.counter, Request: request}}
	l.applyDecisions([][]backends.Op{ops})
	return ops[0].Result, l.counter.Limit.ApplyRequest(&l.exact, l.clock.Now().UnixMicro(), request)
}

// countChanges returns the number of members that Redis has added or removed.
func (l *longLog) countChanges() float64 { return l.readInfoField("rdb_changes_since_last_save") }

func (l *longLog) getCPUSeconds() float64 {
	return l.readInfoField("used_cpu_user") + l.readInfoField("used_cpu_sys")
}

func (l *longLog) readInfoField(name string) float64 {
	match := regexp.MustCompile(name + `:([\d.]+)`).FindStringSubmatch(l.rdb.Info(l.Context()).Val())
	if match == nil {
		l.Fatalf("INFO has no field %s", name)
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

func TestSlidingLog_RefundAndBackdatingRewriteBoundedEntries(t *testing.T) {
	t.Parallel()
	const entryCount = 5000
	l := newLongLog(t, entryCount, 1)
	for _, index := range []int{maxLogRewrites, entryCount - 1 - maxLogRewrites, entryCount / 2} {
		charge := l.charges[index]
		for _, request := range []algorithms.Request{charge.NewRefund(1).Request, charge.Request} {
			priorCount := l.countChanges()
			actual, exact := l.applyRequest(request)
			if changeCount := l.countChanges() - priorCount; actual != exact || changeCount > 2*(maxLogRewrites+2) {
				t.Errorf("entry %d, %+v: got %+v with %v changes, expected %+v", index, request, actual, changeCount, exact)
			}
		}
	}
}

func TestSlidingLog_BatchOfRefundsRewritesBoundedEntries(t *testing.T) {
	t.Parallel()
	const entryCount, refundCount, rewriteBudget = 5000, 256, 4096
	l := newLongLog(t, entryCount, 1)
	var refunds [][]backends.Op
	for i := range refundCount {
		refunds = append(refunds, []backends.Op{l.charges[entryCount-100-i].NewRefund(1)})
	}
	priorCount := l.countChanges()
	l.applyDecisions(refunds)
	used, changeCount := refunds[refundCount-1][0].Result.Used, l.countChanges()-priorCount
	if used != entryCount-refundCount || changeCount > 2*rewriteBudget+4*refundCount {
		t.Errorf("Used is %d after %v changes, expected %d", used, changeCount, entryCount-refundCount)
	}
}

func TestSlidingLog_DistantRefundsFreeEveryUnit(t *testing.T) {
	t.Parallel()
	l := newLongLog(t, 600, 3)
	for _, index := range rand.New(rand.NewPCG(1, 2)).Perm(len(l.charges)) {
		charge := l.charges[index]
		actual, exact := l.applyRequest(charge.NewRefund(charge.Units).Request)
		if actual.Used != exact.Used || actual.ResetAt < exact.ResetAt {
			t.Fatalf("refund of entry %d: got %+v, expected %+v or a later ResetAt", index, actual, exact)
		}
	}
}

func TestSlidingLog_DistantAdjustmentsNeverOverAdmit(t *testing.T) {
	t.Parallel()
	l, random := newLongLog(t, 1000, 3), rand.New(rand.NewPCG(3, 4))
	l.clock.Advance(time.Hour - 1200*time.Millisecond)
	wasStricter := false
	for _, index := range random.Perm(len(l.charges))[:600] {
		l.clock.Advance(2 * time.Millisecond)
		charge := l.charges[index]
		request := charge.NewRefund(charge.Units).Request
		if random.IntN(3) == 0 {
			request = charge.Request
		}
		actual, exact := l.applyRequest(request)
		if actual.Used < exact.Used {
			t.Fatalf("entry %d, %+v: Used is %d, expected at least %d", index, request, actual.Used, exact.Used)
		}
		wasStricter = wasStricter || actual.Used > exact.Used
	}
	if !wasStricter {
		t.Error("every result was exact, expected some adjustments beyond the rewrite limit")
	}
}

func TestSlidingLog_RefundAfterResetFreesNothing(t *testing.T) {
	t.Parallel()
	l := newLongLog(t, 600, 1)
	l.applyRequest(algorithms.Request{Action: algorithms.Reset})
	l.applyRequest(algorithms.Request{Units: 5})
	if actual, _ := l.applyRequest(l.charges[300].NewRefund(1).Request); actual.Used != 5 {
		t.Errorf("Used is %d, expected 5", actual.Used)
	}
}

// The metric is Redis's CPU time for one refund.
func BenchmarkSlidingLogRefund(b *testing.B) {
	const entryCount = 60_000
	for name, getIndex := range map[string]func(iteration int) int{
		"middle":        func(i int) int { return entryCount/2 + i },
		"longest exact": func(i int) int { return entryCount - 1 - maxLogRewrites - i },
	} {
		b.Run(name, func(b *testing.B) {
			l := newLongLog(b, entryCount, 1)
			l.applyRequest(algorithms.Request{}) // loads the script
			initialSeconds := l.getCPUSeconds()
			for i := 0; b.Loop(); i++ {
				l.applyDecisions([][]backends.Op{{l.charges[getIndex(i%(entryCount/4))].NewRefund(1)}})
			}
			b.ReportMetric((l.getCPUSeconds()-initialSeconds)*1e6/float64(b.N), "redis-µs/op")
		})
	}
}
