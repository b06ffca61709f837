package clientip

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
)

const xff, forwarded = "X-Forwarded-For", "Forwarded"

func newProxiedResolver(t testing.TB, header string) *Resolver {
	t.Helper()
	return newResolver(t, Options{Header: header, TrustedProxies: []string{"10.0.0.0/8"}})
}

func newResolver(t testing.TB, options Options) *Resolver {
	t.Helper()
	r, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *Resolver) resolveKey(peer string, lines ...string) string {
	var client Client
	r.Resolve(&http.Request{RemoteAddr: peer, Header: http.Header{r.header: lines}}, &client)
	return string(r.AppendKey(nil, &client))
}

func TestResolve_ReadsHeaderFromTheRight(t *testing.T) {
	const proxy = "10.0.0.1"
	for _, test := range []struct{ header, value, expected string }{
		{xff, "192.0.2.9,192.0.2.1 ,\t10.0.0.2", "192.0.2.1"},
		{xff, "192.0.2.1,, ,", "192.0.2.1"},
		{xff, "10.0.0.3, 10.0.0.2", "10.0.0.3"},
		{xff, "192.0.2.9, unknown, 10.0.0.2", "10.0.0.2"},
		{xff, "192.0.2.01", proxy},
		{xff, "fe80::1%eth0", "fe80::/64"},
		{xff, "64:ff9b::192.0.2.1", "192.0.2.1"},
		{xff, "192.0.2.1, ::ffff:10.0.0.2", "192.0.2.1"},
		{xff, strings.Repeat("x", 1<<20) + ", 192.0.2.1", "192.0.2.1"},
		{xff, strings.Repeat("1", 1<<20) + "192.0.2.1", proxy},
		{xff, "192.0.2.9" + strings.Repeat(",", 1<<20), proxy},
		{xff, "192.0.2.9" + strings.Repeat(",10.0.0.2", maxHops), "10.0.0.2"},
		{forwarded, "for=192.0.2.9, proto=https; For=192.0.2.1;by=10.0.0.1", "192.0.2.1"},
		{forwarded, `for="[2001:db8::1]:443", for=10.0.0.2`, "2001:db8::/64"},
		{forwarded, `for="192.0.2.9, for=192.0.2.1`, "192.0.2.1"},
		{forwarded, `for=192.0.2.1;host="a,for=192.0.2.9"`, "192.0.2.1"},
		{forwarded, `for=192.0.2.1;host="a\";for=192.0.2.9;\\"`, "192.0.2.1"},
		{forwarded, "for=192.0.2.9, for=_hidden", proxy},
		{forwarded, "for=192.0.2.9, proto=https", proxy},
		{forwarded, "192.0.2.9", proxy},
	} {
		if actual := newProxiedResolver(t, test.header).resolveKey(proxy+":80", test.value); actual != test.expected {
			t.Errorf("%s: %.80s gives %s, expected %s", test.header, test.value, actual, test.expected)
		}
	}
}

func FuzzResolve_ClientCannotChooseAddress(f *testing.F) {
	for _, seed := range []string{"", "192.0.2.9", "10.0.0.9,", `for="192.0.2.9`, `"\`, "for=192.0.2.9;", "[::1", `a\";for=192.0.2.9`} {
		f.Add(seed)
	}
	const client, proxy = "198.51.100.7", "10.0.0.1:80"
	listResolver, rfcResolver := newProxiedResolver(f, xff), newProxiedResolver(f, forwarded)
	twoHops, anyPeer := newResolver(f, Options{TrustedHops: 2}), newResolver(f, Options{TrustedProxies: []string{"0.0.0.0/0"}})
	cloudFront := newProxiedResolver(f, "CloudFront-Viewer-Address")
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	f.Fuzz(func(t *testing.T, forged string) {
		host := quote(forged[:min(len(forged), 200)])
		for position, actual := range map[string]string{
			"direct":                listResolver.resolveKey(client+":80", forged),
			"appended":              listResolver.resolveKey(proxy, forged+", "+client+", 10.0.0.2"),
			"two hops":              twoHops.resolveKey(proxy, forged+","+client+",203.0.113.1"),
			"any peer":              anyPeer.resolveKey(proxy, forged+","+client),
			"CloudFront":            cloudFront.resolveKey(proxy, forged, client+":443"),
			"on a new line":         listResolver.resolveKey(proxy, forged, client),
			"appended to Forwarded": rfcResolver.resolveKey(proxy, forged+", for="+client+`, for="10.0.0.2:80"`),
			"quoted by the proxy":   rfcResolver.resolveKey(proxy, forged+", for="+client+`;host="`+host+`"`),
		} {
			if actual != client {
				t.Errorf("%q, %s, gives %s", forged, position, actual)
			}
		}
	})
}

func FuzzResolve_AnyHeaderGivesCanonicalKey(f *testing.F) {
	for _, seed := range []string{"banana", "192.0.2.1:80", "[2001:db8::1%z]:443", `for="[::ffff:192.0.2.1]"`, ",,", "10.0.0.2, ["} {
		f.Add(seed, seed)
	}
	resolvers := []*Resolver{newProxiedResolver(f, xff), newProxiedResolver(f, forwarded), newProxiedResolver(f, "X-Real-IP"),
		newProxiedResolver(f, "CloudFront-Viewer-Address"), newResolver(f, Options{TrustedHops: 2})}
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, r := range resolvers {
			key := r.resolveKey("10.0.0.1:80", first, second)
			addr, _ := netip.ParseAddr(key)
			prefix, _ := netip.ParsePrefix(key)
			if (!addr.Is4() || key != addr.String()) && (prefix.Bits() != 64 || key != prefix.Masked().String()) {
				t.Errorf("%s: %q and %q give the key %q", r.header, first, second, key)
			}
		}
	})
}

func BenchmarkResolve_ForwardingHeader(b *testing.B) {
	for _, test := range []struct{ name, header, value string }{
		{"short", xff, "192.0.2.9, 198.51.100.7"},
		{"1 MB", xff, strings.Repeat("192.0.2.9, ", 1<<20/11) + "198.51.100.7"},
		{"short Forwarded", forwarded, "for=192.0.2.9, for=198.51.100.7"},
		{"1 MB Forwarded", forwarded, strings.Repeat("for=192.0.2.9, ", 1<<20/15) + "for=198.51.100.7"},
		// Only a client among the trusted proxies can send these.
		{"1 MB in one entry", xff, strings.Repeat("x", 1<<20)},
		{"1 MB of proxies", xff, strings.Repeat("10.0.0.2, ", 1<<20/10)},
	} {
		b.Run(test.name, func(b *testing.B) {
			r := newProxiedResolver(b, test.header)
			req := &http.Request{RemoteAddr: "10.0.0.1:80", Header: http.Header{test.header: {test.value}}}
			b.ReportAllocs()
			var client Client
			for b.Loop() {
				r.Resolve(req, &client)
			}
		})
	}
}
