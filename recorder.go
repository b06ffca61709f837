package ratelimit

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// A statusRecorder records the status that the client gets, in each way that a
// response can start.
type statusRecorder struct {
	http.ResponseWriter
	// requestContext, if set, makes the recorder detect a disconnected client.
	requestContext context.Context
	// implicitStatus, if not 0, is written before a body that has no status.
	implicitStatus int
	// beforeStatus, if set, can change the headers of the final response.
	beforeStatus func(http.Header)

	status         int // 0 until there is a final status
	isDisconnected bool
	hasReturned    bool // the handler did not panic
}

// getFinalStatus returns the status for CountIf and ResetIf. A status that the client
// can cause by disconnecting, such as a proxy's 502, must not refund or reset.
func (r *statusRecorder) getFinalStatus() int {
	switch {
	case r.isDisconnected, r.status == 0 && r.requestContext.Err() != nil:
		return engine.NoStatus
	case r.status != 0:
		return r.status
	case r.hasReturned:
		return http.StatusOK
	}
	return http.StatusInternalServerError
}

func (r *statusRecorder) recordStatus(status int) {
	if r.status == 0 {
		r.status = status
		r.isDisconnected = r.requestContext != nil && errors.Is(r.requestContext.Err(), context.Canceled)
	}
}

func (r *statusRecorder) WriteHeader(status int) {
	isFinal := status >= http.StatusOK || status == http.StatusSwitchingProtocols
	if isFinal && r.status == 0 && r.beforeStatus != nil {
		r.beforeStatus(r.Header())
	}
	r.ResponseWriter.WriteHeader(status) // panics on an invalid status
	if isFinal {
		r.recordStatus(status)
	}
}

func (r *statusRecorder) beginBody() {
	if r.status == 0 && r.implicitStatus != 0 {
		r.WriteHeader(r.implicitStatus)
	}
	r.recordStatus(http.StatusOK)
}

func (r *statusRecorder) Write(body []byte) (int, error) {
	r.beginBody()
	return r.ResponseWriter.Write(body)
}

func (r *statusRecorder) WriteString(body string) (int, error) {
	r.beginBody()
	return io.WriteString(r.ResponseWriter, body)
}

func (r *statusRecorder) ReadFrom(body io.Reader) (int64, error) {
	if r.implicitStatus != 0 {
		r.beginBody()
	}
	n, err := io.Copy(r.ResponseWriter, body)
	if n > 0 { // after an empty copy, the handler can still write a status
		r.beginBody()
	}
	return n, err
}

// FlushError keeps an [http.ResponseController] from bypassing the recorder.
func (r *statusRecorder) FlushError() error {
	if r.implicitStatus != 0 {
		r.beginBody()
	}
	err := http.NewResponseController(r.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		r.beginBody()
	}
	return err
}

func (r *statusRecorder) Push(target string, options *http.PushOptions) error {
	if pusher, ok := r.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, options)
	}
	return http.ErrNotSupported
}

// CloseNotify is for gin, which asserts this method.
func (r *statusRecorder) CloseNotify() <-chan bool {
	if notifier, ok := r.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

func (r *statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// exposeInterfaces returns r as an http.Flusher or http.Hijacker only if the
// underlying writer is one, since handlers test for those. It does not allocate.
func (r *statusRecorder) exposeInterfaces() http.ResponseWriter {
	_, canFlush := r.ResponseWriter.(http.Flusher)
	_, canHijack := r.ResponseWriter.(http.Hijacker)
	switch {
	case canFlush && canHijack:
		return flushHijackRecorder{hijackRecorder{r}}
	case canFlush:
		return flushRecorder{r}
	case canHijack:
		return hijackRecorder{r}
	}
	return r
}

type (
	flushRecorder       struct{ *statusRecorder }
	hijackRecorder      struct{ *statusRecorder }
	flushHijackRecorder struct{ hijackRecorder }
)

func (r flushRecorder) Flush()       { _ = r.FlushError() }
func (r flushHijackRecorder) Flush() { _ = r.FlushError() }

func (r hijackRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := r.ResponseWriter.(http.Hijacker).Hijack()
	if err == nil {
		r.recordStatus(http.StatusSwitchingProtocols)
	}
	return conn, buffer, err
}
