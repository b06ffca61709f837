package accesslog

import (
	"fmt"
	"strings"
	"time"
)

// The indexes of the fields that precede the quoted request of an ALB line.
const (
	albTimeIndex   = 1
	albClientIndex = 3
	albStatusIndex = 8
	albFieldCount  = 12
)

func isALBLine(line string) bool {
	requestType, _, _ := strings.Cut(line, " ")
	switch requestType {
	case "http", "https", "h2", "grpcs", "ws", "wss":
		return true
	}
	return false
}

// parseALBLine parses a line of an AWS Application Load Balancer's access log.
func parseALBLine(line string, entry *Entry) error {
	prefix, rest, _ := strings.Cut(line, ` "`)
	fields := strings.SplitN(prefix, " ", albFieldCount+1)
	if len(fields) != albFieldCount {
		return fmt.Errorf("expected %d fields before the request of an AWS ALB line", albFieldCount)
	}
	timestamp, err := time.Parse(time.RFC3339, fields[albTimeIndex])
	if err != nil {
		return fmt.Errorf("timestamp (%.60q) must be in RFC 3339 format", fields[albTimeIndex])
	}
	entry.Format, entry.UnixMicros = ALB, timestamp.UnixMicro()

	// An IPv6 client has a port but no brackets.
	client, _, _ := strings.CutLast(fields[albClientIndex], ":")
	if err := entry.setClientAddress(strings.Trim(client, "[]")); err != nil {
		return err
	}
	request, _, found := cutQuotedField(rest)
	if !found {
		return errUnterminatedRequest
	}
	entry.setRequestLine(request)
	entry.splitAbsoluteTarget()
	return entry.setStatus(fields[albStatusIndex])
}

// splitAbsoluteTarget moves the host of "https://host:443/path" to Host.
func (e *Entry) splitAbsoluteTarget() {
	_, location, isAbsolute := strings.Cut(e.Target, "://")
	if pathIndex := strings.IndexByte(location, '/'); isAbsolute && pathIndex >= 0 {
		e.Host, e.Target = location[:pathIndex], location[pathIndex:]
	}
}
