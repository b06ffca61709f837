package blocklist

import (
	"encoding/hex"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends"
	"github.com/ratelimit/ratelimit/backends/memory"
	"github.com/ratelimit/ratelimit/internal/clock"
)

// A cluster is the lists of several instances. Their clocks are an hour behind the backend's.
type cluster struct {
	t       *testing.T
	clock   *clock.Manual
	backend *memory.Backend
}

func newCluster(t *testing.T) *cluster {
	manual := clock.NewManual(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	return &cluster{t, manual, memory.New(memory.Clock(manual.Now))}
}

func (c *cluster) requireNoError(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) loadList() *List {
	list := NewShared(Options{Backend: c.backend, Timeout: time.Minute, Clock: func() time.Time { return c.clock.Now().Add(-time.Hour) }})
	c.requireNoError(list.Refresh(c.t.Context()))
	return list
}

func (c *cluster) sendHeartbeat(list *List) {
	ops := list.AppendOps(nil)
	c.requireNoError(c.backend.Apply(c.t.Context(), time.Time{}, ops))
	list.HandleResults(ops)
}

func (c *cluster) evictCounter(counter *backends.Counter) {
	c.requireNoError(c.backend.Apply(c.t.Context(), time.Time{}, []backends.Op{{Key: listKey, Counter: counter, Action: algorithms.Reset}}))
}

// assertBlocks checks that list has the unexpired blocks of expiries, and no others.
func (c *cluster) assertBlocks(list *List, expiries map[ID]int64) {
	c.t.Helper()
	expectedCount := 0
	for id, expected := range expiries {
		isExpected := expected > c.clock.Now().UnixMicro()
		if _, expiresAt, isBlocked := list.FindBlock(id); isBlocked != isExpected || isBlocked && expiresAt != expected {
			c.t.Fatalf("block %v: %t until %d, expected %t until %d", id, isBlocked, expiresAt, isExpected, expected)
		}
		if isExpected {
			expectedCount++
		}
	}
	if count := len(list.GetEntries()); count != expectedCount {
		c.t.Fatalf("%d entries, expected %d", count, expectedCount)
	}
}

func newTestID(number int) ID {
	key := backends.HashKey([]byte(strconv.Itoa(number)))
	return NewID(HashPolicy("p"), &key)
}

func TestID_HasStableFormat(t *testing.T) {
	// SHA-256 starts with 5feceb66ffc86f38 for "0", and with 148de9c5a7a44d19 for "p".
	const policy = 0x148de9c5a7a44d19 & wordMask
	id := newTestID(0)
	if expected := (ID{0x5feceb66ffc86f38 >> 26, (0x5feceb66ffc86f3&(1<<22-1))<<16 ^ policy}); id != expected {
		t.Errorf("ID = %x, expected %x", id, expected)
	}
	partial := id.GetPartialKey(policy)
	if text := hex.EncodeToString(partial[:8]); text != "5feceb66ffc86f30" || NewID(policy, &partial) != id {
		t.Errorf("the partial key starts with %s, expected 5feceb66ffc86f30 and the same ID", text)
	}
}

func TestList_AgreesWithModel(t *testing.T) {
	c := newCluster(t)
	random := rand.New(rand.NewPCG(5, 6))
	lists := []*List{c.loadList(), c.loadList(), c.loadList()}
	expiries := map[ID]int64{}
	for range 600 {
		list, id := lists[random.IntN(len(lists))], newTestID(random.IntN(200))
		c.clock.Advance(time.Duration(random.IntN(3)) * time.Second)
		switch random.IntN(8) {
		case 0:
			c.requireNoError(list.Lift(t.Context(), id))
			expiries[id] = 0
		case 1:
			c.sendHeartbeat(list)
		default:
			duration := time.Duration(1+random.IntN(400)) * time.Second
			c.requireNoError(list.Block(t.Context(), id, duration, ""))
			expiries[id] = c.clock.Now().Add(duration).UnixMicro()
		}
		c.assertBlocks(list, expiries)
	}
	c.assertBlocks(c.loadList(), expiries)

	c.clock.Advance(time.Hour)
	for range auditInterval {
		c.sendHeartbeat(lists[0])
	}
	if lists[0].flags.Load()&hasEntries != 0 {
		t.Error("the list has entries after every block has expired")
	}
}

func TestList_RestoresEvictedCounters(t *testing.T) {
	page := &getPageCounters()[0]
	for name, counters := range map[string][]*backends.Counter{
		"root": {rootCounter}, "page version": {page.version}, "one word": {page.getWords()[0][1]}, "slot": page.getWords()[0][:],
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t)
			list := c.loadList()
			c.requireNoError(list.Block(t.Context(), newTestID(0), time.Hour, "label"))
			for _, counter := range counters {
				c.evictCounter(counter)
			}
			expiries := map[ID]int64{newTestID(0): c.clock.Now().Add(time.Hour).UnixMicro()}
			for range auditInterval {
				c.sendHeartbeat(list)
				c.assertBlocks(list, expiries)
			}
			c.assertBlocks(c.loadList(), expiries)
			if label := list.FindLabel(newTestID(0)); label != "label" {
				t.Errorf("label = %q, expected it to be kept", label)
			}
		})
	}
}

func TestStaleTimer_DoesNotRetainList(t *testing.T) {
	c := newCluster(t)
	list := c.loadList()
	c.sendHeartbeat(list)
	listPointer, pollerPointer := weak.Make(list), weak.Make(list.poller)
	runtime.GC()
	if listPointer.Value() != nil || pollerPointer.Value() != nil {
		t.Error("the list or its poller is reachable after its last use, expected both to be collected")
	}
}
