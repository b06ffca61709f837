package clientip

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
)

// A network is the addresses that share their first bits with addr.
type network struct {
	addr              address
	highMask, lowMask uint64
	bits              int
}

func newNetwork(addr address, bits int) network {
	return network{addr, ^(math.MaxUint64 >> bits), ^(math.MaxUint64 >> max(0, bits-64)), bits}
}

// embeddingPrefixBits is the length of the prefixes under which IPv6 embeds IPv4.
const embeddingPrefixBits = 96

// parseNetwork parses an address or a CIDR, normalized as clients' addresses are.
func parseNetwork(text string) (network, error) {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && !strings.ContainsAny(text, "/|") {
		prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if err != nil {
		return network{}, fmt.Errorf("%q is not an IP address or a CIDR such as 10.0.0.0/8", text)
	}
	addr, bits := convertAddr(prefix.Addr()), prefix.Bits()
	if addr.family == familyIPv4 && prefix.Addr().Is6() {
		if bits < embeddingPrefixBits {
			return network{}, fmt.Errorf("%q embeds an IPv4 address: expected a prefix length of at least %d", text, embeddingPrefixBits)
		}
		bits -= embeddingPrefixBits
	}
	return newNetwork(addr, bits), nil
}

func (n *network) containsAddress(addr address) bool {
	return addr.family == n.addr.family && (addr.high^n.addr.high)&n.highMask|(addr.low^n.addr.low)&n.lowMask == 0
}

type networks []network

func (n networks) containsAddress(addr address) bool {
	for i := range n {
		if n[i].containsAddress(addr) {
			return true
		}
	}
	return false
}

// findLongestPrefix returns the prefix length of the narrowest network that
// contains addr, or -1.
func (n networks) findLongestPrefix(addr address) int {
	bits := -1
	for i := range n {
		if n[i].containsAddress(addr) {
			bits = max(bits, n[i].bits)
		}
	}
	return bits
}
