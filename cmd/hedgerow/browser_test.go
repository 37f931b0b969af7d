//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint/certtest"
)

// A browser is a tab of headless Chromium. Any failure ends the test.
type browser struct {
	t   *testing.T
	ctx context.Context
	// console has what the browser logs. Only there does it say why it has blocked a request.
	console output
}

// newBrowser starts a Chromium that trusts some certificates.
func newBrowser(t *testing.T, path string, trusted ...certtest.Pair) *browser {
	t.Helper()
	var keys []string
	for _, pair := range trusted {
		key := sha256.Sum256(must(tls.LoadX509KeyPair(pair.Cert, pair.Key)).Leaf.RawSubjectPublicKeyInfo)
		keys = append(keys, base64.StdEncoding.EncodeToString(key[:]))
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WindowSize(1100, 600), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // It will not start as root otherwise.
		chromedp.Flag("ignore-certificate-errors-spki-list", strings.Join(keys, ",")),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.*"),
	)
	for _, flag := range []string{"disable-component-update", "disable-quic", "no-proxy-server"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	t.Cleanup(cancel)
	b := &browser{t: t, ctx: ctx}
	b.do()
	messages := chromedp.Console(ctx)
	go func() {
		for message := range messages {
			fmt.Fprintln(&b.console, message)
		}
	}()
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// evaluate returns the value of an expression as text. It waits for a promise.
func (b *browser) evaluate(format string, args ...any) string {
	b.t.Helper()
	expression := "Promise.resolve(" + fmt.Sprintf(format, args...) + ").then(String)"
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

// awaitText waits until an element has some text.
func (b *browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await(text, func() string { return b.evaluate(`document.querySelector(%q)?.textContent`, selector) })
}

func (b *browser) await(text string, read func() string) {
	b.t.Helper()
	if !holdsWithin(patience/2, func() bool { return strings.Contains(read(), text) }) {
		b.t.Fatalf("waited for %q in %q\npage:\n%.2000s\nconsole:\n%.2000s", text, read(), b.evaluate("document.body.innerText"), &b.console)
	}
}
