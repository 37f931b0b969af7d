package node_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func subscribe(t *testing.T, n *node.Node, in interest, options ...node.SubscribeOption) *node.Subscription {
	t.Helper()
	sub, err := n.Subscribe(limited(t), readings, in.filter, options...)
	check(t, err)
	return sub
}

// takes reads just the wanted readings, in order, and then leaves the loop.
func takes(t *testing.T, sub *node.Subscription, want []reading) {
	t.Helper()
	for event, err := range sub.Events(limited(t)) {
		if err != nil {
			t.Fatalf("before event %d: %v", want[0].N, err)
		}
		var r reading
		check(t, json.Unmarshal(event.Payload, &r))
		if r != want[0] {
			t.Fatalf("got event %d, want %d", r.N, want[0].N)
		}
		want = want[1:]
		if len(want) == 0 {
			return
		}
	}
	t.Fatalf("the subscription ended before event %d", want[0].N)
}

func TestADurableSubscriberGetsJustWhatItMissed(t *testing.T) {
	t.Parallel()
	for _, keeper := range []string{"the publisher", "a relay"} {
		t.Run("from "+keeper, func(t *testing.T) {
			simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
				if keeper == "a relay" {
					s.join("relay", testnet.Relay())
				}
				config, in := s.invite("alice", mayRead), levelsFrom(0, 4)
				alice, pub := s.open(config), newSource(t, s.join("bob", mayWrite))
				sub := subscribe(t, alice, in, node.Durable("d"))
				takes(t, sub, matching(pub.finish(), in.wants)[:5])
				check(t, alice.Close())

				pub.sendAcross(4)
				want := matching(pub.finish(), in.wants)[5:]
				if keeper == "a relay" {
					check(t, pub.node.Close())
				}
				alice = s.open(config)
				sub = subscribe(t, alice, in, node.Durable("d"), node.Since(time.Now()))
				takes(t, sub, want)
				check(t, sub.Close())

				// Nothing is left over, so the next event is the first.
				sub = subscribe(t, alice, in, node.Durable("d"))
				other := newSource(t, s.join("carol", mayWrite))
				takes(t, sub, matching(other.finish(), in.wants))
			})
		})
	}
}

func TestADurableSubscriberCatchesUpUnderItsEarlierGrant(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level < 4"))
		pub := newSource(t, s.join("bob", mayWrite))
		resume := func() *node.Subscription { return subscribe(t, alice, everything, node.Durable("d"), node.Ordered()) }
		check(t, resume().Close())
		want := matching(pub.finish(), levelsFrom(0, 4).wants)

		// The wider grant takes another seat, and the old keys come only on demand.
		time.Sleep(2 * shortEpoch)
		check(t, s.Grant("alice", grantsOf(mayRead)))
		awaitRotation(t, pub.node, alice)
		before := len(pub.sent)
		want = append(want, pub.finish()[before:]...)
		sub := resume()
		takes(t, sub, want[:3])
		check(t, sub.Close())
		takes(t, resume(), want[3:])
	})
}

func TestAnOutageBeyondRetentionIsAGapOnce(t *testing.T) {
	const retain = 10 * time.Second
	schema := fmt.Sprintf("[types.readings]\nretain = %q\n%s", retain, smallSchema)
	simulateWith(t, keyserver.InitOptions{Schema: schema}, func(t *testing.T, s *site) {
		writer := s.invite("bob", mayWrite)
		alice, pub := s.join("alice", mayRead), newSource(t, s.open(writer))
		resume := func() *node.Subscription {
			return subscribe(t, alice, levelsFrom(1, 7), node.Durable("d"), node.Ordered())
		}
		check(t, resume().Close())
		missed := len(pub.finish())
		want := node.GapError{Type: readings, Publisher: "bob", Feed: pub.feed(), First: 1, Last: uint64(missed)}

		// The restart leaves the publisher only what is on its disk.
		check(t, pub.node.Close())
		time.Sleep(retain + time.Second)
		pub.node = s.open(writer)
		sub := resume()
		later := matching(pub.finish()[missed:], levelsFrom(1, 7).wants)
		for event, err := range sub.Events(limited(t)) {
			if gap, ok := errors.AsType[*node.GapError](err); !ok || *gap != want {
				t.Fatalf("got %s, %v; want %v", event.Payload, err, &want)
			}
			break
		}
		takes(t, sub, later[:1])
		check(t, sub.Close())
		takes(t, resume(), later[1:])
	})
}

func TestCatchingUpWaitsForTheKeyServerAndSaysSo(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		since := time.Now()
		pub.sendAcross(3)
		sent := pub.finish()
		// This saves the present keys, so that only past ones are lacking.
		subscribe(t, alice, everything)
		s.stop()

		waits, subscribed := make(logLines, 64), make(chan error)
		var sub *node.Subscription
		go func() {
			var err error
			onWait := node.OnWait(func(what string) { _, _ = waits.Write([]byte(what)) })
			sub, err = alice.Subscribe(limited(t), readings, "", node.Since(since), onWait)
			subscribed <- err
		}()
		waits.await(t, "the key server")
		s.start()
		check(t, <-subscribed)
		takes(t, sub, sent)
	})
}

func TestACursorPassesOnlyWhatTheLoopHasFinished(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		resume := func() *node.Subscription { return subscribe(t, alice, everything, node.Durable("d")) }
		sub := resume()
		sent := newSource(t, alice).finish()
		takes(t, sub, sent[:2])
		check(t, sub.Close())

		sub = resume()
		func() {
			defer func() { _ = recover() }()
			for _, err := range sub.Events(limited(t)) {
				check(t, err)
				panic("the output failed")
			}
		}()
		sub = resume()
		takes(t, sub, sent[2:3])
		for _, err := range sub.Events(limited(t)) {
			check(t, errors.Join(err, sub.Close()))
		}
		takes(t, resume(), sent[4:])
	})
}

func TestAnEventInHandWhenTheContextEndsComesAgain(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		resume := func() *node.Subscription { return subscribe(t, alice, everything, node.Durable("d")) }
		// This is a program that gets a signal while it works on an event, and gives up.
		interrupt := func(sub *node.Subscription) {
			ctx, cancel := context.WithCancel(limited(t))
			defer cancel()
			for _, err := range sub.Events(ctx) {
				check(t, err)
				cancel()
				return
			}
		}
		sub := resume()
		sent := newSource(t, alice).finish()
		interrupt(sub)
		check(t, sub.Close())

		sub = resume()
		takes(t, sub, sent[:1])
		// A program that asks for more has finished with what it had.
		interrupt(sub)
		takes(t, sub, sent[2:3])
		check(t, sub.Close())

		// A loop that is running has finished nothing for another.
		sub = resume()
		next, stop := iter.Pull2(sub.Events(limited(t)))
		defer stop()
		first, _, _ := next()
		interrupt(sub)
		if again, err, _ := next(); err != nil || first.Seq != 4 || again.Seq != 5 {
			t.Errorf("the running loop got %d, and then %d, %v", first.Seq, again.Seq, err)
		}
	})
}

func TestANewCursorSurvivesACrashRightAfterReady(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config := s.invite("alice", mayRead)
		alice, pub := s.open(config), newSource(t, s.join("bob", mayWrite))
		before := len(pub.finish())
		subscribe(t, alice, everything, node.Durable("d"))
		check(t, alice.Abort())
		sent := pub.finish()
		takes(t, subscribe(t, s.open(config), everything, node.Durable("d")), sent[before:])
	})
}

func TestADurableNameHasOneUserAndOneFilter(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe(readings, "notes"))
		refused := func(typ, filter, name string, kind error, words string) {
			t.Helper()
			_, err := alice.Subscribe(limited(t), typ, filter, node.Durable(name))
			wantError(t, err, kind, words)
		}
		sub := subscribe(t, alice, interest{filter: "level >= 4"}, node.Durable("d"))
		refused(readings, "level >= 4", "d", node.ErrInUse, "in use")
		got := alice.Status().Durable
		if len(got) != 1 || got[0].Name != "d" || got[0].Filter != "level >= 4" || !got[0].InUse {
			t.Errorf("the status lists %+v", got)
		}
		check(t, sub.Close())
		refused(readings, "level >= 2", "d", node.ErrInvalid, "`level >= 4`")
		refused("notes", "", "d", node.ErrInvalid, "durable rm d")
		refused(readings, "", "", node.ErrInvalid, "cannot be a durable name")
		refused(readings, "", "../d", node.ErrInvalid, "cannot be a durable name")
		check(t, subscribe(t, alice, interest{filter: " level>=4"}, node.Durable("d")).Close())

		check(t, alice.Forget(limited(t), "d"))
		if err := alice.Forget(limited(t), "d"); !errors.Is(err, node.ErrInvalid) {
			t.Errorf("forgetting twice gave %v", err)
		}
		subscribe(t, alice, everything, node.Durable("d"))
	})
}

func TestSinceGivesHistoryAndThenTheLiveStream(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		before := len(pub.finish())
		time.Sleep(time.Second)
		since := time.Now()
		// This is more than an inbox holds, and nobody reads before Subscribe returns.
		pub.pad = strings.Repeat("x", 8000)
		pub.sendRandom(1000)
		pub.finish()

		in := levelsFrom(1, 7)
		sub := subscribe(t, alice, in, node.Since(since), node.Ordered(), node.Durable("d"))
		want := matching(pub.finish()[before:], in.wants)
		takes(t, sub, want[:100])
		check(t, sub.Close())
		takes(t, subscribe(t, alice, in, node.Ordered(), node.Durable("d")), want[100:])

		_, err := alice.Subscribe(limited(t), readings, "", node.Since(since.Add(time.Hour)))
		if !errors.Is(err, node.ErrInvalid) {
			t.Errorf("a time in the future gave %v", err)
		}
	})
}

func TestSincePassesOverEpochsWithoutAGrant(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		since, pub := time.Now(), newSource(t, s.join("bob", mayWrite))
		pub.sendAcross(2)
		pub.finish()
		time.Sleep(shortEpoch)
		alice, before := s.join("alice", mayRead), len(pub.sent)
		sent := pub.finish()
		takes(t, subscribe(t, alice, everything, node.Since(since), node.Ordered()), sent[before:])
	})
}
