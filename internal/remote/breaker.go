package remote

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
)

const (
	// probeInterval is the period of probes in an outage. One that gets no reply can
	// occupy a connection for seconds.
	probeInterval = 400 * time.Millisecond
	// recoveryDelay separates the two successful probes that end an outage.
	recoveryDelay = 100 * time.Millisecond
	// After a connection error the first probe is repeated, because the next
	// connection of a pool may be stale too.
	maxProbeAttempts = 32
	probeRetryDelay  = time.Millisecond
)

// probeCounter's name has no policy, so it shares no policy's state.
var probeCounter = backends.NewCounter(":probe", algorithms.FixedWindow(1, time.Second))

var errCanceledCall = errors.New("the backend did not reply before an earlier call was canceled")

type circuitState uint8

const (
	// circuitClosed is a healthy shard.
	circuitClosed circuitState = iota
	// circuitProbing follows a failed call. Requests still use the backend.
	circuitProbing
	// circuitOpen is an outage. Requests are decided locally.
	circuitOpen
	// circuitRecovering follows a successful probe. Requests are still decided
	// locally, while every instance writes back its usage.
	circuitRecovering
)

// A breaker has a circuit for each shard that is not healthy.
type breaker struct {
	// circuits is replaced on each change, and nil while every shard is healthy.
	circuits atomic.Pointer[map[string]*circuit]
	mu       sync.Mutex // orders the changes
}

func (b *breaker) hasUnhealthyShard() bool { return b.circuits.Load() != nil }

func (b *breaker) getCircuits() map[string]*circuit {
	if circuits := b.circuits.Load(); circuits != nil {
		return *circuits
	}
	return nil
}

// addCircuit reports false if the shard has a circuit already.
func (b *breaker) addCircuit(added *circuit) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.getCircuits()[added.shard] != nil {
		return false
	}
	circuits := map[string]*circuit{added.shard: added}
	maps.Copy(circuits, b.getCircuits())
	b.circuits.Store(&circuits)
	return true
}

func (b *breaker) removeCircuit(removed *circuit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	circuits := maps.Clone(b.getCircuits())
	delete(circuits, removed.shard)
	if len(circuits) == 0 {
		b.circuits.Store(nil)
		return
	}
	b.circuits.Store(&circuits)
}

// A circuit tracks one shard from a failed call until it is healthy again.
type circuit struct {
	shard         string
	key           backends.Key // the key of the failed call, to probe with
	failedAt      int64
	probeDeadline time.Time // of the first probe

	mu    sync.Mutex   // acquired after that of a cache shard
	state atomic.Int32 // a circuitState, written under mu
	cause error
	// hasDeferredWrites is set once states have left the write queue to wait for the shard.
	hasDeferredWrites bool
}

func (c *Client) findCircuit(key backends.Key) *circuit {
	if !c.breaker.hasUnhealthyShard() {
		return nil
	}
	return c.breaker.getCircuits()[c.lookupShard(key)]
}

func (c *circuit) getState() circuitState { return circuitState(c.state.Load()) }

func (c *circuit) getCause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cause
}

func (s circuitState) isWritable() bool { return s == circuitClosed || s == circuitRecovering }

// IsDown reports whether requests for key must be decided without the backend.
func (c *Client) IsDown(key backends.Key) bool {
	circuit := c.findCircuit(key)
	if circuit == nil {
		return false
	}
	state := circuit.getState()
	return state != circuitClosed && (state != circuitProbing || time.Until(circuit.probeDeadline) <= 0)
}

// findUnwritableCircuit returns the circuit of key, unless its shard accepts writes. A
// reply at receivedAt, after the failed call, shows that as well as the first probe does.
func (c *Client) findUnwritableCircuit(key backends.Key, receivedAt int64) *circuit {
	circuit := c.findCircuit(key)
	if circuit == nil {
		return nil
	}
	if state := circuit.getState(); state.isWritable() || state == circuitProbing && receivedAt > circuit.failedAt {
		return nil
	}
	return circuit
}

// deferIfUnwritable reports whether the write-back of ref has to wait for its shard.
func (c *Client) deferIfUnwritable(ref stateRef) bool {
	circuit := c.findCircuit(ref.key)
	if circuit == nil {
		return false
	}
	circuit.mu.Lock()
	defer circuit.mu.Unlock()
	if circuit.getState().isWritable() {
		return false
	}
	circuit.hasDeferredWrites = true
	return true
}

func (c *Client) setCircuitState(circuit *circuit, state circuitState, cause error) {
	circuit.mu.Lock()
	circuit.state.Store(int32(state))
	circuit.cause = cause
	hasDeferredWrites := circuit.hasDeferredWrites
	circuit.hasDeferredWrites = hasDeferredWrites && !state.isWritable()
	circuit.mu.Unlock()
	if !state.isWritable() {
		return
	}
	refs := c.queue.takeRefs(&c.queue.normal)
	if len(refs) > 0 {
		c.enqueueRefs(highPriority, refs...)
	}
	if hasDeferredWrites {
		c.enqueuePendingStates()
	}
}

// startProbe tests the shard of key after a failed call, unless that is in progress.
func (c *Client) startProbe(key backends.Key, cause error) {
	if c.findCircuit(key) != nil || c.isClosed() {
		return
	}
	added := &circuit{shard: c.lookupShard(key), key: key, failedAt: c.clock.Now(), probeDeadline: c.newDeadline(), cause: cause}
	added.state.Store(int32(circuitProbing))
	isAdded := c.breaker.addCircuit(added)
	if !isAdded {
		return
	}
	isStarted := c.StartWorker(func() { c.runCircuit(added) })
	if !isStarted {
		c.closeCircuit(added)
	}
}

func (c *Client) closeCircuit(circuit *circuit) {
	c.setCircuitState(circuit, circuitClosed, nil)
	c.breaker.removeCircuit(circuit)
}

// runCircuit follows a shard from a failed call until it is healthy, or until Close.
func (c *Client) runCircuit(circuit *circuit) {
	cause := c.runFirstProbe(circuit)
	if c.isClosed() {
		return
	}
	if cause == nil {
		c.closeCircuit(circuit)
		return
	}
	c.setCircuitState(circuit, circuitOpen, cause)
	c.options.OnOutage(circuit.shard, cause)

	for delay := probeInterval / 2; c.sleep(delay); {
		probeStart := time.Now()
		err := c.probeShard(circuit, c.newDeadline())
		switch {
		case err != nil:
			c.setCircuitState(circuit, circuitOpen, cause)
			delay = max(recoveryDelay, probeInterval-time.Since(probeStart))
		case circuit.getState() == circuitOpen:
			c.setCircuitState(circuit, circuitRecovering, cause)
			delay = recoveryDelay
			if c.CountInstances() > 1 {
				delay += probeInterval // for the others to detect the recovery
			}
		default:
			c.closeCircuit(circuit)
			c.options.OnOutage(circuit.shard, nil)
			return
		}
	}
}

func (c *Client) runFirstProbe(circuit *circuit) error {
	deadline := c.newDeadline() // a process that was suspended has missed probeDeadline
	for attempt := 1; ; attempt++ {
		err := c.probeShard(circuit, deadline)
		if err == nil || errors.Is(err, backends.ErrNotRun) || attempt == maxProbeAttempts || time.Until(deadline) <= 2*probeRetryDelay {
			return err
		}
		isOpen := c.sleep(probeRetryDelay)
		if !isOpen {
			return err
		}
	}
}

// probeShard makes a write, because a full or read-only Redis executes anything else.
// It also reads the shard's epoch, so that lost data is restored before any write-back.
func (c *Client) probeShard(circuit *circuit, deadline time.Time) error {
	ops := []backends.Op{{Key: circuit.key, Counter: probeCounter, Action: algorithms.ForceTake, Units: 1}}
	ops = c.appendEpochOp(ops, c.lookupShard(circuit.key))
	sentAt := c.clock.Now()
	err := c.options.Backend.Apply(c.lifetime, deadline, ops)
	if err == nil {
		c.updateSkew(ops[0].Result.Now, c.clock.Now())
		c.checkEpochs(ops[1:], sentAt)
	}
	if errors.Is(err, backends.ErrKeyBusy) { // the server is healthy, and overloaded
		return nil
	}
	return err
}
