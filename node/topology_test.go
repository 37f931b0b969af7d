package node_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func awaitDrawing(t *testing.T, n *node.Node, want string) {
	t.Helper()
	eventually(t, func() error {
		var got strings.Builder
		check(t, n.Topology().WriteText(&got))
		if got.String() != want {
			return fmt.Errorf("%s sees\n%swant\n%s", n.Name(), &got, want)
		}
		return nil
	})
}

func TestWhoSeesWhichLinks(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		// Equal subscriptions at degree 1 form a chain.
		chain := func(name string, shares bool) *node.Node {
			config := s.invite(name, mayRead)
			config.Degree, config.ShareLinks = 1, shares
			n := s.open(config)
			_, err := n.Subscribe(limited(t), readings, "level >= 4")
			check(t, err)
			return n
		}
		chain("ann", true)
		chain("bob", true)
		chain("private", false)
		last := chain("dee", true)
		sensor := s.join("sensor", mayWrite)
		newSource(t, sensor).send(5, "east")

		// Dee shares, but nobody who shares leads to her.
		observer := s.join("ops", func(g *keyserver.Grants) { g.Observer = true })
		awaitDrawing(t, observer, `readings by level, published by sensor
  ann  (root)
    bob
      private
`)
		awaitDrawing(t, last, `readings by level, published by sensor
  ann  (root)
    unknown member
      private
        dee: level >= 4  (1 received)
`)
		awaitDrawing(t, sensor, "readings by level, published by sensor\n  ann  (root)\n")
		awaitDrawing(t, s.join("nosy", mayRead), "no seats: nothing is subscribed here\n")
	})
}

func TestAbortLeavesTheRepairToTheChildren(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		parent, child := s.join("parent", mayRead), s.join("child", mayRead)
		subscription, err := parent.Subscribe(limited(t), readings, "level >= 4")
		check(t, err)
		_, err = child.Subscribe(limited(t), readings, "level >= 6")
		check(t, err)

		check(t, parent.Abort())
		awaitDrawing(t, child, "readings by level\n  child: level >= 6  (root, 0 received)\n")
		for _, err = range subscription.Events(limited(t)) {
			break
		}
		if !errors.Is(err, node.ErrClosed) {
			t.Errorf("the subscription ended with %v", err)
		}
	})
}

func TestThePageNeedsTheToken(t *testing.T) {
	f := newHTTPFixture(t)
	for url, want := range map[string]int{
		f.client.URL + "/debug/":     http.StatusUnauthorized,
		f.client.LoginURL("/debug/"): http.StatusOK,
	} {
		response, err := http.Get(url)
		check(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("status %d, want %d", response.StatusCode, want)
		}
	}
	if topology, err := f.client.Topology(f.ctx); err != nil || topology.Scope != report.ScopeNode || topology.Editable {
		t.Errorf("got %+v, %v", topology, err)
	}
}
