package clientip

import (
	"encoding/binary"
	"net/netip"
	"strings"
)

// An address is a netip.Addr without a zone or a pointer, so that storing one needs
// no write barrier, and matching one takes two masks. An IPv4 address is in the
// top bits of high. The zero address is invalid.
type address struct {
	high, low uint64
	family    family
}

type family uint8

const (
	familyIPv4 family = iota + 1
	familyIPv6
)

func newIPv4Address(ipv4 uint32) address {
	return address{high: uint64(ipv4) << 32, family: familyIPv4}
}

// nat64High is 64:ff9b::/64. Its first /96 holds every IPv4 client of a translator.
const nat64High = 0x0064_ff9b_0000_0000

// convertAddr removes the zone, and extracts an embedded IPv4 address.
func convertAddr(addr netip.Addr) address {
	if !addr.IsValid() {
		return address{}
	}
	bytes := addr.As16()
	high, low := binary.BigEndian.Uint64(bytes[:8]), binary.BigEndian.Uint64(bytes[8:])
	if high == 0 && low>>32 == 0xffff || high == nat64High && low>>32 == 0 {
		return newIPv4Address(uint32(low))
	}
	return address{high, low, familyIPv6}
}

func (a address) isValid() bool { return a.family != 0 }

func (a address) toAddr() netip.Addr {
	var bytes [16]byte
	binary.BigEndian.PutUint64(bytes[:8], a.high)
	binary.BigEndian.PutUint64(bytes[8:], a.low)
	switch a.family {
	case familyIPv4:
		return netip.AddrFrom4([4]byte(bytes[:4]))
	case familyIPv6:
		return netip.AddrFrom16(bytes)
	}
	return netip.Addr{}
}

// sharedAddressSpace (RFC 6598) is used by Kubernetes clusters and Tailscale.
var sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")

func (a address) isPublic() bool {
	addr := a.toAddr()
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !sharedAddressSpace.Contains(addr)
}

// parseAddress parses an address with or without brackets and a port. addr is
// invalid if text is not one. key is set if text contains the address's key.
func parseAddress(text string) (addr address, key string) {
	if ipv4, length := scanIPv4(text); length > 0 && isOptionalPort(text[length:]) {
		return newIPv4Address(ipv4), text[:length]
	}
	if inner, isBracketed := strings.CutPrefix(text, "["); isBracketed {
		host, suffix, _ := strings.Cut(inner, "]")
		if !isOptionalPort(suffix) {
			return address{}, ""
		}
		return parseHost(host), ""
	}
	addr = parseHost(text)
	if !addr.isValid() {
		return parseHost(trimPort(text)), ""
	}
	return addr, ""
}

func parseHost(host string) address {
	addr, _ := netip.ParseAddr(host)
	return convertAddr(addr)
}

// scanIPv4 parses the canonical IPv4 address that text starts with, and returns
// its length, or 0. Unlike netip.ParseAddr, it requires no earlier pass over text
// to find the address's end and family.
func scanIPv4(text string) (ipv4 uint32, length int) {
	for octetCount := 1; length < len(text) && isDigit(text[length]); octetCount++ {
		octet := uint32(text[length] - '0')
		length++
		if octet != 0 && length < len(text) && isDigit(text[length]) {
			octet = octet*10 + uint32(text[length]-'0')
			length++
			if length < len(text) && isDigit(text[length]) {
				octet = octet*10 + uint32(text[length]-'0')
				length++
			}
		}
		ipv4 = ipv4<<8 | octet
		switch {
		case octet > 255:
			return 0, 0
		case octetCount == 4:
			return ipv4, length
		case length == len(text) || text[length] != '.':
			return 0, 0
		}
		length++
	}
	return 0, 0
}

func isDigit(b byte) bool { return b-'0' <= 9 }

// isOptionalPort reports whether suffix is empty, or a colon and digits.
func isOptionalPort(suffix string) bool { return trimPort(suffix) == "" }

// trimPort removes a final colon and the digits after it.
func trimPort(text string) string {
	end := len(text)
	for end > 0 && isDigit(text[end-1]) {
		end--
	}
	if end == 0 || text[end-1] != ':' {
		return text
	}
	return text[:end-1]
}
