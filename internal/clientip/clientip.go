// Package clientip finds the address of a request's client behind trusted proxies.
package clientip

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keytext"
)

// maxHops bounds how many entries of a forwarding header are read.
const maxHops = 32

// Options are the fields of ratelimit.Config that identify a client.
type Options struct {
	Header         string   // "" means X-Forwarded-For
	IPv6Prefix     int      // 0 means 64
	TrustedProxies []string // addresses, CIDRs and "unix"
	TrustedHops    int      // the peer included
	Exempt         []string // addresses and CIDRs
}

// A Resolver finds the client of a request. It is safe for concurrent use.
type Resolver struct {
	header     string
	syntax     headerSyntax
	ipv6Prefix int
	exempt     networks

	trustsAnyPeer  bool
	trustsUnixPeer bool
	trustedPeers   networks
	// trustedEntries are skipped in the header, as are its last trustedEntryCount entries.
	trustedEntries    networks
	trustedEntryCount int
}

// minProxyPrefixBits is the prefix length of the widest network that can hold
// proxies only (240.0.0.0/4). A wider one, such as 0.0.0.0/0 or 2000::/3, holds
// the clients too, so skipping its addresses would reach a forged entry.
const minProxyPrefixBits = 4

// New validates options and returns a Resolver.
func New(options Options) (*Resolver, error) {
	switch {
	case options.IPv6Prefix < 0 || options.IPv6Prefix > 128:
		return nil, fmt.Errorf("Config.IPv6Prefix (%d) must be between 1 and 128", options.IPv6Prefix)
	case options.TrustedHops < 0 || options.TrustedHops > maxHops:
		return nil, fmt.Errorf("Config.TrustedHops (%d) must be between 0 and %d", options.TrustedHops, maxHops)
	}
	header := http.CanonicalHeaderKey(cmp.Or(options.Header, "X-Forwarded-For"))
	r := &Resolver{
		header:            header,
		syntax:            getHeaderSyntax(header),
		ipv6Prefix:        cmp.Or(options.IPv6Prefix, 64),
		trustsAnyPeer:     options.TrustedHops > 0 && len(options.TrustedProxies) == 0,
		trustedEntryCount: max(0, options.TrustedHops-1),
	}
	for _, text := range options.TrustedProxies {
		if strings.TrimSpace(text) == keytext.Unix {
			r.trustsUnixPeer = true
			continue
		}
		network, err := parseNetwork(text)
		if err != nil {
			return nil, fmt.Errorf("Config.TrustedProxies: %w", err)
		}
		r.trustedPeers = append(r.trustedPeers, network)
		if network.bits >= minProxyPrefixBits {
			r.trustedEntries = append(r.trustedEntries, network)
		}
	}
	for _, text := range options.Exempt {
		network, err := parseNetwork(text)
		if err != nil {
			return nil, fmt.Errorf("Config.Exempt: %w", err)
		}
		r.exempt = append(r.exempt, network)
	}
	return r, nil
}

// A Client is the resolved source of a request.
type Client struct {
	// addr is invalid if the peer has no IP address and forwards none.
	addr address
	// key is set if the key needs no formatting.
	key    string
	origin origin
}

// IsIPv6 reports whether the client has an IPv6 address that embeds no IPv4 one.
func (c *Client) IsIPv6() bool { return c.addr.family == familyIPv6 }

// origin records where a Client's address came from.
type origin uint8

const (
	originPeer       origin = iota // a peer that is not a trusted proxy
	originForwarded                // the first entry of a header that trusted proxies wrote in full
	originUnverified               // possibly a proxy for another client
)

// Resolve sets client to the client of req. Returning it would cost two copies.
func (r *Resolver) Resolve(req *http.Request, client *Client) {
	peer, key := parseAddress(req.RemoteAddr)
	isTrusted := r.trustsAnyPeer
	switch {
	case peer.isValid():
		isTrusted = isTrusted || r.trustedPeers.containsAddress(peer)
	case isUnixPeer(req.RemoteAddr):
		key = keytext.Unix
		isTrusted = isTrusted || r.trustsUnixPeer
	default:
		key = keytext.Unknown
	}
	client.addr, client.key, client.origin = peer, key, originPeer
	if isTrusted {
		r.resolveForwarded(client, req.Header[r.header])
	}
}

func isUnixPeer(remoteAddr string) bool {
	return remoteAddr == "" || strings.ContainsAny(remoteAddr, "@/") || strings.HasSuffix(remoteAddr, ".sock")
}

// resolveForwarded sets client to the last untrusted address in lines, or else
// the furthest trusted one. Each proxy appends its own peer, so only the entries
// at the end are authentic.
func (r *Resolver) resolveForwarded(client *Client, lines []string) {
	client.origin = originUnverified
	reader := entryReader{lines: lines, syntax: r.syntax}
	for index := range maxHops {
		addr, key := reader.readAddress()
		isCountedProxy := index < r.trustedEntryCount && r.syntax.isList()
		if addr.isValid() {
			client.addr, client.key = addr, key
		}
		switch {
		case !isCountedProxy && !addr.isValid():
			return
		case !reader.hasNext():
			if !isCountedProxy {
				client.origin = originForwarded
			}
			return
		case !isCountedProxy && (!r.syntax.isList() || !r.trustedEntries.containsAddress(addr)):
			return
		}
	}
}

// HasExempt reports whether Options.Exempt has any network.
func (r *Resolver) HasExempt() bool { return len(r.exempt) > 0 }

// IsExempt reports whether client is certainly in an exempt network. An address
// among the trusted proxies may be forwarding for any client, so it is exempt
// only if the exempt network is the narrower one.
func (r *Resolver) IsExempt(req *http.Request, client *Client) bool {
	if client.origin == originUnverified || r.exempt.findLongestPrefix(client.addr) <= r.trustedEntries.findLongestPrefix(client.addr) {
		return false
	}
	return client.origin == originForwarded || !r.hasForwardingHeader(req)
}

// FindDirectIPv4 returns the key of req without parsing, if no proxy is trusted and
// the peer is an IPv4 address and port as net/http formats them.
func (r *Resolver) FindDirectIPv4(req *http.Request) (key string, ok bool) {
	peer := req.RemoteAddr
	colon := strings.IndexByte(peer, ':')
	// An IPv6 address has a leading bracket, or a colon after at most four digits.
	if r.trustsAnyPeer || len(r.trustedPeers) > 0 || colon < len("1.1.1.1") || !isDigit(peer[0]) {
		return "", false
	}
	return peer[:colon], true
}

// IsUntrustedProxy reports whether client is an untrusted peer without a public
// address, whose forwarding header was ignored.
func (r *Resolver) IsUntrustedProxy(req *http.Request, client *Client) bool {
	return client.origin == originPeer && !client.addr.isPublic() && r.hasForwardingHeader(req)
}

func (r *Resolver) hasForwardingHeader(req *http.Request) bool {
	h := req.Header
	return h[r.header] != nil || h["X-Forwarded-For"] != nil || h["Forwarded"] != nil || h["X-Real-Ip"] != nil
}
