package ratelimit_test

import (
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

const forwardedFor = "X-Forwarded-For"

func TestByIP_ResolvesClient(t *testing.T) {
	proxies := ratelimit.Config{TrustedProxies: []string{"10.0.0.0/8", "fd00::1"}}
	newHeaderConfig := func(header string) ratelimit.Config {
		return ratelimit.Config{TrustedProxies: proxies.TrustedProxies, ClientIPHeader: header}
	}
	trustProxies := func(networks ...string) ratelimit.Config { return ratelimit.Config{TrustedProxies: networks} }
	newForwardedFor := func(lines ...string) (header []string) {
		for _, line := range lines {
			header = append(header, forwardedFor, line)
		}
		return header
	}
	for name, test := range map[string]struct {
		config   ratelimit.Config
		peer     string
		header   []string
		expected string
	}{
		"untrusted peer":          {proxies, "192.0.2.1", newForwardedFor("192.0.2.9"), "192.0.2.1"},
		"two header lines":        {proxies, "10.0.0.1", newForwardedFor("192.0.2.9", "198.51.100.7, 10.0.0.2"), "198.51.100.7"},
		"entry with a port":       {proxies, "10.0.0.1", newForwardedFor("192.0.2.1:1111"), "192.0.2.1"},
		"entry with brackets":     {proxies, "10.0.0.1", newForwardedFor("[2001:db8::1]:443"), "2001:db8::/64"},
		"header absent":           {proxies, "10.0.0.1", nil, "10.0.0.1"},
		"invalid header":          {proxies, "10.0.0.1", newForwardedFor("banana"), "10.0.0.1"},
		"IPv6 proxy":              {proxies, "fd00::1", newForwardedFor("192.0.2.1"), "192.0.2.1"},
		"adjacent address":        {proxies, "fd00::2", newForwardedFor("192.0.2.1"), "fd00::/64"},
		"mapped proxy":            {proxies, "::ffff:10.0.0.1", newForwardedFor("192.0.2.1"), "192.0.2.1"},
		"another header":          {proxies, "10.0.0.1", []string{"X-Real-IP", "192.0.2.9", "Forwarded", "for=192.0.2.9"}, "10.0.0.1"},
		"Forwarded":               {newHeaderConfig("forwarded"), "10.0.0.1", []string{"Forwarded", `for=192.0.2.9, for="192.0.2.1:80";proto=https`, forwardedFor, "192.0.2.9"}, "192.0.2.1"},
		"single value":            {newHeaderConfig("CF-Connecting-IP"), "10.0.0.1", []string{"CF-Connecting-IP", "192.0.2.1", forwardedFor, "192.0.2.9"}, "192.0.2.1"},
		"single value twice":      {newHeaderConfig("CF-Connecting-IP"), "10.0.0.1", []string{"CF-Connecting-IP", "192.0.2.9", "CF-Connecting-IP", "192.0.2.1"}, "192.0.2.1"},
		"single value forged":     {newHeaderConfig("CF-Connecting-IP"), "192.0.2.1", []string{"CF-Connecting-IP", "192.0.2.9"}, "192.0.2.1"},
		"empty last line":         {newHeaderConfig("X-Real-IP"), "10.0.0.1", []string{"X-Real-IP", "192.0.2.66", "X-Real-IP", ""}, "10.0.0.1"},
		"CloudFront IPv6":         {newHeaderConfig("CloudFront-Viewer-Address"), "10.0.0.1", []string{"CloudFront-Viewer-Address", "2001:db8:1:2::9:46532"}, "2001:db8:1:2::/64"},
		"CloudFront short port":   {newHeaderConfig("CloudFront-Viewer-Address"), "10.0.0.1", []string{"CloudFront-Viewer-Address", "2001:db8::1:2:3:4:443"}, "2001:db8::/64"},
		"NAT64 proxies":           {trustProxies("64:ff9b::198.51.100.0/120"), "64:ff9b::198.51.100.7", newForwardedFor("192.0.2.1"), "192.0.2.1"},
		"mapped proxies":          {trustProxies("::ffff:198.51.100.0/120"), "198.51.100.7", newForwardedFor("192.0.2.1"), "192.0.2.1"},
		"all of IPv4":             {trustProxies("0.0.0.0/0"), "10.0.0.1", newForwardedFor("192.0.2.9, 192.0.2.1"), "192.0.2.1"},
		"all of IPv4 in halves":   {trustProxies("0.0.0.0/1", "128.0.0.0/1"), "10.0.0.1", newForwardedFor("192.0.2.9, 192.0.2.1"), "192.0.2.1"},
		"all of IPv6":             {trustProxies("::/0"), "fd00::1", newForwardedFor("192.0.2.9, 2001:db8::1"), "2001:db8::/64"},
		"IPv4 is not in ::/0":     {trustProxies("::/0"), "192.0.2.1", newForwardedFor("192.0.2.9"), "192.0.2.1"},
		"one hop":                 {ratelimit.Config{TrustedHops: 1}, "203.0.113.1", newForwardedFor("192.0.2.9, 192.0.2.1"), "192.0.2.1"},
		"two hops":                {ratelimit.Config{TrustedHops: 2}, "203.0.113.1", newForwardedFor("192.0.2.9, 192.0.2.1", "203.0.113.2"), "192.0.2.1"},
		"fewer entries than hops": {ratelimit.Config{TrustedHops: 3}, "203.0.113.1", newForwardedFor("192.0.2.1"), "192.0.2.1"},
		"hops without a header":   {ratelimit.Config{TrustedHops: 2}, "203.0.113.1", nil, "203.0.113.1"},
		"hops from a listed peer": {ratelimit.Config{TrustedHops: 2, TrustedProxies: proxies.TrustedProxies}, "10.0.0.1", newForwardedFor("192.0.2.9, 192.0.2.1, 203.0.113.2"), "192.0.2.1"},
		"hops from another peer":  {ratelimit.Config{TrustedHops: 2, TrustedProxies: proxies.TrustedProxies}, "192.0.2.1", newForwardedFor("192.0.2.9, 203.0.113.2"), "192.0.2.1"},
		"IPv6Prefix 48":           {ratelimit.Config{IPv6Prefix: 48}, "2001:db8:1:2::1", nil, "2001:db8:1::/48"},
		"IPv6Prefix 128":          {ratelimit.Config{IPv6Prefix: 128}, "2001:db8::1", nil, "2001:db8::1"},
		"Unix socket":             {proxies, "@", newForwardedFor("192.0.2.9"), "unix"},
		"trusted Unix socket":     {ratelimit.Config{TrustedProxies: []string{"unix"}}, "", newForwardedFor("192.0.2.1"), "192.0.2.1"},
		"not a Unix socket":       {ratelimit.Config{TrustedProxies: []string{"unix"}}, "pipe", newForwardedFor("192.0.2.9"), "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			var key string
			test.config.Policies, test.config.Logger = newKeyRecordingPolicy(nil, &key), new(limittest.Log).NewLogger()
			limittest.ServeRequest(limittest.NewLimiter(t, test.config).Handler(limittest.OKHandler), "GET /", test.peer, test.header...)
			if key != test.expected {
				t.Errorf("the key is %q, expected %q", key, test.expected)
			}
		})
	}
}

func TestByIP_EquivalentPeersShareKey(t *testing.T) {
	h := ratelimit.PerIP(1, time.Hour)(limittest.OKHandler)
	for _, step := range []struct {
		peer     string
		expected int
	}{
		{"[2001:db8::1]:1", 200}, {"[2001:db8::2]:2", 429}, {"2001:db8::3", 429}, {"[2001:db8:0:1::1]:1", 200},
		{"[::ffff:192.0.2.1]:1", 200}, {"[::ffff:192.0.2.2]:1", 200}, {"192.0.2.1:2", 429},
		{"192.0.2.3", 200}, {"192.0.2.3:1", 429},
		{"@", 200}, {"", 429},
	} {
		withRemoteAddr := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.RemoteAddr = step.peer
			h.ServeHTTP(w, r)
		})
		if actual := limittest.ServeRequest(withRemoteAddr, "GET /", "").Code; actual != step.expected {
			t.Errorf("from %q: %d, expected %d", step.peer, actual, step.expected)
		}
	}
}

func TestUntrustedPeer_HeaderIsIgnoredAndLoggedOnce(t *testing.T) {
	for peer, warnings := range map[string]int{"10.0.0.1": 1, "127.0.0.1": 1, "@": 1, "100.64.0.1": 1, "169.254.0.1": 1, "fd00::1": 1, "203.0.113.1": 0} {
		var log limittest.Log
		h := limittest.NewLimiter(t, ratelimit.Config{Logger: log.NewLogger(), Policies: newSinglePolicy(limittest.PerHour(2)...)}).Handler(limittest.OKHandler)
		for i, expected := range []int{200, 200, 429} {
			if actual := limittest.ServeRequest(h, "GET /", peer, forwardedFor, "192.0.2."+strconv.Itoa(i)).Code; actual != expected {
				t.Errorf("request %d from %s: %d, expected %d", i+1, peer, actual, expected)
			}
		}
		if lines := log.FindLines("TrustedProxies"); len(lines) != warnings {
			t.Errorf("from %s: logged %q, expected %d lines", peer, lines, warnings)
		}
	}
}

func TestExempt_RequiresVerifiedAddress(t *testing.T) {
	for name, test := range map[string]struct {
		exempt, trusted, peer string
		header                []string
		expected              int
	}{
		"listed peer":                   {"10.0.0.0/8", "unix", "10.0.0.1", nil, 200},
		"listed address":                {"2001:db8::1", "unix", "2001:db8::1", nil, 200},
		"adjacent address":              {"2001:db8::1", "unix", "2001:db8::2", nil, 429},
		"untrusted proxy":               {"10.0.0.0/8", "unix", "10.0.0.1", []string{forwardedFor, "192.0.2.1"}, 429},
		"untrusted proxy, X-Real-IP":    {"10.0.0.0/8", "unix", "10.0.0.1", []string{"X-Real-IP", "192.0.2.1"}, 429},
		"untrusted proxy further out":   {"10.0.0.0/8", "10.0.0.1", "10.0.0.1", []string{forwardedFor, "192.0.2.1, 10.0.0.2"}, 429},
		"forged address":                {"10.0.0.0/8", "10.0.0.1", "10.0.0.1", []string{forwardedFor, "10.0.0.2, 192.0.2.1"}, 429},
		"named by a proxy":              {"192.0.2.1", "10.0.0.0/8", "10.0.0.1", []string{forwardedFor, "192.0.2.1"}, 200},
		"proxy sends no header":         {"10.0.0.0/8", "10.0.0.1", "10.0.0.1", nil, 429},
		"proxy sends an invalid header": {"10.0.0.0/8", "10.0.0.1", "10.0.0.1", []string{forwardedFor, "banana"}, 429},
		"proxy forwards a proxy":        {"10.0.0.0/8", "10.0.0.0/8", "10.0.0.1", []string{forwardedFor, "10.0.0.2"}, 429},
		"narrower than the proxies":     {"10.9.0.0/16", "10.0.0.0/8", "10.0.0.1", []string{forwardedFor, "10.9.0.1"}, 200},
	} {
		t.Run(name, func(t *testing.T) {
			lim := limittest.NewLimiter(t, ratelimit.Config{
				Exempt: []string{test.exempt}, TrustedProxies: []string{test.trusted},
				Policies: newSinglePolicy(limittest.PerHour(0)...), Logger: new(limittest.Log).NewLogger(),
			})
			if actual := limittest.ServeRequest(lim.Handler(limittest.OKHandler), "GET /", test.peer, test.header...).Code; actual != test.expected {
				t.Errorf("status %d, expected %d", actual, test.expected)
			}
		})
	}
}

func TestTrustedProxies_AllAddressesTrustsOnlyThePeer(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for _, config := range []ratelimit.Config{{TrustedProxies: []string{"0.0.0.0/0"}}, {TrustedHops: 1}} {
			config.Policies = newSinglePolicy(limittest.PerHour(1)...)
			handler := fixture.NewLimiter(t, config).Handler(limittest.OKHandler)
			admittedCount := countAdmittedStatuses(10, func(i int) int {
				return sendRequest(handler, forwardedFor, "198.51.100."+strconv.Itoa(i)+", 192.0.2.9").Code
			})
			if admittedCount != 1 {
				t.Errorf("TrustedProxies %q, TrustedHops %d: %d admitted, expected 1", config.TrustedProxies, config.TrustedHops, admittedCount)
			}
		}
	})
}

func countAdmittedStatuses(requestCount int, getStatus func(index int) int) (admittedCount int) {
	for i := range requestCount {
		status := getStatus(i)
		if status != http.StatusTooManyRequests {
			admittedCount++
		}
	}
	return admittedCount
}

func TestUntrustedPeer_IsLoggedAfterDirectTraffic(t *testing.T) {
	var log limittest.Log
	handler := limittest.NewLimiter(t, ratelimit.Config{Logger: log.NewLogger(), Policies: newSinglePolicy(limittest.PerHour(1e6)...)}).Handler(limittest.OKHandler)
	for range 1100 {
		limittest.ServeRequest(handler, "GET /healthz", "10.0.0.1")
	}
	if lines := log.FindLines("TrustedProxies"); len(lines) != 0 {
		t.Errorf("logged %q for requests without a forwarding header", lines)
	}
	for range 2000 { // sampling misses all of these with a probability below 1e-13
		limittest.ServeRequest(handler, "GET /", "10.0.0.1", "X-Real-IP", "192.0.2.9")
	}
	if lines := log.FindLines("TrustedProxies"); len(lines) != 1 {
		t.Errorf("logged %q, expected one line", lines)
	}
}

func TestConfig_InvalidClientAddressOptions(t *testing.T) {
	for expected, config := range map[string]ratelimit.Config{
		"Config.TrustedHops (-1)":      {TrustedHops: -1},
		"Config.TrustedHops (33)":      {TrustedHops: 33},
		"prefix length of at least 96": {TrustedProxies: []string{"64:ff9b::198.51.100.0/24"}},
	} {
		config.Policies = newSinglePolicy(limittest.PerHour(1)...)
		_, err := ratelimit.New(config)
		assertErrorContains(t, err, expected)
	}
}

// platformRequests are what each platform sends for the client CLIENT, who has set
// every forwarding header to 192.0.2.66. BRACKETED is CLIENT, in brackets if it is IPv6.
var platformRequests = map[string]struct {
	peer        string
	headerPairs []string
}{
	"nginx":                          {"127.0.0.1", []string{forwardedFor, "192.0.2.66, CLIENT"}},
	"AWS Application Load Balancer":  {"172.31.4.9", []string{forwardedFor, "192.0.2.66, BRACKETED:8080"}},
	"Amazon CloudFront":              {"203.0.113.5", []string{forwardedFor, "192.0.2.66,CLIENT", "CloudFront-Viewer-Address", "CLIENT:4653"}},
	"Google Cloud load balancer":     {"203.0.113.5", []string{forwardedFor, "192.0.2.66,CLIENT,203.0.113.80"}},
	"Azure Application Gateway":      {"10.1.0.4", []string{forwardedFor, "192.0.2.66, CLIENT:51234"}},
	"Azure Front Door":               {"203.0.113.5", []string{forwardedFor, "192.0.2.66, CLIENT", "X-Azure-ClientIP", "192.0.2.66", "X-Azure-SocketIP", "CLIENT"}},
	"Cloudflare":                     {"203.0.113.5", []string{forwardedFor, "192.0.2.66,CLIENT", "CF-Connecting-IP", "CLIENT"}},
	"Fastly":                         {"203.0.113.5", []string{forwardedFor, "192.0.2.66, CLIENT, 203.0.113.6", "Fastly-Client-IP", "CLIENT"}},
	"Fly.io":                         {"172.16.3.2", []string{forwardedFor, "192.0.2.66, CLIENT, 203.0.113.80", "Fly-Client-IP", "CLIENT"}},
	"Kubernetes, with ingress-nginx": {"10.244.1.7", []string{forwardedFor, "CLIENT", "X-Original-Forwarded-For", "192.0.2.66"}},
}

// parsePlatformConfig reads the Config fields in the platform's row of page.
func parsePlatformConfig(page, platform string) (config ratelimit.Config) {
	_, row, _ := strings.Cut(page, "\n| "+platform+" |")
	cell, _, _ := strings.Cut(row, "|")
	for _, match := range regexp.MustCompile("`(\\w+): (?:\\[]string\\{)?\"?([^\"`]+)").FindAllStringSubmatch(cell, -1) {
		switch match[1] {
		case "TrustedHops":
			config.TrustedHops, _ = strconv.Atoi(match[2])
		case "TrustedProxies":
			config.TrustedProxies = []string{match[2]}
		case "ClientIPHeader":
			config.ClientIPHeader = match[2]
		}
	}
	return config
}

func TestPlatforms_DocumentedConfigResolvesClient(t *testing.T) {
	page, err := os.ReadFile("docs/keys-and-proxies.md")
	requireNoError(t, err)
	for platform, request := range platformRequests {
		var key string
		config := parsePlatformConfig(string(page), platform)
		config.Policies = newKeyRecordingPolicy(nil, &key)
		handler := limittest.NewLimiter(t, config).Handler(limittest.OKHandler)
		for expected, replacer := range map[string]*strings.Replacer{
			"198.51.100.7":      strings.NewReplacer("CLIENT", "198.51.100.7", "BRACKETED", "198.51.100.7"),
			"2001:db8:1:2::/64": strings.NewReplacer("CLIENT", "2001:db8:1:2::9", "BRACKETED", "[2001:db8:1:2::9]"),
		} {
			var headerPairs []string
			for _, text := range request.headerPairs {
				headerPairs = append(headerPairs, replacer.Replace(text))
			}
			limittest.ServeRequest(handler, "GET /", request.peer, headerPairs...)
			if key != expected {
				t.Errorf("%s: the key is %q, expected %q", platform, key, expected)
			}
		}
	}
}
