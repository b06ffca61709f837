package ratelimit_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

const (
	simulatedLimit    = 200
	simulatedWindow   = 10 * time.Second
	simulatedDuration = 8 * simulatedWindow
)

// auditLimit refuses nothing, and keeps every charge until the end of a simulation.
var auditLimit = algorithms.FixedWindow(1_000_000, 24*time.Hour)

type simulatedClient struct {
	key         string
	isSticky    bool
	loadPercent int                // of the limit
	instance    *ratelimit.Limiter // of a sticky client

	// The simulation's mutex guards these.
	requestCount   int
	admissionTimes []time.Time
	// slowRefusalCount is the number of refused requests whose call may have executed.
	slowRefusalCount int
}

type simulation struct {
	*outageFixture
	random *rand.Rand
	limit  algorithms.Limit
	// losesMessages enables the faults after which an op's outcome stays unknown.
	losesMessages bool

	mu               sync.Mutex
	instances        []*ratelimit.Limiter
	maxInstanceCount int
}

func (s *simulation) addInstance() {
	lim := limittest.NewLimiter(s.T, ratelimit.Config{
		Backend: s.backend, Timeout: outageTimeout, Logger: discardLogger, Policies: []ratelimit.Policy{newAPIPolicy(s.limit, auditLimit)},
	})
	_, err := lim.AllowN(s.Context(), "api", "unused", 0)
	requireNoError(s.T, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances = append(s.instances, lim)
	s.maxInstanceCount = max(s.maxInstanceCount, len(s.instances))
}

func (s *simulation) removeInstance() {
	s.mu.Lock()
	index := s.random.IntN(len(s.instances))
	removed := s.instances[index]
	s.instances = slices.Delete(s.instances, index, index+1)
	s.mu.Unlock()
	time.Sleep(outageTimeout) // for its requests to finish
	removed.Close()
}

func (s *simulation) selectInstance(client *simulatedClient) *ratelimit.Limiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	client.requestCount++
	if !client.isSticky || !slices.Contains(s.instances, client.instance) {
		client.instance = s.instances[client.requestCount%len(s.instances)]
	}
	return client.instance
}

// runClient sends requests at a constant rate, whatever their latency.
func (s *simulation) runClient(client *simulatedClient, endTime time.Time) {
	var requests sync.WaitGroup
	for time.Until(endTime) > 0 {
		instance := s.selectInstance(client)
		requests.Go(func() {
			start := time.Now()
			decision, err := instance.Allow(s.Context(), "api", client.key)
			if err != nil || time.Since(start) > outageTimeout {
				s.Errorf("Allow took %v, with error %v", time.Since(start), err)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if decision.Allowed {
				client.admissionTimes = append(client.admissionTimes, time.Now())
			} else if time.Since(start) > 0 {
				client.slowRefusalCount++
			}
		})
		time.Sleep(simulatedWindow * 100 / time.Duration(simulatedLimit*client.loadPercent))
	}
	requests.Wait()
}

func (s *simulation) drawDuration(low, high time.Duration) time.Duration {
	return low + time.Duration(s.random.Int64N(int64(high-low)))
}

func (s *simulation) injectFault(fault limittest.Fault, duration time.Duration) {
	s.backend.SetFault(fault)
	time.Sleep(duration)
	s.backend.SetFault(limittest.NoFault)
}

func (s *simulation) runRandomEvent() {
	shortDuration, longDuration := s.drawDuration(20*time.Millisecond, 400*time.Millisecond), s.drawDuration(time.Second, 2*simulatedWindow)
	switch event := s.random.IntN(8); {
	case event == 0 && s.maxInstanceCount < 50:
		s.addInstance()
		time.Sleep(discoveryTime)
	case event == 1 && len(s.instances) > 1:
		s.removeInstance()
		time.Sleep(discoveryTime)
	case event == 2:
		s.injectFault(limittest.FaultRejected, longDuration)
	case event == 3:
		s.injectFault(limittest.FaultPaused, longDuration)
	case event == 4 && s.losesMessages:
		s.injectFault(limittest.FaultLostReply, shortDuration)
	case event == 5 && s.losesMessages:
		s.injectFault(limittest.FaultUnreachable, longDuration)
	default:
		s.injectFault(limittest.FaultPaused, shortDuration)
	}
}

// findPeakCount returns the most times that are within one window.
func findPeakCount(times []time.Time, window time.Duration) (peakCount int) {
	start := 0
	for end, t := range times {
		for t.Sub(times[start]) >= window {
			start++
		}
		peakCount = max(peakCount, end-start+1)
	}
	return peakCount
}

func (s *simulation) assertClient(client *simulatedClient) {
	admittedCount := len(client.admissionTimes)
	charged := int(s.readStored(auditLimit, client.key).Used)
	if s.losesMessages {
		s.assertBetween(client.key+": units charged", charged, admittedCount/2, admittedCount+client.slowRefusalCount)
	} else {
		s.assertBetween(client.key+": units charged", charged, admittedCount, admittedCount)
	}

	if client.loadPercent < 100 {
		s.assertBetween(client.key+": requests refused", client.requestCount-admittedCount, 0, (client.requestCount-1)/100)
		return
	}
	// A fixed window and a token bucket admit twice the limit around a reset, even when healthy.
	healthyPeak := simulatedLimit
	if !s.limit.IsSliding() {
		healthyPeak *= 2
	}
	s.assertBetween(client.key+": peak of one window", findPeakCount(client.admissionTimes, simulatedWindow), simulatedLimit*9/10, healthyPeak+simulatedLimit+s.maxInstanceCount)
	healthyTotal := simulatedLimit * int(simulatedDuration/simulatedWindow)
	s.assertBetween(client.key+": requests admitted", admittedCount, healthyTotal*85/100, healthyTotal*13/10)
}

func runSimulation(f *outageFixture, seed uint64, limit algorithms.Limit, routing string) {
	s := &simulation{outageFixture: f, random: rand.New(rand.NewPCG(seed, 12)), limit: limit, losesMessages: seed%5 < 2}
	for range []int{1, 2, 3, 4, 10, 25, 50}[seed%7] {
		s.addInstance()
	}
	f.Logf("%d instances", len(s.instances))
	synctest.Sleep(discoveryTime)

	var clients []*simulatedClient
	for _, loadPercent := range []int{80, 200} {
		if routing != "even" {
			clients = append(clients, &simulatedClient{key: fmt.Sprintf("sticky at %d%%", loadPercent), isSticky: true, loadPercent: loadPercent})
		}
		if routing != "sticky" {
			clients = append(clients, &simulatedClient{key: fmt.Sprintf("spread at %d%%", loadPercent), loadPercent: loadPercent})
		}
	}
	endTime := time.Now().Add(simulatedDuration)
	var running sync.WaitGroup
	for _, client := range clients {
		running.Go(func() { s.runClient(client, endTime) })
	}
	time.Sleep(simulatedWindow)
	for time.Until(endTime) > 0 {
		s.runRandomEvent()
		time.Sleep(s.drawDuration(time.Second, 5*time.Second))
	}
	running.Wait()
	f.recoverBackend()
	for _, client := range clients {
		s.assertClient(client)
	}
}

var simulationRounds = flag.Int("simulation-rounds", 1, "seeds for each algorithm and routing in the outage simulation")

func TestFallback_SimulatedFaultsAndScaling(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds; make test-full runs it")
	}
	t.Parallel()
	seed := uint64(0)
	for range *simulationRounds {
		for _, newLimit := range []limitFactory{algorithms.FixedWindow, algorithms.SlidingLog, algorithms.SlidingWindow, algorithms.TokenBucket} {
			for _, routing := range []string{"sticky", "even", "mixed"} {
				seed++
				limit := newLimit(simulatedLimit, simulatedWindow)
				t.Run(fmt.Sprintf("seed=%d,%s,%s", seed, limit.ID(), routing), func(t *testing.T) {
					runOutageTest(t, func(f *outageFixture) { runSimulation(f, seed, limit, routing) })
				})
			}
		}
	}
}
