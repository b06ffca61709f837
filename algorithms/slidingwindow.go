package algorithms

import (
	_ "embed"
	"time"
)

const (
	defaultSlices = 20
	maxSlices     = 1000
)

// SlidingWindow never admits more than n units in any interval of one window,
// and never refuses a caller who stays within n per window plus one slice. It
// divides the window into 20 slices and stores a count for each, so its size does
// not depend on n. It is the recommended default.
func SlidingWindow(n int, window time.Duration) Limit {
	return newLimit(slidingWindow{}, n, window).Slices(defaultSlices)
}

// Slices divides a [SlidingWindow] into k slices, from 1 to 1,000. More slices
// release units sooner, and use more memory.
func (l Limit) Slices(k int) Limit {
	l.slices = int64(k)
	l.options |= withSlices
	if l.algorithm == (slidingWindow{}) && k == defaultSlices {
		l.options &^= withSlices // equivalent limits compare equal
	}
	return l
}

//go:embed slidingwindow.lua
var slidingWindowLua string

var slidingWindowMetadata = metadata{
	name: "sliding-window", idPrefix: "sw", maxCount: maxUnits, supportedOptions: withSlices, luaSource: slidingWindowLua,
}

type slidingWindow struct{ sliding }

func (slidingWindow) getMetadata() *metadata { return &slidingWindowMetadata }
