package accesslog

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const commonTimeLayout = "02/Jan/2006:15:04:05 -0700"

var errUnterminatedRequest = errors.New("request field has no closing quote")

// parseCommonLine parses the common log format and its extensions:
//
//	[vhost] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded-for"]]
func (p *parser) parseCommonLine(line string, entry *Entry) error {
	// The user is client input and may contain spaces and brackets, but its
	// quotes are escaped, so the first `] "` ends the timestamp.
	prefix, rest, hasRequest := strings.Cut(line, `] "`)
	bracketIndex := strings.LastIndexByte(prefix, '[')
	if !hasRequest || bracketIndex < 1 {
		return errUnknownFormat
	}
	if err := entry.setIdentity(prefix[:bracketIndex-1]); err != nil {
		return err
	}
	if err := p.cacheTimestamp(prefix[bracketIndex+1:]); err != nil {
		return err
	}
	entry.UnixMicros = p.cachedUnixMicros

	request, rest, found := cutQuotedField(rest)
	if !found {
		return errUnterminatedRequest
	}
	entry.setRequestLine(request)
	status, rest, _ := strings.Cut(strings.TrimPrefix(rest, " "), " ")
	entry.ForwardedFor = findForwardedFor(rest)
	return entry.setStatus(status)
}

func (p *parser) cacheTimestamp(text string) error {
	if text == p.cachedTimestamp && text != "" {
		return nil
	}
	timestamp, err := time.Parse(commonTimeLayout, text)
	if err != nil {
		timestamp, err = time.Parse(time.RFC3339, text) // nginx's $time_iso8601
	}
	if err != nil {
		return fmt.Errorf("timestamp (%.60q) must have the form %s", text, commonTimeLayout)
	}
	p.cachedTimestamp, p.cachedUnixMicros = text, timestamp.UnixMicro()
	return nil
}

// setIdentity parses the fields before the timestamp.
func (e *Entry) setIdentity(fields string) error {
	client, rest, _ := strings.Cut(fields, " ")
	ident, user, hasUser := strings.Cut(rest, " ")
	if ident != "-" && strings.Contains(user, " ") && isVirtualHost(client, ident) {
		e.Format, e.Host, client = VirtualHost, client, ident
		ident, user, hasUser = strings.Cut(user, " ")
	}
	if !hasUser {
		return errUnknownFormat
	}
	e.User = unescapeField(dropPlaceholder(user))
	err := e.setClientAddress(client)
	if err != nil && ident == "-" && isHostname(client) { // Apache's HostnameLookups
		e.Client, e.ClientIsHostname = strings.ToLower(client), true
		return nil
	}
	return err
}

// isVirtualHost reports whether the first two fields of a line are a virtual
// host and a client.
func isVirtualHost(first, second string) bool {
	host, port, hasPort := strings.Cut(first, ":")
	if !isToken(host) || strings.Trim(port, "0123456789") != "" {
		return false
	}
	_, isAddress := parseAddress(second)
	return isAddress || hasPort && isHostname(second)
}

// isHostname is false for a malformed IPv4 address, whose last label is numeric.
func isHostname(text string) bool {
	lastLabel := text[strings.LastIndexByte(text, '.')+1:]
	return isToken(text) && len(text) <= 253 && strings.Trim(lastLabel, "0123456789-") != ""
}

// findForwardedFor returns the quoted field that directly follows the user
// agent, where the "main" format of nginx's default configuration has
// X-Forwarded-For. It returns "" unless that field ends with an IP address.
func findForwardedFor(text string) string {
	const quotedFieldCount = 3
	if strings.Count(text, `"`) < 2*quotedFieldCount {
		return ""
	}
	_, text, _ = strings.Cut(text, " ") // the byte count
	var field string
	for range quotedFieldCount {
		quoted, found := strings.CutPrefix(strings.TrimPrefix(text, " "), `"`)
		if !found {
			return ""
		}
		field, text, _ = cutQuotedField(quoted)
	}
	if field == "-" {
		return ""
	}
	_, lastHop := cutLastHop(field)
	if _, ok := parseAddress(lastHop); !ok {
		return ""
	}
	return field
}

// cutLastHop splits an X-Forwarded-For value before its last element.
func cutLastHop(hops string) (earlierHops, lastHop string) {
	index := strings.LastIndexByte(hops, ',')
	return hops[:max(index, 0)], strings.TrimSpace(hops[index+1:])
}
