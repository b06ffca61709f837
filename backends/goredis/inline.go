package goredis

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxInlineWait is how long a caller reads a reply itself. A goroutine then
	// resumes the read, and the caller waits as for any batch.
	maxInlineWait = 10 * time.Millisecond
	// maxInlineBytes is less than any socket's send buffer, so a write cannot block.
	maxInlineBytes = 4096
	maxInlineOps   = 16

	// The connection is opened after minInlineBatches eligible batches within one
	// inlineCheckInterval, and closed after inlineIdleTimeout without any.
	minInlineBatches    = 100
	inlineCheckInterval = time.Second
	inlineIdleTimeout   = 30 * time.Second
)

// An inlineExecutor executes a batch on the goroutine of its last caller, which
// saves the two goroutine wake-ups of a worker. It needs a [directConn], because
// go-redis closes a pooled connection to interrupt a read, and a charge whose
// reply is lost cannot be reconciled.
type inlineExecutor struct {
	executor *executor
	client   *redis.Client

	mu          sync.Mutex
	state       inlineState
	conn        *directConn // the current one, which a caller may be using
	isBusy      bool
	lastUsedAt  time.Time
	windowStart time.Time
	batchCount  int // since windowStart
}

type inlineState uint8

const (
	inlineClosed inlineState = iota
	inlineOpen               // or opening
	inlineUnsupported
)

// newInlineExecutor returns nil if a connection outside the pool would bypass an
// option of the client, or its wrapper.
func newInlineExecutor(q *batcher) *inlineExecutor {
	client, ok := q.backend.client.(*redis.Client)
	if !ok || !supportsDirectConn {
		return nil
	}
	options := client.Options()
	isSentinel := options.Addr == "FailoverClient"
	if isSentinel || options.Limiter != nil || options.StreamingCredentialsProvider != nil || options.OTelRecorder != nil || options.MaxActiveConns > 0 {
		return nil
	}
	return &inlineExecutor{executor: newExecutor(q), client: client}
}

// tryExecuteBatch reports false if b must be dispatched to a worker instead. It
// blocks for at most maxInlineWait.
func (x *inlineExecutor) tryExecuteBatch(ctx context.Context, b *batch) bool {
	now := b.dispatchedAt
	remaining := b.timeout - now.Sub(b.createdAt)
	if deadline, ok := ctx.Deadline(); ok {
		remaining = min(remaining, deadline.Sub(now))
	}
	if remaining < maxInlineWait || len(b.ops) > maxInlineOps || b.batcher.denial.Load() != nil {
		return false
	}
	conn := x.acquireConn(now)
	if conn == nil {
		return false
	}
	call := &scriptCall{batch: b, indexes: b.listIndexes()}
	call.buildCommand(&x.executor.encoder, nil)
	conn.buffer = appendCommand(conn.buffer[:0], call)
	isUsable := conn.isUsable()
	call.isSent = isUsable && len(conn.buffer) <= maxInlineBytes && b.markSent(call.indexes)
	if !call.isSent {
		x.releaseConn(conn, isUsable)
		return false
	}

	if conn.readDeadline.Sub(now) < maxInlineWait/2 { // setting it costs a timer update
		conn.setReadDeadline(now.Add(maxInlineWait))
	}
	call.SetErr(conn.writeCommand())
	if call.Err() == nil {
		conn.readReply(call)
	}
	err := call.decodeResults()
	if err != nil {
		go x.resumeCall(conn, call)
		return true
	}
	x.releaseConn(conn, true)
	b.batcher.dispatchBatch(b.batcher.completeBatch(b, true))
	return true
}

// resumeCall waits for a reply that is slow, and handles a failure as a worker does.
func (x *inlineExecutor) resumeCall(conn *directConn, call *scriptCall) {
	if errors.Is(call.Err(), os.ErrDeadlineExceeded) {
		var deadline time.Time
		if timeout := x.client.Options().ReadTimeout; timeout > 0 {
			deadline = time.Now().Add(timeout)
		}
		conn.setReadDeadline(deadline)
		conn.readReply(call)
		conn.setReadDeadline(time.Now())
	}
	x.releaseConn(conn, call.Err() == nil)
	b := call.batch
	isSuccess := newExecutor(b.batcher).completeCalls(b, []*scriptCall{call}, layoutSingleServer)
	b.batcher.dispatchBatch(b.batcher.completeBatch(b, isSuccess))
}

// acquireConn returns the connection if it is open and idle.
func (x *inlineExecutor) acquireConn(now time.Time) *directConn {
	if x.executor.backend.keyspace.getLayout() != layoutSingleServer {
		return nil
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.lastUsedAt = now
	if x.state == inlineClosed {
		x.countBatch(now)
	}
	if x.conn == nil || x.isBusy {
		return nil
	}
	x.isBusy = true
	return x.conn
}

func (x *inlineExecutor) countBatch(now time.Time) {
	if now.Sub(x.windowStart) > inlineCheckInterval {
		x.windowStart, x.batchCount = now, 0
	}
	x.batchCount++
	if x.batchCount >= minInlineBatches {
		x.state, x.batchCount = inlineOpen, 0
		go x.openConn()
	}
}

func (x *inlineExecutor) releaseConn(conn *directConn, isHealthy bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.isBusy = false
	if !isHealthy && x.conn == conn {
		x.conn = nil
	}
	if x.conn != conn {
		go conn.Close() // with TLS it writes, and so may block
	}
}

func (x *inlineExecutor) openConn() {
	var conn *directConn
	err := errors.ErrUnsupported
	if !hasProcessHooks(x.client) {
		conn, err = x.executor.backend.dialDirectConn(x.client)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if errors.Is(err, errors.ErrUnsupported) {
		x.state = inlineUnsupported
		return
	}
	x.conn = conn
	x.scheduleCheck(time.Now())
}

func (x *inlineExecutor) scheduleCheck(openedAt time.Time) {
	time.AfterFunc(inlineCheckInterval, func() { x.checkConn(openedAt) })
}

// checkConn closes the connection if it is idle or expired, or if the client has
// been closed or has gained a hook. Only then may another be opened, so there is
// at most one dial in each inlineCheckInterval.
func (x *inlineExecutor) checkConn(openedAt time.Time) {
	maxLifetime := x.client.Options().ConnMaxLifetime
	isObsolete := maxLifetime > 0 && time.Since(openedAt) >= maxLifetime || x.client.PoolStats().TotalConns == 0 || hasProcessHooks(x.client)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.conn != nil && !isObsolete && time.Since(x.lastUsedAt) < inlineIdleTimeout {
		x.scheduleCheck(openedAt)
		return
	}
	if x.conn != nil && !x.isBusy {
		go x.conn.Close()
	}
	x.conn, x.state = nil, inlineClosed
}
