package clientip

import "strings"

// maxEntryBytes bounds how much of one entry is read, so that the time does not
// depend on the size of the header.
const maxEntryBytes = 512

// headerSyntax is the format of a forwarding header's value.
type headerSyntax uint8

const (
	syntaxAddress     headerSyntax = iota // one address: X-Real-IP, CF-Connecting-IP
	syntaxAddressPort                     // one address that always has a port, and no brackets
	syntaxList                            // X-Forwarded-For
	syntaxRFC7239                         // Forwarded
)

func getHeaderSyntax(canonicalName string) headerSyntax {
	switch {
	case canonicalName == "Forwarded":
		return syntaxRFC7239
	case strings.Contains(canonicalName, "Forwarded"):
		return syntaxList
	case canonicalName == "Cloudfront-Viewer-Address":
		return syntaxAddressPort
	}
	return syntaxAddress
}

func (s headerSyntax) isList() bool { return s == syntaxList || s == syntaxRFC7239 }

// An entryReader reads the entries of a forwarding header from last to first.
type entryReader struct {
	lines  []string
	unread string // of the current line
	syntax headerSyntax
}

// hasNext reports whether any of the header is unread.
func (e *entryReader) hasNext() bool { return e.unread != "" || len(e.lines) > 0 }

// readAddress parses the next entry, with the results of parseAddress.
func (e *entryReader) readAddress() (addr address, key string) {
	entry := e.readEntry()
	switch e.syntax {
	case syntaxRFC7239:
		entry = e.findForParameter(entry)
	case syntaxAddressPort: // a port of up to four digits would parse as a part of an IPv6 address
		entry = trimPort(entry)
	}
	return parseAddress(entry)
}

// readEntry returns the next entry, or "" if it is missing or too long. A list
// may have empty elements, but an empty line is a proxy's own entry: skipping it
// would reach a line that the client wrote.
func (e *entryReader) readEntry() string {
	if e.unread == "" && len(e.lines) > 0 {
		last := len(e.lines) - 1
		e.unread, e.lines = e.lines[last], e.lines[:last]
	}
	for range maxHops {
		tail := e.unread[max(0, len(e.unread)-maxEntryBytes):]
		comma := e.findLastSeparator(tail, ',')
		if comma < 0 && len(tail) < len(e.unread) {
			break
		}
		e.unread = e.unread[:len(e.unread)-len(tail)+max(0, comma)]
		if entry := strings.TrimSpace(tail[comma+1:]); entry != "" || e.unread == "" || !e.syntax.isList() {
			return entry
		}
	}
	return ""
}

// findForParameter returns the value of for= in an entry of a Forwarded header.
func (e *entryReader) findForParameter(entry string) string {
	for entry != "" {
		semicolon := e.findLastSeparator(entry, ';')
		name, value, _ := strings.Cut(strings.TrimSpace(entry[semicolon+1:]), "=")
		if strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
		entry = entry[:max(0, semicolon)]
	}
	return ""
}

// findLastSeparator is strings.LastIndexByte, but skips RFC 7239's quoted
// strings. It scans backwards so that a client's unbalanced quote cannot hide
// the entry that a proxy appended.
func (e *entryReader) findLastSeparator(text string, separator byte) int {
	if e.syntax != syntaxRFC7239 {
		return strings.LastIndexByte(text, separator)
	}
	isQuoted := false
	for i := len(text) - 1; i >= 0; i-- {
		switch {
		case text[i] == separator && !isQuoted:
			return i
		case text[i] == '"' && (!isQuoted || i == 0 || text[i-1] != '\\'):
			isQuoted = !isQuoted
		}
	}
	return -1
}
