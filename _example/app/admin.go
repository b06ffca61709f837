package app

import (
	"net"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

// startAdminServer serves the admin page on a free loopback port. The page has no
// login here, so it must not share the listener of -addr: that may be public, and a
// proxy's requests come from loopback too.
func startAdminServer(lim *ratelimit.Limiter) (*http.Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := listener.Addr().String()
	// Any other Host is a website whose name resolves to loopback (DNS rebinding).
	isOperator := func(r *http.Request) bool { return r.Host == address }
	server := &http.Server{Addr: address, Handler: admin.NewHandler(lim, isOperator), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	return server, nil
}
