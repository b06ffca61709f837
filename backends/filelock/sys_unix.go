//go:build linux || darwin

package filelock

import (
	"errors"

	"golang.org/x/sys/unix"
)

// tryLockFile uses flock, which belongs to the descriptor and not to the process,
// so two Opens in one process exclude each other too.
func tryLockFile(fd int) (locked bool, err error) {
	err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return err == nil, err
}

// unlockFile cannot fail on a descriptor that holds the lock.
func unlockFile(fd int) { _ = unix.Flock(fd, unix.LOCK_UN) }

func mapFile(fd, size int) ([]byte, error) {
	mapped, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		// Only a hint: reading ahead would fill memory with unused slots.
		_ = unix.Madvise(mapped, unix.MADV_RANDOM)
	}
	return mapped, err
}

func unmapFile(mapped []byte) error { return unix.Munmap(mapped) }
