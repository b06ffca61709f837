//go:build !linux && !darwin

package filelock

import (
	"errors"
	"fmt"
)

var errUnsupportedPlatform = fmt.Errorf("%w: requires Linux or macOS", errors.ErrUnsupported)

func tryLockFile(int) (bool, error)    { return false, errUnsupportedPlatform }
func unlockFile(int)                   {}
func mapFile(int, int) ([]byte, error) { return nil, errUnsupportedPlatform }
func unmapFile([]byte) error           { return errUnsupportedPlatform }
