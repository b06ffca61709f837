package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

// A permit is a unit in a sliding window of permitTTL, so the permits of a
// crashed instance expire. One timer renews those of running requests.
const (
	permitTTL = 24 * time.Second
	// renewalTick is the period of the timer, and ticksPerRenewal the age at which it renews a permit.
	renewalTick     = 2 * time.Second
	ticksPerRenewal = 4
	// maxRenewalWorkers bounds the goroutines that renew or release permits.
	maxRenewalWorkers = 64
	maxIdleSets       = 256
)

// A permit is the op that last charged it, and the check of that op.
type permit struct {
	check PolicyCheck
	op    backends.Op
}

// A permitSet holds the permits of one request.
type permitSet struct {
	mu      sync.Mutex // guards the next two fields, and is held during a renewal
	permits []permit
	isAlive func() bool // nil for a request that always commits

	// The registry's mutex guards these.
	index     int // in permitRegistry.sets, or -1
	renewTick int64
}

// A permitRegistry holds the permit sets of all requests in flight.
type permitRegistry struct {
	engine *Engine

	mu        sync.Mutex
	sets      []*permitSet
	idleSets  []*permitSet // for reuse; a late renewal of one is harmless
	tickCount int64
	timer     *time.Timer // nil unless a tick is pending or running
}

// trackPermits renews the permits of admitted until they are released.
func (r *permitRegistry) trackPermits(admitted *Evaluation) {
	set := r.registerSet()
	admitted.permits = set
	set.mu.Lock()
	defer set.mu.Unlock()
	set.recordPermits(admitted)
}

func (r *permitRegistry) registerSet() (set *permitSet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if lastIndex := len(r.idleSets) - 1; lastIndex >= 0 {
		set = r.idleSets[lastIndex]
		r.idleSets = r.idleSets[:lastIndex]
	} else {
		set = new(permitSet)
	}
	set.index = len(r.sets)
	set.renewTick = r.tickCount + ticksPerRenewal
	r.sets = append(r.sets, set)
	if r.timer == nil {
		r.timer = time.AfterFunc(renewalTick, r.handleTick)
	}
	return set
}

// ReleasePermitsUnless releases the permits of eval, instead of renewing them,
// once isAlive reports false.
func (eval *Evaluation) ReleasePermitsUnless(isAlive func() bool) {
	eval.permits.mu.Lock()
	defer eval.permits.mu.Unlock()
	eval.permits.isAlive = isAlive
}

// HoldsPermits reports whether eval was admitted with concurrency permits.
func (eval *Evaluation) HoldsPermits() bool { return eval.permits != nil }

func (s *permitSet) recordPermits(executed *Evaluation) {
	for i := range executed.Checks {
		check := &executed.Checks[i]
		if op := executed.findPermitOp(check); op != nil && executed.WasCharged(check) {
			s.permits = append(s.permits, permit{*check, *op})
		}
	}
}

func (s *permitSet) appendRefunds(commit *Commit) {
	for i := range s.permits {
		permit := &s.permits[i]
		commit.appendRefund(commit.beginFollowUp(&permit.check), &permit.check, &permit.op, 1)
	}
	s.permits = s.permits[:0]
}

// releasePermits appends the refunds of the permits of admitted to commit, unless
// they have been released already.
func (r *permitRegistry) releasePermits(admitted *Evaluation, commit *Commit) {
	set := admitted.permits
	if set == nil {
		return
	}
	admitted.permits = nil
	set.mu.Lock()
	set.appendRefunds(commit)
	set.isAlive = nil
	set.mu.Unlock()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.unregisterSet(set)
	if len(r.idleSets) < maxIdleSets {
		r.idleSets = append(r.idleSets, set)
	}
}

// unregisterSet requires r.mu.
func (r *permitRegistry) unregisterSet(set *permitSet) {
	if set.index < 0 {
		return
	}
	lastIndex := len(r.sets) - 1
	last := r.sets[lastIndex]
	last.index = set.index
	r.sets[set.index] = last
	r.sets[lastIndex] = nil
	r.sets = r.sets[:lastIndex]
	set.index = -1
}

func (r *permitRegistry) handleTick() {
	r.mu.Lock()
	r.tickCount++
	var due []*permitSet
	for _, set := range r.sets {
		if set.renewTick <= r.tickCount {
			set.renewTick = r.tickCount + ticksPerRenewal
			due = append(due, set)
		}
	}
	r.mu.Unlock()

	processConcurrently(due, r.renewPermits)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = nil
	if len(r.sets) > 0 {
		r.timer = time.AfterFunc(renewalTick, r.handleTick)
	}
}

// renewPermits charges the new permits before it refunds the previous ones, so
// that no other request is admitted in between.
func (r *permitRegistry) renewPermits(set *permitSet) {
	set.mu.Lock()
	defer set.mu.Unlock()
	renewal := r.engine.acquireCommit(context.Background())
	defer renewal.releaseToPool()
	if set.isAlive == nil || set.isAlive() {
		for i := range set.permits {
			permit := &set.permits[i]
			renewal.appendOp(renewal.beginFollowUp(&permit.check), permit.op.Counter, algorithms.ForceTake, 1)
		}
		_ = r.engine.execute(&renewal.Evaluation) // a correction never fails
	} else {
		r.mu.Lock()
		r.unregisterSet(set)
		r.mu.Unlock()
	}

	refunds := r.engine.acquireCommit(context.Background())
	set.appendRefunds(refunds)
	refunds.submit(&renewal.Evaluation)
	set.recordPermits(&renewal.Evaluation)
}

// releaseAll releases the permits of every request in flight.
func (r *permitRegistry) releaseAll() {
	r.mu.Lock()
	sets := slices.Clone(r.sets)
	for _, set := range sets {
		r.unregisterSet(set)
	}
	r.mu.Unlock()
	processConcurrently(sets, func(set *permitSet) {
		commit := r.engine.acquireCommit(context.Background())
		set.mu.Lock()
		set.appendRefunds(commit)
		set.mu.Unlock()
		commit.submit(new(Evaluation))
	})
}

func processConcurrently(sets []*permitSet, process func(*permitSet)) {
	var workers sync.WaitGroup
	for chunk := range slices.Chunk(sets, len(sets)/maxRenewalWorkers+1) {
		workers.Go(func() {
			for _, set := range chunk {
				process(set)
			}
		})
	}
	workers.Wait()
}
