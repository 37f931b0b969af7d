package node_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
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
      private  (may have other children)
`)
		awaitDrawing(t, last, `readings by level, published by sensor
  ann  (root, may have other children)
    unknown member  (may have other children)
      private  (may have other children)
        dee: level >= 4  (1 received)
`)
		awaitDrawing(t, sensor, "readings by level, published by sensor\n  ann  (root, may have other children)\n")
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

// awaitTroubles waits until a node's troubles begin with these words, and returns how long that took.
func awaitTroubles(t *testing.T, n *node.Node, want ...string) time.Duration {
	t.Helper()
	began := time.Now()
	eventually(t, func() error {
		got := n.Topology().Troubles
		if !slices.EqualFunc(got, want, func(t report.Trouble, what string) bool { return strings.HasPrefix(t.What, what) }) {
			return fmt.Errorf("%s has the troubles %q, want %q", n.Name(), got, want)
		}
		return nil
	})
	return time.Since(began)
}

// unreachableIn returns the names that a topology marks, each once.
func unreachableIn(topology report.Topology) string {
	names := map[string]bool{}
	for _, tree := range topology.Trees {
		for _, seat := range tree.Seats {
			if seat.Unreachable {
				names[seat.Name] = true
			}
		}
	}
	for _, p := range topology.Publishers {
		if p.Unreachable {
			names[p.Name] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(names)), " ")
}

// A cut cable is the hard case, since nothing says that the peer has gone.
func TestWhoIsOnRecordButSilentIsMarkedUntilItIsBack(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		far := s.network.NewMachine()
		joinFar := func(name string, grant testnet.Grant) *node.Node {
			config := s.invite(name, grant)
			config.Env = far.Env()
			return s.open(config)
		}
		joinFar("hub", testnet.Relay())
		newSource(t, joinFar("buoy", mayWrite)).send(5, "east")
		sensor, reader := s.join("sensor", mayWrite), s.join("reader", mayRead)
		newSource(t, sensor).send(5, "east")
		_, err := reader.Subscribe(limited(t), readings, "level >= 4")
		check(t, err)
		observer := s.join("ops", func(g *keyserver.Grants) { g.Observer = true })
		awaitTroubles(t, observer)

		far.Cut()
		if took := awaitTroubles(t, observer, "the relay hub does not answer", "the publisher buoy does not answer"); took > 6*time.Second {
			t.Errorf("the observer took %v", took)
		}
		// The sensor and the reader have not been asked before, as with a command that is run once.
		for n, want := range map[*node.Node]string{observer: "buoy hub", sensor: "hub"} {
			if got := unreachableIn(n.Topology()); got != want {
				t.Errorf("%s marks %q, want %q", n.Name(), got, want)
			}
		}
		if got := unreachableIn(reader.Topology()); !strings.HasPrefix(got, "buoy") {
			t.Errorf("a subscriber marks %q", got)
		}
		for range 60 {
			time.Sleep(time.Second)
			asked := time.Now()
			if observer.Topology(); time.Since(asked) > time.Second/2 {
				t.Fatalf("silent members held up a caller that polls for %v", time.Since(asked))
			}
		}

		// By now libp2p would refuse to dial them for a long time.
		far.Restore()
		if took := awaitTroubles(t, observer); took > 10*time.Second {
			t.Errorf("the observer took %v to see them back", took)
		}
	})
}

func TestASilentKeyServerAndARevocationAreTroubles(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead)
		awaitTroubles(t, alice)
		s.stop()
		eventually(t, func() error {
			var got strings.Builder
			check(t, alice.Topology().WriteText(&got))
			if !regexp.MustCompile(`^! the key server at .* does not answer\n  start it.*\n! its keys run out at `).MatchString(got.String()) {
				return errors.New(got.String())
			}
			return nil
		})
		s.start()
		awaitTroubles(t, alice)

		check(t, s.Revoke("alice"))
		<-alice.Done()
		if got := alice.Topology().Troubles; len(got) == 0 || !strings.Contains(got[0].What, "revoked") {
			t.Errorf("a revoked node has the troubles %q", got)
		}
	})
}

func TestARevokedMemberIsNoLongerDrawnOrMissed(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		hub := s.join("hub", testnet.Relay())
		observer := s.join("ops", func(g *keyserver.Grants) { g.Observer = true })
		check(t, hub.Abort())
		awaitTroubles(t, observer, "the relay hub does not answer")
		check(t, s.Revoke("hub"))
		if took := awaitTroubles(t, observer); took > 10*time.Second || len(observer.Topology().Trees) > 0 {
			t.Errorf("after %v the observer has the trees %+v", took, observer.Topology().Trees)
		}
	})
}

func TestANodeWhoseKeysRanOutDoesNotBlameTheOthers(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		s.join("hub", testnet.Relay())
		observer := s.join("ops", func(g *keyserver.Grants) { g.Observer = true })
		s.stop()
		time.Sleep(time.Until(observer.Status().KeysUntil) + time.Minute)
		var got strings.Builder
		check(t, observer.Topology().WriteText(&got))
		if text := got.String(); !strings.Contains(text, "! its keys ran out") || strings.Contains(text, "relay") || strings.Contains(text, "(unreachable") {
			t.Error(text)
		}
	})
}

func TestHistoryCountsWhatHappenedBeforeAnyoneLooked(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		sensor, reader := s.join("sensor", mayWrite), s.join("reader", mayRead)
		began, src := time.Now(), newSource(t, sensor)
		src.sendRandom(7)
		time.Sleep(time.Minute)
		// These come by gossip, since they are from before the subscription.
		sub, err := reader.Subscribe(limited(t), readings, "", node.Since(began))
		check(t, err)
		takes(t, sub, src.sent)
		time.Sleep(time.Minute)

		got := report.Merge(sensor.LocalTopology(), reader.LocalTopology()).History.Intervals
		if len(got) != 2 || got[0].Published != 7 || got[0].Received != 0 || got[1].Received != 7 || got[1].Recovered != 7 ||
			got[1].Type != readings || got[1].Start.Sub(got[0].Start) != time.Minute {
			t.Errorf("got %+v", got)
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
