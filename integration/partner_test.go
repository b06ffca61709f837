package integration

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func newPartnerClient(t *testing.T, backend backends.Backend) (*http.Client, error) {
	lim, err := ratelimit.New(ratelimit.Config{
		Backend: backend,
		Policies: []ratelimit.Policy{{
			Name:    "partner",
			Manual:  true,
			Limits:  []algorithms.Limit{algorithms.SlidingLog(10, time.Second+200*time.Millisecond)}, // with a margin for network jitter
			MaxWait: 30 * time.Second,
		}},
	})
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: lim.Transport("partner", http.DefaultTransport)}

	t.Cleanup(func() { lim.Close() })
	return client, nil
}

func TestTransport_ThreeInstancesStayWithinPartnerLimit(t *testing.T) {
	server := redistest.Start(t)
	partnerLimiter := limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{
		{Name: "customer", Key: ratelimit.Global, Limits: []algorithms.Limit{algorithms.SlidingLog(10, time.Second)}},
	}})
	partner := httptest.NewServer(partnerLimiter.Handler(limittest.OKHandler))
	defer partner.Close()

	var calls sync.WaitGroup
	for range 3 {
		client, err := newPartnerClient(t, goredis.New(server.Client(t), "shop"))
		requireNoError(t, err)
		for range 15 {
			calls.Go(func() {
				response, err := client.Get(partner.URL)
				if err != nil {
					t.Error(err)
					return
				}
				response.Body.Close()
				if response.StatusCode != http.StatusOK {
					t.Errorf("the partner responded with %d", response.StatusCode)
				}
			})
		}
	}
	calls.Wait()
}
