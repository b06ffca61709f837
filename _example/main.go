// Command example serves a small chi API behind the limiter. Its policies are at
// the top of app/app.go.
package main

import (
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/_example/app"
)

func main() {
	app.Run(func(lim *ratelimit.Limiter) http.Handler {
		r := chi.NewRouter()
		r.Use(lim.Handler)
		r.Get("/hello", app.HandleHello)
		r.Get("/users/{id}", app.HandleUser)
		r.Post("/login", app.HandleLogin)
		r.Get("/healthz", app.HandleNoContent)
		r.Get("/check", app.HandleNoContent)
		return r
	})
}
