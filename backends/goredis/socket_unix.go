//go:build unix

package goredis

import "syscall"

const supportsDirectConn = true

// isSocketIdle reports whether the non-blocking socket fd is open and has no
// input. It discards a byte of any input.
func isSocketIdle(fd uintptr) bool {
	var buffer [1]byte
	_, err := syscall.Read(int(fd), buffer[:])
	return err == syscall.EAGAIN
}
