package filelock

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// preallocateFile extends file from offset to endOffset, and allocates the disk blocks.
func preallocateFile(file *os.File, offset, endOffset int64) error {
	err := unix.Fallocate(int(file.Fd()), 0, offset, endOffset-offset)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINTR) {
		return writeZeros(file, offset, endOffset)
	}
	return err
}
