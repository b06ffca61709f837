package goredis

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

// errIncompleteReply is returned by parseReply for a prefix of a reply.
var errIncompleteReply = errors.New("incomplete reply")

// A serverError is an error reply. It implements redis.Error.
type serverError string

func (e serverError) Error() string { return string(e) }

func (serverError) RedisError() {}

// appendCommand appends the RESP encoding of call's arguments to dst.
func appendCommand(dst []byte, call *scriptCall) []byte {
	args := call.Args()
	dst = appendHeader(dst, '*', len(args))
	var scratch [32]byte
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			dst = appendBulkString(dst, arg)
		case []byte:
			dst = appendBulkString(dst, arg)
		case *payloadArg:
			dst = appendBulkString(dst, call.payload)
		case int:
			dst = appendBulkString(dst, strconv.AppendInt(scratch[:0], int64(arg), 10))
		case int64:
			dst = appendBulkString(dst, strconv.AppendInt(scratch[:0], arg, 10))
		default:
			dst = appendBulkString(dst, fmt.Sprint(arg))
		}
	}
	return dst
}

func appendHeader(dst []byte, kind byte, length int) []byte {
	return append(strconv.AppendInt(append(dst, kind), int64(length), 10), '\r', '\n')
}

func appendBulkString[T string | []byte](dst []byte, value T) []byte {
	return append(append(appendHeader(dst, '$', len(value)), value...), '\r', '\n')
}

// parseReply parses a script's RESP2 reply: a bulk string, or an error.
func parseReply(data []byte) (string, error) {
	length, data, err := parseLine(data, '$')
	switch {
	case err != nil:
		return "", err
	case length >= 0 && int64(len(data))-2 < length:
		return "", errIncompleteReply
	case length < 0 || string(data[length:]) != "\r\n":
		return "", errBadReply
	}
	return string(data[:length]), nil
}

// parseLine parses the first line of data, which must be kind and an integer.
func parseLine(data []byte, kind byte) (value int64, rest []byte, err error) {
	line, rest, isComplete := bytes.Cut(data, []byte("\r\n"))
	switch {
	case !isComplete:
		return 0, nil, errIncompleteReply
	case data[0] == '-':
		return 0, nil, serverError(line[1:])
	case data[0] != kind:
		return 0, nil, errBadReply
	}
	value, err = strconv.ParseInt(string(line[1:]), 10, 64)
	if err != nil {
		return 0, nil, errBadReply
	}
	return value, rest, nil
}
