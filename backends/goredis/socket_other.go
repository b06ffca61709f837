//go:build !unix

package goredis

const supportsDirectConn = false

func isSocketIdle(uintptr) bool { return false }
