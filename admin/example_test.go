package admin_test

import (
	"crypto/subtle"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/algorithms"
)

func ExampleNewHandler() {
	lim, err := ratelimit.New(ratelimit.Config{Policies: []ratelimit.Policy{{
		Name:   "api",
		Limits: []algorithms.Limit{algorithms.SlidingWindow(100, time.Minute)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
	// This substitutes for your authentication.
	isOperator := func(r *http.Request) bool {
		session, err := r.Cookie("session")
		return err == nil && subtle.ConstantTimeCompare([]byte(session.Value), []byte("example")) == 1
	}

	mux := http.NewServeMux()
	mux.Handle("/admin/", admin.NewHandler(lim, isOperator))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/admin/api/status", nil))
	fmt.Println(response.Code, response.Body)
	// Output: 403 {"error":"not authorized"}
}
