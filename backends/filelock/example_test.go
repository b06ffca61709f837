package filelock_test

import (
	"log"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/backends/filelock"
)

func ExampleOpen() {
	policies := []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(100, time.Minute)}}}

	backend, err := filelock.Open("/var/lib/shop/ratelimit")
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()

	lim, err := ratelimit.New(ratelimit.Config{Backend: backend, Policies: policies})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()
}
