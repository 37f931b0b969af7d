package node_test

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

// readToTheEnd returns all that a subscription with Until yields, which must be no gap.
func readToTheEnd(t *testing.T, sub *node.Subscription) (got []reading) {
	t.Helper()
	for event, err := range sub.Events(limited(t)) {
		check(t, err)
		var r reading
		check(t, json.Unmarshal(event.Payload, &r))
		got = append(got, r)
	}
	check(t, sub.Close())
	return got
}

func hasCaughtUp(sub *node.Subscription) bool {
	select {
	case <-sub.CaughtUp():
		return true
	default:
		return false
	}
}

func TestTheEndOfTheBacklogIsNeitherAnEventNorAnError(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		backlog := len(pub.finish())
		for way, durable := range []string{"loop", "next"} {
			var got int
			var calls []int
			sub := subscribe(t, alice, everything,
				node.SinceAll(), node.Durable(durable), node.OnCaughtUp(func() { calls = append(calls, got) }))
			if hasCaughtUp(sub) {
				t.Error("it has caught up before anything was read")
			}
			time.Sleep(time.Second)
			sent := pub.finish()
			for ; got < len(sent); got++ {
				if way == 0 {
					takes(t, sub, sent[got:got+1])
				} else if event, err := sub.Next(limited(t)); err != nil || event.Seq != uint64(got+1) {
					t.Fatalf("got event %d, %v; want %d", event.Seq, err, got+1)
				}
			}
			if !slices.Equal(calls, []int{backlog}) || !hasCaughtUp(sub) {
				t.Errorf("by %s, it caught up after %v events; want once, after %d", durable, calls, backlog)
			}
			check(t, sub.Close())
			backlog = len(sent)
		}
	})
}

func TestOnlyASubscriptionThatStartsInThePastHasABacklog(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead)
		for _, c := range []struct {
			name    string
			option  node.SubscribeOption
			backlog bool
		}{
			{"live", node.Ordered(), false},
			{"since", node.Since(time.Now()), true},
			{"a new name", node.Durable("d"), false},
			{"a name that was used", node.Durable("d"), true},
		} {
			called := false
			sub := subscribe(t, alice, everything, c.option, node.Until(time.Now()), node.OnCaughtUp(func() { called = true }))
			before := hasCaughtUp(sub)
			readToTheEnd(t, sub)
			if before == c.backlog || called != c.backlog || !hasCaughtUp(sub) {
				t.Errorf("%s: caught up at the start: %v, called: %v, at the end: %v", c.name, before, called, hasCaughtUp(sub))
			}
		}
	})
}

func TestUntilEndsASubscriptionAndLeavesTheRestToTheNext(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		early := len(pub.finish())
		until := time.Now().Add(time.Second)
		time.Sleep(2 * time.Second)
		sent := pub.finish()

		sub := subscribe(t, alice, everything, node.SinceAll(), node.Until(until), node.Durable("d"))
		var last node.Event
		for range early {
			var err error
			last, err = sub.Next(limited(t))
			check(t, err)
		}
		for range 2 {
			if _, err := sub.Next(limited(t)); !errors.Is(err, node.ErrFinished) {
				t.Fatalf("after the last event, got %v", err)
			}
		}
		check(t, sub.Acknowledge(last.Ticket))
		check(t, sub.Close())

		sub = subscribe(t, alice, everything, node.Until(time.Now().Add(time.Second)), node.Durable("d"))
		if got := readToTheEnd(t, sub); !slices.Equal(got, sent[early:]) {
			t.Errorf("the next subscription got %v, want %v", got, sent[early:])
		}
	})
}

func TestUntilWithoutAStartInThePast(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		pub, began := newSource(t, alice), time.Now()
		if got := readToTheEnd(t, subscribe(t, alice, everything, node.Until(began))); got != nil || time.Since(began) > 2*time.Second {
			t.Errorf("until the present, it got %v in %s", got, time.Since(began))
		}

		until := time.Now().Add(10 * time.Second)
		sub := subscribe(t, alice, everything, node.Until(until))
		// This time does not fit in 64 bits of nanoseconds.
		endless := subscribe(t, alice, everything, node.Until(time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)))
		sent := pub.finish()
		if got := readToTheEnd(t, sub); !slices.Equal(got, sent) || time.Now().Before(until) {
			t.Errorf("it got %d of %d events, and ended %s after its time", len(got), len(sent), time.Since(until))
		}
		takes(t, endless, sent)

		_, err := alice.Subscribe(limited(t), readings, "", node.Until(began))
		wantError(t, err, node.ErrInvalid, "has passed")
		_, err = alice.Subscribe(limited(t), readings, "", node.Since(until), node.Until(began))
		wantError(t, err, node.ErrInvalid, "before the start")
	})
}

func TestTheEventsOfAnOpenGapComeLate(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, writer := s.join("alice", mayRead), s.invite("bob", mayWrite)
		began := time.Now()
		const runs = 3
		for range runs {
			pub := newSource(t, s.open(writer))
			pub.sendRandom(1)
			check(t, pub.node.Flush(limited(t)))
			check(t, pub.node.Close())
			time.Sleep(time.Second)
		}

		sub := subscribe(t, alice, everything, node.SinceAll())
		_, err := sub.Next(limited(t))
		gap, isGap := errors.AsType[*node.GapError](err)
		if !isGap || !gap.Open || gap.Publisher != "bob" || gap.Until.Before(began) || gap.From.After(gap.Until) {
			t.Fatalf("got %#v, want an open gap over bob's feeds", err)
		}
		s.open(writer)
		for late := 0; late < runs; {
			event, err := sub.Next(limited(t))
			if gap, isGap := errors.AsType[*node.GapError](err); isGap && gap.Open {
				continue
			}
			if err != nil || !event.Late {
				t.Fatalf("got %+v, %v; want a late event", event, err)
			}
			late++
		}
		if counted := sub.Status().Late; counted != runs {
			t.Errorf("the status counts %d late events, want %d", counted, runs)
		}
	})
}
