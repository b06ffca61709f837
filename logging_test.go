package ratelimit_test

import (
	"log"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestRefusalLog_IsSampledAndOmitsSecrets(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var logs limittest.Log
		key := ratelimit.Join(ratelimit.ByHeader("Authorization"), ratelimit.ByPath)
		policies := []ratelimit.Policy{{Name: "api", Key: key, Limits: limittest.PerHour(0)}}
		lim := limittest.NewLimiter(t, ratelimit.Config{Logger: logs.NewLogger(), Policies: policies})
		for range 201 {
			limittest.ServeRequest(lim.Handler(limittest.OKHandler), "GET /secret?token=secret", testClientIP, "Authorization", "Bearer secret")
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(time.Second)
		_, err := lim.Allow(t.Context(), "api", "secret")
		requireNoError(t, err)

		var suffixes []string
		for _, line := range logs.FindLines("") {
			_, suffix, _ := strings.Cut(line, `msg="rate limit refused" policy=api limit=0/h source=backend `)
			suffixes = append(suffixes, suffix)
		}
		expected := []string{"skipped=0 client=192.0.2.1", "skipped=99 client=192.0.2.1", "skipped=99 client=192.0.2.1", "skipped=0"}
		if !slices.Equal(suffixes, expected) {
			t.Errorf("logged %q, expected lines that end in %q", logs.FindLines(""), expected)
		}
	})
}

func TestRefusalLog_DisabledWithoutLogger(t *testing.T) {
	var logs limittest.Log
	defer log.SetFlags(log.Flags()) // slog.SetDefault also redirects package log
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(logs.NewLogger())
	assertStatuses(t, ratelimit.PerIP(0, time.Hour)(limittest.OKHandler), "GET / 429")
	if lines := logs.FindLines(""); len(lines) > 0 {
		t.Errorf("logged %q, expected no output", lines)
	}
}
