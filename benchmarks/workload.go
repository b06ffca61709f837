package main

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"time"
)

// A workload is the traffic and the quota that the implementations of a row receive.
type workload struct {
	backend       backendKind
	request       requestKind
	keyCount      int
	instanceCount int
	callerCount   int // per instance
	variant       variant
	quota         quota
}

// A backendKind is where the counters are stored.
type backendKind string

const (
	memoryBackend    backendKind = "memory"
	fileBackend      backendKind = "file"
	singleRedis      backendKind = "redis"
	clusterRedis     backendKind = "cluster"
	delayedRedis     backendKind = "redis+1ms"
	unavailableRedis backendKind = "redis-down"
)

// A requestKind is how a key reaches the limiter: as an argument, or in an HTTP request.
type requestKind string

const (
	directCall       requestKind = "allow"
	ipv4Request      requestKind = "ipv4"
	ipv6Request      requestKind = "ipv6"
	forwardedRequest requestKind = "forwarded"
	ipAndPathRequest requestKind = "ip+path"
)

// A variant modifies the default workload, a closed loop over existing keys in
// which every request is admitted.
type variant string

const (
	threeLimits   variant = "three-limits"
	newKeys       variant = "new-keys"    // every timed request has an unused key
	exhausted     variant = "exhausted"   // every request is refused
	steadyState   variant = "steady"      // admissions expire at the rate at which they are added
	openLoop      variant = "open-loop"   // requests arrive at openLoopRate; measures p99 latency
	refusedCalls  variant = "calls"       // as exhausted; measures Redis commands per second
	heapSize      variant = "heap"        // measures heap bytes per key
	redisDataSize variant = "redis-bytes" // measures Redis bytes per key
)

// A costUnit is the unit of the value that a row compares. Lower is better.
type costUnit string

const (
	nanosPerDecision costUnit = "ns"
	nanosAtP99       costUnit = "ns p99"
	bytesPerKey      costUnit = "B"
	callsPerSecond   costUnit = "calls/s"
)

// A quota is a number of requests per window.
type quota struct {
	limit  int
	window time.Duration
}

const (
	day             = 24 * time.Hour
	defaultKeyCount = 10_000
	maxLogLength    = 1_000_000 // the highest limit of a SlidingLog
)

// The long windows prevent a bucket from refilling between two requests of a
// key, so that every algorithm has unexpired state to update.
var (
	highQuota       = quota{100_000, 7 * day}
	maxQuota        = quota{1_000_000_000, 30 * day}
	oneRequestQuota = quota{1, 30 * day}
	typicalQuota    = quota{100, time.Hour}
)

// newWorkload returns a workload of one instance, with a quota that it cannot exhaust.
func newWorkload(backend backendKind, request requestKind, keyCount, callerCount int) workload {
	w := workload{backend: backend, request: request, keyCount: keyCount, instanceCount: 1, callerCount: callerCount, quota: highQuota}
	if keyCount < defaultKeyCount {
		w.quota = maxQuota
	}
	return w
}

func (w workload) withVariant(v variant) workload {
	w.variant = v
	switch {
	case w.expectsRefusals():
		w.quota = oneRequestQuota
	case w.getCostUnit() == bytesPerKey:
		w.quota = typicalQuota
	}
	return w
}

func (w workload) withInstances(instanceCount int) workload {
	w.instanceCount = instanceCount
	return w
}

// withSteadyState returns w with a window short enough to roll over during a round.
func (w workload) withSteadyState(window time.Duration) workload {
	w.variant, w.quota = steadyState, quota{maxLogLength, window}
	return w
}

func (w workload) expectsRefusals() bool { return w.variant == exhausted || w.variant == refusedCalls }
func (w workload) usesRedis() bool       { return w.backend != memoryBackend && w.backend != fileBackend }

// isTimed is false for a workload that counts bytes or calls, which takes one round.
func (w workload) isTimed() bool {
	return w.getCostUnit() == nanosPerDecision || w.getCostUnit() == nanosAtP99
}

// staysOpen reports whether one limiter serves all rounds, because populating its
// keys takes longer than a round. Otherwise each round has a new limiter and heap.
func (w workload) staysOpen() bool {
	return w.isTimed() && (w.backend != memoryBackend || w.keyCount > defaultKeyCount)
}

func (w workload) getCostUnit() costUnit {
	switch w.variant {
	case heapSize, redisDataSize:
		return bytesPerKey
	case refusedCalls:
		return callsPerSecond
	case openLoop:
		return nanosAtP99
	}
	return nanosPerDecision
}

func (w workload) listQuotas() []quota {
	q := w.quota
	if w.variant == threeLimits {
		return []quota{q, {2 * q.limit, 2 * q.window}, {3 * q.limit, 3 * q.window}}
	}
	return []quota{q}
}

func (w workload) String() string {
	name := fmt.Sprintf("%s/%s/keys=%s", w.backend, w.request, formatCount(w.keyCount))
	if w.variant == openLoop {
		return fmt.Sprintf("%s/rate=%s/%s", name, formatCount(openLoopRate), w.variant)
	}
	if w.instanceCount > 1 {
		name += fmt.Sprintf("/instances=%d", w.instanceCount)
	}
	name += fmt.Sprintf("/callers=%d", w.callerCount)
	if w.variant != "" {
		name += "/" + string(w.variant)
	}
	return name
}

func formatCount(count int) string {
	switch {
	case count%1_000_000 == 0:
		return strconv.Itoa(count/1_000_000) + "M"
	case count%1_000 == 0:
		return strconv.Itoa(count/1_000) + "k"
	}
	return strconv.Itoa(count)
}

// formatKey returns a new copy of a client's address. Each IPv6 client has its own /64.
func (kind requestKind) formatKey(clientIndex int) string {
	high, middle, low := byte(clientIndex>>16), byte(clientIndex>>8), byte(clientIndex)
	addr := netip.AddrFrom4([4]byte{100, 64 + high, middle, low})
	switch kind {
	case directCall, forwardedRequest:
		return addr.String()
	case ipv6Request:
		// Clients are in different /48 networks, so no aggregate limit is exhausted.
		addr = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, middle, low, 0x10, high, 0x5a, 0x1c, 0x42, 0xff, 0xfe, 0x9b, 0x37, 0xd4})
	}
	return netip.AddrPortFrom(addr, 49152).String()
}

// A keyRange is a range of consecutive client indexes.
type keyRange struct {
	request           requestKind
	firstIndex, count int
}

// getNewKeysPerRound bounds the requests in one round of a newKeys workload.
func (w workload) getNewKeysPerRound() int {
	if w.usesRedis() {
		return 40_000
	}
	return 300_000
}

// getTimedKeyRange returns the clients of the timed requests.
func (w workload) getTimedKeyRange(roundCount int) keyRange {
	switch {
	case w.variant != newKeys:
		return keyRange{w.request, 0, w.keyCount}
	case w.staysOpen():
		return keyRange{w.request, w.keyCount, roundCount * w.getNewKeysPerRound()}
	}
	return keyRange{w.request, w.keyCount, w.getNewKeysPerRound()}
}

// shuffleKeys returns the keys in a seeded order that differs from the insertion order.
func (r keyRange) shuffleKeys() []string {
	keys := make([]string, r.count)
	for i, offset := range rand.New(rand.NewPCG(1, 2)).Perm(r.count) {
		keys[i] = r.request.formatKey(r.firstIndex + offset)
	}
	return keys
}
