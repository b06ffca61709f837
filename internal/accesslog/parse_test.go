package accesslog

import (
	"strings"
	"testing"
	"time"
)

const (
	sampleTime   = "[29/Jan/2025:00:00:13 +0000]"
	sampleMicros = 1738108813e6
	albPrefix    = "h2 2025-01-29T00:00:13.250000Z app/shop/1f "
	albSuffix    = ` "curl/8" ECDHE TLSv1.3 arn:aws:tg "Root=1" "shop.test" "-" 0 2025-01-29T00:00:13.100000Z "forward" "-" "-"`
)

// validLines omit UnixMicros where it is sampleMicros.
var validLines = []struct {
	name, line string
	expected   Entry
}{
	{"common", `192.0.2.1 - ann ` + sampleTime + ` "GET /a?b=1 HTTP/1.1" 200 12`,
		Entry{Client: "192.0.2.1", User: "ann", Method: "GET", Target: "/a?b=1", Status: 200}},
	{"combined with a UTC offset", `2001:db8::1 - - [28/Jan/2025:19:00:13 -0500] "POST / HTTP/2.0" 401 - "-" "a \"b\" c"`,
		Entry{Client: "2001:db8::1", Method: "POST", Target: "/", Status: 401}},
	{"nginx main", `10.0.0.1 - - ` + sampleTime + ` "GET / HTTP/1.1" 200 1 "-" "curl" "198.51.100.7, 10.0.0.2"`,
		Entry{Client: "10.0.0.1", Method: "GET", Target: "/", Status: 200, ForwardedFor: "198.51.100.7, 10.0.0.2"}},
	{"extra field", `10.0.0.1 - - ` + sampleTime + ` "GET / HTTP/1.1" 200 1 "-" "curl" "0.003"`,
		Entry{Client: "10.0.0.1", Method: "GET", Target: "/", Status: 200}},
	{"ISO 8601 time", `192.0.2.1 - - [2025-01-29T01:00:13+01:00] "GET / HTTP/1.1" 200 1`,
		Entry{Client: "192.0.2.1", Method: "GET", Target: "/", Status: 200}},
	{"user with a timestamp", `192.0.2.1 - a [01/Jan/2020:00:00:00 +0000] \x22b ` + sampleTime + ` "GET / HTTP/1.1" 401 1`,
		Entry{Client: "192.0.2.1", User: `a [01/Jan/2020:00:00:00 +0000] "b`, Method: "GET", Target: "/", Status: 401}},
	{"Apache's empty user", `192.0.2.1 - "" ` + sampleTime + ` "GET / HTTP/1.1" 401 1`,
		Entry{Client: "192.0.2.1", Method: "GET", Target: "/", Status: 401}},
	{"escaped target", `192.0.2.1 - - ` + sampleTime + ` "GET /\xC3\xa9\"\\ HTTP/1.1" 404 1`,
		Entry{Client: "192.0.2.1", Method: "GET", Target: `/é"\`, Status: 404}},
	{"TLS handshake", `192.0.2.1 - - ` + sampleTime + ` "\x16\x03\x01 \x02" 400 157 "-" "-"`, Entry{Client: "192.0.2.1", Status: 400}},
	{"empty request", `192.0.2.1 - - ` + sampleTime + ` "" 400 0`, Entry{Client: "192.0.2.1", Status: 400}},
	{"request timeout", `192.0.2.1 - - ` + sampleTime + ` "-" 408 -`, Entry{Client: "192.0.2.1", Status: 408}},
	{"Unix socket", `unix: - - ` + sampleTime + ` "GET / HTTP/1.0" 200 1`, Entry{Client: UnixSocketClient, Method: "GET", Target: "/", Status: 200}},
	{"hostname", `Crawler.Example.com - - ` + sampleTime + ` "GET /" 200 1`,
		Entry{Client: "crawler.example.com", ClientIsHostname: true, Method: "GET", Target: "/", Status: 200}},
	{"virtual host", `shop.test:443 192.0.2.1 - ann ` + sampleTime + ` "GET / HTTP/1.1" 200 1 "-" "-"`,
		Entry{Format: VirtualHost, Host: "shop.test:443", Client: "192.0.2.1", User: "ann", Method: "GET", Target: "/", Status: 200}},

	{"ALB", albPrefix + `192.0.2.1:2817 10.0.0.1:80 0.000 0.001 0.000 403 200 34 366 "GET https://shop.test:443/a?b HTTP/2.0"` + albSuffix,
		Entry{Format: ALB, UnixMicros: sampleMicros + 250e3, Client: "192.0.2.1", Method: "GET", Host: "shop.test:443", Target: "/a?b", Status: 403}},
	{"ALB with IPv6 and a malformed request", albPrefix + `2001:db8::1:2817 - -1 -1 -1 400 - 0 272 "- http://shop.test:80- -"` + albSuffix,
		Entry{Format: ALB, UnixMicros: sampleMicros + 250e3, Client: "2001:db8::1", Status: 400}},

	{"Caddy", `{"ts":1738108813.5,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","host":"shop.test","uri":"/a","headers":{"X-Forwarded-For":["192.0.2.1"]}},"user_id":"ann","status":404}`,
		Entry{Format: Caddy, UnixMicros: sampleMicros + 500e3, Client: "192.0.2.1", User: "ann", Method: "GET", Host: "shop.test", Target: "/a", Status: 404}},
	{"Caddy with remote_addr and milliseconds", `{"ts":1738108813000,"request":{"remote_addr":"[2001:db8::1]:80","method":"GET","uri":"/"},"status":0}`,
		Entry{Format: Caddy, Client: "2001:db8::1", Method: "GET", Target: "/", Status: 200}},
	{"Caddy behind an untrusted proxy", `{"ts":"2025-01-29T00:00:13.000Z","request":{"remote_ip":"10.0.0.1","method":"GET","uri":"/","headers":{"X-Forwarded-For":["192.0.2.1"]}},"status":200}`,
		Entry{Format: Caddy, Client: "10.0.0.1", ForwardedFor: "192.0.2.1", Method: "GET", Target: "/", Status: 200}},
	{"Traefik", `{"ClientAddr":"10.0.0.1:80","ClientHost":"203.0.113.9, 192.0.2.1","ClientUsername":"-","DownstreamStatus":502,"OriginStatus":0,"RequestHost":"shop.test","RequestMethod":"PUT","RequestPath":"/a?b","StartUTC":"2025-01-29T00:00:13.000001Z","time":"2025-01-29T00:00:19Z"}`,
		Entry{Format: Traefik, UnixMicros: sampleMicros + 1, Client: "192.0.2.1", ForwardedFor: "203.0.113.9", Method: "PUT", Host: "shop.test", Target: "/a?b", Status: 502}},
}

var invalidLines = []struct{ line, expectedError string }{
	{"2025/01/29 00:00:13 [error] 7#7: open() failed", "expected common, combined"},
	{`192.0.2.256 - - ` + sampleTime + ` "GET / HTTP/1.1" 200 1`, `client ("192.0.2.256")`},
	{`192.0.2.1 - - [29/01/2025:00:00:13 +0000] "GET / HTTP/1.1" 200 1`, "timestamp"},
	{`192.0.2.1 - - [29/Jan/0025:00:00:13 +0000] "GET / HTTP/1.1" 200 1`, "year (25)"},
	{`192.0.2.1 - - ` + sampleTime + ` "GET /trunca`, "closing quote"},
	{`192.0.2.1 - - ` + sampleTime + ` "GET / HTTP/1.1" 20`, `status ("20")`},
	{albPrefix + `192.0.2.1:1 "GET / HTTP/1.1"`, "expected 12 fields"},
	{`{"ts":1738108813,"request":{`, "invalid JSON"},
	{`{"ts":1738108813,"msg":"server running"}`, "not an access log entry"},
	{`{"ts":1738108813,"logger":"http.log.error","request":{"remote_ip":"192.0.2.1"},"status":502}`, "http.log.error"},
	{`{"ts":12,"request":{"remote_ip":"192.0.2.1"},"status":200}`, `field ts ("12")`},
	{`{"request":"GET / HTTP/1.1","status":200}`, `field "request"`},
	{`{"DownstreamStatus":200,"ClientHost":"192.0.2.1","StartUTC":"2025-01-29T00:00:13Z"}`, "RequestMethod"},
}

func TestParseLine_ValidLine(t *testing.T) {
	for _, test := range validLines {
		expected := test.expected
		if expected.UnixMicros == 0 {
			expected.UnixMicros = sampleMicros
		}
		var entry Entry
		if err := new(parser).parseLine(test.line, &entry); err != nil || entry != expected {
			t.Errorf("%s: got %+v, %v; expected %+v", test.name, entry, err, expected)
		}
	}
}

func TestParseLine_InvalidLine(t *testing.T) {
	for _, test := range invalidLines {
		if err := new(parser).parseLine(test.line, new(Entry)); err == nil || !strings.Contains(err.Error(), test.expectedError) {
			t.Errorf("%s: got error %v, expected %q", test.line, err, test.expectedError)
		}
	}
}

// fuzzFormats checks the invariants of an Entry, on mutations of the valid lines of formats.
func fuzzFormats(f *testing.F, formats ...Format) {
	for _, format := range formats {
		for _, test := range validLines {
			if test.expected.Format == format {
				f.Add(test.line)
			}
		}
	}
	f.Fuzz(func(t *testing.T, line string) {
		var entry Entry
		if new(parser).parseLine(line, &entry) != nil {
			return
		}
		_, isAddress := parseAddress(entry.Client)
		year := time.UnixMicro(entry.UnixMicros).UTC().Year()
		switch {
		case !isAddress && !entry.ClientIsHostname && entry.Client != UnixSocketClient:
			t.Errorf("Client (%q) is invalid", entry.Client)
		case year < 1990 || year > 2099:
			t.Errorf("year (%d) is out of range", year)
		case (entry.Method == "") != (entry.Target == ""):
			t.Errorf("only one of Method (%q) and Target (%q) is set", entry.Method, entry.Target)
		}
	})
}

func FuzzParseCommonLine(f *testing.F) { fuzzFormats(f, Common, VirtualHost) }
func FuzzParseALBLine(f *testing.F)    { fuzzFormats(f, ALB) }
func FuzzParseJSONLine(f *testing.F)   { fuzzFormats(f, Caddy, Traefik) }
