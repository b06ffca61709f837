package ratelimit_test

import (
	"bufio"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestOnRefused_WritesResponse(t *testing.T) {
	t.Parallel()
	const defaultBody = `{"error":"rate_limit_exceeded","retry_after":3600}`
	for name, test := range map[string]struct {
		writeResponse func(http.ResponseWriter)
		status        int
		body          string
	}{
		"body":        {func(w http.ResponseWriter) { _, _ = io.WriteString(w, "slow down") }, 429, "slow down"},
		"status":      {func(w http.ResponseWriter) { w.WriteHeader(http.StatusForbidden) }, 403, ""},
		"no output":   {func(http.ResponseWriter) {}, 429, defaultBody},
		"flush":       {func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }, 429, ""},
		"header only": {func(w http.ResponseWriter) { w.Header().Set("Link", "</plans>") }, 429, defaultBody},
	} {
		synctest.Test(t, func(t *testing.T) {
			var decision ratelimit.Decision
			handler := limittest.NewLimiter(t, ratelimit.Config{
				Policies: newSinglePolicy(limittest.PerHour(1)...),
				OnRefused: func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
					decision = d
					test.writeResponse(w)
				},
			}).Handler(limittest.OKHandler)
			assertStatuses(t, handler, "GET / 200")
			response := sendRequest(handler)
			if response.Code != test.status || response.Body.String() != test.body || response.Header().Get("Retry-After") != "3600" {
				t.Errorf("%s: response %d %q %v, expected %d %q with Retry-After 3600",
					name, response.Code, response.Body, response.Header(), test.status, test.body)
			}
			if decision.Allowed || decision.Policy != "p" || decision.Limit != 1 || decision.RetryAfter != time.Hour {
				t.Errorf("%s: OnRefused received %+v", name, decision)
			}
		})
	}
}

// startStatusRecordingServer serves one request at a time, and sends each status
// that CountIf receives to the returned channel.
func startStatusRecordingServer(t *testing.T, handler http.HandlerFunc) (*httptest.Server, <-chan int) {
	t.Helper()
	recordedStatuses := make(chan int, 1)
	server := httptest.NewUnstartedServer(newLimiter(t, nil, ratelimit.Policy{
		Name:        "recorded",
		MaxInFlight: 1,
		Limits:      limittest.PerHour(10),
		CountIf: func(status int) bool {
			recordedStatuses <- status
			return true
		},
	}).Handler(handler))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server, recordedStatuses
}

func fetchStatus(server *httptest.Server) (int, error) {
	response, err := server.Client().Get(server.URL)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func TestStatusRecorder_MatchesClientStatus(t *testing.T) {
	t.Parallel()
	type writer = http.ResponseWriter
	writeStatus := func(w writer, status int) error {
		w.WriteHeader(status)
		return nil
	}
	discardCount := func(_ int, err error) error { return err }
	readFrom := func(w writer, text string) error {
		_, err := w.(io.ReaderFrom).ReadFrom(strings.NewReader(text))
		return err
	}
	// Each handler then calls WriteHeader(418), which is ignored if a final status was sent.
	for name, test := range map[string]struct {
		startResponse func(writer) error
		expected      int
	}{
		"WriteHeader":    {func(w writer) error { return writeStatus(w, 401) }, 401},
		"early hints":    {func(w writer) error { return writeStatus(w, 103) }, 418},
		"Write":          {func(w writer) error { return discardCount(w.Write([]byte("a"))) }, 200},
		"empty Write":    {func(w writer) error { return discardCount(w.Write(nil)) }, 200},
		"WriteString":    {func(w writer) error { return discardCount(w.(io.StringWriter).WriteString("a")) }, 200},
		"FlushError":     {func(w writer) error { return http.NewResponseController(w).Flush() }, 200},
		"ReadFrom":       {func(w writer) error { return readFrom(w, "a") }, 200},
		"empty ReadFrom": {func(w writer) error { return readFrom(w, "") }, 418},
		"Flush": {func(w writer) error {
			w.(http.Flusher).Flush()
			return nil
		}, 200},
		"deadlines and duplex": {func(w writer) error {
			controller, deadline := http.NewResponseController(w), time.Now().Add(time.Hour)
			return errors.Join(controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline), controller.EnableFullDuplex())
		}, 418},
		"Hijack": {func(w writer) error {
			conn, _, err := http.NewResponseController(w).Hijack()
			if err != nil {
				return err
			}
			_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			return errors.Join(err, conn.Close())
		}, 101},
	} {
		t.Run(name, func(t *testing.T) {
			server, recordedStatuses := startStatusRecordingServer(t, func(w writer, _ *http.Request) {
				if err := test.startResponse(w); err != nil {
					t.Error(err)
				}
				w.WriteHeader(http.StatusTeapot)
			})
			clientStatus, err := fetchStatus(server)
			recordedStatus := <-recordedStatuses
			if err != nil || clientStatus != test.expected || recordedStatus != test.expected {
				t.Errorf("the client received %d (error %v) and CountIf %d, expected %d", clientStatus, err, recordedStatus, test.expected)
			}
		})
	}
}

func TestStatusRecorder_EmptyOrPanickingHandler(t *testing.T) {
	t.Parallel()
	for expected, handler := range map[int]http.HandlerFunc{
		200: func(http.ResponseWriter, *http.Request) {},
		500: func(http.ResponseWriter, *http.Request) { panic("before the header") },
		401: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusUnauthorized)
			panic("after the header")
		},
	} {
		server, recordedStatuses := startStatusRecordingServer(t, handler)
		_, _ = fetchStatus(server) // a panic closes the connection
		recordedStatus := <-recordedStatuses
		if recordedStatus != expected {
			t.Errorf("CountIf received %d, expected %d", recordedStatus, expected)
		}
	}
}

func TestStatusRecorder_StreamsServerSentEvents(t *testing.T) {
	t.Parallel()
	events, received := []string{"data: one\n", "data: two\n"}, make(chan struct{})
	server, recordedStatuses := startStatusRecordingServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			_, writeErr := io.WriteString(w, event+"\n")
			flushErr := http.NewResponseController(w).Flush()
			if err := errors.Join(writeErr, flushErr); err != nil {
				t.Error(err)
			}
			<-received
		}
	})
	response, err := server.Client().Get(server.URL)
	requireNoError(t, err)
	defer response.Body.Close()
	reader := bufio.NewReader(response.Body)
	for _, expected := range events {
		line, err := reader.ReadString('\n')
		_, separatorErr := reader.Discard(1)
		if line != expected || separatorErr != nil {
			t.Errorf("read %q (errors %v, %v), expected %q", line, err, separatorErr, expected)
		}
		received <- struct{}{}
	}
	recordedStatus := <-recordedStatuses
	if recordedStatus != http.StatusOK {
		t.Errorf("CountIf received %d, expected 200", recordedStatus)
	}
}
