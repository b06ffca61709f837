// Package heaptest measures memory in tests. Unlike limittest it imports no other
// package of this module, so the tests of any of them can use it.
package heaptest

import "runtime"

// MeasureLiveHeap returns the heap's size in bytes after a garbage collection.
// A test that calls it must not call t.Parallel.
func MeasureLiveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
