// Package rpcerror writes an error in the wire formats of gRPC, gRPC-Web and
// Connect, whose clients do not understand an HTTP 429.
package rpcerror

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Protocol is the error format that a request's client expects.
type Protocol uint8

// The protocols. gRPC and gRPC-Web both accept a status in the response headers.
const (
	NotRPC Protocol = iota
	grpc
	connectUnary
	connectStream
)

// DetectProtocol returns the protocol of r.
func DetectProtocol(r *http.Request) Protocol {
	if r.Method == http.MethodGet {
		if strings.Contains(r.URL.RawQuery, "connect=v1") && r.URL.Query().Get("connect") == "v1" {
			return connectUnary
		}
		return NotRPC
	}
	contentType := r.Header.Get("Content-Type")
	switch {
	case strings.HasPrefix(contentType, "application/grpc"):
		return grpc
	case strings.HasPrefix(contentType, "application/connect+"):
		return connectStream
	case r.Header["Connect-Protocol-Version"] != nil:
		return connectUnary
	}
	return NotRPC
}

// A Code is an RPC status code.
type Code struct {
	number, httpStatus int
	name, message      string
}

// The codes that a limiter returns.
var (
	ResourceExhausted = Code{8, http.StatusTooManyRequests, "resource_exhausted", "rate limit exceeded"}
	Internal          = Code{13, http.StatusInternalServerError, "internal", "internal error"}
	Unavailable       = Code{14, http.StatusServiceUnavailable, "unavailable", "service unavailable"}
)

const retryInfoType = "google.rpc.RetryInfo"

// WriteError writes the whole response. A positive retryDelay is sent as a
// RetryInfo detail, and a negative one tells a gRPC client not to retry.
func (p Protocol) WriteError(w http.ResponseWriter, r *http.Request, code Code, retryDelay time.Duration) {
	header := w.Header()
	header.Set("Content-Type", r.Header.Get("Content-Type"))
	status := http.StatusOK
	var body []byte
	switch p {
	case grpc:
		setGRPCStatus(header, code, retryDelay)
	case connectUnary:
		header.Set("Content-Type", "application/json")
		status = code.httpStatus
		body, _ = json.Marshal(newConnectError(code, retryDelay)) // strings cannot fail
	case connectStream:
		const endOfStreamFlag = 2
		message, _ := json.Marshal(map[string]connectError{"error": newConnectError(code, retryDelay)})
		body = append(binary.BigEndian.AppendUint32([]byte{endOfStreamFlag}, uint32(len(message))), message...)
	}
	w.WriteHeader(status)
	if len(body) > 0 {
		_, _ = w.Write(body) // fails only if the client has disconnected
	}
}

func setGRPCStatus(header http.Header, code Code, retryDelay time.Duration) {
	header.Set("Grpc-Status", strconv.Itoa(code.number))
	header.Set("Grpc-Message", code.message)
	if retryDelay < 0 {
		header.Set("Grpc-Retry-Pushback-Ms", "-1")
	}
	if retryDelay <= 0 {
		return
	}
	header.Set("Grpc-Retry-Pushback-Ms", strconv.FormatInt((retryDelay+time.Millisecond-1).Milliseconds(), 10))
	detail := appendBytesField(appendBytesField(nil, 1, []byte("type.googleapis.com/"+retryInfoType)), 2, encodeRetryInfo(retryDelay))
	status := appendBytesField(appendVarintField(nil, 1, int64(code.number)), 2, []byte(code.message))
	header.Set("Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(appendBytesField(status, 3, detail)))
}

type connectError struct {
	Code    string          `json:"code"`
	Message string          `json:"message"`
	Details []connectDetail `json:"details,omitempty"`
}

type connectDetail struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

func newConnectError(code Code, retryDelay time.Duration) connectError {
	err := connectError{Code: code.name, Message: code.message}
	if retryDelay > 0 {
		err.Details = []connectDetail{{retryInfoType, base64.RawStdEncoding.EncodeToString(encodeRetryInfo(retryDelay))}}
	}
	return err
}

// encodeRetryInfo encodes two protobuf fields by hand, to keep protobuf out of users' programs.
func encodeRetryInfo(delay time.Duration) []byte {
	duration := appendVarintField(appendVarintField(nil, 1, int64(delay/time.Second)), 2, int64(delay%time.Second))
	return appendBytesField(nil, 1, duration)
}

func appendVarintField(message []byte, number byte, value int64) []byte {
	return binary.AppendUvarint(append(message, number<<3), uint64(value))
}

func appendBytesField(message []byte, number byte, value []byte) []byte {
	return append(binary.AppendUvarint(append(message, number<<3|2), uint64(len(value))), value...)
}
