package app

import (
	"fmt"
	"net/http"
)

// getUserID substitutes for your authentication. Its only account is demo:demo.
func getUserID(r *http.Request) string {
	if name, password, _ := r.BasicAuth(); name == "demo" && password == "demo" {
		return name
	}
	return ""
}

// HandleHello responds with a constant body.
func HandleHello(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }

// HandleUser responds with the path parameter id.
func HandleUser(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "user %q\n", r.PathValue("id"))
}

// HandleLogin responds with status 401 if the credentials are invalid.
func HandleLogin(w http.ResponseWriter, r *http.Request) {
	if getUserID(r) == "" {
		http.Error(w, "wrong name or password", http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, "welcome")
}

// HandleNoContent responds with status 204. It serves health checks and nginx's
// auth_request subrequests, which need only the limiter's decision.
func HandleNoContent(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }
