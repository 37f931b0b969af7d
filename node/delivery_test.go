package node_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func TestANewPublishersFirstEventReachesANewSubscriber(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) { testNewPublishers(t, s, levels) })
}

func TestANewSubscriberGetsTheNextEventAndNoEarlierOne(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) { testNewSubscribers(t, s, levels) })
}

// Packets take varying times only on real sockets, so more rounds there try more orders.
func TestSlowNewPublishersAndSubscribersOnRealSockets(t *testing.T) {
	fixture.Slow(t, "50 publishers and 100 subscriptions to start in turn")
	t.Parallel()
	testNewPublishers(t, realSite(t, smallSchema), scaled(50, 10))
	testNewSubscribers(t, realSite(t, smallSchema), scaled(50, 10))
}

func testNewPublishers(t *testing.T, s *site, rounds int) {
	alice := s.join("alice", mayRead)
	for round := range rounds {
		level := round % levels
		sub := listen(t, alice, levelsFrom(level, level+1))
		pub := newSource(t, s.join(fmt.Sprint("publisher", round), mayWrite))
		pub.send(level, "east")
		check(t, pub.node.Close())
		sub.gets(pub.sent)
		check(t, sub.Close())
	}
}

func testNewSubscribers(t *testing.T, s *site, rounds int) {
	alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
	for round := range rounds {
		level := round % levels
		pub.send(level, "east")
		check(t, pub.node.Flush(limited(t)))
		sub := listen(t, alice, levelsFrom(level, level+1))
		pub.send(level, "east")
		sub.gets(pub.sent[len(pub.sent)-1:])
		check(t, sub.Close())
	}
}

func TestEventsArriveOnceAndInOrderAcrossEpochs(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		s.degree = 1
		var subs []*sink
		for i, in := range []interest{everything, levelsFrom(4, 8), levelsFrom(4, 6), inZone("west")} {
			subs = append(subs, listen(t, s.join(fmt.Sprint("reader", i), mayRead), in))
		}
		pub := newSource(t, s.join("bob", mayWrite))
		pub.sendAcross(5)
		sent := pub.finish()
		for _, sub := range subs {
			sub.getsInOrder(sent)
		}
		if feeds := subs[0].feedCount(); feeds != 5 {
			t.Errorf("the events came in %d feeds", feeds)
		}
	})
}

func TestOverlapsGiveNoDuplicates(t *testing.T) {
	t.Parallel()
	network := testnet.New(t, smallSchema)
	alice := network.Node("alice", mayRead, mayWrite)
	var subs []*sink
	for _, in := range []interest{
		{`level >= 3 or zone = "east"`, func(r reading) bool { return r.Level >= 3 || r.Zone == "east" }},
		{`level < 6 or level >= 2`, everything.wants},
		{
			`(level >= 1 and level < 6 and zone = "west") or level >= 4 or (level = 5 and zone = "east")`,
			func(r reading) bool { return r.Level >= 4 || (r.Level >= 1 && r.Zone == "west") },
		},
		{`level > 2.5 and level < 5.5`, levelsFrom(3, 6).wants},
		levelsFrom(4, 8),
		levelsFrom(4, 8),
	} {
		subs = append(subs, listen(t, alice, in))
	}
	subs = append(subs, listen(t, network.Node("carol", mayRead), subs[0].interest))
	pub := newSource(t, alice)
	pub.sendRandom(200)
	sent := pub.finish()
	for _, sub := range subs {
		sub.gets(sent)
	}
}

func TestAStoppedConsumerHoldsUpNobodyAndLosesNothing(t *testing.T) {
	t.Parallel()
	network := testnet.New(t, smallSchema)
	pub := newSource(t, network.Node("bob", mayWrite))
	// Together the events are several windows, and less than a root may fall behind.
	pub.pad = strings.Repeat("x", 8000)
	root := network.Node("alice", mayRead)
	stopped, child := subscribe(t, root, everything), listen(t, network.Node("carol", mayRead), levelsFrom(0, 4))
	pub.sendRandom(1000)
	sent := pub.finish()
	child.getsInOrder(sent)
	takes(t, stopped, sent)
}

func TestAParentLeavesMidStream(t *testing.T) {
	t.Parallel()
	ways := map[string]func(*node.Node, *sink) error{
		"closes":       func(n *node.Node, _ *sink) error { return n.Close() },
		"unsubscribes": func(_ *node.Node, s *sink) error { return s.Close() },
	}
	for way, leave := range ways {
		t.Run(way, func(t *testing.T) {
			network := testnet.New(t, smallSchema, testnet.Degree(1))
			var nodes []*node.Node
			var subs []*sink
			for i, in := range []interest{levelsFrom(0, 4), levelsFrom(0, 2), levelsFrom(0, 2), levelsFrom(0, 2)} {
				nodes = append(nodes, network.Node(fmt.Sprint("reader", i), mayRead))
				subs = append(subs, listen(t, nodes[i], in))
			}
			pub := newSource(t, network.Node("bob", mayWrite))

			// First a parent inside the chain leaves, then its root.
			for _, i := range []int{1, 0} {
				before := subs[3].count()
				pub.sendUntil(func() bool { return subs[3].count() > before+20 })
				if seat := nodes[i].Status().Seats[0]; seat.Children == 0 || seat.Depth != i+1 {
					t.Fatalf("reader%d is not the parent that this test needs: %+v", i, seat)
				}
				var left atomic.Bool
				var leaving sync.WaitGroup
				leaving.Go(func() {
					if err := leave(nodes[i], subs[i]); err != nil {
						t.Error(err)
					}
					left.Store(true)
				})
				pub.sendUntil(func() bool { return left.Load() && len(nodes[i].Status().Seats) == 0 })
				leaving.Wait()
			}
			sent := pub.finish()
			subs[2].getsInOrder(sent)
			subs[3].getsInOrder(sent)
		})
	}
}

func TestWhatASeatReceives(t *testing.T) {
	t.Parallel()
	// Each is one credential, and the first contains the rest.
	interests := []interest{levelsFrom(0, 4), levelsFrom(0, 2), levelsFrom(2, 4), levelsFrom(1, 2)}
	for _, routing := range []node.Routing{node.Multicredential, node.Flood} {
		t.Run(string(routing), func(t *testing.T) {
			network := testnet.New(t, smallSchema, testnet.Routing(routing))
			var nodes []*node.Node
			var subs []*sink
			for i, in := range interests {
				nodes = append(nodes, network.Node(fmt.Sprint("reader", i), mayRead))
				subs = append(subs, listen(t, nodes[i], in))
			}
			pub := newSource(t, network.Node("bob", mayWrite))
			pub.sendRandom(300)
			sent := pub.finish()
			for i, sub := range subs {
				inside := uint64(len(sub.gets(sent)))
				seats := nodes[i].Status().Seats
				if len(seats) != 1 || (seats[0].Depth == 1) != (i == 0) {
					t.Fatalf("%#q has the seats %+v", sub.filter, seats)
				}
				seat := seats[0]
				exact := seat.Received == inside
				if seat.Received-seat.Outside != inside || (routing == node.Multicredential && !exact) ||
					(routing == node.Flood && i > 0 && exact) {
					t.Errorf("%#q holds %d events, and its seat says %+v", sub.filter, inside, seat)
				}
			}
		})
	}
}
