package clientip

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"
)

func FuzzScanIPv4_AgreesWithNetip(f *testing.F) {
	for _, seed := range []string{"0.0.0.0", "255.255.255.255", "192.0.2.1:80", "1.2.3.256", "01.2.3.4", "1.2.3.04", "1.2.3.1000", "1.2.3", "1.2.3.", "1..2.3", "1.2.3.4.5", "::1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ipv4, length := scanIPv4(text)
		if length > 0 && newIPv4Address(ipv4).toAddr().String() != text[:length] {
			t.Errorf("scanIPv4(%q) = %#x, %d", text, ipv4, length)
		}
		if expected, _ := netip.ParseAddr(text); expected.Is4() != (length > 0 && length == len(text)) {
			t.Errorf("scanIPv4(%q) has length %d, but netip parses %v", text, length, expected)
		}
	})
}

// Backends store the hash of a key, so its text must stay netip's.
func FuzzIPv6Network_AgreesWithNetip(f *testing.F) {
	for _, high := range []uint64{0, 1, 0x2001_0db8_0000_0000, 0x2001_0000_0000_00ff, 0x0000_0000_0010_0000, 0xffff_0fff_00ff_000f} {
		for _, bits := range []uint8{0, 1, 9, 48, 56, 64, 65, 127} {
			f.Add(high, uint64(1)<<63, bits, high^1)
		}
	}
	f.Fuzz(func(t *testing.T, high, low uint64, bits uint8, otherHigh uint64) {
		client, other := Client{addr: address{high, low, familyIPv6}}, address{otherHigh, low ^ otherHigh, familyIPv6}
		bytes := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, high), low)
		expected := netip.PrefixFrom(netip.AddrFrom16([16]byte(bytes)), int(bits%128)).Masked()
		if actual := string(new(Resolver).AppendNetworkKey(nil, &client, expected.Bits())); actual != expected.String() {
			t.Errorf("the key is %s, expected %s", actual, expected)
		}
		network := newNetwork(client.addr, expected.Bits())
		if network.containsAddress(other) != expected.Contains(other.toAddr()) || !network.containsAddress(client.addr) {
			t.Errorf("containsAddress disagrees with netip for %s and %s", expected, other.toAddr())
		}
	})
}

func FuzzParseKey_IsIdempotent(f *testing.F) {
	for _, seed := range []string{"2001:db8::7", "[2001:db8::7]:1", "2001:db8::7/56", "::ffff:1.2.3.4/128", "10.0.0.0/8", "fe80::1%a|b", "user:42", "64:ff9b::1:0:0"} {
		f.Add(seed)
	}
	r := newResolver(f, Options{})
	f.Fuzz(func(t *testing.T, text string) {
		key, ok := r.ParseKey(text)
		again, isKey := r.ParseKey(key)
		if ok && (isKey && again != key || !isKey && !strings.HasPrefix(key, "64:ff9b::/")) {
			t.Errorf("ParseKey(%q) = %q, and then %q", text, key, again)
		}
	})
}
