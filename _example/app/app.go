// Package app contains the policies, flags and handlers that the chi and
// ServeMux examples share.
package app

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/policyfile"
)

var policies = []ratelimit.Policy{{
	Name:   "hello", // no Key: by IP
	Routes: []string{"GET /hello"},
	Limits: []algorithms.Limit{algorithms.SlidingWindow(5, time.Minute)},
}, {
	Name:   "api",
	Key:    ratelimit.ByUser(getUserID), // anonymous callers count by IP
	Except: []string{"GET /healthz"},
	Limits: []algorithms.Limit{
		algorithms.TokenBucket(10, time.Second).Burst(20),
		algorithms.SlidingWindow(1000, time.Hour),
	},
}, {
	Name:    "login",
	Routes:  []string{"POST /login"},
	Limits:  []algorithms.Limit{algorithms.SlidingLog(5, 15*time.Minute)},
	CountIf: func(status int) bool { return status == http.StatusUnauthorized },
	Lockout: 15 * time.Minute,
}}

const usageFormat = `Listening on %[1]s. Try:

  for i in 1 2 3 4 5 6; do curl -i %[1]s/hello; done                    # 5 a minute
  for i in 1 2 3 4 5 6; do curl -i -X POST -u demo:no %[1]s/login; done # a lockout
  curl -i -u demo:demo %[1]s/users/42                                   # counted by user

`

// Run serves the router that newRouter returns until the process is interrupted.
func Run(newRouter func(*ratelimit.Limiter) http.Handler) {
	policyFile := flag.String("policies", "", "read the policies from this `file`, and reload it when it changes")
	flag.Parse()
	if *policyFile == "" {
		Serve(ratelimit.Config{Policies: policies}, usageFormat, newRouter)
		return
	}

	funcs := policyfile.Funcs{User: map[string]func(*http.Request) string{"user": getUserID}}
	loaded, err := policyfile.Load(*policyFile, funcs)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	Serve(ratelimit.Config{Policies: loaded}, usageFormat, func(lim *ratelimit.Limiter) http.Handler {
		go policyfile.Watch(ctx, *policyFile, funcs, lim, nil)
		return newRouter(lim)
	})
}
