package main

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A runEnvironment is the backend of one case, and what is observed of it.
type runEnvironment struct {
	cleanupScope
	workload
	runSettings
	// namespace separates the Redis keys of cases that are open at the same time.
	namespace string

	addrs       []string // that clients connect to
	proxy       *redistest.Proxy
	monitors    []*redis.Client // one per server, for INFO and FLUSHALL
	commands    commandCounter
	isInOutage  bool
	hiddenError atomic.Pointer[error]
	// healthChecks run after each round, and detect a fallback that logged nothing.
	healthChecks []func() error
}

func (env *runEnvironment) connectToServers(servers []*redistest.Server) {
	for _, server := range servers {
		env.addrs = append(env.addrs, server.Addr)
		env.monitors = append(env.monitors, server.Client(env))
	}
	if env.backend == delayedRedis || env.backend == unavailableRedis {
		env.proxy = redistest.NewProxy(env, env.addrs[0])
		env.addrs = []string{env.proxy.Addr}
	}
	if env.backend == delayedRedis {
		env.proxy.Set(redistest.Fault{Delay: time.Millisecond})
	}
}

// recordError fails the case. It is for a failure that an implementation does
// not return to its caller, such as a switch to its fallback.
func (env *runEnvironment) recordError(err error) {
	if env.backend != unavailableRedis {
		env.hiddenError.CompareAndSwap(nil, &err)
	}
}

func (env *runEnvironment) abortOnHiddenError() {
	for _, checkHealth := range env.healthChecks {
		abortOnError(checkHealth())
	}
	if err := env.hiddenError.Load(); err != nil {
		abortOnError(*err)
	}
}

// captureWarnings detects a fallback behind the middleware, whose responses do
// not show one. It replaces the default logger, because a Config.Logger would
// enable the logging of refusals.
func (env *runEnvironment) captureWarnings() {
	slog.SetDefault(slog.New(slog.NewTextHandler(warningWriter{env}, &slog.HandlerOptions{Level: slog.LevelWarn})))
}

// A warningWriter records each log line as an error.
type warningWriter struct{ env *runEnvironment }

func (w warningWriter) Write(line []byte) (int, error) {
	w.env.recordError(fmt.Errorf("the limiter logged: %s", strings.TrimSpace(string(line))))
	return len(line), nil
}

func (env *runEnvironment) startOutage() {
	env.proxy.Set(redistest.Fault{Reset: true})
	env.isInOutage = true
}

func (env *runEnvironment) flushRedis() {
	for _, monitor := range env.monitors {
		abortOnError(monitor.Do(context.Background(), "FLUSHALL", "SYNC").Err())
	}
}

// sumRedisInfo returns the sum of the INFO fields over all servers.
func (env *runEnvironment) sumRedisInfo(section string, fields ...string) (sum float64) {
	for _, monitor := range env.monitors {
		info := monitor.InfoMap(context.Background(), section)
		abortOnError(info.Err())
		for _, field := range fields {
			value, err := strconv.ParseFloat(info.Item(section, field), 64)
			if err != nil {
				env.Fatalf("INFO field %s: %w", field, err)
			}
			sum += value
		}
	}
	return sum
}

func (env *runEnvironment) readRedisCPUNanos() float64 {
	return env.sumRedisInfo("CPU", "used_cpu_sys", "used_cpu_user") * float64(time.Second)
}

// An instance is one application server: it has its own Redis clients, with
// default options, which are created on first use.
type instance struct {
	*runEnvironment
	goRedisClient redis.UniversalClient
	rueidisClient rueidis.Client
}

func (inst *instance) getGoRedisClient() redis.UniversalClient {
	if inst.goRedisClient == nil {
		inst.goRedisClient = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: inst.addrs})
		inst.Cleanup(func() { inst.goRedisClient.Close() })
		if inst.variant == refusedCalls {
			inst.goRedisClient.AddHook(&inst.commands)
		}
	}
	return inst.goRedisClient
}

func (inst *instance) getRueidisClient() rueidis.Client {
	if inst.rueidisClient == nil {
		// Client-side caching is unused, and would allocate for each connection.
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: inst.addrs, DisableCache: true})
		abortOnError(err)
		inst.Cleanup(client.Close)
		inst.rueidisClient = client
	}
	return inst.rueidisClient
}

// A commandCounter is a [redis.Hook] that counts the commands that a client sends.
type commandCounter struct{ atomic.Int64 }

func (c *commandCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(int64(len(cmds)))
		return next(ctx, cmds)
	}
}
