package algorithms

import (
	_ "embed"
	"time"
)

// SlidingLog admits a request if its cost and the units admitted in the last
// window total at most n. It is exact, and stores an entry for each admission,
// so it suits small limits such as login attempts. n is at most 1,000,000.
func SlidingLog(n int, window time.Duration) Limit { return newLimit(slidingLog{}, n, window) }

//go:embed slidinglog.lua
var slidingLogLua string

var slidingLogMetadata = metadata{name: "sliding-log", idPrefix: "sl", maxCount: 1_000_000, luaSource: slidingLogLua}

type slidingLog struct{ sliding }

func (slidingLog) getMetadata() *metadata { return &slidingLogMetadata }
