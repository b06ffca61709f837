package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/promlimit"
)

const requestCost = 2

// Each of these sets one optional field of a SlidingWindow policy.
var (
	limitsForFeature = configurePolicy("LimitsFor", func(p *ratelimit.Policy) {
		limits := p.Limits
		p.LimitsFor = func(context.Context, string) []algorithms.Limit { return limits }
	})
	costFeature    = configurePolicy("Cost", setCostFunc).withAllowFunc(newAllowNFunc)
	setCostFeature = configurePolicy("SetCost", setCostFunc).withHandlerHook(func(ctx context.Context) error { return ratelimit.SetCost(ctx, 1) })
	countIfFeature = configurePolicy("CountIf", func(p *ratelimit.Policy) {
		p.CountIf = func(status int) bool { return status == http.StatusUnauthorized }
	})
	resetIfFeature = configurePolicy("ResetIf", func(p *ratelimit.Policy) {
		p.Key = ratelimit.KeyFunc(func(r *http.Request) string { return r.RemoteAddr })
		p.ResetIf = func(status int) bool { return status == http.StatusNoContent }
	})
	lockoutFeature     = configurePolicy("Lockout", func(p *ratelimit.Policy) { p.Lockout = 15 * time.Minute })
	dryRunFeature      = configurePolicy("DryRun", func(p *ratelimit.Policy) { p.DryRun = true })
	maxWaitFeature     = configurePolicy("MaxWait", func(p *ratelimit.Policy) { p.MaxWait = time.Second })
	maxInFlightFeature = configurePolicy("MaxInFlight", func(p *ratelimit.Policy) { p.MaxInFlight = 100 })
	leaseFeature       = configurePolicy("Lease", func(p *ratelimit.Policy) { p.Lease = 10 * time.Millisecond })
)

// unmatchedFeatures is a plain policy in a limiter whose other policies, which
// match no request, use the features.
var unmatchedFeatures = configureLimiter("unmatched-features", func(c *ratelimit.Config) {
	for _, feature := range []limiterConfig{
		limitsForFeature, costFeature, countIfFeature, resetIfFeature, lockoutFeature,
		dryRunFeature, maxWaitFeature, maxInFlightFeature, leaseFeature,
	} {
		policy := ratelimit.Policy{Name: feature.name, Limits: c.Policies[0].Limits, Manual: true}
		feature.modifyPolicy(&policy)
		c.Policies = append(c.Policies, policy)
	}
})

var (
	prometheusMetrics = configureLimiter("promlimit", func(c *ratelimit.Config) { c.Observer = promlimit.New() })
	compositeKey      = configurePolicy("Join", func(p *ratelimit.Policy) { p.Key = ratelimit.Join(ratelimit.ByIP, ratelimit.ByPath) })
)

func configurePolicy(name string, modify func(*ratelimit.Policy)) limiterConfig {
	return limiterConfig{name: name, newLimit: algorithms.SlidingWindow, modifyPolicy: modify}
}

func configureLimiter(name string, modify func(*ratelimit.Config)) limiterConfig {
	return limiterConfig{name: name, newLimit: algorithms.SlidingWindow, modifyConfig: modify}
}

func (c limiterConfig) withMiddleware(newMiddleware func(*ratelimit.Limiter) middleware) limiterConfig {
	c.newMiddleware = newMiddleware
	return c
}

func (c limiterConfig) withAllowFunc(newAllowFunc func(*ratelimit.Limiter, *instance) allowFunc) limiterConfig {
	c.newAllowFunc = newAllowFunc
	return c
}

// withHandlerHook makes the handler call hook with the context of its request.
func (c limiterConfig) withHandlerHook(hook func(context.Context) error) limiterConfig {
	return c.withMiddleware(func(lim *ratelimit.Limiter) middleware {
		return func(next http.Handler) http.Handler {
			return lim.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if err := hook(r.Context()); err != nil {
					w.WriteHeader(http.StatusInternalServerError)
					return
				}
				next.ServeHTTP(w, r)
			}))
		}
	})
}

func setCostFunc(p *ratelimit.Policy) { p.Cost = func(*http.Request) int { return requestCost } }

func newAllowNFunc(lim *ratelimit.Limiter, inst *instance) allowFunc {
	return func(key string) (bool, error) {
		decision, err := lim.AllowN(context.Background(), policyName, key, requestCost)
		return inst.checkDegraded(&decision, err)
	}
}

// configureRoutedPolicies gives each of policyCount policies one route. Requests match one.
func configureRoutedPolicies(policyCount int) limiterConfig {
	return configureLimiter(fmt.Sprintf("routed-policies=%d", policyCount), func(c *ratelimit.Config) {
		c.Policies[0].Routes = []string{"GET " + requestRoute}
		for i := 1; i < policyCount; i++ {
			policy := c.Policies[0]
			policy.Name = fmt.Sprintf("resource%d", i)
			policy.Routes = []string{"GET /" + policy.Name + "/{id}"}
			c.Policies = append(c.Policies, policy)
		}
	})
}

func mountOnChi(lim *ratelimit.Limiter) middleware {
	return func(next http.Handler) http.Handler {
		router := chi.NewRouter()
		router.Use(lim.Handler)
		router.Method(http.MethodGet, requestRoute, next)
		return router
	}
}

func mountOnServeMux(lim *ratelimit.Limiter) middleware {
	return func(next http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("GET "+requestRoute, next)
		return lim.Handler(mux)
	}
}
