package integration

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/internal/limittest"
)

// newLoginLimiter counts only 401 responses, so it depends on the recorded status.
func newLoginLimiter(t *testing.T) *ratelimit.Limiter {
	return limittest.NewLimiter(t, ratelimit.Config{Policies: []ratelimit.Policy{{
		Name:    "login",
		Limits:  []algorithms.Limit{algorithms.SlidingLog(5, time.Minute)},
		CountIf: func(status int) bool { return status == http.StatusUnauthorized },
		Lockout: time.Hour,
	}}})
}

// loginStatuses are the expected results of alternating valid and invalid logins.
var loginStatuses = append(slices.Repeat([]int{200, 401}, 5), 429)

func assertFiveFailuresLockOut(t *testing.T, handler http.Handler) {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	for i, expected := range loginStatuses {
		result := fetchURL(t, server.URL+[]string{"/valid", "/invalid"}[i%2])
		if result.status != expected || result.header.Get("X-RateLimit-Remaining") != strconv.Itoa(max(0, 4-i/2)) {
			t.Fatalf("request %d: %+v, expected %d with %d remaining", i+1, result, expected, max(0, 4-i/2))
		}
		retryAfter, _ := strconv.Atoi(result.header.Get("Retry-After"))
		if isLockedOut := retryAfter > 3000; isLockedOut != (expected == http.StatusTooManyRequests) {
			t.Fatalf("request %d: status %d with Retry-After %d", i+1, result.status, retryAfter)
		}
	}
}

func newGinMiddleware(lim *ratelimit.Limiter) gin.HandlerFunc {
	return func(c *gin.Context) {
		res, err := lim.ReserveRequest(c.Request)
		if err != nil {
			c.AbortWithStatus(http.StatusServiceUnavailable)
			return
		}
		status := http.StatusInternalServerError // if a handler panics
		defer func() { res.Commit(status) }()
		res.WriteHeaders(c.Writer.Header())
		if !res.Decision().Allowed {
			c.Header("Cache-Control", "no-store")
			c.AbortWithStatus(http.StatusTooManyRequests)
			return
		}
		c.Next()
		status = c.Writer.Status()
	}
}

func newEchoMiddleware(lim *ratelimit.Limiter) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			res, err := lim.ReserveRequest(c.Request())
			if err != nil {
				return echo.ErrServiceUnavailable
			}
			status := http.StatusInternalServerError // if a handler panics
			defer func() { res.Commit(status) }()
			res.WriteHeaders(c.Response().Header())
			if !res.Decision().Allowed {
				c.Response().Header().Set("Cache-Control", "no-store")
				return echo.ErrTooManyRequests
			}
			err = next(c)
			_, status = echo.ResolveResponseStatus(c.Response(), err)
			return err
		}
	}
}

func newGinEngine(middlewares ...gin.HandlerFunc) *gin.Engine {
	gin.SetMode(gin.ReleaseMode)
	engine := gin.New()
	engine.Use(middlewares...)
	engine.GET("/valid", func(c *gin.Context) { c.Status(http.StatusOK) })
	engine.GET("/invalid", func(c *gin.Context) { c.Status(http.StatusUnauthorized) })
	return engine
}

// newEchoRouter returns an error for an invalid login, whose status echo writes
// only after its middlewares have returned.
func newEchoRouter(middlewares ...echo.MiddlewareFunc) *echo.Echo {
	e := echo.New()
	e.Use(middlewares...)
	e.GET("/valid", func(c *echo.Context) error { return c.NoContent(http.StatusOK) })
	e.GET("/invalid", func(*echo.Context) error { return echo.ErrUnauthorized })
	return e
}

func TestGin_FiveFailuresLockOut(t *testing.T) {
	assertFiveFailuresLockOut(t, newGinEngine(newGinMiddleware(newLoginLimiter(t))))
	assertFiveFailuresLockOut(t, newLoginLimiter(t).Handler(newGinEngine()))
}

func TestEcho_FiveFailuresLockOut(t *testing.T) {
	assertFiveFailuresLockOut(t, newEchoRouter(newEchoMiddleware(newLoginLimiter(t))))
	assertFiveFailuresLockOut(t, newLoginLimiter(t).Handler(newEchoRouter()))
}

func TestEcho_WrapMiddlewareRecordsWrittenStatus(t *testing.T) {
	e := newEchoRouter(echo.WrapMiddleware(newLoginLimiter(t).Handler))
	e.GET("/invalid", func(c *echo.Context) error { return c.NoContent(http.StatusUnauthorized) })
	assertFiveFailuresLockOut(t, e)
}
