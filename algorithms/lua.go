package algorithms

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

var (
	//go:embed encoding.lua
	encodingLua string
	//go:embed state.lua
	stateLua string
	//go:embed request.lua
	requestLua string
)

// LuaVariantCount is the number of variants of [BuildLuaSource]: one for each
// algorithm that has a Lua file, and one for all of them.
const LuaVariantCount = len(luaAlgorithms) + 1

// GetLuaVariant returns the smallest variant of [BuildLuaSource] that supports l.
func (l *Limit) GetLuaVariant() int {
	meta := l.algorithm.getMetadata()
	if l.period != 0 {
		meta = &fixedWindowMetadata
	}
	return 1 + slices.IndexFunc(luaAlgorithms[:], func(a algorithm) bool { return a.getMetadata() == meta })
}

// BuildLuaSource returns the source of a Redis script that applies requests.
//
// prelude must define now (Unix microseconds), call (redis.call) and
// formatTTL(expiresAt). main can use encoding.lua and state.lua. It must define
// getValue(), setValue(value, expiresAt, replacedValue) and deleteKey(), where
// replacedValue is the stored value if its TTL may be kept, and otherwise false.
//
// main has one block between the lines "-- begin algorithm scope" and "-- end
// algorithm scope", in which the functions of request.lua are those of the
// current limit. The script supports only the limits whose [Limit.GetLuaVariant]
// is variant, or all limits if it is 0.
func BuildLuaSource(prelude, main string, variant int) string {
	before, rest, _ := strings.Cut(main, "-- begin algorithm scope")
	scoped, after, _ := strings.Cut(rest, "-- end algorithm scope")
	var source strings.Builder
	source.WriteString(prelude + encodingLua + stateLua + before)
	keyword := "\nif"
	for index, a := range luaAlgorithms {
		if variant == 0 || variant == index+1 {
			fmt.Fprintf(&source, "%s algorithm == %d then\n%s%s%s\n", keyword, index+1, a.getMetadata().luaSource, requestLua, scoped)
			keyword = "elseif"
		}
	}
	source.WriteString("end" + after)
	return source.String()
}

// maxClockSkewSeconds is well under half of the shortest day, so that two
// boundaries cover this much on either side of a time.
const maxClockSkewSeconds = 6 * 3600

// AppendLuaArgs appends the encoding of l that readLimit in state.lua decodes. l
// must be valid and not [Unlimited].
//
// A script cannot compute time zones, so a [CalendarWindow] is encoded with the
// boundaries around estimateNow(), and the script selects one by its own clock.
// It sets isClockSkewed if the estimate is too far off, which takes six hours.
func (l *Limit) AppendLuaArgs(dst []byte, estimateNow func() int64) []byte {
	var parameter int64
	switch {
	case l.period != 0:
		parameter = max(2, estimateNow()/1e6-maxClockSkewSeconds)
	case l.options&fromFirstRequest != 0:
		parameter = 1
	case l.slices != 0:
		parameter = l.slices
	case l.algorithm == tokenBucket{}:
		parameter = l.n
	}
	dst = appendBigEndian(append(dst, byte(l.GetLuaVariant())), l.capacity, 6)
	dst = appendBigEndian(appendBigEndian(dst, l.window, 6), parameter, 5)
	if l.period != 0 {
		first := l.findBoundaryAfter(parameter * 1e6)
		second := l.findBoundaryAfter(first)
		dst = appendBigEndian(appendBigEndian(dst, first/1e6-parameter, 4), second/1e6-parameter, 4)
	}
	return dst
}

func appendBigEndian(dst []byte, value int64, size int) []byte {
	var buffer [8]byte
	binary.BigEndian.PutUint64(buffer[:], uint64(value))
	return append(dst, buffer[8-size:]...)
}
