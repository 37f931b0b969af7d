package page_test

import (
	"fmt"
	"io"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A cutter passes connections on, and breaks the first few that carry much. It
// cuts at a byte and not at an event, and drops what is on its way.
type cutter struct {
	net.Listener
	cuts atomic.Int32
}

func newCutter(t *testing.T, target string, cuts int32, afterBytes int64) *cutter {
	c := &cutter{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { _ = c.Close() })
	carry := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		if _, err := io.CopyN(client, server, afterBytes); err == nil && c.cuts.Load() < cuts {
			c.cuts.Add(1)
			return
		}
		_, _ = io.Copy(client, server)
	}
	go func() {
		for {
			client, err := c.Accept()
			if err != nil {
				return
			}
			go carry(client)
		}
	}()
	return c
}

// startMembers returns the HTTP API of a subscriber's node, and a publisher's node.
func startMembers(t *testing.T) (*api.Client, *node.Node) {
	dir := t.TempDir()
	keys := filepath.Join(dir, "keys")
	if err := keyserver.Init(keys, keyserver.InitOptions{Schema: `types.t.attributes.v = { type = "integer", use = "filter" }`}); err != nil {
		t.Fatal(err)
	}
	server := must(keyserver.Start(t.Context(), keyserver.Config{Dir: keys}))
	t.Cleanup(func() { _ = server.Close() })
	open := func(name string, grants keyserver.Grants) *node.Node {
		invite := must(must(keyserver.OpenAdmin(keys)).Invite(name, grants, time.Hour))
		n := must(node.Open(t.Context(), node.Config{Dir: filepath.Join(dir, name), Invite: invite, HTTP: "127.0.0.1:0"}))
		t.Cleanup(func() { _ = n.Close() })
		return n
	}
	open("alice", keyserver.Grants{Subscribe: []string{"t"}})
	return must(api.Connect(t.Context(), filepath.Join(dir, "alice"))), open("bob", keyserver.Grants{Publish: []string{"t"}})
}

func TestSlowAnEventSourceThatIsCutOffGetsEachEventOnce(t *testing.T) {
	fixture.Slow(t, "a browser to reconnect thirty times")
	const events, cuts = 5000, 10
	b := newBrowser(t)
	client, publisher := startMembers(t)
	queries := []string{"", "&since=1m", "&durable=page&ack=true"}
	var cutters []*cutter
	// Each stream has a tab of its own, since a page may ask only its own origin.
	tabs := []*browser{b}
	for i, query := range queries {
		if i > 0 {
			ctx, cancel := chromedp.NewContext(b.ctx)
			t.Cleanup(cancel)
			tabs = append(tabs, &browser{t, ctx})
		}
		cutters = append(cutters, newCutter(t, must(url.Parse(client.URL)).Host, cuts, 60_000))
		tabs[i].do(chromedp.Navigate("http://" + cutters[i].Addr().String() + "/healthz"))
		evaluate[bool](tabs[i], `
			window.seen = {ready: 0, caughtUp: 0, values: [], others: []};
			new EventSource(%q).onmessage = message => {
				const envelope = JSON.parse(message.data);
				if (envelope.kind === "ready") seen.ready++;
				else if (envelope.kind === "caught_up") seen.caughtUp++;
				else if (envelope.kind === "event") seen.values.push(envelope.data.v);
				else if (envelope.kind !== "heartbeat") seen.others.push(message.data);
			};
			true`, "/v1/subscribe/t?token="+client.Token+query)
		tabs[i].await("seen.ready")
	}

	var want []int
	for v := range events {
		want = append(want, v)
		if err := publisher.Publish(t.Context(), "t", node.Event{Payload: fmt.Appendf(nil, `{"v":%d}`, v)}); err != nil {
			t.Fatal(err)
		}
	}
	// With the publisher gone, only the subscriber's own node has what a cut drops.
	if err := publisher.Close(); err != nil {
		t.Fatal(err)
	}
	for i, tab := range tabs {
		tab.await("seen.values.at(-1) === %d || seen.others.length", events-1)
		got, others := evaluate[[]int](tab, "seen.values"), evaluate[[]string](tab, "seen.others")
		if !slices.Equal(got, want) || len(others) > 0 || cutters[i].cuts.Load() != cuts {
			t.Errorf("%q: %d events arrived across %d cuts, and also %q", queries[i], len(got), cutters[i].cuts.Load(), others)
		}
		// Only a stream that starts in the past has a backlog to catch up with.
		if got, want := evaluate[int](tab, "seen.caughtUp"), strings.Count(queries[i], "since="); got != want {
			t.Errorf("%q: caught up %d times, want %d", queries[i], got, want)
		}
	}
}
