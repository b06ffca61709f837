package integration

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// An nginxFixture is nginx with the example's configuration, on free ports.
type nginxFixture struct {
	proxyURL       string // the server that forwards to the limited application
	authRequestURL string // the server that queries the limiter with auth_request
	logs           *limittest.Log
}

func startNginx(t *testing.T, exampleAddress string) nginxFixture {
	t.Helper()
	proxyAddress, authRequestAddress := findFreeAddress(t), findFreeAddress(t)
	config := strings.NewReplacer(
		"127.0.0.1:8080", exampleAddress,
		"127.0.0.1:8081", proxyAddress,
		"127.0.0.1:8082", authRequestAddress,
		"127.0.0.1:8083", findFreeAddress(t),
	).Replace(readFile(t, repositoryRoot+"/_example/nginx/nginx.conf"))
	directory, logs := t.TempDir(), new(limittest.Log)
	startServer(t, authRequestAddress, logs, "nginx", "-p", directory, "-e", "stderr", "-c", writeFile(t, directory, "nginx.conf", config))
	return nginxFixture{proxyURL: "http://" + proxyAddress, authRequestURL: "http://" + authRequestAddress, logs: logs}
}

func TestNginx_LimitsByPeerAddressDespiteForgedHeader(t *testing.T) {
	requireProgram(t, "nginx")
	policyPath := writeFile(t, t.TempDir(), "policies.yaml",
		"policies: [{name: hello, routes: /hello, limits: 5/h}, {name: subrequest, routes: /check, limits: 3/h}]")
	exampleAddress, _ := startExample(t, "./_example", "-trusted-proxies", "127.0.0.1", "-policies", policyPath)
	nginx := startNginx(t, exampleAddress)

	for _, clientIP := range []string{"127.0.0.2", "127.0.0.3"} {
		dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(clientIP)}}
		client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
		var requestCount byte
		sendWithForgedAddress := func(method, url string) httpResult {
			request := newRequest(t, method, url, strings.NewReader("a body"))
			requestCount++
			request.Header.Set("X-Forwarded-For", net.IPv4(192, 0, 2, requestCount).String())
			return sendRequest(t, client, request)
		}
		assertLimit(t, 5, func() httpResult { return sendWithForgedAddress(http.MethodGet, nginx.proxyURL+"/hello") })
		assertLimit(t, 3, func() httpResult {
			result := sendWithForgedAddress(http.MethodPost, nginx.authRequestURL+"/any/page.html")
			if result.status == http.StatusOK && result.body != "hello from the other upstream\n" {
				t.Errorf("response %+v, expected the body of the other upstream", result)
			}
			return result
		})
	}
	if errorLines := nginx.logs.FindLines("[error]"); len(errorLines) > 0 {
		t.Errorf("nginx logged %q, expected no errors", errorLines)
	}
}

func TestNginx_AuthRequestPassesOnServiceUnavailable(t *testing.T) {
	requireProgram(t, "nginx")
	policyPath := writeFile(t, t.TempDir(), "policies.yaml", "policies: [{name: subrequest, limits: 3/h, on_outage: refuse_all}]")
	server := redistest.Start(t)
	server.Kill()
	exampleAddress, _ := startExample(t, "./_example", "-policies", policyPath, "-redis", "redis://"+server.Addr)
	result := fetchURL(t, startNginx(t, exampleAddress).authRequestURL+"/any/page.html")
	if result.status != http.StatusServiceUnavailable || result.body != `{"error":"service_unavailable"}` ||
		result.header.Get("Content-Type") != "application/json" || result.header.Get("Cache-Control") != "no-store" {
		t.Errorf("response %+v, expected the limiter's 503", result)
	}
}
