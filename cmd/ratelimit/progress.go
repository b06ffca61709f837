package main

import (
	"io"
	"os"
	"time"

	"github.com/jedib0t/go-pretty/v6/progress"
	"golang.org/x/term"
)

// progressDelay keeps a short run from showing a progress bar.
const progressDelay = 500 * time.Millisecond

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// A progressBar shows the bytes read, and is erased when the run ends.
type progressBar struct {
	output      io.Writer
	getProgress func() (bytesRead, totalBytes int64)
	startTime   time.Time

	tracker *progress.Tracker // nil until progressDelay has passed
	stopped chan struct{}
}

func newProgressBar(output io.Writer, getProgress func() (bytesRead, totalBytes int64)) *progressBar {
	return &progressBar{output: output, getProgress: getProgress, startTime: time.Now(), stopped: make(chan struct{})}
}

func (b *progressBar) updateProgress(requestCount int64) {
	if time.Since(b.startTime) < progressDelay {
		return
	}
	bytesRead, totalBytes := b.getProgress()
	if b.tracker == nil {
		b.startRendering(totalBytes)
	}
	b.tracker.UpdateMessage(formatCount(requestCount) + " requests")
	b.tracker.SetValue(bytesRead)
}

// startRendering shows an indeterminate bar if totalBytes is 0.
func (b *progressBar) startRendering(totalBytes int64) {
	b.tracker = &progress.Tracker{Total: totalBytes, Units: progress.UnitsBytes, AutoStopDisabled: true, RemoveOnCompletion: true}
	writer := progress.NewWriter()
	writer.SetOutputWriter(b.output)
	writer.SetAutoStop(true)
	writer.SetUpdateFrequency(100 * time.Millisecond)
	writer.SetTrackerPosition(progress.PositionRight)
	writer.Style().Visibility.ETA = true
	writer.Style().Visibility.Time = false
	writer.Style().Options.Separator = " "
	writer.AppendTracker(b.tracker)
	go func() {
		defer close(b.stopped)
		writer.Render()
	}()
}

func (b *progressBar) stopRendering() {
	if b.tracker != nil {
		b.tracker.MarkAsDone()
		<-b.stopped
	}
}
