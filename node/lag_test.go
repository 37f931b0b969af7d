package node_test

import (
	"errors"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

// isBehind checks a name's lag, which may be overstated by some slack but never understated.
func isBehind(t *testing.T, n *node.Node, name string, want, slack time.Duration) {
	t.Helper()
	got := time.Duration(durableNamed(t, n.Status(), name).BehindSeconds * float64(time.Second))
	if got < want-time.Millisecond || got > want+slack {
		t.Errorf("%s is %s behind, want %s to %s", name, got, want, want+slack)
	}
}

func TestLagIsTheAgeOfTheOldestUnfinishedEvent(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		sub := subscribe(t, n, everything, node.Durable("d"))
		rare := subscribe(t, n, levelsFrom(7, 8), node.Durable("rare"))
		go func() { _, _ = rare.Next(t.Context()) }()
		time.Sleep(time.Minute)
		isBehind(t, n, "d", 0, 0)

		pub.send(1, "east")
		first, firstAt := nextTry(t, sub, 0, 0), time.Now()
		time.Sleep(30 * time.Second)
		pub.send(1, "east")
		second, secondAt := nextTry(t, sub, 1, 0), time.Now()
		time.Sleep(10 * time.Second)
		isBehind(t, n, "d", time.Since(firstAt), time.Second)
		check(t, first.Ack())
		isBehind(t, n, "d", time.Since(secondAt), time.Second)
		check(t, second.Ack())
		isBehind(t, n, "d", 0, 0)
		// A reader is not behind for events that do not match its filter.
		isBehind(t, n, "rare", 0, 0)
	})
}

func TestANameThatNobodyReadsIsBehindOnlySinceItsFirstUnreadEvent(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		const slack = 20 * time.Second
		config, pubConfig := s.invite("alice", mayRead), s.invite("bob", mayWrite)
		n, pub := s.open(config), newSource(t, s.open(pubConfig))
		sub := subscribe(t, n, everything, node.Durable("stopped"))
		check(t, subscribe(t, n, everything, node.Durable("others"), node.Publishers(`site = "north"`)).Close())
		pub.sendRandom(1)
		check(t, errors.Join(nextTry(t, sub, 0, 0).Ack(), sub.Close()))
		isBehind(t, n, "stopped", 0, 0)
		time.Sleep(2 * time.Minute)

		pub.sendRandom(865)
		published := time.Now()
		time.Sleep(time.Minute)
		isBehind(t, n, "stopped", time.Since(published), slack)
		isBehind(t, n, "others", 0, 0)

		// It reads some, and its node restarts.
		sub = subscribe(t, n, everything, node.Durable("stopped"))
		check(t, errors.Join(nextTry(t, sub, 1, 0).Ack(), n.Close(), pub.node.Close()))
		n = s.open(config)
		isBehind(t, n, "stopped", time.Since(published), slack)
	})
}

func TestANewFeedDatesTheLagOfANodeThatWasAway(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config, pubConfig := s.invite("alice", mayRead), s.invite("bob", mayWrite)
		n, pub := s.open(config), newSource(t, s.open(pubConfig))
		sub := subscribe(t, n, everything, node.Durable("d"))
		pub.sendRandom(1)
		check(t, errors.Join(nextTry(t, sub, 0, 0).Ack(), n.Close(), pub.node.Close()))
		time.Sleep(2 * time.Minute)

		pub.node = s.open(pubConfig)
		pub.sendRandom(1)
		published := time.Now()
		check(t, pub.node.Close())
		time.Sleep(30 * time.Second)
		isBehind(t, s.open(config), "d", time.Since(published), 5*time.Second)
	})
}
