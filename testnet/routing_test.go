package testnet_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// The grid's attributes only route, so that its events share one lock.
const (
	gridSide = 16
	grid     = `
[types.points.attributes]
x = { type = "integer", min = 0, max = 15, use = "route" }
y = { type = "integer", min = 0, max = 15, use = "route" }
`
)

type point struct {
	X int `json:"x"`
	Y int `json:"y"`
}

// An area is the points from its corner up to and including its opposite.
type area struct{ low, high point }

func columns(first, last int) area { return area{point{first, 0}, point{last, gridSide - 1}} }

func (a area) filter() string {
	if a == columns(a.low.X, a.high.X) {
		return fmt.Sprintf("x between %d and %d", a.low.X, a.high.X)
	}
	return fmt.Sprintf("x between %d and %d and y between %d and %d", a.low.X, a.high.X, a.low.Y, a.high.Y)
}

func (a area) points() (points []point) {
	for x := a.low.X; x <= a.high.X; x++ {
		for y := a.low.Y; y <= a.high.Y; y++ {
			points = append(points, point{x, y})
		}
	}
	return points
}

// A gridNetwork has one publisher, and watchers that each subscribe to an area.
type gridNetwork struct {
	*testnet.Network
	t        *testing.T
	ctx      context.Context
	sensor   *node.Node
	watchers []watcher
}

type watcher struct {
	*node.Node
	area area
	sub  *node.Subscription
}

func newGridNetwork(t *testing.T, schema string, options ...testnet.Option) *gridNetwork {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	g := &gridNetwork{Network: testnet.New(t, schema, options...), t: t, ctx: ctx}
	g.sensor = g.Node("sensor", testnet.Publish("points"))
	return g
}

func (g *gridNetwork) watch(a area) watcher {
	g.t.Helper()
	n := g.Node(fmt.Sprint("watcher-", len(g.watchers)), testnet.Subscribe("points"))
	sub, err := n.Subscribe(g.ctx, "points", a.filter())
	if err != nil {
		g.t.Fatal(err)
	}
	g.watchers = append(g.watchers, watcher{n, a, sub})
	return watcher{n, a, sub}
}

// sweep publishes every point, and checks that each watcher gets its own once.
func (g *gridNetwork) sweep() {
	g.t.Helper()
	for _, p := range columns(0, gridSide-1).points() {
		if err := g.sensor.Publish(g.ctx, "points", node.Event{Payload: fmt.Appendf(nil, `{"x":%d,"y":%d}`, p.X, p.Y)}); err != nil {
			g.t.Fatal(err)
		}
	}
	if err := g.sensor.Flush(g.ctx); err != nil {
		g.t.Fatal(err)
	}
	for _, w := range g.watchers {
		due := w.area.points()
		for event, err := range w.sub.Events(g.ctx) {
			var p point
			if err == nil {
				err = json.Unmarshal(event.Payload, &p)
			}
			i := slices.Index(due, p)
			if err != nil || i < 0 {
				g.t.Fatalf("%s (%s) got %s and error %v, with %d events due", w.Name(), w.area.filter(), event.Payload, err, len(due))
			}
			due = slices.Delete(due, i, i+1)
			if len(due) == 0 {
				break
			}
		}
	}
}

func (g *gridNetwork) await(what string, done func() bool) {
	g.t.Helper()
	for !done() {
		select {
		case <-g.ctx.Done():
			g.t.Fatalf("waited in vain until %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// parents returns the holder of each seat's parent, or "" for a root.
func parents(n *node.Node) (names []string) {
	for _, tree := range n.Topology().Trees {
		holders := map[string]string{}
		for _, seat := range tree.Seats {
			holders[seat.ID] = seat.Name
		}
		for _, seat := range tree.Seats {
			if seat.Local && seat.Parent == nil {
				names = append(names, "")
			} else if seat.Local {
				names = append(names, holders[*seat.Parent])
			}
		}
	}
	return names
}

func (w watcher) sitsOnlyUnder(name string) bool {
	return !slices.ContainsFunc(parents(w.Node), func(parent string) bool { return parent != name })
}

func TestRelayTakesTheRootsOffThePublisher(t *testing.T) {
	t.Parallel()
	g := newGridNetwork(t, grid)
	g.watch(columns(0, 3))
	g.watch(columns(4, 7))
	hub := g.Node("hub", testnet.Relay())
	status := hub.Status()
	if !status.Relay || len(status.Subscriptions) != 0 || len(status.Seats) != 3 ||
		slices.ContainsFunc(status.Seats, func(seat report.SeatStatus) bool { return !seat.Ready }) {
		t.Fatalf("the relay starts with the status %+v", status)
	}
	if _, err := hub.Subscribe(g.ctx, "points", ""); !errors.Is(err, node.ErrDenied) {
		t.Errorf("a relay that subscribes without a grant: %v", err)
	}
	g.watch(columns(8, 11))
	g.watch(area{point{0, 12}, point{7, 15}})
	for _, w := range g.watchers {
		g.await(w.Name()+" sits under the relay", func() bool { return w.sitsOnlyUnder("hub") })
	}
	g.sweep()
	if roots := g.sensor.Status().Feeds[0].Roots; roots != len(status.Seats) {
		t.Errorf("the publisher feeds %d roots, not just the relay's seats", roots)
	}
}

func TestRelayRenewsItsSeats(t *testing.T) {
	t.Parallel()
	g := newGridNetwork(t, grid, testnet.Epoch(time.Second))
	hub := g.Node("hub", testnet.Relay())
	first := hub.Status().Epoch
	g.await("the relay's first keys have run out", func() bool { return hub.Status().Epoch > first+1 })
	w := g.watch(columns(0, 3))
	g.await("the watcher sits under the relay", func() bool { return w.sitsOnlyUnder("hub") })
	g.sweep()
}

func TestWhereOnlyRelaysForwardNoSubscriberHasAChild(t *testing.T) {
	t.Parallel()
	g := newGridNetwork(t, "[types.points]\nforwarders = \"relays\"\n"+grid)
	check := func(parent string) {
		t.Helper()
		for _, w := range g.watchers {
			g.await(fmt.Sprintf("%s sits under %q", w.Name(), parent), func() bool { return w.sitsOnlyUnder(parent) })
		}
		g.sweep()
		for _, w := range g.watchers {
			if seat := w.Status().Seats[0]; seat.Children > 0 || seat.Forwarded > 0 {
				t.Errorf("%s forwards: %+v", w.Name(), seat)
			}
		}
	}
	for _, a := range []area{columns(0, 7), columns(0, 7), columns(0, 3)} {
		g.watch(a)
	}
	check("")
	g.Node("hub", testnet.Relay())
	for range 5 {
		g.watch(columns(0, 7))
	}
	check("hub")
}

func TestSplitSeatsHaveDifferentParents(t *testing.T) {
	t.Parallel()
	g := newGridNetwork(t, grid, testnet.Split(2))
	g.Node("hub-1", testnet.Relay())
	g.Node("hub-2", testnet.Relay())
	w := g.watch(columns(0, 7))
	if got := parents(w.Node); len(got) != 2 || got[0] == got[1] || slices.Contains(got, "") {
		t.Errorf("the seats sit under %q", got)
	}
	g.sweep()
	for _, seat := range w.Status().Seats {
		if seat.Received != 4*gridSide || seat.Outside != 0 {
			t.Errorf("a seat for four columns has the status %+v", seat)
		}
	}
}

func TestSplitSeatsAreFedWhenParentsAreFew(t *testing.T) {
	t.Parallel()
	g := newGridNetwork(t, grid, testnet.Split(4))
	g.Node("hub", testnet.Relay())
	for _, a := range []area{columns(0, 7), columns(2, 12), {point{3, 4}, point{14, 7}}} {
		if seats := g.watch(a).Status().Seats; len(seats) < 4 {
			t.Errorf("%s has %d seats", a.filter(), len(seats))
		}
	}
	g.sweep()
}

// traffic sums the counters of the watchers.
type traffic struct{ delivered, received, fromParents, forwarded, spill uint64 }

// settledTraffic waits for the events that no watcher was waiting for.
func (g *gridNetwork) settledTraffic() (sum traffic) {
	g.await("nothing is in flight", func() bool {
		before := sum
		sum = traffic{}
		for _, w := range g.watchers {
			status := w.Status()
			sum.delivered += status.Subscriptions[0].Delivered
			for _, seat := range status.Seats {
				sum.received, sum.forwarded, sum.spill = sum.received+seat.Received, sum.forwarded+seat.Forwarded, sum.spill+seat.Spill
				if seat.Depth > 1 {
					sum.fromParents += seat.Received
				}
			}
		}
		return sum == before && sum.fromParents >= sum.forwarded
	})
	return sum
}

// This test makes the table in docs/routing.md.
func TestSlowShareOfUnwantedEvents(t *testing.T) {
	fixture.Slow(t, "three networks of 24 subscribers to take in a grid of cold events")
	t.Parallel()
	const watchers = 24
	var shares []float64
	for _, mode := range []node.Routing{node.Flood, node.Multicredential, node.Aggregate} {
		t.Run(string(mode), func(t *testing.T) {
			g := newGridNetwork(t, grid, testnet.Routing(mode))
			random := rand.New(rand.NewPCG(1, 2))
			span := func() (first, last int) {
				width := 2 + random.IntN(7)
				first = random.IntN(gridSide - width + 1)
				return first, first + width - 1
			}
			for range watchers {
				var a area
				a.low.X, a.high.X = span()
				a.low.Y, a.high.Y = span()
				g.watch(a)
			}
			g.sweep()
			sum := g.settledTraffic()
			share := 1 - float64(sum.delivered)/float64(sum.received)
			t.Logf("received %d, delivered %d, unwanted %.0f%%, spill %d", sum.received, sum.delivered, 100*share, sum.spill)
			shares = append(shares, share)
		})
	}
	if len(shares) == 3 && (shares[2] >= shares[1] || shares[1] >= shares[0]) {
		t.Errorf("flood, multicredential and aggregate have the shares %.2f, which should fall", shares)
	}
}
