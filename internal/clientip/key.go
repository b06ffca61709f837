package clientip

import (
	"math"
	"net/netip"
	"strings"
)

// AppendKey appends the key of client: "192.0.2.1", "2001:db8::/64" or "unix".
func (r *Resolver) AppendKey(dst []byte, client *Client) []byte {
	switch {
	case client.key != "":
		return append(dst, client.key...)
	case client.addr.family == familyIPv4:
		return client.addr.toAddr().AppendTo(dst)
	}
	return r.AppendNetworkKey(dst, client, r.ipv6Prefix)
}

// AppendNetworkKey appends the key of an IPv6 client's network with a prefix
// length of bits, such as "2001:db8::/56".
func (r *Resolver) AppendNetworkKey(dst []byte, client *Client, bits int) []byte {
	switch {
	case bits == 128:
		return client.addr.toAddr().AppendTo(dst)
	case bits > 64:
		return netip.PrefixFrom(client.addr.toAddr(), bits).Masked().AppendTo(dst)
	}
	return appendShortPrefix(dst, client.addr.high&^(math.MaxUint64>>bits), bits)
}

// appendShortPrefix is netip.Prefix.AppendTo for at most 64 bits. The longest run
// of zero groups is then always the last, so there is none to search for.
func appendShortPrefix(dst []byte, groups uint64, prefixBits int) []byte {
	const digits = "0123456789abcdef"
	if groups == 0 {
		dst = append(dst, ':')
	}
	for ; groups != 0; groups <<= 16 {
		group := groups >> 48
		switch {
		case group > 0xfff:
			dst = append(dst, digits[group>>12], digits[group>>8&15], digits[group>>4&15], digits[group&15], ':')
		case group > 0xff:
			dst = append(dst, digits[group>>8], digits[group>>4&15], digits[group&15], ':')
		case group > 0xf:
			dst = append(dst, digits[group>>4], digits[group&15], ':')
		default:
			dst = append(dst, digits[group], ':')
		}
	}
	if prefixBits < 10 {
		return append(dst, ':', '/', digits[prefixBits])
	}
	return append(dst, ':', '/', digits[prefixBits/10], digits[prefixBits%10])
}

// ParseKey returns the key for any spelling of an address or of an IPv6 network.
// A network that is wider than Options.IPv6Prefix keeps its prefix length.
func (r *Resolver) ParseKey(text string) (key string, ok bool) {
	network, err := parseNetwork(text)
	if err != nil {
		addr, _ := parseAddress(strings.TrimSpace(text))
		network = newNetwork(addr, addr.toAddr().BitLen())
	}
	switch {
	case network.addr.family == familyIPv6:
		return string(r.AppendNetworkKey(nil, &Client{addr: network.addr}, min(network.bits, r.ipv6Prefix))), true
	case network.addr.family == familyIPv4 && network.bits == 32:
		return network.addr.toAddr().String(), true
	}
	return "", false
}
