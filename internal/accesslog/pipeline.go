package accesslog

import (
	"errors"
	"io"
)

const batchSize, batchCount = 1024, 4

// ForEachEntry calls process for each entry in timestamp order, until the first
// error. Another goroutine decompresses, parses and sorts the next entries
// meanwhile. The pointer is valid only during the call.
func (r *Reader) ForEachEntry(process func(*Entry) error) error {
	filled, empty := make(chan []Entry, batchCount), make(chan []Entry, batchCount)
	for range batchCount {
		empty <- make([]Entry, batchSize)
	}
	var readErr error
	go func() {
		defer close(filled)
		readErr = r.fillBatches(empty, filled)
	}()
	processErr := processBatches(filled, empty, process)
	close(empty)
	for range filled { // waits for the goroutine
	}
	if errors.Is(readErr, io.EOF) {
		return processErr
	}
	return errors.Join(processErr, readErr)
}

func (r *Reader) fillBatches(empty <-chan []Entry, filled chan<- []Entry) error {
	for batch := range empty {
		for i := range batch {
			if err := r.readSortedEntry(&batch[i]); err != nil {
				filled <- batch[:i]
				return err
			}
		}
		filled <- batch
	}
	return nil
}

func processBatches(filled <-chan []Entry, empty chan<- []Entry, process func(*Entry) error) error {
	for batch := range filled {
		for i := range batch {
			if err := process(&batch[i]); err != nil {
				return err
			}
		}
		empty <- batch
	}
	return nil
}
