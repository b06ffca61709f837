package goredis

import (
	"context"
	"runtime"
	"sync"

	"github.com/redis/go-redis/v9"
)

// hasProcessHooks reports whether hooks, such as those of tracing, intercept the
// commands of client. go-redis does not list them, but each adds a stack frame.
func hasProcessHooks(client *redis.Client) bool {
	return measureHookDepth(client) != getBaseHookDepth()
}

var getBaseHookDepth = sync.OnceValue(func() int {
	client := redis.NewClient(&redis.Options{}) // never connects
	defer client.Close()
	return measureHookDepth(client)
})

// measureHookDepth returns the number of stack frames between Process and the
// network. It passes a PING through the hooks of client, and does not send it.
func measureHookDepth(client *redis.Client) int {
	hook := make(depthHook, 1)
	clone := client.WithTimeout(0) // has its own list of hooks
	clone.AddHook(hook)
	ctx := context.Background()
	_ = clone.Process(ctx, redis.NewStatusCmd(ctx, "ping"))
	select {
	case depth := <-hook:
		return depth - countStackFrames()
	default: // another hook returned first
		return -1
	}
}

func countStackFrames() int { return runtime.Callers(0, make([]uintptr, 256)) }

// A depthHook receives the stack depth of the first command, and sends no command.
type depthHook chan int

func (h depthHook) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(context.Context, redis.Cmder) error {
		select {
		case h <- countStackFrames():
		default:
		}
		return nil
	}
}

func (depthHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (depthHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
