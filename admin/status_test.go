package admin

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestStatus_CountsEachPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policies := []ratelimit.Policy{
			{Name: "strict", Limits: limittest.PerHour(3)},
			{Name: "loose", Limits: limittest.PerHour(100)},
			{Name: "trial", Limits: limittest.PerHour(1), DryRun: true},
			{Name: "unlimited", Limits: []algorithms.Limit{algorithms.Unlimited()}},
		}
		i := newInstance(t, nil, policies...)
		i.sendTraffic("", 10)
		assertEqual(t, "error of Update", i.limiter.Update(policies), nil)

		for index, expected := range [][2]int64{{3, 7}, {3, 0}, {1, 2}, {3, 0}} {
			summary := i.fetchStatus().Policies[index]
			assertEqual(t, "counts of "+summary.Name, [2]int64{summary.AllowedLastMinute, summary.RefusedLastMinute}, expected)
			details := i.fetchPolicy(summary.Name)
			assertEqual(t, "requests of the busiest key", details.BusiestKeys[0].Count, 10)
			assertEqual(t, "refused key count", len(details.MostRefusedKeys), min(1, int(expected[1])))
		}

		time.Sleep(time.Minute)
		assertEqual(t, "refusals of the last minute", i.fetchStatus().Policies[0].RefusedLastMinute, 0)
		assertEqual(t, "refusals a minute ago", i.fetchPolicy("strict").Refused[119-12], 7)
		time.Sleep(9 * time.Minute)
		assertEqual(t, "key count after ten minutes", len(i.fetchPolicy("strict").BusiestKeys), 0)
	})
}

func TestStatus_CountsConcurrentAllowCalls(t *testing.T) {
	i := newInstance(t, nil)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 500 {
				_, err := i.limiter.Allow(t.Context(), "p", "user:1")
				assertEqual(t, "error", err, nil)
			}
		})
	}
	i.fetchPolicy("p")
	callers.Wait()
	listed := i.fetchPolicy("p").MostRefusedKeys[0]
	assertEqual(t, "listed key", listed, keyCount{keyName{listed.ID, "user:1"}, 1998, 1})
}

func TestStatus_AttributesRefusalOfIPv6NetworkToClient(t *testing.T) {
	i := newInstance(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(1)})
	i.postKey("block", keyRequest{Policy: "p", Key: "2001:db8::/48", Duration: "2h"})
	limittest.ServeRequest(i.limiter.Handler(limittest.OKHandler), "GET /", "2001:db8:0:1::1")
	keys := i.fetchPolicy("p").MostRefusedKeys
	if len(keys) != 1 || keys[0].Label != "2001:db8:0:1::/64" {
		t.Fatalf("refused keys = %+v, expected only the client's /64", keys)
	}
	assertEqual(t, "state", i.postKey("usage", keyRequest{Policy: "p", ID: keys[0].ID}).State, "blocked")
}

func TestPolicy_ListsItsBlocksInPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInstance(t, nil, ratelimit.Policy{Name: "p", Limits: limittest.PerHour(1)}, ratelimit.Policy{Name: "q", Limits: limittest.PerHour(1)})
		for n := range 60 {
			assertEqual(t, "error", i.limiter.Block(t.Context(), "p", fmt.Sprint("192.0.2.", n), time.Duration(n+1)*time.Minute), nil)
		}
		time.Sleep(time.Minute)
		assertEqual(t, "block count of the other policy", i.fetchPolicy("q").BlockCount, 0)
		assertEqual(t, "length of the first page", len(i.fetchPolicy("p").Blocks), 50)
		last := i.fetchPolicy("p&block_offset=50")
		assertEqual(t, "block count", last.BlockCount, 59)
		assertEqual(t, "last block", last.Blocks[8], activeBlock{keyName{last.Blocks[8].ID, "192.0.2.59"}, 59 * 60})
		assertEqual(t, "length beyond the last page", len(i.fetchPolicy("p&block_offset=500").Blocks), 0)
	})
}

// BenchmarkRecording compares in-memory decisions on 10,000 keys, without and with
// an admin handler. Use -cpu to set the number of goroutines.
func BenchmarkRecording(b *testing.B) {
	const keyCount = 10_000
	addresses := make([]string, keyCount)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("198.18.%d.%d:1234", i/256, i%256)
	}
	for _, entryPoint := range []string{"Handler", "Allow"} {
		for _, hasAdmin := range []bool{false, true} {
			b.Run(entryPoint+"/admin="+strconv.FormatBool(hasAdmin), func(b *testing.B) {
				lim := limittest.NewLimiter(b, ratelimit.Config{Policies: []ratelimit.Policy{{Name: "p", Limits: limittest.PerHour(1e9)}}})
				if hasAdmin {
					NewHandler(lim, authorizeAll)
				}
				handler := lim.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
				b.ReportAllocs()
				b.RunParallel(func(pb *testing.PB) {
					w, r := httptest.NewRecorder(), limittest.NewRequest("GET /", "")
					for i := rand.N(keyCount); pb.Next(); i = (i + 1) % keyCount {
						if entryPoint == "Allow" {
							_, _ = lim.Allow(context.Background(), "p", addresses[i])
							continue
						}
						clear(w.Header())
						r.RemoteAddr = addresses[i]
						handler.ServeHTTP(w, r)
					}
				})
			})
		}
	}
}
