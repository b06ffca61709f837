package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

func TestResetIf_AddressKeyIsNotReset(t *testing.T) {
	byUser := ratelimit.ByUser(getUserHeader)
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for name, test := range map[string]struct {
			key     ratelimit.Key
			user    string
			isReset bool
		}{
			"ByIP":                      {ratelimit.ByIP, "ann", false},
			"empty user":                {byUser, "", false},
			"empty KeyFunc":             {ratelimit.KeyFunc(getUserHeader), "", false},
			"absent header":             {ratelimit.ByHeader("Absent"), "ann", false},
			"path and address":          {ratelimit.Join(ratelimit.ByPath, ratelimit.ByIP), "ann", false},
			"address and an empty user": {ratelimit.Join(ratelimit.ByIP, byUser), "", false},
			"header and an empty user":  {ratelimit.Join(ratelimit.ByHeader("Tenant"), byUser), "", false},
			"user":                      {byUser, "ann", true},
			"address and user":          {ratelimit.Join(ratelimit.ByIP, byUser), "ann", true},
		} {
			lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{
				Name: "p", Key: test.key, Limits: limittest.PerHour(3),
				CountIf: func(status int) bool { return status != http.StatusOK },
				ResetIf: func(status int) bool { return status == http.StatusOK },
			})
			for _, address := range []string{testClientIP, "2001:db8::7"} {
				logIn := func(status int) int {
					return limittest.ServeRequest(lim.Handler(newStatusHandler(status)), "POST /login", address, "User", test.user, "Tenant", "acme").Code
				}
				logIn(http.StatusOK)
				logIn(http.StatusUnauthorized)
				logIn(http.StatusUnauthorized)
				logIn(http.StatusOK)
				admittedCount := countAdmittedStatuses(5, func(int) int { return logIn(http.StatusUnauthorized) })
				assertCount(t, name+", failures admitted after a success from "+address, admittedCount, map[bool]int{true: 3, false: 1}[test.isReset])
				fixture.Clock.Advance(2 * time.Hour)
			}
		}
	})
}

func TestPeekAndReset_AcceptAnySpellingOfAKey(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for _, test := range []struct {
			key       ratelimit.Key
			address   string
			spellings []string
		}{
			{nil, "2001:db8::7", []string{"2001:db8::7", "2001:DB8:0:0::8", "[2001:db8::7]:443", "2001:db8::7%eth0", "2001:db8::/64", "2001:db8::7/64", "2001:db8::7/128"}},
			{nil, "192.0.2.1", []string{"192.0.2.1:80", "::ffff:192.0.2.1", "64:ff9b::c000:201", "192.0.2.1/32", " 192.0.2.1 "}},
			{ratelimit.ByUser(getUserHeader), "2001:db8::7", []string{"2001:db8::7"}},
			{ratelimit.Join(ratelimit.ByPath, ratelimit.ByIP), "2001:db8::7", []string{"path:/|2001:db8::7"}},
			{ratelimit.ByHeader("Authorization"), "192.0.2.1", []string{"header:Bearer abc", "header:bearer  abc"}},
			{ratelimit.ByHeader("Host"), "192.0.2.1", []string{"header:example.com", "header:Example.com:8080"}},
		} {
			lim := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{Name: "p", Key: test.key, Limits: limittest.PerHour(1)})
			for _, spelling := range test.spellings {
				status := limittest.ServeRequest(lim.Handler(limittest.OKHandler), "GET /", test.address, "Authorization", "Bearer abc").Code
				assertCount(t, "status before the Reset of "+spelling, status, http.StatusOK)
				if decision, err := lim.Peek(t.Context(), "p", spelling); err != nil || decision.Allowed {
					t.Errorf("Peek(%q) = %+v, %v; expected an exhausted key", spelling, decision, err)
				}
				requireNoError(t, lim.Reset(t.Context(), "p", spelling))
				if decision, err := lim.Peek(t.Context(), "p", test.spellings[0]); err != nil || !decision.Allowed {
					t.Errorf("after Reset(%q), Peek = %+v, %v; expected an unused key", spelling, decision, err)
				}
			}
		}
	})
}

func TestPeekAndReset_KeyWithoutPrefix(t *testing.T) {
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		lim := newFixtureLimiter(t, fixture, nil,
			ratelimit.Policy{Name: "user", Key: ratelimit.ByUser(getUserHeader), Limits: limittest.PerHour(5)},
			ratelimit.Policy{Name: "manual", Key: ratelimit.ByUser(getUserHeader), Limits: limittest.PerHour(5), Manual: true},
			ratelimit.Policy{Name: "token", Key: ratelimit.ByHeader("Token"), Limits: limittest.PerHour(5)})
		_, err := lim.Peek(t.Context(), "user", "42")
		assertErrorContains(t, err, `"user:42"`)
		assertErrorContains(t, lim.Reset(t.Context(), "user", "42"), `"user:42"`)
		assertErrorContains(t, lim.Reset(t.Context(), "token", "s3cret"), `"header:VALUE"`)
		requireNoError(t, lim.Reset(t.Context(), "manual", "42"))

		_, err = lim.Allow(t.Context(), "user", "42")
		requireNoError(t, err)
		decision, err := lim.Peek(t.Context(), "user", "42")
		requireNoError(t, err)
		assertCount(t, "Remaining of a key that Allow has used", decision.Remaining, 4)
		requireNoError(t, lim.Reset(t.Context(), "user", "42"))
	})
}

// The key and the handler call one function, so no request can name two accounts.
func TestLogin_KeyAndHandlerReadOneAccount(t *testing.T) {
	getAccountName := func(r *http.Request) string {
		return strings.ToLower(strings.TrimSpace(r.FormValue("account")))
	}
	const multipartBody = "--b\r\nContent-Disposition: form-data; name=\"account\"\r\n\r\nACCOUNT\r\n--b--\r\n"
	limittest.ForEachBackend(t, func(t *testing.T, fixture *limittest.Fixture) {
		for _, form := range []struct{ query, contentType, body string }{
			{"account=ann", "", ""},
			{"account=decoyINDEX", "application/x-www-form-urlencoded", "account=+Ann"},
			{"", "application/x-www-form-urlencoded", "account=ann&account=decoyINDEX"},
			{"", "multipart/form-data; boundary=b", strings.Replace(multipartBody, "ACCOUNT", "ann", 1)},
			{"account=ann", "multipart/form-data; boundary=b", strings.Replace(multipartBody, "ACCOUNT", "decoyINDEX", 1)},
		} {
			guessCount := 0
			handler := newFixtureLimiter(t, fixture, nil, ratelimit.Policy{
				Name: "login-account", Routes: []string{"POST /login"}, Key: ratelimit.KeyFunc(getAccountName),
				Limits:  []algorithms.Limit{algorithms.SlidingLog(5, 15*time.Minute)},
				CountIf: func(status int) bool { return status != http.StatusSeeOther },
				ResetIf: func(status int) bool { return status == http.StatusSeeOther },
				Lockout: 30 * time.Minute,
			}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if getAccountName(r) == "ann" {
					guessCount++
				}
				w.WriteHeader(http.StatusUnauthorized)
			}))
			for i := range 20 {
				replacer := strings.NewReplacer("INDEX", fmt.Sprint(i))
				request := httptest.NewRequest("POST", "/login?"+replacer.Replace(form.query), strings.NewReader(replacer.Replace(form.body)))
				request.RemoteAddr = fmt.Sprintf("192.0.2.%d:1", i)
				request.Header.Set("Content-Type", form.contentType)
				handler.ServeHTTP(httptest.NewRecorder(), request)
			}
			assertCount(t, fmt.Sprintf("guesses with %+v", form), guessCount, 5)
		}
	})
}
