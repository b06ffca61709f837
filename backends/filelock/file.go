package filelock

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"time"

	"github.com/ratelimit/ratelimit/internal/table"
)

const (
	magic         = "ratelimit table\n"
	formatVersion = 1

	// creationTimeout is how long Open waits for another process to create the table.
	creationTimeout = 10 * time.Second
)

var (
	byteOrder = binary.LittleEndian

	errUninitialized = errors.New("the table is not initialized")
)

// A header starts the file, and does not change once Ready is set.
type header struct {
	Magic         [len(magic)]byte
	Version       uint32
	Ready         uint32
	ShardCount    uint32
	SlotsPerShard uint32
	// Salt prevents clients from choosing keys that collide in one shard.
	Salt uint64
}

func newHeader(maxKeys int) header {
	slotCount := maxKeys + table.ComputeReserve(maxKeys)
	h := header{Version: formatVersion, ShardCount: 1, SlotsPerShard: uint32(slotCount), Salt: rand.Uint64()}
	copy(h.Magic[:], magic)
	if shardCount := maxKeys / minShardKeys; shardCount > 1 {
		// With a margin of six standard deviations, no shard evicts before the
		// table holds maxKeys.
		mean := float64(maxKeys) / float64(shardCount)
		h.ShardCount, h.SlotsPerShard = uint32(shardCount), uint32(math.Ceil(mean+6*math.Sqrt(mean)))
	}
	return h
}

func (h header) writeHeader(file *os.File) error {
	return binary.Write(io.NewOffsetWriter(file, 0), byteOrder, h)
}

// readHeader returns the header of a file that holds a complete table.
func readHeader(file *os.File) (h header, err error) {
	data := make([]byte, binary.Size(h))
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return h, err
	}
	if _, err := binary.Decode(data, byteOrder, &h); err != nil {
		return h, err
	}
	info, err := file.Stat()
	if err != nil {
		return h, err
	}
	magicLength := min(n, len(magic))
	switch {
	case !info.Mode().IsRegular():
		return h, errors.New("not a regular file")
	case n == 0:
		return h, errUninitialized
	case string(data[:magicLength]) != magic[:magicLength]:
		return h, errors.New("not a ratelimit file")
	case n < len(data):
		return h, fmt.Errorf("truncated to %d bytes", n)
	case h.Version > formatVersion:
		return h, fmt.Errorf("format version %d is newer than this program's %d", h.Version, formatVersion)
	case h.Version == 0 || h.ShardCount == 0 || h.SlotsPerShard == 0 || h.SlotsPerShard > math.MaxUint16:
		return h, errors.New("corrupt header")
	case h.Ready == 0:
		return h, errUninitialized
	case info.Size() < h.getFileSize():
		return h, fmt.Errorf("truncated to %d of %d bytes", info.Size(), h.getFileSize())
	case info.Size() > h.getFileSize():
		return h, fmt.Errorf("corrupt: the size is %d bytes, and the header specifies %d", info.Size(), h.getFileSize())
	}
	return h, nil
}

func openFile(path string, maxKeys int) (_ *fileLock, _ *mappedTable, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, errors.Unwrap(err) // the caller names the path
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()

	// A complete table opens without the lock, so a suspended lock holder does not
	// block a restart.
	lock := newFileLock(file)
	h, err := readHeader(file)
	if err != nil {
		h, err = readOrCreateHeader(lock, maxKeys)
	}
	if err != nil {
		return nil, nil, err
	}
	if h.getFileSize() > math.MaxInt {
		return nil, nil, fmt.Errorf("%d bytes is too large to map on this platform", h.getFileSize())
	}
	mapped, err := mapFile(lock.fd, int(h.getFileSize()))
	if err != nil {
		return nil, nil, fmt.Errorf("mapping: %w", err)
	}
	return lock, newMappedTable(h, mapped), nil
}

func readOrCreateHeader(lock *fileLock, maxKeys int) (header, error) {
	if err := lock.acquireLock(context.Background(), time.Now().Add(creationTimeout)); err != nil {
		return header{}, err
	}
	defer lock.releaseLock()
	h, err := readHeader(lock.file)
	if !errors.Is(err, errUninitialized) {
		return h, err
	}
	h, err = createTable(lock.file, maxKeys)
	if err != nil {
		return h, errors.Join(err, lock.file.Truncate(0)) // frees the disk space
	}
	return h, nil
}

// createTable sets Ready last, so that the next Open repeats an interrupted creation.
func createTable(file *os.File, maxKeys int) (header, error) {
	h := newHeader(maxKeys)
	if err := errors.Join(file.Truncate(0), h.writeHeader(file)); err != nil {
		return h, err
	}
	if err := preallocateFile(file, int64(binary.Size(h)), h.getFileSize()); err != nil {
		return h, fmt.Errorf("preallocating %d bytes: %w", h.getFileSize(), err)
	}
	if err := file.Sync(); err != nil {
		return h, err
	}
	h.Ready = 1
	return h, h.writeHeader(file)
}

// writeZeros preallocates space on a file system without fallocate.
func writeZeros(file *os.File, offset, endOffset int64) error {
	zeros := make([]byte, min(endOffset-offset, 1<<20))
	for ; offset < endOffset; offset += int64(len(zeros)) {
		if _, err := file.WriteAt(zeros[:min(endOffset-offset, int64(len(zeros)))], offset); err != nil {
			return err
		}
	}
	return nil
}

// recoverFromFault calls fn, and converts a memory fault in the mapped file,
// which would crash the process, into an error.
func recoverFromFault(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = errors.New("the file was truncated while open, or its disk failed")
		default:
			panic(cause)
		}
	}()
	return fn()
}
