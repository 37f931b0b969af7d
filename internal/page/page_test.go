package page_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// add adds a node whose filter takes one seat, and returns a selector of that.
func (b *browser) add(name, filter string) string {
	b.t.Helper()
	b.fill("#add-name", name)
	b.fill("#add-filter", filter)
	b.click("#add-node")
	b.await(`document.querySelector("#add-name").value === ""`)
	return b.boxOf(name)
}

// boxOf waits for a seat of a member, and returns a selector of that.
func (b *browser) boxOf(name string) string {
	b.t.Helper()
	box := fmt.Sprintf(`[...document.querySelectorAll(".holder")].find(e => e.textContent === %q)?.parentElement`, name)
	b.await("%s", box)
	return fmt.Sprintf(`[data-id="%s"]`, evaluate[string](b, "%s.dataset.id", box))
}

func (b *browser) awaitParent(child, parent string) {
	b.t.Helper()
	b.await(`document.querySelector(%q).dataset.parent === document.querySelector(%q).dataset.id`, child, parent)
}

func TestChildrenOfAKilledNodeMove(t *testing.T) {
	b := newBrowser(t)
	b.open(startTestnet(t).login)
	// The network's own node has no seat in this tree, so its shape is known.
	top := b.add("top", `place ends_with "a"`)
	middle := b.add("middle", `place ends_with "a"`)
	b.awaitParent(middle, top)
	b.click(middle)
	b.awaitText("#peer-seats", "under top")
	left, right := b.add("left", `place ends_with "Alaska"`), b.add("right", `place ends_with "California"`)
	b.awaitParent(left, top)
	b.awaitParent(right, top)
	b.awaitText("#activity", "right joined")

	b.click(top)
	b.awaitText("#peer-name", "top")
	b.click("#kill")
	b.awaitText("#activity", "top is gone")
	b.await(`!document.querySelector(%q) && document.querySelector(%q).matches(".root")`, top, middle)
	b.awaitParent(left, middle)
	b.awaitParent(right, middle)
	b.awaitText("#activity", "left moved under middle")
	b.await(`document.querySelector(%q).textContent`, middle+" .rate")
}

func TestMarkupStaysText(t *testing.T) {
	b := newBrowser(t)
	b.open(startTestnet(t).login)
	if url := evaluate[string](b, "location.href"); strings.Contains(url, "token") {
		t.Error("the token is still in the address bar")
	}
	b.click(b.add("<script>", `net = "<img src=x>"`))
	b.awaitText(".label", `net = "<img src=x>"`)
	b.awaitText("#peer-name", "<script>")
	b.awaitText("#peer-seats", "<img src=x>")
	b.awaitText("#activity", "<script> joined")

	b.fill("#add-name", "<script>")
	b.click("#add-node")
	b.awaitText("#refusal", `a node "<script>" already; kill it first`)
	if n := evaluate[int](b, `document.querySelectorAll("body script, main img, aside img").length`); n > 0 {
		t.Errorf("%d elements were made of users' text", n)
	}
	const tryMarkup = `try { document.createElement("p").innerHTML = "<b>"; "allowed" } catch (e) { e.name }`
	if got := evaluate[string](b, tryMarkup); got != "TypeError" {
		t.Errorf("setting innerHTML: %s", got)
	}
}

func TestWithoutAGoodTokenThePageOnlyShows(t *testing.T) {
	b := newBrowser(t)
	public := startTestnet(t).public
	for _, url := range []string{public, public + "?token=wrong"} {
		b.open(url)
		b.awaitText("#locked", "login URL")
		b.click(".box.publisher")
		b.awaitText("#peer-name", "node-01")
		if evaluate[bool](b, `[...document.querySelectorAll("#kill, #add")].some(e => e.checkVisibility())`) {
			t.Errorf("%s offers to add or kill nodes", url)
		}
	}
}

func TestABrowserWithoutALoginIsToldHowToGetOne(t *testing.T) {
	b := newBrowser(t)
	server := serve(t, ailing())
	for _, path := range []string{"/", "/debug", page.Path, page.Path + "?token=old"} {
		b.do(chromedp.Navigate(server.URL() + path))
		b.awaitText("h1", "Log in")
		b.awaitText("code", "hedgerow status")
	}
	const statusAndType = `fetch(%q, {headers: {Accept: %q}}).then(r => r.status + " " + r.headers.get("Content-Type"))`
	b.open(server.LoginURL(page.Path))
	if got := evaluate[string](b, statusAndType, "/v1/status", "text/html"); got != "401 application/json" {
		t.Errorf("the API answers %s", got)
	}
}

func TestSlowARefusalCanBeCorrectedAndTheGuestNotKilled(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	network := startTestnet(t)
	b.open(network.login)
	b.fill("#add-name", "alice")
	b.fill("#add-filter", strings.Repeat("mag > 1 and ", 5)+"oops > 1")
	b.click("#add-node")
	b.awaitInView("#refusal pre span")
	// The caret is on the line below the word at fault, and in its column.
	b.await(`(pre => { const word = new Range(), at = pre.firstChild.data.indexOf("oops")
		word.setStart(pre.firstChild, at), word.setEnd(pre.firstChild, at + 4)
		const w = word.getBoundingClientRect(), c = pre.lastChild.getBoundingClientRect()
		return Math.abs(w.left - c.left) < 1 && Math.abs(w.bottom - c.top) < c.height / 2 })(document.querySelector("#refusal pre"))`)

	b.fill("#add-filter", "mag > 5 and mag < 1")
	b.click("#add-node")
	b.awaitText("#refusal", "no event can match")
	b.add("alice", "")
	b.awaitText("#added", "Added alice, which takes every event")
	b.awaitCount("#refusal *", 0)

	guest, err := node.Open(t.Context(), node.Config{Dir: network.guestDir, HTTP: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer guest.Close()
	if _, err := guest.Subscribe(t.Context(), "quakes", `net = "zz"`); err != nil {
		t.Fatal(err)
	}
	b.click(b.boxOf("alice"))
	b.awaitText("#kill", "Kill")
	b.click(b.boxOf("guest"))
	b.awaitText("#peer-name", "guest")
	b.awaitCount("#kill:not([hidden])", 0)
}

func TestWhatIsDeadOrUnknownLooksSo(t *testing.T) {
	b := newBrowser(t)
	b.open(serve(t, ailing()).LoginURL(page.Path))
	b.awaitText("#trouble-count", "3 things need attention")
	b.awaitText("#trouble-list li", "the relay hub does not answer start it")
	b.awaitText("#trouble-list li", "a, b, c and 2 more: durable <b> is behind run it")
	b.awaitText("#trouble-list li", "only in part")
	b.await(`document.title === "(2) ops · Hedgerow"`)
	b.awaitText("#tree-list li", "quakes by mag 5 · 2 in trouble")
	b.awaitText("#tree-list li", "quakes, grant tree 1")
	b.awaitCount(".box.unreachable", 3) // The publisher is in both trees.
	b.awaitCount(".edge.broken", 3)

	// Only the traffic into the observer's own seat is known, and that is none.
	b.await(`[...document.querySelectorAll(".edge")].filter(e => getComputedStyle(e).strokeDasharray === "none").length === 1`)
	b.await(`[...document.querySelectorAll(".box .badge")].filter(e => getComputedStyle(e).display !== "none").map(e => e.parentNode.dataset.id) + "" === "bob"`)
	b.click(`[data-id="bob"]`)
	b.awaitText("#peer-seats", "feeds ops, and perhaps others")
	b.awaitText("#peer-seats", "traffic not known here")
}

func TestTheChartHasABarForEachStepWithEvents(t *testing.T) {
	b := newBrowser(t)
	b.open(serve(t, ailing()).LoginURL(page.Path))
	got := evaluate[string](b, `[...document.querySelectorAll("#charts figure > div")].map(row => row.className + " " + row.lastChild.textContent +
		[...row.querySelectorAll("rect")].map(bar => " " + bar.getAttribute("x") / 5 + ":" + bar.getAttribute("height")).join("")).join(", ")`)
	if want := "received 10 24:17 29:11, recovered 3 29:17, gaps 1 29:17"; got != want {
		t.Errorf("the rows, with each bar's step and height, are %q, want %q", got, want)
	}
}

func TestSlowSearchCountsWhatIsShownAndSparesTheChosenPath(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	b.open(serve(t, ailing()).LoginURL(page.Path))
	search := func(query, want string) {
		t.Helper()
		b.click("#find")
		b.fill("#find", "")
		b.press(query)
		b.awaitText("#found", want)
	}
	search("D3", "no match")
	search("12D3KooWbob", "1 of 1")
	search("sensor", "1 of 1")
	search("MAG >=", "1 of 1")
	b.awaitCount(`[data-id="ann"].dimmed`, 1)
	b.press(kb.Enter)
	b.awaitText("#peer-name", "ops")
	b.awaitCount(`.dimmed:is([data-id="ann"], [data-id="bob"], [data-id="ops"])`, 0)
	b.awaitCount(`[data-id="lost"].dimmed`, 1)
}

func TestSlowSelectedTextAndTheThemeAreKept(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	var received atomic.Uint64
	b.open(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		topology := ailing()
		topology.Trees[1].Seats[3].Received = new(received.Load())
		topology.ServeHTTP(w, r)
	})).LoginURL(page.Path))
	b.click(`[data-id="ops"]`)
	b.awaitText("#peer-seats", "0 events received")
	evaluate[bool](b, `getSelection().selectAllChildren(document.querySelector("#peer-seats b")), true`)
	received.Store(7)
	b.awaitText("#peer-seats", "7 events received")
	if got := evaluate[string](b, "getSelection().toString()"); got != "mag >= 4" {
		t.Errorf("after an update the selection is %q", got)
	}

	b.click("#theme")
	b.do(chromedp.Reload())
	b.await(`getComputedStyle(document.documentElement).colorScheme === "dark"`)
}

func TestSlowLargeForestIsReadable(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	topology, seats := forest()
	server := serve(t, topology)
	b.open(server.LoginURL(page.Path))

	for selector, want := range map[string]int{".box": seats + 1, ".box.root": 61, ".box.relay": 1, ".box.publisher": 1, ".box.adrift": 2} {
		if got := evaluate[int](b, `document.querySelectorAll(%q).length`, selector); got != want {
			t.Errorf("%d of %s, want %d", got, selector, want)
		}
	}
	const boxes = `[...document.querySelectorAll(".body")].map(e => e.getBoundingClientRect())`
	b.await(`%s.every(r => r.height >= 26 && r.right <= document.querySelector("main").clientWidth)`, boxes)
	b.await(`%s.every((r, i, all) => all.slice(0, i).every(s => r.left > s.right || s.left > r.right || r.top > s.bottom || s.top > r.bottom))`, boxes)

	b.awaitInView(".box.publisher .body")

	b.click(`[title="Zoom in"]`)
	b.await(`%s[0].height > 40`, boxes)
	before := evaluate[float64](b, `%s[0].left`, boxes)
	b.do(chromedp.DragAndDropXY(600, 500, 500, 500))
	b.await(`Math.abs(%s[0].left - %f) < 1`, boxes, before-100)

	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	b.awaitText("#outage", "ops has stopped")
}

func TestPageComesWithItsPolicy(t *testing.T) {
	mux := http.NewServeMux()
	page.Register(mux)
	for path, want := range map[string]int{"/debug/": http.StatusOK, "/debug/main.js": http.StatusOK, "/debug/page.go": http.StatusNotFound} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if policy := w.Header().Get("Content-Security-Policy"); w.Code != want || !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("%s: status %d, policy %q", path, w.Code, policy)
		}
	}
}

func TestSlowAPageThatIsShownAgainDoesNotPassAsLive(t *testing.T) {
	fixture.Slow(t, "a browser")
	b := newBrowser(t)
	var frozen sync.Mutex
	b.open(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		frozen.Lock()
		defer frozen.Unlock()
		ailing().ServeHTTP(w, r)
	})).LoginURL(page.Path))
	// Once the page rests as a hidden one, an hour passes on its clock.
	evaluate[bool](b, `new Promise(resolve => Object.defineProperty(document, "hidden", {configurable: true, get: () => (resolve(true), true)}))`)
	frozen.Lock()
	thaw := sync.OnceFunc(frozen.Unlock)
	defer thaw()
	evaluate[bool](b, `{ const now = Date.now; Date.now = () => now() + 3600e3; delete document.hidden; document.dispatchEvent(new Event("visibilitychange")) }`)
	b.awaitText("#outage", "Waiting for an answer. What you see is stale")
	thaw()
	b.awaitText("#state", "live")
}
