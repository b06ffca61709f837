//go:build !linux

package filelock

import "os"

// preallocateFile extends file from offset to endOffset, and allocates the disk blocks.
func preallocateFile(file *os.File, offset, endOffset int64) error {
	return writeZeros(file, offset, endOffset)
}
