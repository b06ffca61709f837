// Command stdlib is the example on http.ServeMux. Its policies are at the top of
// ../app/app.go.
package main

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/_example/app"
)

func main() {
	app.Run(func(lim *ratelimit.Limiter) http.Handler {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /hello", app.HandleHello)
		mux.HandleFunc("GET /users/{id}", app.HandleUser)
		mux.HandleFunc("POST /login", app.HandleLogin)
		mux.HandleFunc("GET /healthz", app.HandleNoContent)
		mux.HandleFunc("GET /check", app.HandleNoContent)
		return lim.Handler(mux)
	})
}
