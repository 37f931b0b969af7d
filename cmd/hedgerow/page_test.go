//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// The times that docs/topology.md states.
const (
	staleWithin       = 5 * time.Second
	unreachableWithin = 10 * time.Second
)

var loginURL = regexp.MustCompile(`http://\S+token=\S+`)

// logIn opens the login URL that status prints for a node.
func (b *browser) logIn(s sandbox, name string) {
	b.t.Helper()
	b.do(chromedp.Navigate(loginURL.FindString(s.start("status", "--dir", name).exits(exitDone).stdout.String())))
	b.awaitText("#state", "live")
}

// saysWithin does something, and checks that an element has some text within a time of that. The page notes the moment
// itself, so that a test which is slow to look does not count against it.
func (b *browser) saysWithin(limit time.Duration, selector, text string, cause func()) {
	b.t.Helper()
	says := fmt.Sprintf(`document.querySelector(%q)?.textContent.includes(%q)`, selector, text)
	if b.evaluate("%s", says) == "true" {
		b.t.Fatalf("%s says %q already", selector, text)
	}
	b.evaluate(`(window.said = 0, new MutationObserver((_, observer) => { if (%s) { said = Date.now(); observer.disconnect() } })
		.observe(document, {subtree: true, childList: true, characterData: true, attributes: true}))`, says)
	cause()
	caused := time.Now()
	b.awaitText(selector, text)
	took := time.UnixMilli(must(strconv.ParseInt(b.evaluate("said"), 10, 64))).Sub(caused)
	b.t.Logf("%q after %v", text, took.Round(100*time.Millisecond))
	if took > limit {
		b.t.Errorf("the page took %v to say %q, and may take %v", took, text, limit)
	}
}

// awaitCount waits until just so many elements match.
func (b *browser) awaitCount(selector string, want int) {
	b.t.Helper()
	b.await(fmt.Sprintf("[%d]", want), func() string {
		return selector + ": [" + b.evaluate(`document.querySelectorAll(%q).length`, selector) + "]"
	})
}

func TestSlowThePageOfAnObserverMarksAKilledRelay(t *testing.T) {
	chromium := needProgram(t, "chromium", "show the page")
	s := newNetwork(t)
	s.patience = 2 * patience
	startHub := s.member("hub", "--relay")
	hub := startHub("node", "--share-links").says("ready: ")
	s.member("ann", "--subscribe", "quakes")("sub", "quakes", "mag >= 6").says("ready: ")
	s.member("sensor", "--publish", "quakes")("node").says("ready: ")
	s.start("pub", "quakes", "-m", `{"mag":7}`, "--dir", "sensor").exits(exitDone)
	s.member("ops", "--observer")("node").says("ready: ")
	b := newBrowser(t, chromium)
	b.logIn(s, "ops")
	b.awaitText("h1", "ops")
	b.awaitText("title", "ops · Hedgerow")

	t.Log("What the observer cannot know looks unknown: all traffic, and the children of a member that does not share.")
	b.awaitText(".box.children-unknown", "ann")
	b.awaitCount(".box.relay", 3)
	b.awaitCount(".box.relay.children-unknown, .edge:not(.unknown), .box.unreachable, #troubles:not([hidden])", 0)

	b.saysWithin(unreachableWithin, "#troubles:not([hidden])", "the relay hub does not answer", hub.kill)
	b.awaitCount(".box.relay.unreachable", 3)
	b.awaitText("#activity", "hub does not answer")
	b.awaitText("#activity", "ann became a root")
	b.awaitText("#tree-list", "1 in trouble")
	s.start("topology", "--dir", "sensor").exits(exitDone).prints("! the relay hub does not answer").prints("hub  (unreachable, root, relay)")

	t.Log("The mark goes when the relay is back. A frozen one, which closes no connection, gets it too.")
	hub = startHub("node", "--share-links").says("ready: ")
	b.awaitCount(".box.unreachable, #troubles:not([hidden])", 0)
	b.awaitCount(".box.relay.root", 3)
	b.evaluate(`void new MutationObserver(() => { window.wasStale ||= document.body.matches(".stale") }).observe(document.body, {attributes: true})`)
	b.saysWithin(unreachableWithin, "#troubles:not([hidden])", "the relay hub does not answer", func() { hub.signal(syscall.SIGSTOP) })
	b.saysWithin(unreachableWithin, "#troubles:not([hidden])", "the key server at", s.server.kill)
	b.awaitText("#troubles", "its keys run out at")
	if b.evaluate("window.wasStale") == "true" {
		t.Error("the observer's calls to the frozen relay made its own page look stale")
	}
}

func TestSlowThePageOfANodeThatIsFrozenRestartedAndRevoked(t *testing.T) {
	chromium := needProgram(t, "chromium", "show the page")
	s := newNetwork(t)
	s.patience = 2 * patience
	startAlice := s.member("alice", "--subscribe", "quakes", "--publish", "quakes")
	alice := startAlice("node").says("ready: ")
	s.start("sub", "quakes", "--dir", "alice").says("ready: ")
	publisher := s.start("pub", "quakes", "--dir", "alice")
	b := newBrowser(t, chromium)
	b.logIn(s, "alice")
	b.await("true", func() string {
		publisher.send(`{"mag":5}` + "\n")
		return b.evaluate(`document.querySelectorAll(".edge.busy").length > 0`)
	})
	b.awaitText("#charts", "published")

	b.saysWithin(staleWithin, "#outage", "alice does not answer", func() { alice.signal(syscall.SIGSTOP) })
	b.awaitText("#state", "stale")
	b.awaitText("title", "(stale) alice")
	b.awaitCount(".edge.busy", 0)
	b.saysWithin(staleWithin, "#state", "live", func() { alice.signal(syscall.SIGCONT) })
	b.awaitCount("#outage *", 0)

	b.saysWithin(staleWithin, "#outage", "alice has stopped", alice.kill)
	b.saysWithin(staleWithin, "#outage", "alice has restarted", func() { alice = startAlice("node").says("ready: ") })
	b.awaitText("#outage", "hedgerow status")
	t.Log("A login elsewhere in the browser brings this tab back.")
	login := loginURL.FindString(s.start("status", "--dir", "alice").exits(exitDone).stdout.String())
	b.saysWithin(staleWithin, "#state", "live", func() { b.evaluate("fetch(%q)", login) })

	s.start("keyserver", "revoke", "alice", "--dir", "ks").exits(exitDone)
	alice.exits(exitDenied).says("revoked")
	b.awaitText("#outage", "revoked, ask the administrator for a new invite")
}

func TestSlowThePageOfATestNetworkWithAFrozenNode(t *testing.T) {
	chromium := needProgram(t, "chromium", "show the page")
	s := newSandbox(t)
	network := s.start("testnet", "--nodes", "4", "--processes", "--dir", "net").says("Ctrl-C")
	b := newBrowser(t, chromium)
	b.do(chromedp.Navigate(loginURL.FindString(network.stderr.String())))
	b.awaitText("#trees", "node-04")

	frozen := childWithArgument(t, network, filepath.Join("nodes", "node-04"))
	t.Cleanup(func() { _ = frozen.Signal(syscall.SIGCONT) })
	b.saysWithin(unreachableWithin, "#troubles:not([hidden])", "node-04 does not answer", func() { _ = frozen.Signal(syscall.SIGSTOP) })
	b.awaitText(".box.unreachable", "node-04")
	b.awaitText("#state", "live")
	s.start("topology", "--dir", "net").exits(exitDone).prints("! node-04 does not answer").prints("(unreachable")
	b.saysWithin(unreachableWithin, "#activity", "node-04 answers again", func() { _ = frozen.Signal(syscall.SIGCONT) })

	guest := s.start("sub", "quakes", "mag > 1", "--dir", "net/guest").says("ready: ")
	b.awaitText("#trees", "guest")
	b.saysWithin(unreachableWithin, "#troubles:not([hidden])", "guest does not answer", func() { guest.signal(syscall.SIGSTOP) })
	b.saysWithin(unreachableWithin, "#activity", "guest is gone", guest.kill)

	network.signal(os.Interrupt).exits(exitDone)
	b.awaitText("#outage", "Run “hedgerow testnet” again")
}

// childWithArgument finds a process that parent has started, by a part of its command line.
func childWithArgument(t *testing.T, parent *process, part string) *os.Process {
	t.Helper()
	for _, path := range must(filepath.Glob("/proc/[0-9]*/status")) {
		status, _ := os.ReadFile(path) // The process may have ended.
		arguments, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cmdline"))
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent.cmd.Process.Pid)) && strings.Contains(string(arguments), part) {
			return must(os.FindProcess(must(strconv.Atoi(filepath.Base(filepath.Dir(path))))))
		}
	}
	t.Fatalf("no child has %s in its command line", part)
	return nil
}
