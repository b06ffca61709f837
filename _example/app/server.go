package app

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/backends/goredis"
)

var (
	addr           = flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	redisURL       = flag.String("redis", "", "store counters in the Redis at this `URL`, such as redis://127.0.0.1:6379, instead of in memory")
	trustedProxies = flag.String("trusted-proxies", "", "trust X-Forwarded-For from these comma-separated `CIDRs`")
)

// Serve completes config from the parsed flags, prints usageFormat with the
// server's URL, and serves the result of newRouter until the process is interrupted.
func Serve(config ratelimit.Config, usageFormat string, newRouter func(*ratelimit.Limiter) http.Handler) {
	if err := runServer(config, usageFormat, newRouter); err != nil {
		log.Fatal(err)
	}
}

func runServer(config ratelimit.Config, usageFormat string, newRouter func(*ratelimit.Limiter) http.Handler) error {
	config.Logger = slog.Default()
	if *trustedProxies != "" {
		config.TrustedProxies = strings.Split(*trustedProxies, ",")
	}
	if *redisURL != "" {
		options, err := redis.ParseURL(*redisURL)
		if err != nil {
			return fmt.Errorf("-redis: %w", err)
		}
		rdb := redis.NewClient(options)
		defer rdb.Close()
		config.Backend = goredis.New(rdb, "example")
	}
	lim, err := ratelimit.New(config)
	if err != nil {
		return err
	}
	defer lim.Close() // after Shutdown, and before the Redis client is closed
	adminServer, err := startAdminServer(lim)
	if err != nil {
		return err
	}
	defer adminServer.Close()
	fmt.Printf("Admin page: http://%s/\n", adminServer.Addr)
	return serveUntilInterrupted(newRouter(lim), usageFormat)
}

func serveUntilInterrupted(handler http.Handler, usageFormat string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	fmt.Printf(usageFormat, "http://"+listener.Addr().String())

	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}
