package node_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// A lossyLink loses each event from first to last once, on its way to one peer.
type lossyLink struct {
	first, last uint64
	to          atomic.Value
	lost        map[uint64]bool
	frames      atomic.Int64
}

func (l *lossyLink) drops(to peer.ID, m feed.Message) (lost bool) {
	if l.to.Load() != to.String() {
		return false
	}
	for _, batch := range m.Batches {
		for _, e := range batch.Events {
			if l.first <= e.Seq && e.Seq <= l.last && !l.lost[e.Seq] {
				l.lost[e.Seq], lost = true, true
			}
		}
	}
	if lost {
		l.frames.Add(1)
	}
	return lost
}

// filtered returns the configuration of a node whose frames pass through a filter.
func filtered(config node.Config, lost faults.Filter) node.Config {
	config.Env.WrapSender = faults.Drop(lost)
	return config
}

// openLossy starts a node that can lose events on its link to one peer.
func (s *site) openLossy(config node.Config, first, last uint64) (*node.Node, *lossyLink) {
	s.t.Helper()
	l := &lossyLink{first: first, last: last, lost: map[uint64]bool{}}
	return s.open(filtered(config, l.drops)), l
}

func TestEventsLostOnOneLinkAreRecoveredAndOthersAreNoGap(t *testing.T) {
	t.Parallel()
	for _, routing := range []node.Routing{node.Multicredential, node.Aggregate, node.Flood} {
		t.Run(string(routing), func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				reader := func(name string) node.Config {
					config := s.invite(name, mayRead)
					config.Routing = routing
					return config
				}
				parent, link := s.openLossy(reader("parent"), 10, 19)
				above := listen(t, parent, everything)
				child := s.open(reader("child"))
				all, some := listen(t, child, levelsFrom(0, 4)), listen(t, child, interest{
					`level < 2 and zone = "east"`, func(r reading) bool { return r.Level < 2 && r.Zone == "east" },
				})
				link.to.Store(child.Status().Peer)

				pub := newSource(t, s.join("bob", mayWrite))
				for i := range 30 {
					// One frame each, so that no others are lost with them.
					pub.send(i%4, zones[i%3%2])
					above.gets(pub.sent)
				}
				all.getsInOrder(pub.sent)
				some.gets(pub.sent)
				if lost, stats := link.frames.Load(), child.RouterStats(); lost < 10 || stats.Recovered == 0 {
					t.Errorf("%d frames were lost, and the child says %+v", lost, stats)
				}
				sent := pub.finish()
				all.getsInOrder(sent)
				some.gets(sent)
			})
		})
	}
}

func TestOrderHoldsAcrossSeatsWhenOneFallsBehind(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		parent, link := s.openLossy(s.invite("parent", mayRead), 20, 40)
		listen(t, parent, levelsFrom(0, 4))
		alice, in := s.join("alice", mayRead), levelsFrom(1, 7)
		sub := subscribe(t, alice, in, node.Ordered())
		if seats := alice.Status().Seats; len(seats) < 4 {
			t.Fatalf("the filter takes only the seats %+v", seats)
		}
		link.to.Store(alice.Status().Peer)
		pub := newSource(t, s.join("bob", mayWrite))
		pub.sendRandom(300)
		takes(t, sub, matching(pub.finish(), in.wants))
		if link.frames.Load() == 0 {
			t.Error("no frame was lost")
		}
	})
}

func TestABurstArrivesOnceInBoundedMemory(t *testing.T) {
	t.Parallel()
	// The log keeps 16 MiB for latecomers, and up to 64 for slow readers.
	const mostAtRest, most = 17 << 20, 65 << 20
	network := testnet.New(t, smallSchema)
	alice, pub := network.Node("alice", mayRead), newSource(t, network.Node("bob", mayWrite))
	logsUnder := func(limit int) error {
		for _, n := range []*node.Node{alice, pub.node} {
			if held := n.RouterStats().LogBytes; held > limit {
				return fmt.Errorf("after %d events, %s holds %d bytes", len(pub.sent), n.Name(), held)
			}
		}
		return nil
	}
	sub := listen(t, alice, everything)
	pub.pad = strings.Repeat("x", 500)
	for i := range scaled(50_000, 5_000) {
		pub.send(1, "east")
		if i%1000 == 0 {
			check(t, logsUnder(most))
		}
	}
	sub.getsInOrder(pub.finish())
	eventually(t, func() error { return logsUnder(mostAtRest) })
}
