package node_test

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

func TestAStreamCrossesRotations(t *testing.T) {
	t.Parallel()
	site := newSite(t, longEpoch).start()
	var subs []*sink
	for i, in := range []interest{everything, levelsFrom(4, 8), levelsFrom(4, 6)} {
		subs = append(subs, listen(t, site.open(site.invite(fmt.Sprint("reader", i), mayRead)), in))
	}
	pub := newSource(t, site.open(site.invite("bob", mayWrite)))
	for feeds := 1; feeds <= 3; feeds++ {
		pub.sendUntil(func() bool { return subs[0].feedCount() >= feeds })
		check(t, site.Rotate())
	}
	sent := pub.finish()
	for _, sub := range subs {
		sub.getsInOrder(sent)
	}
}

func TestAPublisherMakesItsLocksAheadOfTheEpoch(t *testing.T) {
	t.Parallel()
	site := newSite(t, 2*time.Second).start()
	sub := listen(t, site.open(site.invite("alice", mayRead)), everything)
	bob := site.open(site.invite("bob", mayWrite))
	pub := newSource(t, bob)
	// No event follows, so only foresight can make another lock.
	eventually(t, func() error {
		pub.send(1, "north")
		pub.send(1, "north")
		locks, feeds := bob.LocksMade(), len(bob.FeedRecords())
		eventually(t, func() error {
			if len(bob.FeedRecords()) == feeds {
				return errors.New("the epoch has not turned")
			}
			return nil
		})
		if bob.LocksMade() == locks {
			return errors.New("no lock was made ahead")
		}
		return nil
	})
	pub.send(1, "north")
	sub.getsInOrder(pub.finish())
}
