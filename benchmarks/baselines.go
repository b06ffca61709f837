package main

import (
	"context"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"

	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/go-chi/httprate"
	httprateredis "github.com/go-chi/httprate-redis"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

// The baselines, each configured as its README describes.
var (
	httprateBaseline     = newBaseline("httprate", openHTTPRate)
	ululeBaseline        = newBaseline("ulule", openUlule)
	autoPipelineBaseline = newBaseline("ulule+AutoPipeline", openUluleAutoPipeline)
	throttledBaseline    = newBaseline("throttled", openThrottled)
	goLimiterBaseline    = newBaseline("go-limiter", openGoLimiter)
	redisRateBaseline    = newBaseline("redis_rate", openRedisRate)
)

// newBaseline stacks one limiter for each quota, because no baseline accepts
// several. The keyPrefix separates their keys, and is the namespace for the first.
func newBaseline(name string, open func(inst *instance, q quota, keyPrefix string) limiter) implementation {
	return implementation{name, func(inst *instance) limiter {
		quotas := inst.listQuotas()
		stacked := open(inst, quotas[0], inst.namespace)
		for i, q := range quotas[1:] {
			stacked = stackLimiters(stacked, open(inst, q, inst.namespace+strconv.Itoa(i)+":"))
		}
		return stacked
	}}
}

func stackLimiters(outer, inner limiter) limiter {
	return limiter{
		allow: func(key string) (bool, error) {
			allowed, err := outer.allow(key)
			if !allowed || err != nil {
				return false, err
			}
			return inner.allow(key)
		},
		wrap: func(next http.Handler) http.Handler { return outer.wrap(inner.wrap(next)) },
	}
}

func openHTTPRate(inst *instance, q quota, keyPrefix string) limiter {
	var options []httprate.Option
	if inst.usesRedis() {
		options = append(options, httprateredis.WithRedisLimitCounter(&httprateredis.Config{
			Client: inst.getGoRedisClient().(*redis.Client), PrefixKey: "httprate" + keyPrefix, OnError: inst.recordError,
		}))
	}
	if inst.request == directCall {
		// Its direct call takes a response, which it does not modify when headers are disabled.
		lim := httprate.NewRateLimiter(q.limit, q.window, append(options, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))...)
		w, r := &discardingWriter{header: http.Header{}}, new(http.Request)
		return limiter{allow: func(key string) (bool, error) { return !lim.OnLimit(w, r, key), nil }}
	}

	resolveClient := chimiddleware.ClientIPFromRemoteAddr
	key := func(r *http.Request) (string, error) {
		return httprate.CanonicalizeIP(chimiddleware.GetClientIP(r.Context())), nil
	}
	switch inst.request {
	case forwardedRequest:
		resolveClient = chimiddleware.ClientIPFromXFF(trustedProxies)
	case ipAndPathRequest:
		key = httprate.JoinKeys(key, httprate.KeyByEndpoint)
	}
	chain := chi.Chain(resolveClient, httprate.LimitBy(q.limit, q.window, key, options...))
	if keyPrefix != inst.namespace {
		chain = slices.Delete(chain, 0, 1) // the outermost limiter has resolved the client
	}
	return limiter{wrap: chain.Handler}
}

func openUlule(inst *instance, q quota, keyPrefix string) limiter {
	if inst.usesRedis() {
		return openUluleOnRedis(inst, q, keyPrefix, inst.getGoRedisClient())
	}
	return openUluleOnStore(inst, q, ululememory.NewStore())
}

func openUluleAutoPipeline(inst *instance, q quota, keyPrefix string) limiter {
	pipeliner, err := inst.getGoRedisClient().(*redis.Client).AutoPipeline()
	abortOnError(err)
	return openUluleOnRedis(inst, q, keyPrefix, pipeliner)
}

func openUluleOnRedis(inst *instance, q quota, keyPrefix string, client ululeredis.Client) limiter {
	store, err := ululeredis.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: ulule.DefaultPrefix + keyPrefix})
	abortOnError(err)
	return openUluleOnStore(inst, q, store)
}

func openUluleOnStore(inst *instance, q quota, store ulule.Store) limiter {
	lim := ulule.New(store, ulule.Rate{Limit: int64(q.limit), Period: q.window},
		ulule.WithTrustForwardHeader(inst.request == forwardedRequest), ulule.WithIPv6Mask(net.CIDRMask(64, 128)))
	// By default it panics on an error.
	onError := ululehttp.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, _ error) {
		w.WriteHeader(http.StatusInternalServerError)
	})
	return limiter{
		allow: func(key string) (bool, error) {
			result, err := lim.Get(context.Background(), key)
			return !result.Reached, err
		},
		wrap: ululehttp.NewMiddleware(lim, onError).Handler,
	}
}

func openThrottled(inst *instance, q quota, keyPrefix string) limiter {
	var store throttled.GCRAStoreCtx
	var err error
	if inst.usesRedis() {
		store, err = throttledredis.NewCtx(inst.getGoRedisClient(), "throttled:"+keyPrefix)
	} else {
		store, err = memstore.NewCtx(max(65536, inst.keyCount)) // its README's size, or capacity for every key
	}
	abortOnError(err)
	lim, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{
		MaxRate: throttled.PerDuration(q.limit, q.window), MaxBurst: q.limit - 1,
	})
	abortOnError(err)
	lim.SetMaxCASAttemptsLimit(math.MaxInt32) // otherwise contention on a key is an error

	httpLimiter := throttled.HTTPRateLimiterCtx{RateLimiter: lim, VaryBy: &throttled.VaryBy{RemoteAddr: true, Path: inst.request == ipAndPathRequest}}
	return limiter{
		allow: func(key string) (bool, error) {
			limited, _, err := lim.RateLimitCtx(context.Background(), key, 1)
			return !limited, err
		},
		wrap: httpLimiter.RateLimit,
	}
}

func openGoLimiter(inst *instance, q quota, _ string) limiter {
	store, err := memorystore.New(&memorystore.Config{Tokens: uint64(q.limit), Interval: q.window})
	abortOnError(err)
	inst.Cleanup(func() { store.Close(context.Background()) })

	key := httplimit.IPKeyFunc()
	if inst.request == forwardedRequest {
		key = httplimit.IPKeyFunc(forwardedForHeader)
	}
	httpLimiter, err := httplimit.NewMiddleware(store, key)
	abortOnError(err)
	return limiter{
		allow: func(key string) (bool, error) {
			_, _, _, allowed, err := store.Take(context.Background(), key)
			return allowed, err
		},
		wrap: httpLimiter.Handle,
	}
}

func openRedisRate(inst *instance, q quota, keyPrefix string) limiter {
	lim, limit := redis_rate.NewLimiter(inst.getGoRedisClient()), redis_rate.Limit{Rate: q.limit, Burst: q.limit, Period: q.window}
	return limiter{allow: func(key string) (bool, error) {
		result, err := lim.Allow(context.Background(), keyPrefix+key, limit)
		return err == nil && result.Allowed > 0, err
	}}
}
