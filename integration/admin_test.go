package integration

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/backends/goredis"
	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// An adminInstance serves an API and its admin page, which requires the cookie of /login.
type adminInstance struct {
	t    *testing.T
	url  string
	logs *limittest.Log
}

func startAdminInstance(t *testing.T, redis *redistest.Server) adminInstance {
	t.Helper()
	logs := new(limittest.Log)
	byUser := ratelimit.ByUser(func(r *http.Request) string { return r.Header.Get("X-User") })
	lim := limittest.NewLimiter(t, ratelimit.Config{Backend: goredis.New(redis.Client(t), "admin"), Logger: logs.NewLogger(), Policies: []ratelimit.Policy{
		{Name: "users", Routes: []string{"/users"}, Key: byUser, Limits: limittest.PerHour(3)},
		{Name: "tokens", Routes: []string{"/tokens"}, Key: ratelimit.ByHeader("X-User"), Limits: limittest.PerHour(3)},
		{Name: "trial", Routes: []string{"/users"}, Key: byUser, Limits: limittest.PerHour(1), DryRun: true},
	}})
	isOperator := func(r *http.Request) bool { return len(r.CookiesNamed("operator")) > 0 }
	mux := http.NewServeMux()
	mux.Handle("/", lim.Handler(limittest.OKHandler))
	mux.Handle("/internal/limits/", admin.NewHandler(lim, isOperator))
	mux.HandleFunc("/login", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "operator", Value: "1"})
		http.Redirect(w, r, "/internal/limits", http.StatusFound)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return adminInstance{t, server.URL, logs}
}

func (i adminInstance) sendAsUser(path, user string, requestCount int) (last httpResult) {
	i.t.Helper()
	for range requestCount {
		request := newRequest(i.t, http.MethodGet, i.url+path, nil)
		request.Header.Set("X-User", user)
		last = sendRequest(i.t, http.DefaultClient, request)
	}
	return last
}

// waitForBlock waits for the Retry-After of a block of 7 days.
func (i adminInstance) waitForBlock(path, user string) {
	i.t.Helper()
	redistest.WaitUntil(i.t, "the instance applies the block", func() bool {
		result := i.sendAsUser(path, user, 1)
		return result.status == http.StatusTooManyRequests && strings.HasPrefix(result.header.Get("Retry-After"), "604")
	})
}

func (i adminInstance) waitForAdmission(path, user string) {
	i.t.Helper()
	redistest.WaitUntil(i.t, "the instance admits the key", func() bool { return i.sendAsUser(path, user, 1).status == http.StatusOK })
}

// blockAndReset operates, by keyboard, on the listed key whose label starts with label.
func blockAndReset(b *browser, other adminInstance, label, path, user string) {
	b.t.Helper()
	b.waitForText("#refused-keys", label)
	b.activateControl(label, "")
	b.waitForText("#key-limits", "3 of 3 used")
	b.activateControl("block-duration", "7d")
	b.waitForText("#key-state", "Blocked for")
	b.waitForText("#key-message", "Blocked")
	b.waitForText("#blocks", label)
	other.waitForBlock(path, user)
	b.assertValue(`document.querySelector("dialog").scrollWidth <= document.querySelector("dialog").clientWidth`, "true")
	b.saveScreenshot(fmt.Sprint("key-", len(user)))

	b.activateControl("reset", "")
	b.waitForText("#key-message", "Reset")
	other.waitForAdmission(path, user)
	b.runActions(chromedp.KeyEvent(kb.Escape))
	b.assertValue(`document.querySelector("dialog").open`, "false")
}

func TestAdminPage_InBrowserWithTwoInstances(t *testing.T) {
	redis := redistest.Start(t)
	first, second := startAdminInstance(t, redis), startAdminInstance(t, redis)
	const script = `<script>document.title="x"</script><img src=x onerror="document.title='x'">`
	const token = "secret-token"
	longUser := strings.Repeat("long", 25_000)
	for i, user := range []string{"acme", script, longUser} {
		first.sendAsUser("/users", user, 20-5*i)
	}
	first.sendAsUser("/tokens", token, 5)
	second.sendAsUser("/users", "other", 1)

	b := startBrowser(t)
	b.runActions(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(first.url+"/login"))
	b.waitForText("#summary", "Redis · 2 instances")
	b.waitForText("#health", "healthy")
	b.saveScreenshot("desktop")
	blockAndReset(b, second, "user:acme", "/users", "acme")
	b.assertValue("document.activeElement.innerText.split(/\\s/)[0]", "user:acme") // refreshes kept the focus
	blockAndReset(b, second, "user:<script>", "/users", script)
	b.assertValue(`[document.title, document.scripts.length, document.images.length]`, "Rate limits,1,0")

	b.runActions(chromedp.EmulateViewport(360, 780))
	blockAndReset(b, second, "user:longlong", "/users", longUser)
	b.assertValue("document.documentElement.scrollWidth <= innerWidth && document.body.innerText.length < 3000", "true")
	b.evaluateText("scrollTo(0, 0)")
	b.saveScreenshot("phone")

	b.activateControl("trial", "")
	b.waitForText("#refused-heading", "would refuse")
	b.waitForText("#refused-keys", "user:acme")

	b.activateControl("tokens", "")
	blockAndReset(b, second, "header:••••", "/tokens", token)
	b.activateControl("lookup-key", "header:"+token)
	b.waitForText("#key-limits", "1 of 3 used")
	b.activateControl("refund", "")
	b.waitForText("#key-limits", "0 of 3 used")
	b.assertValue(`document.documentElement.outerHTML.includes("`+token+`")`, "false")

	if lines := first.logs.FindLines("admin change"); len(lines) != 9 || len(first.logs.FindLines(token)) > 0 {
		t.Errorf("log lines %q, expected 4 blocks, 4 resets and a refund, without keys", lines)
	}
	if lines := b.console.FindLines(""); len(lines) > 0 {
		t.Errorf("the console has messages: %q", lines)
	}
	redis.Kill()
	b.waitForText("#health", "outage")
}

func TestAdminPage_RefusesBrowserWithoutLoginOrFromOtherOrigin(t *testing.T) {
	instance := startAdminInstance(t, redistest.Start(t))
	b := startBrowser(t)
	b.runActions(chromedp.Navigate(instance.url + "/internal/limits/"))
	b.waitForText("body", "not authorized")
	b.runActions(chromedp.Navigate(instance.url + "/login"))
	b.waitForText("#health", "healthy")

	// Another port is another origin of the same site, so the browser sends the cookie.
	otherOrigin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" enctype="text/plain" action="%s/internal/limits/api/block"><button>Send</button></form>`, instance.url)
	}))
	defer otherOrigin.Close()
	_, err := chromedp.RunResponse(b.ctx, chromedp.Navigate(otherOrigin.URL))
	requireNoError(t, err)
	response, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS("button")))
	if err != nil || response.Status != http.StatusForbidden {
		t.Fatalf("response %+v (error %v), expected status 403", response, err)
	}
	b.waitForText("body", "cross-origin request")
}

func TestExample_ServesAdminPageOnlyOnItsOwnLoopbackPort(t *testing.T) {
	address := findFreeAddress(t)
	example := exec.CommandContext(t.Context(), buildProgram(t, "./_example"), "-addr", address)
	stdout, err := example.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, example.Start())
	t.Cleanup(func() { _ = example.Wait() }) // the error only reports the kill
	lines := bufio.NewScanner(stdout)
	lines.Scan()
	adminURL := strings.TrimPrefix(lines.Text(), "Admin page: ")
	lines.Scan() // the API is listening
	if !strings.HasPrefix(adminURL, "http://127.0.0.1:") {
		t.Fatalf("the first line is %q, expected a loopback URL", adminURL)
	}

	fetchURL(t, "http://"+address+"/hello")
	if result := fetchURL(t, adminURL+"api/policy?name=hello"); !strings.Contains(result.body, `"label":"127.0.0.1"`) {
		t.Errorf("result %+v, expected the client among the keys", result)
	}
	if result := fetchURL(t, "http://"+address+"/api/status"); result.status != http.StatusNotFound {
		t.Errorf("the API's port responds with %+v, expected 404", result)
	}
	request := newRequest(t, http.MethodGet, adminURL, nil)
	request.Host = "example.com"
	if result := sendRequest(t, http.DefaultClient, request); result.status != http.StatusForbidden {
		t.Errorf("status %d for another Host, expected 403", result.status)
	}
}
