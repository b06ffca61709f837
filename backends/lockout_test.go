//go:build linux || darwin

package backends_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// newLoginFunc returns a function that sends one failing login through the
// policies of the login recipe, and reports whether it reached the handler.
func (f *evictionFixture) newLoginFunc() func(account string, addressIndex int) bool {
	isFailure := func(status int) bool { return status == http.StatusUnauthorized }
	limiter := limittest.NewLimiter(f.T, ratelimit.Config{Backend: f.backend, Clock: f.clock.Now, Policies: []ratelimit.Policy{{
		Name:    "login-account",
		Key:     ratelimit.ByHeader("Account"),
		Limits:  []algorithms.Limit{algorithms.SlidingLog(5, 15*time.Minute)},
		CountIf: isFailure,
		ResetIf: func(status int) bool { return status == http.StatusOK },
		Lockout: 30 * time.Minute,
	}, {
		Name:    "login-ip",
		Limits:  []algorithms.Limit{algorithms.SlidingLog(50, 15*time.Minute)},
		CountIf: isFailure,
		Lockout: 30 * time.Minute,
	}}})
	handler := limiter.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	request := httptest.NewRequest(http.MethodPost, "/login", nil)
	return func(account string, addressIndex int) bool {
		request.Header.Set("Account", account)
		request.RemoteAddr = fmt.Sprintf("10.0.%d.%d:1234", addressIndex/256, addressIndex%256)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		return response.Code == http.StatusUnauthorized
	}
}

func TestEviction_LockedOutAccountsDoNotResetAnotherAccount(t *testing.T) {
	// Each account inserts 3 entries, and each address 2 or 3. At 1 account per
	// address the addresses are partly used, and at 10 they are locked out.
	for _, accountsPerAddress := range []int{1, 10} {
		t.Run(fmt.Sprint(accountsPerAddress, " accounts per address"), func(t *testing.T) {
			forEachBoundedBackend(t, []int{300}, func(f *evictionFixture) {
				attemptLogin, accountCount := f.newLoginFunc(), 0
				lockOutAccounts := func(count int) {
					for range count {
						for range 5 {
							attemptLogin(fmt.Sprint("account ", accountCount), accountCount/accountsPerAddress)
						}
						accountCount++
					}
				}
				lockOutAccounts(f.maxKeys / 2)
				guessCount := 0
				for round := range 25 {
					for range 3 {
						if attemptLogin("target", 60_000+round) {
							guessCount++
						}
					}
					f.clock.Advance(time.Second)
					lockOutAccounts(f.maxKeys / 20)
				}
				if guessCount != 5 {
					f.Errorf("%d of 75 guesses reached the handler, expected 5", guessCount)
				}
			})
		})
	}
}
