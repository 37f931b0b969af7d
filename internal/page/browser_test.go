package page_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

const patience = time.Minute

// A browser is a tab of headless Chromium. Any failure ends the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// chromium is started once for all tests, since a start costs more CPU than most of them.
var chromium struct {
	start sync.Once
	ctx   context.Context
	err   error
	stop  func()
}

func TestMain(m *testing.M) {
	m.Run()
	if chromium.stop != nil {
		chromium.stop()
	}
}

func startChromium(path string) {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WindowSize(1500, 950), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // it will not start as root otherwise
	)
	for _, flag := range []string{"disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	chromium.ctx, chromium.err = ctx, chromedp.Do(ctx)
	chromium.stop = func() {
		closeTab()
		stop()
	}
}

// newBrowser returns a window with cookies of its own. It makes the test a parallel one.
func newBrowser(t *testing.T) *browser {
	t.Helper()
	t.Parallel()
	path, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip("there is no chromium on PATH to show the page in")
	}
	chromium.start.Do(func() { startChromium(path) })
	if chromium.err != nil {
		t.Fatal(chromium.err)
	}
	ctx, cancel := context.WithTimeout(chromium.ctx, 3*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithNewBrowserContext())
	t.Cleanup(cancel)
	b := &browser{t, ctx}
	// The tests' windows are open at once, and each must behave as the one in front.
	call(b, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message := range messages {
			if text := fmt.Sprint(message); strings.Contains(text, "Uncaught") || strings.Contains(text, "Content Security Policy") {
				t.Errorf("the console says: %s", text)
			}
		}
	})
	t.Cleanup(func() {
		cancel()
		reading.Wait()
	})
	return b
}

// call runs a command of the DevTools protocol.
func call[P, R any](b *browser, command cdp.Command[P, R], params P) {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, command, params); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
	b.await(`document.querySelector(".box")`)
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.await(`document.querySelector(%q)?.getAnimations().length === 0`, selector) // a box may be gliding
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	evaluate[string](b, `document.querySelector(%q).value = %q`, selector, text)
}

// await waits until an expression is true.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	condition := fmt.Sprintf(format, args...)
	for deadline := time.Now().Add(patience); !evaluate[bool](b, "Boolean(%s)", condition); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("still false: %s\nThe page says:\n%.2000s", condition, evaluate[string](b, "document.body.innerText"))
		}
	}
}

func (b *browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await(`[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.textContent.includes(%q))`, selector, text)
}

// awaitInView waits until the middle of an element is on the screen, with nothing over it.
func (b *browser) awaitInView(selector string) {
	b.t.Helper()
	b.await(`(e => { const r = e?.getBoundingClientRect(), top = r && document.elementFromPoint(r.x + r.width / 2, r.y + r.height / 2)
		return top && (e.closest(".box") ?? e).contains(top) })(document.querySelector(%q))`, selector)
}

func (b *browser) awaitCount(selector string, want int) {
	b.t.Helper()
	b.await(`document.querySelectorAll(%q).length === %d`, selector, want)
}

// evaluate returns the value of an expression. It waits for a promise.
func evaluate[T any](b *browser, format string, args ...any) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}
