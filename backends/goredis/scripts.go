package goredis

import (
	_ "embed"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/luainline"
)

var (
	//go:embed prelude.lua
	preludeLua string
	//go:embed protocol.lua
	protocolLua string
	//go:embed single.lua
	singleLua string
	//go:embed batch.lua
	batchLua string

	singleScripts = newScriptSet(singleLua)
	batchScripts  = newScriptSet(batchLua)
)

// A script is Lua source and the SHA-1 that EVALSHA identifies it by.
type script struct {
	source string
	sha    any
}

// A scriptSet has a script for each variant of [algorithms.BuildLuaSource], built
// on first use. A script for one algorithm is a fraction of the size, which
// matters when every call of a pipeline has to be resent with its source.
type scriptSet [algorithms.LuaVariantCount]func() *script

// allAlgorithms is the variant for a batch that has several algorithms.
const allAlgorithms = 0

func newScriptSet(mainLua string) (scripts scriptSet) {
	for variant := range scripts {
		scripts[variant] = sync.OnceValue(func() *script {
			source := luainline.Inline(algorithms.BuildLuaSource(preludeLua, protocolLua+mainLua, variant))
			return &script{source, redis.NewScript(source).Hash()}
		})
	}
	return scripts
}
