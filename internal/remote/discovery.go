package remote

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

const (
	// membershipWindow bounds the time for which a killed instance is counted.
	membershipWindow = 20 * time.Second
	// maxGroups bounds the ops of a heartbeat. Further policies get the largest count.
	maxGroups = 16
	// settledHeartbeats is the number of consecutive heartbeats after which this
	// instance and all others have counted each other.
	settledHeartbeats = 3
)

// membershipLimit is only a counter: members join with ForceTake.
var membershipLimit = algorithms.FixedWindow(1_000_000, membershipWindow).FromFirstRequest()

// A group is the instances that have one policy, and so share its counters. Counting
// for each policy keeps the counts right while a deployment adds or removes others.
//
// Each member charges one unit in every window of two counters. Their windows end
// alternately, so one of them is always complete.
type group struct {
	policyName  string
	fingerprint backends.Key
	memberships [2]membership // used only by the heartbeat, and then by Close
}

type membership struct {
	counter *backends.Counter
	// leave is the refund of this instance's unit. Its ChargeResetAt is when that expires.
	leave algorithms.Request
}

// instanceCounts is immutable.
type instanceCounts struct {
	byPolicy  map[string]int
	largest   int
	isSettled bool
}

type discovery struct {
	counts atomic.Pointer[instanceCounts] // nil before the first heartbeat

	mu     sync.Mutex
	groups []*group
	// streak is the number of heartbeats since the groups or the backend's data
	// changed, or since two heartbeats failed.
	streak, failureCount int
	lossCount            int // of the shard that holds the groups
}

// SetPolicies selects the groups of this instance, given the limits of each policy
// by name. A policy's fingerprint is its name and the ID of one limit, so it survives
// a change of the quota.
func (c *Client) SetPolicies(policies map[string][]algorithms.Limit) {
	groups := make([]*group, 0, len(policies))
	for name, limits := range policies {
		id := ""
		if len(limits) > 0 {
			id = limits[0].ID()
		}
		groups = append(groups, &group{policyName: name, fingerprint: backends.HashKey([]byte(name + ":" + id))})
	}
	slices.SortFunc(groups, func(a, b *group) int { return bytes.Compare(a.fingerprint[:], b.fingerprint[:]) })
	groups = slices.Clone(groups[:min(len(groups), maxGroups)])

	d := &c.discovery
	d.mu.Lock()
	hasNewGroup := false
	for i, added := range groups {
		if index := slices.IndexFunc(d.groups, func(g *group) bool { return g.fingerprint == added.fingerprint }); index >= 0 {
			groups[i] = d.groups[index]
			continue
		}
		hasNewGroup = true
		for parity, suffix := range [...]string{"/0", "/1"} {
			added.memberships[parity].counter = backends.NewCounter(":instances/"+hex.EncodeToString(added.fingerprint[:8])+suffix, membershipLimit)
		}
	}
	d.groups = groups
	d.mu.Unlock()
	if hasNewGroup {
		d.unsettle()
	}
}

func (d *discovery) getGroups() []*group {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.groups
}

func (d *discovery) unsettle() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.streak = 0
	if counts := d.counts.Load(); counts != nil {
		d.counts.Store(&instanceCounts{byPolicy: counts.byPolicy, largest: counts.largest})
	}
}

// CountInstances returns the largest number of instances that share a policy.
func (c *Client) CountInstances() int { return c.countPolicyInstances("") }

func (c *Client) countPolicyInstances(policyName string) int {
	count, _ := c.getSettledInstanceCount(policyName)
	return count
}

// getSettledInstanceCount also reports whether the other instances have the same count.
func (c *Client) getSettledInstanceCount(policyName string) (count int, isSettled bool) {
	if c.options.Instances > 0 {
		return c.options.Instances, true
	}
	counts := c.discovery.counts.Load()
	if counts == nil {
		return 1, false
	}
	return counts.getCount(policyName), counts.isSettled
}

func (c *instanceCounts) getCount(policyName string) int {
	if count, ok := c.byPolicy[policyName]; ok {
		return count
	}
	return c.largest
}

// newMembershipChecks returns two ops for each group, in order.
func newMembershipChecks(groups []*group) (ops []backends.Op) {
	for _, g := range groups {
		for _, m := range g.memberships {
			ops = append(ops, backends.Op{Key: epochKeys[0], Counter: m.counter, Action: algorithms.Check})
		}
	}
	return ops
}

// updateGroups renews the memberships and updates the counts, given the executed
// result of newMembershipChecks, or nil. Without one the counts are frozen.
func (c *Client) updateGroups(groups []*group, checks []backends.Op) {
	d := &c.discovery
	if len(checks) == 0 {
		d.failureCount++
		if d.failureCount >= 2 {
			d.unsettle()
		}
		return
	}
	d.failureCount = 0
	if lossCount := c.epochs.getKeyLossCount(epochKeys[0]); lossCount != d.lossCount {
		d.lossCount = lossCount
		for _, g := range groups {
			g.memberships[0].leave = algorithms.Request{}
			g.memberships[1].leave = algorithms.Request{}
		}
	}
	hadLapsed := c.renewMemberships(groups, checks)
	if hadLapsed {
		d.unsettle()
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.streak++
	previous := d.counts.Load()
	counts := &instanceCounts{byPolicy: map[string]int{}, largest: 1, isSettled: d.streak >= settledHeartbeats}
	for i, g := range groups {
		count := int(max(1, checks[2*i].Result.Used, checks[2*i+1].Result.Used))
		if previous != nil && !counts.isSettled { // the others may not have rejoined yet
			count = max(count, previous.getCount(g.policyName))
		}
		counts.byPolicy[g.policyName] = count
		counts.largest = max(counts.largest, count)
	}
	if previous == nil || previous.isSettled != counts.isSettled || !maps.Equal(previous.byPolicy, counts.byPolicy) {
		d.counts.Store(counts)
	}
}

// renewMemberships joins each window that has begun, and updates the result of its
// check. It reports whether this instance was in neither counter of some group.
func (c *Client) renewMemberships(groups []*group, checks []backends.Op) (hadLapsed bool) {
	now := checks[0].Result.Now
	window := membershipWindow.Microseconds()
	var joins []backends.Op
	var indexes []int // of the joins' checks
	for i := range checks {
		memberships := &groups[i/2].memberships
		if memberships[i%2].leave.ChargeResetAt > now {
			continue
		}
		hadLapsed = hadLapsed || memberships[1-i%2].leave.ChargeResetAt <= now
		offset := int64(i%2) * window / 2
		windowEnd := now - (now+offset)%window + window
		joins = append(joins, backends.Op{Key: checks[i].Key, Counter: checks[i].Counter, Request: newBackdatedCharge(1, windowEnd)})
		indexes = append(indexes, i)
	}
	if len(joins) == 0 || c.isClosed() {
		return hadLapsed
	}

	failures := c.callBackend(context.Background(), c.newDeadline(), joins)
	for j, i := range indexes {
		join := &joins[j]
		leave := &groups[i/2].memberships[i%2].leave
		switch {
		case failures == nil || failures[j] == nil:
			*leave = join.NewRefund(1).Request
			checks[i].Result = join.Result
		case !errors.Is(failures[j], backends.ErrNotRun): // joining again might count this instance twice
			*leave = algorithms.Request{Action: algorithms.Refund, ChargeResetAt: join.ChargeResetAt}
		}
	}
	return hadLapsed
}

// leaveGroups removes this instance from the counts of the others.
func (c *Client) leaveGroups(deadline time.Time) {
	var refunds []backends.Op
	for _, g := range c.discovery.getGroups() {
		for _, m := range g.memberships {
			if m.leave.Units > 0 {
				refunds = append(refunds, backends.Op{Key: epochKeys[0], Counter: m.counter, Request: m.leave})
			}
		}
	}
	if len(refunds) > 0 && time.Until(deadline) > 0 {
		_ = c.options.Backend.Apply(context.Background(), deadline, refunds) // otherwise the units expire
	}
}
