package node_test

import (
	"errors"
	"fmt"
	"testing"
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

func TestAPublisherMakesItsLocksAheadOfTheEpoch(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		sub := listen(t, s.join("alice", mayRead), everything)
		bob := s.join("bob", mayWrite)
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
	})
}
