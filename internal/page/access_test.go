package page_test

import (
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
)

// axePath is where .ci/lint/run installs axe-core.
const axePath = "../../.ci/lint/node_modules/axe-core/axe.min.js"

// A finger is where it starts and ends a gesture.
type finger struct{ fromX, fromY, toX, toY float64 }

func (b *browser) gesture(fingers ...finger) {
	b.t.Helper()
	const moves = 10
	for move := range moves + 1 {
		event := input.DispatchTouchEventParams{Type: input.DispatchTouchEventTypeTouchMove}
		if move == 0 {
			event.Type = input.DispatchTouchEventTypeTouchStart
		}
		for i, f := range fingers {
			part := float64(move) / moves
			event.TouchPoints = append(event.TouchPoints,
				&input.TouchPoint{ID: new(float64(i)), X: f.fromX + (f.toX-f.fromX)*part, Y: f.fromY + (f.toY-f.fromY)*part})
		}
		call(b, input.DispatchTouchEvent, event)
	}
	call(b, input.DispatchTouchEvent, input.DispatchTouchEventParams{Type: input.DispatchTouchEventTypeTouchEnd, TouchPoints: []*input.TouchPoint{}})
}

// tap touches an element where it is. Unlike chromedp.Tap, it does not scroll to it first.
func (b *browser) tap(selector string) {
	b.t.Helper()
	b.awaitInView(selector)
	at := evaluate[[2]float64](b, `(r => [r.x + r.width / 2, r.y + r.height / 2])(document.querySelector(%q).getBoundingClientRect())`, selector)
	b.do(chromedp.TapXY(at[0], at[1]))
}

func (b *browser) becomePhone() {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(390, 720, chromedp.EmulateMobile, chromedp.EmulateTouch))
}

// tabTo presses Tab until the focus is on a selector, and returns how many presses that took.
func (b *browser) tabTo(selector string) (presses int) {
	b.t.Helper()
	for ; !evaluate[bool](b, `document.activeElement.matches(%q)`, selector); presses++ {
		if presses > 30 {
			b.t.Fatalf("Tab does not lead to %s", selector)
		}
		b.press(kb.Tab)
	}
	return presses
}

// awaitFocus waits until the focus is on a selector, is marked, and can be seen.
func (b *browser) awaitFocus(selector string) {
	b.t.Helper()
	b.await(`document.activeElement.matches(%q)`, selector+":focus-visible")
	b.awaitInView(":focus")
}

func TestSlowOnAPhoneAMemberIsFoundByTouch(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	b.becomePhone()
	topology, _ := forest()
	b.open(serve(t, topology).LoginURL(page.Path))
	b.await(`innerWidth === 390 && document.documentElement.scrollWidth === 390 && document.documentElement.scrollHeight === 720`)
	const smallestText = `Math.min(...[...document.querySelectorAll(".box text")].map(e => parseFloat(getComputedStyle(e).fontSize) * e.getScreenCTM().a))`
	if size := evaluate[float64](b, smallestText); size < 10.99 {
		t.Errorf("there is text of %.1f px", size)
	}

	t.Log("Two fingers zoom about the point between them, and one then pans both ways.")
	const held = `document.querySelectorAll(".body")[4].getBoundingClientRect()`
	at := evaluate[[2]float64](b, `(r => [r.right, r.top])(%s)`, held)
	x, y := at[0], at[1]
	b.gesture(finger{x, y - 40, x, y - 120}, finger{x, y + 40, x, y + 120})
	b.await(`%[1]s.height > 80 && Math.abs(%[1]s.right - %[2]f) < 12 && Math.abs(%[1]s.top - %[3]f) < 12 && visualViewport.scale === 1`, held, x, y)
	b.gesture(finger{150, 500, 300, 500})
	b.await(`%s.right > %f`, held, x+100)
	b.gesture(finger{200, 600, 200, 400})
	b.await(`%s.top < %f`, held, y-150)

	t.Log("Search goes to a member far down the zoomed tree, and a tap opens its details.")
	b.open(evaluate[string](b, "location.href")) // This ends the momentum of the last swipe.
	b.tap(`[title="Zoom in"]`)
	b.tap("#find")
	b.press("node-177")
	b.awaitText("#found", "1 of 2")
	b.tap("#next-match")
	b.awaitText("#found", "2 of 2")
	b.tap(".found .body")
	b.awaitText("#peer-name", "node-177")
	for _, selector := range []string{"#peer-name", "#peer-seats li", ".found .body"} {
		b.awaitInView(selector)
	}
	b.tap("#deselect")
	b.tap("#to-side")
	b.awaitInView("#charts figure")
	b.tap("#tree-list button")
	b.awaitInView(".box.publisher .body")
}

func TestSlowByKeyboardATreeIsOneStopWithArrowKeys(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	topology, seats := forest()
	b.open(serve(t, topology).LoginURL(page.Path))
	b.tabTo(".box")
	b.awaitFocus(".box.publisher")
	b.press(kb.ArrowRight)
	b.awaitFocus(".box.root")
	root := evaluate[string](b, "document.activeElement.dataset.id")
	b.press(kb.ArrowRight)
	b.awaitFocus(fmt.Sprintf(`[data-parent="%s"]`, root))
	b.press(kb.ArrowLeft)
	b.awaitFocus(fmt.Sprintf(`[data-id="%s"]`, root))

	// The end is far below the first screen, and further still in a zoomed tree.
	b.press("++" + kb.End + kb.ArrowUp)
	b.await(`document.activeElement.querySelector(".body").getBoundingClientRect().height > 60`)
	b.awaitFocus(".box")
	b.press(" ")
	b.awaitFocus(".box.selected")
	b.awaitInView("#peer-name")
	b.press(kb.Enter)
	b.await(`document.activeElement.id === "details"`)
	b.press(kb.Escape)
	b.awaitFocus(".box:not(.selected)")
	b.press(kb.Home)
	b.awaitFocus(".box.publisher")
	if presses := b.tabTo("#side"); presses != 1 {
		t.Errorf("it takes %d presses of Tab to leave a tree of %d seats", presses, seats)
	}
}

func TestSlowByKeyboardANodeIsAddedFoundAndKilled(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	b.open(startTestnet(t).login)
	b.tabTo("#add-filter")
	b.press(`place ends_with "a"` + kb.Tab + "alice" + kb.Tab + kb.Enter)
	b.awaitText("#added", `Added alice, which takes place ends_with "a"`)
	b.awaitFocus("#add-node")

	b.tabTo("#find")
	b.press("alice")
	b.awaitText("#found", "1 of 1")
	b.press(kb.Enter)
	b.awaitFocus(".selected" + b.boxOf("alice"))
	b.awaitText("#peer-seats", `place ends_with "a"`)
	b.press(kb.Enter + kb.Tab)
	b.awaitFocus("#kill")
	b.press(kb.Enter + kb.Enter)
	b.awaitText("#peer-state", "It is gone")
	b.awaitText("#kill", "Killed")
	b.awaitFocus("#kill")
	if text := evaluate[string](b, `document.querySelector("#kill-error").textContent`); text != "" {
		t.Errorf("the second press gave %q", text)
	}
	b.press(kb.Escape)
	b.awaitFocus(".box")
}

func TestSlowTheFocusOutlivesWhatHadIt(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	var phase atomic.Int32
	b.open(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		topology := ailing()
		if phase.Load() >= 1 {
			topology.Troubles, topology.Partial = nil, false
		}
		if phase.Load() >= 2 {
			topology.Trees[1].Seats = topology.Trees[1].Seats[1:]
		}
		topology.ServeHTTP(w, r)
	})).LoginURL(page.Path))
	b.tabTo("#trouble-list")
	phase.Store(1)
	b.await(`document.activeElement.matches("main")`)

	b.tabTo("#find")
	b.press("o" + kb.ArrowDown + kb.ArrowDown + kb.ArrowUp)
	b.awaitText("#found", "2 of ")
	b.press(kb.Backspace + "hub" + kb.Enter)
	b.awaitFocus(`[data-id="hub"]`)
	phase.Store(2)
	b.awaitFocus(`.box:not([data-id="hub"])`)
}

func TestSlowAxeFindsNothingSerious(t *testing.T) {
	fixture.Slow(t, "a browser")
	axe, err := os.ReadFile(axePath)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(`axe-core is not installed; run "npm ci --prefix .ci/lint"`)
	} else if err != nil {
		t.Fatal(err)
	}
	b := newBrowser(t)
	audit := func(state string) {
		t.Helper()
		if !evaluate[bool](b, `"axe" in window`) {
			evaluate[bool](b, "%s; true", axe)
		}
		for _, scheme := range []string{"light", "dark"} {
			call(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			faults := evaluate[[]string](b, `axe.run({resultTypes: ["violations"]}).then(({violations}) => violations
				.filter(v => ["serious", "critical"].includes(v.impact))
				.map(v => v.id + " at " + v.nodes.map(n => n.target + ": " + n.failureSummary).join("\n")))`)
			for _, fault := range faults {
				t.Errorf("%s, %s: %s", state, scheme, fault)
			}
		}
	}

	b.open(startTestnet(t).login)
	b.fill("#add-filter", "mag >")
	b.click("#add-node")
	b.awaitText("#refusal", "bad filter")
	b.click(".box.publisher")
	b.awaitText("#kill", "Kill")
	audit("a test network")

	server := serve(t, ailing())
	b.do(chromedp.Navigate(server.URL() + page.Path))
	audit("the login page")
	b.open(server.LoginURL(page.Path))
	b.click("#find")
	b.press("hub" + kb.Enter)
	b.awaitText("#peer-state", "does not answer")
	audit("an observer in trouble")
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	b.becomePhone()
	b.awaitText("#outage", "has stopped")
	audit("a stale page on a phone")
}
