package page_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

type announcement chan string

func (a announcement) Write(p []byte) (int, error) {
	a <- string(p)
	return len(p), nil
}

// startTestnet returns the two URLs that a small test network prints.
func startTestnet(t *testing.T) (public, login string) {
	t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	ready, ended := make(announcement, 1), make(chan error, 1)
	config := runner.Config{Nodes: 1, Dir: t.TempDir(), Stderr: ready}
	go func() { ended <- runner.Run(ctx, config) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	select {
	case text := <-ready:
		urls := regexp.MustCompile(`http://\S+`).FindAllString(text, -1)
		return urls[0], urls[1]
	case err := <-ended:
		ended <- nil
		t.Fatal(err)
		return "", ""
	}
}

// add adds a node whose filter takes one seat, and returns a selector of that.
func (b *browser) add(name, filter string) string {
	b.t.Helper()
	b.fill("#add-name", name)
	b.fill("#add-filter", filter)
	b.click("#add-node")
	b.await(`document.querySelector("#add-name").value === ""`)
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
	_, login := startTestnet(t)
	b.open(login)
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
	_, login := startTestnet(t)
	b.open(login)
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
	b.awaitText("#refusal", `"<script>" has already joined`)
	if n := evaluate[int](b, `document.querySelectorAll("body script, main img, aside img").length`); n > 0 {
		t.Errorf("%d elements were made of users' text", n)
	}
	const tryMarkup = `try { document.createElement("p").innerHTML = "<b>"; "allowed" } catch (e) { e.name }`
	if got := evaluate[string](b, tryMarkup); got != "TypeError" {
		t.Errorf("setting innerHTML: %s", got)
	}
}

func TestWithoutTheTokenThePageOnlyShows(t *testing.T) {
	b := newBrowser(t)
	public, _ := startTestnet(t)
	b.open(public)
	b.awaitText("#locked", "login URL")
	b.click(".box.publisher")
	b.awaitText("#peer-name", "node-01")
	if evaluate[bool](b, `[...document.querySelectorAll("#kill, #add")].some(e => e.checkVisibility())`) {
		t.Error("the page offers to add or kill nodes")
	}
}

// forest has 200 members, a relay, many roots, an orphan and a cycle.
func forest() (topology report.Topology, seats int) {
	random := rand.New(rand.NewPCG(1, 2))
	add := func(seat report.Seat) {
		seat.ID, seat.Peer, seat.Name = strconv.Itoa(seats), fmt.Sprint("peer", seats%200), fmt.Sprint("node-", seats%200)
		seat.Credential = fmt.Sprintf("mag %d to %d", seats%7, 7+seats%3)
		topology.AddSeat("quakes", "mag", seat)
		seats++
	}
	add(report.Seat{Relay: true})
	for range 60 {
		add(report.Seat{})
	}
	for range 340 {
		add(report.Seat{Parent: new(strconv.Itoa(random.IntN(1 + random.IntN(seats))))})
	}
	add(report.Seat{Parent: new("gone")})
	add(report.Seat{Parent: new(strconv.Itoa(seats + 1))})
	add(report.Seat{Parent: new(strconv.Itoa(seats - 1))})
	topology.AddPublisher(report.Publisher{Type: "quakes", Peer: "sensor", Name: "sensor"})
	return topology, seats
}

// It is served as a node serves it: nothing is public, so the cookie must work.
func TestLargeForestIsReadable(t *testing.T) {
	b := newBrowser(t)
	topology, seats := forest()
	mux := http.NewServeMux()
	mux.Handle("GET /debug/topology", topology)
	page.Register(mux)
	server, err := endpoint.Serve(endpoint.Config{Dir: t.TempDir(), Handler: mux})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	b.open(server.LoginURL(page.Path))

	for selector, want := range map[string]int{".box": seats + 1, ".box.root": 61, ".box.relay": 1, ".box.publisher": 1, ".box.adrift": 2} {
		if got := evaluate[int](b, `document.querySelectorAll(%q).length`, selector); got != want {
			t.Errorf("%d of %s, want %d", got, selector, want)
		}
	}
	const boxes = `[...document.querySelectorAll(".body")].map(e => e.getBoundingClientRect())`
	b.await(`%s.every(r => r.height >= 26 && r.right <= document.querySelector("main").clientWidth)`, boxes)
	b.await(`%s.every((r, i, all) => all.slice(0, i).every(s => r.left > s.right || s.left > r.right || r.top > s.bottom || s.top > r.bottom))`, boxes)

	b.click(`[title="Zoom in"]`)
	b.await(`%s[0].height > 36`, boxes)
	before := evaluate[float64](b, `%s[0].left`, boxes)
	b.do(chromedp.DragAndDropXY(500, 500, 600, 500))
	b.await(`Math.abs(%s[0].left - %f) < 1`, boxes, before+100)

	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	b.awaitText("#trouble", "does not answer")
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
