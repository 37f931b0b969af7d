package node_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// newestByLevel is what a view of some readings must have, oldest first.
func newestByLevel(sent []reading) (newest []reading) {
	for _, r := range sent {
		newest = append(slices.DeleteFunc(newest, func(old reading) bool { return old.Level == r.Level }), r)
	}
	return newest
}

// latestOf subscribes, and returns what comes before the subscription has caught up. It does not read past that.
func latestOf(t *testing.T, n *node.Node, in interest, options ...node.SubscribeOption) (sub *node.Subscription, values []reading) {
	t.Helper()
	sub = subscribe(t, n, in, append(options, node.Latest("level"))...)
	for {
		event, err := sub.Next(briefly(t))
		select {
		case <-sub.CaughtUp():
			if err == nil {
				t.Fatalf("event %d came after the latest values", readingIn(t, event).N)
			}
			return sub, values
		default:
			check(t, err)
			values = append(values, readingIn(t, event))
		}
	}
}

func sameReadings(t *testing.T, got, want []reading) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestLatestMissesNothingBetweenThePastAndTheLiveEvents(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		// This filter takes several seats.
		n, pub, in := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite)), levelsFrom(1, 7)
		pub.sendRandom(300)
		type client struct{ past, live []reading }
		clients := make([]client, 5)
		var readers sync.WaitGroup
		for i := range clients {
			readers.Go(func() {
				time.Sleep(time.Duration(i) * 3 * time.Second)
				into := &clients[i].past
				sub, err := n.Subscribe(t.Context(), readings, in.filter, node.Latest("level"),
					node.Until(time.Now().Add(30*time.Second)), node.OnCaughtUp(func() { into = &clients[i].live }))
				if err != nil {
					t.Error(err)
					return
				}
				defer sub.Close()
				for event, err := range sub.Events(t.Context()) {
					if err != nil || event.Late {
						t.Errorf("got %+v, %v", event, err)
						return
					}
					*into = append(*into, readingIn(t, event))
				}
			})
		}
		for range 100 {
			pub.sendRandom(8)
			time.Sleep(160 * time.Millisecond)
		}
		readers.Wait()
		want := matching(pub.sent, in.wants)
		for _, c := range clients {
			cut := len(want) - len(c.live)
			if len(c.live) == 0 || cut < 0 {
				t.Fatalf("%d of %d events came live", len(c.live), len(want))
			}
			sameReadings(t, c.past, newestByLevel(want[:cut]))
			sameReadings(t, c.live, want[cut:])
		}
	})
}

func TestASecondClientOfAViewDoesNotReadThePastAgain(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.sendRandom(500)
		first, values := latestOf(t, n, everything)
		sameReadings(t, values, newestByLevel(pub.sent))
		// The first client never reads these, and leaves.
		pub.sendRandom(100)
		time.Sleep(time.Second)
		check(t, first.Close())
		time.Sleep(time.Minute)

		second, values := latestOf(t, n, everything)
		sameReadings(t, values, newestByLevel(pub.sent))
		views := n.Status().Views
		if len(views) != 1 || views[0].Read != 600 || views[0].Keys != levels || views[0].Clients != 1 || second.Status().Received > 0 {
			t.Errorf("the views are %+v, and the second client has received %d events", views, second.Status().Received)
		}
	})
}

func TestLatestWithSinceAndUntil(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.send(1, "east")
		pub.send(2, "east")
		time.Sleep(10 * time.Second)
		between := time.Now()
		time.Sleep(2 * time.Second)
		pub.send(2, "west")
		_, values := latestOf(t, n, everything, node.Until(time.Now()))
		sameReadings(t, values, []reading{pub.sent[0], pub.sent[2]})
		_, values = latestOf(t, n, everything, node.Since(between))
		sameReadings(t, values, pub.sent[2:])
		_, values = latestOf(t, n, everything, node.Until(between))
		sameReadings(t, values, pub.sent[:2])
	})
}

func TestLatestTakesEqualNumbersForOneValueAndPassesOverEventsWithoutOne(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), s.join("bob", mayWrite)
		for _, payload := range []string{`{"level": 5}`, `{"level": 5.00}`, `{"level": 0.5e1}`, `{"zone": "east"}`} {
			check(t, pub.Publish(limited(t), readings, node.Event{Payload: []byte(payload)}))
		}
		sub := subscribe(t, n, everything, node.Latest("level"))
		nextIs(t, sub, 3)
		nextWaits(t, sub)
		_, err := n.Subscribe(limited(t), readings, "", node.Latest("levl"))
		wantError(t, err, node.ErrInvalid, "did you mean")
	})
}

func TestAViewDropsWhatIsNoLongerRetained(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Schema: retainedAMinute}, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.send(1, "east")
		latestOf(t, n, everything)
		time.Sleep(40 * time.Second)
		pub.send(2, "east")
		time.Sleep(40 * time.Second)
		_, values := latestOf(t, n, everything)
		sameReadings(t, values, pub.sent[1:])
	})
}

func TestEveryClientOfAViewHearsOfItsGaps(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.sendRandom(3)
		check(t, pub.node.Close())
		for range 2 {
			sub := subscribe(t, n, everything, node.Latest("level"))
			_, err := sub.Next(limited(t))
			if gap, isGap := errors.AsType[*node.GapError](err); !isGap || gap.Last != 3 {
				t.Fatalf("got %v, want a gap", err)
			}
		}
	})
}

func TestValuesThatFillAnOpenGapReachAViewsClients(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n, config, in := s.join("alice", mayRead), s.invite("hub", testnet.Relay()), levelsFrom(1, 7)
		relay, pub := s.open(config), newSource(t, s.join("bob", mayWrite))
		for _, level := range []int{1, 4, 6} {
			pub.send(level, "east")
		}
		check(t, errors.Join(pub.node.Flush(limited(t), node.RequireStored()), pub.node.Close(), relay.Abort()))
		first := subscribe(t, n, in, node.Latest("level"))
		_, err := first.Next(limited(t))
		if gap, isGap := errors.AsType[*node.GapError](err); !isGap || !gap.Open {
			t.Fatalf("got %v, want an open gap", err)
		}
		s.open(config)
		var got []reading
		for len(got) < len(pub.sent) {
			event, err := first.Next(limited(t))
			if check(t, err); event.Late {
				t.Error("a value's newest event is marked as superseded")
			}
			got = append(got, readingIn(t, event))
		}
		slices.SortFunc(got, byNumber)
		sameReadings(t, got, pub.sent)
		nextWaits(t, first)
		// A later client is not told of the gap that has been filled.
		_, values := latestOf(t, n, in)
		sameReadings(t, values, pub.sent)
	})
}

func TestAViewIsReadAgainOnceThePastIsGranted(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		pub := newSource(t, s.join("bob", mayWrite))
		pub.send(1, "east")
		time.Sleep(2 * shortEpoch)
		n := s.join("alice", mayRead)
		pub.send(2, "east")
		first, values := latestOf(t, n, everything)
		if sameReadings(t, values, pub.sent[1:]); first.ReadableFrom().IsZero() {
			t.Error("the client was not told that the past is cut short")
		}
		past := grantsOf(testnet.Subscribe(readings))
		past.Since = time.Now().Add(-time.Hour)
		check(t, s.Grant("alice", past))
		_, values = latestOf(t, n, everything)
		sameReadings(t, values, pub.sent)
	})
}

func TestViewsSayWhenTheyAreAtALimit(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.openLimited(s.invite("alice", mayRead), func(l node.Limits) { l.Views.Views, l.Views.Keys, l.Views.Bytes = 2, 3, 10_000 })
		pub := newSource(t, s.join("bob", mayWrite))
		pub.send(0, "east")
		first, _ := latestOf(t, n, everything)
		second, _ := latestOf(t, n, inZone("east"))
		_, err := n.Subscribe(limited(t), readings, "", node.Latest("zone"))
		wantError(t, err, node.ErrLimit, "2 views")
		// A view without clients makes room.
		check(t, second.Close())
		check(t, subscribe(t, n, everything, node.Latest("zone")).Close())

		// A client that has its values loses nothing when its view outgrows the limit.
		for level := 1; level < levels; level++ {
			pub.send(level, "east")
		}
		takes(t, first, pub.sent[1:])
		_, err = n.Subscribe(limited(t), readings, "", node.Latest("level"))
		wantError(t, err, node.ErrInvalid, "3 values")
		pub.pad = strings.Repeat("x", 10_000)
		pub.send(0, "west")
		_, err = n.Subscribe(limited(t), readings, `zone = "west"`, node.Latest("zone"))
		wantError(t, err, node.ErrInvalid, "narrow the filter")
	})
}
