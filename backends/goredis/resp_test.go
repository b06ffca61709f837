package goredis

import (
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
)

func TestParseReply_CompleteAndIncompleteInput(t *testing.T) {
	const reply = "$5\r\na\r\n\x00b\r\n"
	value, err := parseReply([]byte(reply))
	if err != nil || value != "a\r\n\x00b" {
		t.Errorf("got %q and %v", value, err)
	}
	for length := range len(reply) {
		if _, err := parseReply([]byte(reply[:length])); !errors.Is(err, errIncompleteReply) {
			t.Errorf("%q: got %v, expected errIncompleteReply", reply[:length], err)
		}
	}
}

func TestParseReply_ErrorReplyIsRedisError(t *testing.T) {
	_, err := parseReply([]byte("-OOM command not allowed\r\n"))
	if !redis.IsOOMError(err) {
		t.Errorf("got %v, expected an OOM error", err)
	}
}

func TestParseReply_MalformedInput(t *testing.T) {
	for _, reply := range []string{"\r\n", "+OK\r\n", "$x\r\n", "*1\r\n:1\r\n", "$-1\r\n", "$1\r\nabc", "$1\r\na\r\n:2\r\n"} {
		if _, err := parseReply([]byte(reply)); !errors.Is(err, errBadReply) {
			t.Errorf("%q: got %v, expected errBadReply", reply, err)
		}
	}
}
