package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ratelimit/ratelimit/internal/limittest"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

// A browser is one tab of headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
	// console has a line for each message, exception and violation of a security policy.
	console *limittest.Log
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	requireProgram(t, "chromium")
	path, err := exec.LookPath("chromium")
	requireNoError(t, err)
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(path), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for _, name := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage"} {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &browser{t: t, ctx: ctx, console: new(limittest.Log)}
	b.runActions()

	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			fmt.Fprintf(b.console, "%s\n", message.Text)
		}
	}()
	return b
}

func (b *browser) runActions(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	requireNoError(b.t, chromedp.Do(b.ctx, actions...))
}

// evaluateText returns the value of a JavaScript expression as a string.
func (b *browser) evaluateText(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	requireNoError(b.t, err)
	return text
}

func (b *browser) assertValue(expression, expected string) {
	b.t.Helper()
	if actual := b.evaluateText(expression); actual != expected {
		b.t.Errorf("%s = %q, expected %q", expression, actual, expected)
	}
}

// waitForText waits until the element that selector finds displays text.
func (b *browser) waitForText(selector, text string) {
	b.t.Helper()
	redistest.WaitUntil(b.t, fmt.Sprintf("%s displays %q", selector, text), func() bool {
		return strings.Contains(b.evaluateText(fmt.Sprintf("document.querySelector(%q)?.innerText", selector)), text)
	})
}

// pressTabUntil moves the focus with the keyboard to the control whose ID is name,
// or whose text starts with name.
func (b *browser) pressTabUntil(name string) {
	b.t.Helper()
	for range 100 {
		if b.evaluateText(fmt.Sprintf(`(e => e.id == %[1]q || e.matches("button") && e.innerText.startsWith(%[1]q))(document.activeElement)`, name)) == "true" {
			return
		}
		b.runActions(chromedp.KeyEvent(kb.Tab))
	}
	b.t.Fatalf("the Tab key does not reach %q", name)
}

// activateControl tabs to a control, types text, and presses Enter.
func (b *browser) activateControl(name, text string) {
	b.t.Helper()
	b.pressTabUntil(name)
	b.runActions(chromedp.KeyEvent(text + kb.Enter))
}

// saveScreenshot writes to the directory that the flag -artifacts selects.
func (b *browser) saveScreenshot(name string) {
	b.t.Helper()
	image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	requireNoError(b.t, err)
	requireNoError(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), image, 0o600))
}
