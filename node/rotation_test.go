package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func TestAStreamCrossesRotations(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		var subs []*sink
		for i, in := range []interest{everything, levelsFrom(4, 8), levelsFrom(4, 6)} {
			subs = append(subs, listen(t, s.join(fmt.Sprint("reader", i), mayRead), in))
		}
		pub := newSource(t, s.join("bob", mayWrite))
		for feeds := 1; feeds <= 3; feeds++ {
			pub.sendUntil(func() bool { return subs[0].feedCount() >= feeds })
			check(t, s.Rotate())
		}
		sent := pub.finish()
		for _, sub := range subs {
			sub.getsInOrder(sent)
		}
	})
}

func TestAPublisherDoesItsPairingsAheadOfTheEpoch(t *testing.T) {
	const epoch = 30 * time.Second
	simulateWith(t, keyserver.InitOptions{Epoch: epoch}, func(t *testing.T, s *site) {
		sub := listen(t, s.join("alice", mayRead), everything)
		pub := newSource(t, s.join("bob", mayWrite))
		pub.send(1, "north")
		pub.send(1, "north")
		before, feed := pub.node.Pairings(), pub.feed()
		// No event is published meanwhile, so any new pairing is for the next epoch.
		time.Sleep(epoch)
		ahead := pub.node.Pairings()
		if ahead == before {
			t.Error("no pairing was done ahead")
		}
		pub.send(1, "north")
		if pub.feed() == feed || pub.node.Pairings() != ahead {
			t.Error("the next epoch's first event needed another pairing")
		}
		sub.getsInOrder(pub.finish())
	})
}
