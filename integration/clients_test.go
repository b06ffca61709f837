package integration

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// The default backoff of both clients is one second, so the first retry succeeds
// only if the client applies Retry-After.
func TestRetryAfter_FirstRetryOfRealClientSucceeds(t *testing.T) {
	for name, fetchStatus := range map[string]func(t *testing.T, url string) string{
		"curl": func(t *testing.T, url string) string {
			return runCommand(t, ".", nil, "curl", "--silent", "--noproxy", "*", "--retry", "5",
				"--output", filepath.Join(t.TempDir(), "body"), "--write-out", "%{http_code}", url)
		},
		"retryablehttp": func(t *testing.T, url string) string {
			client := retryablehttp.NewClient()
			client.Logger = nil
			return strconv.Itoa(sendRequest(t, client.StandardClient(), newRequest(t, http.MethodGet, url, nil)).status)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var requestCount atomic.Int32
			handler := ratelimit.PerIP(1, 3*time.Second)(limittest.OKHandler)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				requestCount.Add(1)
				handler.ServeHTTP(w, r)
			}))
			defer server.Close()

			fetchURL(t, server.URL) // exhausts the quota
			status := fetchStatus(t, server.URL)
			if attemptCount := requestCount.Load() - 1; status != "200" || attemptCount != 2 {
				t.Errorf("status %q after %d attempts, expected 200 after 2", status, attemptCount)
			}
		})
	}
}

func TestPerIP_LimitsHTTP2Requests(t *testing.T) {
	server := httptest.NewUnstartedServer(ratelimit.PerIP(3, time.Minute)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 {
			t.Errorf("protocol %s, expected HTTP/2", r.Proto)
		}
	})))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	assertLimit(t, 3, func() httpResult {
		return sendRequest(t, server.Client(), newRequest(t, http.MethodGet, server.URL, nil))
	})
}

func TestWebSocket_HoldsPermitAndRecordsStatus(t *testing.T) {
	recordedStatuses := make(chan int, 1)
	lim := limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{{
		Name:        "sockets",
		MaxInFlight: 1,
		Limits:      limittest.PerHour(10),
		CountIf: func(status int) bool {
			recordedStatuses <- status
			return true
		},
	}}})
	server := httptest.NewServer(lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			t.Error(err)
			return
		}
		stream := websocket.NetConn(r.Context(), conn, websocket.MessageText)
		defer stream.Close()
		_, _ = io.Copy(stream, stream) // the client checks the echoed message
	})))
	defer server.Close()

	conn, handshake, err := websocket.Dial(t.Context(), server.URL, nil) //nolint:bodyclose // Dial owns the body
	requireNoError(t, err)
	if remaining := handshake.Header.Get("X-RateLimit-Remaining"); remaining != "9" {
		t.Errorf("X-RateLimit-Remaining of the handshake = %q, expected 9", remaining)
	}
	requireNoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("ping")))
	_, message, err := conn.Read(t.Context())
	if err != nil || string(message) != "ping" {
		t.Errorf("Read = %q, %v; expected ping", message, err)
	}
	result := fetchURL(t, server.URL)
	if result.status != http.StatusTooManyRequests {
		t.Errorf("status %d while the socket is open, expected 429", result.status)
	}
	requireNoError(t, conn.Close(websocket.StatusNormalClosure, ""))
	recordedStatus := <-recordedStatuses
	if recordedStatus != http.StatusSwitchingProtocols {
		t.Errorf("CountIf received %d, expected 101", recordedStatus)
	}
}
