// Package accesslog parses the access logs of web servers and load balancers,
// and merges any number of them into one sequence in timestamp order.
package accesslog

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// An Entry is one logged request. A field that the line lacks is empty.
type Entry struct {
	UnixMicros int64
	// Client is an IP address without a port, [UnixSocketClient], or a hostname.
	Client string
	User   string
	// Method and Target are empty if the request line is malformed.
	Method, Target string
	Host           string
	// ForwardedFor is the X-Forwarded-For header that Client sent.
	ForwardedFor string
	// Status is 0 if the server sent no response.
	Status           int
	Format           Format
	ClientIsHostname bool
}

// UnixSocketClient is the Client of a request that arrived on a Unix socket.
const UnixSocketClient = "unix:"

// A Format is the syntax of a line.
type Format uint8

// The formats. Common includes the combined format and its extensions.
const (
	Common Format = iota
	VirtualHost
	ALB
	Caddy
	Traefik
)

var formatNames = [...]string{"common/combined", "vhost_combined", "AWS ALB", "Caddy JSON", "Traefik JSON"}

func (f Format) String() string { return formatNames[f] }

// HasHost reports whether f records the host of a request.
func (f Format) HasHost() bool { return f != Common }

// HasUser reports whether f records the authenticated user.
func (f Format) HasUser() bool { return f != ALB }

// A timestamp outside 1990 to 2100 is corrupt, or in an unexpected unit.
const minUnixMicros, maxUnixMicros = 631152000e6, 4102444800e6

var errUnknownFormat = errors.New("expected common, combined, AWS ALB, Caddy JSON or Traefik JSON format")

// A parser parses lines of any format. Consecutive lines usually share a
// timestamp, so it caches the last one.
type parser struct {
	cachedTimestamp  string
	cachedUnixMicros int64
}

func (p *parser) parseLine(line string, entry *Entry) (err error) {
	*entry = Entry{}
	switch {
	case strings.HasPrefix(line, "{"):
		err = parseJSONLine(line, entry)
	case isALBLine(line):
		err = parseALBLine(line, entry)
	default:
		err = p.parseCommonLine(line, entry)
	}
	if err == nil && (entry.UnixMicros < minUnixMicros || entry.UnixMicros >= maxUnixMicros) {
		return fmt.Errorf("timestamp year (%d) must be between 1990 and 2099", time.UnixMicro(entry.UnixMicros).UTC().Year())
	}
	return err
}

// parseAddress returns the IP address in text, which may have a port.
func parseAddress(text string) (address string, ok bool) {
	if _, err := netip.ParseAddr(text); err == nil {
		return text, true
	}
	addressPort, err := netip.ParseAddrPort(text)
	if err != nil {
		return "", false
	}
	return addressPort.Addr().String(), true
}

func (e *Entry) setClientAddress(text string) error {
	if text == UnixSocketClient || text == "@" {
		e.Client = UnixSocketClient
		return nil
	}
	address, ok := parseAddress(text)
	if !ok {
		return fmt.Errorf("client (%.60q) is not an IP address", text)
	}
	e.Client = address
	return nil
}

func (e *Entry) setStatus(text string) error {
	if text == "-" {
		return nil
	}
	status, err := strconv.ParseUint(text, 10, 16)
	if err != nil || len(text) != 3 && status != 0 {
		return fmt.Errorf("status (%.20q) must be 3 digits", text)
	}
	e.Status = int(status)
	return nil
}

// setRequestLine leaves Method and Target empty unless line is "METHOD target",
// with or without a protocol version.
func (e *Entry) setRequestLine(line string) {
	method, rest, _ := strings.Cut(line, " ")
	target, protocol, hasProtocol := strings.Cut(rest, " ")
	if !hasProtocol || strings.HasPrefix(protocol, "HTTP/") {
		e.setRequest(method, unescapeField(target))
	}
}

func (e *Entry) setRequest(method, target string) {
	if target != "" && method != "-" && isToken(method) {
		e.Method, e.Target = method, target
	}
}

// isToken reports whether text consists of the characters of methods and hostnames.
func isToken(text string) bool {
	for _, c := range []byte(text) {
		isLetter := 'a' <= c|0x20 && c|0x20 <= 'z'
		if !isLetter && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.' {
			return false
		}
	}
	return text != ""
}

// dropPlaceholder returns "" for the text that servers log for a missing value.
func dropPlaceholder(text string) string {
	if text == "-" || text == `""` {
		return ""
	}
	return text
}
