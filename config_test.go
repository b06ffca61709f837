package ratelimit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestNew_ErrorNamesPolicyAndInvalidValue(t *testing.T) {
	t.Parallel()
	for expected, policy := range map[string]ratelimit.Policy{
		"Policy.Limits or Policy.MaxInFlight": {Limits: []algorithms.Limit{}},
		"-1":                                  {Limits: limittest.PerHour(-1)},
		"window (0s)":                         {Limits: []algorithms.Limit{algorithms.FixedWindow(1, 0)}},
		"2000000":                             {Limits: []algorithms.Limit{algorithms.SlidingLog(2_000_000, time.Hour)}},
		"burst":                               {Limits: []algorithms.Limit{algorithms.FixedWindow(1, time.Hour).Burst(5)}},
		`"1/h" and "2/h"`:                     {Limits: append(limittest.PerHour(1), limittest.PerHour(2)...)},
		`"login"`:                             {Routes: []string{"login"}},
		`"get /healthz"`:                      {Except: []string{"get /healthz"}},
		`"X API"`:                             {Key: ratelimit.Join(ratelimit.ByIP, ratelimit.ByHeader("X API"))},
		"nil function":                        {Key: ratelimit.ByUser(nil)},
		"Join is nil":                         {Key: ratelimit.Join(ratelimit.ByIP, nil)},
		"joins no keys":                       {Key: ratelimit.Join()},
		"explicit Policy.Key":                 {ResetIf: func(int) bool { return true }},
		"Policy.MaxInFlight (-2)":             {MaxInFlight: -2},
		"Policy.MaxWait (-1s)":                {MaxWait: -time.Second},
		"Policy.Lease (1h0m0s)":               {Lease: time.Hour},
		"-1m0s":                               {Lockout: -time.Minute},
		"Policy.OnOutage (9)":                 {OnOutage: 9},
	} {
		policy.Name = "shop"
		if policy.Limits == nil {
			policy.Limits = limittest.PerHour(1)
		}
		_, err := ratelimit.New(ratelimit.Config{Policies: append(newSinglePolicy(limittest.PerHour(1)...), policy)})
		assertErrorContains(t, err, expected)
		if err != nil && !strings.HasPrefix(err.Error(), `ratelimit: policy "shop": `) {
			t.Errorf("error = %v, expected it to start with the policy name", err)
		}
	}
}

func TestNew_ErrorNamesInvalidField(t *testing.T) {
	t.Parallel()
	valid := newSinglePolicy(limittest.PerHour(1)...)
	for expected, config := range map[string]ratelimit.Config{
		"no policies":                    {},
		"Policy.Name is required":        {Policies: []ratelimit.Policy{{Limits: limittest.PerHour(1)}}},
		`two policies are named "p"`:     {Policies: append(valid, valid...)},
		`TrustedProxies: "localhost"`:    {Policies: valid, TrustedProxies: []string{"localhost"}},
		`Exempt: "unix"`:                 {Policies: valid, Exempt: []string{"unix"}},
		"requires Config.TrustedProxies": {Policies: valid, ClientIPHeader: "CF-Connecting-IP"},
		`"X-Real-IP:"`:                   {Policies: valid, ClientIPHeader: "X-Real-IP:", TrustedProxies: []string{"unix"}},
		"IPv6Prefix (129)":               {Policies: valid, IPv6Prefix: 129},
		"Config.Timeout (100ns)":         {Policies: valid, Timeout: 100},
		"Config.Instances (-1)":          {Policies: valid, Instances: -1},
		"Config.Headers (9)":             {Policies: valid, Headers: 9},
	} {
		_, err := ratelimit.New(config)
		assertErrorContains(t, err, expected)
	}
}
