//go:build linux

package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

// showDashboard opens the example at an origin, and fills in its form for the latest quake of each net.
func (b *browser) showDashboard(origin, node, token, filter string) {
	b.t.Helper()
	b.do(chromedp.Navigate(origin + "/dashboard.html"))
	for id, text := range map[string]string{"url": node, "type": "quakes", "attribute": "net", "filter": filter, "token": token} {
		b.evaluate(`document.getElementById(%q).value = %q`, id, text)
	}
	b.do(chromedp.Click(chromedp.CSS("button")))
}

// awaitRows waits until the table has just these rows, each as its value and the first field of its event.
func (b *browser) awaitRows(rows ...string) {
	b.t.Helper()
	b.await("["+strings.Join(rows, ", ")+"]", func() string {
		return "[" + b.evaluate(`[...document.querySelectorAll("#rows tr")]
			.map(row => row.cells[0].textContent + " " + row.querySelector("dd").textContent).join(", ")`) + "]"
	})
}

// The parts share one browser, since its start costs more than all of them.
func TestSlowTheExampleDashboard(t *testing.T) {
	chromium := needForExample(t, "chromium")
	s := newNetwork(t)
	var requests output
	servePages := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(&requests, r.URL, r.Header)
		http.FileServer(http.Dir(examplesFolder)).ServeHTTP(w, r)
	}
	allowed, other := serveForExample(t, servePages), serveForExample(t, servePages)
	n := newAppNode(s, "127.0.0.80", "--allow-origin", allowed)
	token := n.addReader("quakes: mag >= 4")
	b := newBrowser(t, chromium, n.pair)

	t.Log("It shows the latest values within the token's grant, and then live ones.")
	s.publishAt("alice", nil, `{"mag":4,"net":"us"} {"mag":5,"net":"ak"} {"mag":6,"net":"us"} {"mag":1,"net":"ak"} {"mag":2,"net":"ci"}`)
	b.showDashboard(allowed, n.url, token, "")
	b.awaitText("#status", "Live. The token sees only: mag >= 4")
	b.awaitRows("ak 5", "us 6")
	const markup = "<img src=x onerror=alert(1)>"
	s.publishAt("alice", nil, fmt.Sprintf(`{"mag":7,"net":"ak"} {"mag":8,"net":%[1]q,%[1]q:%[1]q}`, markup))
	b.awaitRows(markup+" 8", "ak 7", "us 6")
	if count := b.evaluate("document.images.length"); count != "0" {
		t.Errorf("an event put %s pictures on the page", count)
	}
	if kept := b.evaluate("JSON.stringify([location.href, localStorage, sessionStorage, document.cookie])"); strings.Contains(kept, token) {
		t.Errorf("the browser keeps the token: %s", kept)
	}

	t.Log("The page cannot publish with its token.")
	answer := b.evaluate(`fetch(%q, {method: "POST", headers: {Authorization: %q}, body: '{"mag":9,"net":"forged"}'})
		.then(async response => response.status + " " + await response.text())`, n.url+"/v1/publish/quakes", "Bearer "+token)
	if !strings.HasPrefix(answer, "403 ") || !strings.Contains(answer, `the token \"app\" may not publish`) {
		t.Errorf("a publish gave %s", answer)
	}

	t.Log("It says when the node has gone, and goes on when that is back.")
	n.kill()
	b.awaitText("#status", "Disconnected")
	n.restart()
	s.publishAt("alice", nil, `{"mag":4.5,"net":"us"}`)
	b.awaitRows(markup+" 8", "ak 7", "us 4.5")
	b.awaitText("#status", "Live.")

	t.Log("A filter outside the token's grant is refused, although the member may read it.")
	b.showDashboard(allowed, n.url, token, "mag < 3")
	b.awaitText("#status", "Refused: the filter lies wholly outside the token's grant")
	b.awaitRows()

	t.Log("The same page and token are refused at another origin.")
	b.showDashboard(other, n.url, token, "")
	b.awaitText("#status", "--allow-origin "+other)
	b.await(fmt.Sprintf("from origin '%s' has been blocked by CORS policy", other), b.console.String)
	b.awaitRows()
	// The node itself must refuse, and not only leave it to the browser to hide the answer.
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, n.url+"/v1/subscribe/quakes?latest=net&until=now", nil))
	request.Header = http.Header{"Origin": {other}, "Authorization": {"Bearer " + token}}
	if status, body := answerTo(t, n.transport(), request); status != http.StatusForbidden || !strings.Contains(body, "--allow-origin") {
		t.Errorf("another origin got %d: %s", status, body)
	}

	t.Log("It tells of a gap, finds an attribute in a nested field, and passes over a late event.")
	event := func(net string, mag int, late bool) string {
		return fmt.Sprintf(`{"kind":"event","late":%t,"data":{"mag":%d,"properties":{"network":%q}}}`, late, mag, net)
	}
	url, _ := standIn(t, `{"kind":"ready"}`, `{"kind":"gap","possible":true}`, event("ak", 5, false), `{"kind":"caught_up"}`,
		event("ak", 4, true), event("us", 6, false))
	b.showDashboard(allowed, url, "any", "")
	b.awaitRows("ak 5", "us 6")
	b.awaitText("#gaps", "Events may have been missed")

	if strings.Contains(requests.String(), token) {
		t.Errorf("the page's own server saw the token:\n%s", &requests)
	}
}
