package promlimit_test

import (
	"log"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/promlimit"
)

func Example() {
	policies := []ratelimit.Policy{{Name: "api", Limits: []algorithms.Limit{algorithms.SlidingWindow(100, time.Minute)}}}

	metrics := promlimit.New()
	prometheus.MustRegister(metrics)
	lim, err := ratelimit.New(ratelimit.Config{Policies: policies, Observer: metrics})
	if err != nil {
		log.Fatal(err)
	}
	defer lim.Close()

	http.Handle("GET /metrics", promhttp.Handler())
	log.Print(http.ListenAndServe("127.0.0.1:8080", lim.Handler(http.DefaultServeMux)))
}
