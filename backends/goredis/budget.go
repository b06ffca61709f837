package goredis

import (
	"cmp"
	"runtime"
	"time"
)

const (
	maxActiveBatches   = 8
	maxInFlightBatches = 18

	defaultReadTimeout = 5 * time.Second // of go-redis
)

// A connBudget limits the connections that a batcher holds on its server.
type connBudget struct {
	// maxActive counts the batches that are in flight and not expired.
	maxActive int
	// maxInFlight also counts expired batches, each of which holds a connection
	// until its reply arrives or the client's read timeout passes.
	maxInFlight int
	// While the server is unresponsive, the connections beyond maxActive are used
	// one in each reserveInterval. They then last until the first is released, so
	// recovery is detected even if every earlier reply was lost.
	reserveInterval time.Duration
}

// newConnBudget takes the client's options, which are 0 if unset or unknown. It
// leaves half of the pool to the application, which may share the client.
func newConnBudget(poolSize, maxActiveConns int, readTimeout time.Duration) connBudget {
	poolSize = cmp.Or(poolSize, 5*runtime.GOMAXPROCS(0)) // the smallest default of go-redis
	if maxActiveConns > 0 {
		poolSize = min(poolSize, maxActiveConns)
	}
	if readTimeout <= 0 {
		readTimeout = defaultReadTimeout
	}
	maxInFlight := max(1, min(poolSize/2, maxInFlightBatches))
	maxActive := min(maxInFlight-maxInFlight/3, maxActiveBatches)
	return connBudget{maxActive, maxInFlight, readTimeout / time.Duration(maxInFlight-maxActive+1)}
}
