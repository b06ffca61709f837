package engine

import "strings"

const arenaChunkBytes = 512

// A TextArena creates short strings in shared allocations. A string that it has
// returned is never overwritten. The zero value is ready for use.
type TextArena struct{ chunk strings.Builder }

// CopyString returns text as a string.
func (a *TextArena) CopyString(text []byte) string {
	if len(text) > arenaChunkBytes/4 {
		return string(text)
	}
	if a.chunk.Cap()-a.chunk.Len() < len(text) {
		a.chunk.Reset()
		a.chunk.Grow(arenaChunkBytes)
	}
	start := a.chunk.Len()
	a.chunk.Write(text)
	return a.chunk.String()[start:]
}
