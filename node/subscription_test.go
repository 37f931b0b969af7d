package node_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// nextIs reads one event with Next, and checks its number in its feed.
func nextIs(t *testing.T, sub *node.Subscription, seq uint64) node.Event {
	t.Helper()
	event, err := sub.Next(limited(t))
	if err != nil || event.Seq != seq {
		t.Fatalf("got event %d and %v, want event %d", event.Seq, err, seq)
	}
	return event
}

// briefly returns a context for a simulated call that is expected to wait in vain.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func nextWaits(t *testing.T, sub *node.Subscription) {
	t.Helper()
	if event, err := sub.Next(briefly(t)); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got event %d and %v, want Next to wait", event.Seq, err)
	}
}

func TestNextWithoutADurableName(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		sub := subscribe(t, alice, everything)
		nextWaits(t, sub)
		publishAll(t, alice, readings, `{"level": 1}`)
		check(t, alice.Publish(limited(t), readings, node.Event{Attrs: map[string]any{"level": 1}, Payload: []byte(`{}`)}))
		plain, opaque := nextIs(t, sub, 1), nextIs(t, sub, 2)
		if plain.Opaque() || !opaque.Opaque() {
			t.Errorf("Opaque is %t for a JSON event, and %t for one with attributes", plain.Opaque(), opaque.Opaque())
		}

		if start, continues := sub.StartTicket(); start != 0 || continues || plain.Ticket != 0 {
			t.Errorf("StartTicket gives %d and %t, and an event has the ticket %d", start, continues, plain.Ticket)
		}
		wantError(t, sub.Acknowledge(1), node.ErrInvalid, "only a durable subscription")
		if sub.AwaitsAcknowledgement() || !sub.SetIdle(true) {
			t.Error("it acts as if it had a cursor")
		}
	})
}

func TestNextSaysWhyASubscriptionHasEnded(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, carol := s.join("alice", mayRead), s.join("carol", mayRead)
		endsWith := func(n *node.Node, kind error, end func(*node.Subscription) error) {
			t.Helper()
			sub, waiting := subscribe(t, n, everything), make(chan error, 1)
			go func() {
				_, err := sub.Next(limited(t))
				waiting <- err
			}()
			synctest.Wait()
			check(t, end(sub))
			wantError(t, <-waiting, kind, "")
			_, err := sub.Next(limited(t))
			wantError(t, err, kind, "")
		}
		endsWith(alice, node.ErrClosed, (*node.Subscription).Close)
		endsWith(alice, node.ErrClosed, func(*node.Subscription) error { return alice.Close() })
		endsWith(carol, node.ErrDenied, func(*node.Subscription) error { return s.Revoke("carol") })
	})
}

func TestACursorPassesOnlyWhatIsAcknowledged(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		sub := subscribe(t, alice, everything, node.Durable("d"))
		publishAll(t, alice, readings, `{}`, `{}`, `{}`, `{}`)
		start, continues := sub.StartTicket()
		if start == 0 || continues {
			t.Errorf("StartTicket gives %d and %t", start, continues)
		}
		for seq := uint64(1); seq <= 3; seq++ {
			if got := nextIs(t, sub, seq).Ticket; got != start+seq {
				t.Fatalf("event %d has the ticket %d, after a start at %d", seq, got, start)
			}
		}
		// The fourth event has come, but its ticket has not been given out.
		for _, ticket := range []uint64{0, start, start + 4} {
			wantError(t, sub.Acknowledge(ticket), node.ErrInvalid, "has not given out")
		}
		check(t, sub.Acknowledge(start+2))
		check(t, sub.Acknowledge(start+1))
		check(t, sub.Close())
		wantError(t, sub.Acknowledge(start+3), node.ErrClosed, "")

		sub = subscribe(t, alice, everything, node.Durable("d"))
		nextIs(t, sub, 3)
		wantError(t, sub.Acknowledge(start+3), node.ErrInvalid, "has not given out")
		check(t, sub.Close())

		// That event was never acknowledged, and a loop gets it without a ticket.
		for event, err := range subscribe(t, alice, everything, node.Durable("d")).Events(limited(t)) {
			if err != nil || event.Seq != 3 || event.Ticket != 0 {
				t.Errorf("a loop got event %d with the ticket %d, and %v", event.Seq, event.Ticket, err)
			}
			break
		}
	})
}

func TestNextWaitsWhileTooMuchIsUnacknowledged(t *testing.T) {
	const limit = 4096
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		sub, pub := subscribe(t, alice, everything, node.Durable("d")), newSource(t, alice)
		for range limit + 2 {
			pub.send(1, "east")
		}
		for seq := uint64(1); seq <= limit; seq++ {
			if sub.AwaitsAcknowledgement() {
				t.Fatalf("it awaits an acknowledgement before event %d", seq)
			}
			nextIs(t, sub, seq)
		}
		nextWaits(t, sub)
		if !sub.AwaitsAcknowledgement() {
			t.Error("it does not say why Next waits")
		}

		// An acknowledgement wakes a call that waits, and makes room for just as many as it covers.
		start, _ := sub.StartTicket()
		due := time.Now().Add(time.Second)
		time.AfterFunc(time.Until(due), func() { _ = sub.Acknowledge(start + 1) })
		nextIs(t, sub, limit+1)
		if late := time.Since(due); late != 0 {
			t.Errorf("the event came %v after the acknowledgement", late)
		}
		nextWaits(t, sub)
		check(t, sub.Acknowledge(start+limit+1))
		if sub.AwaitsAcknowledgement() {
			t.Error("it awaits an acknowledgement though all have come")
		}
		nextIs(t, sub, limit+2)
	})
}

func TestAcknowledgedTakesOnlyATicketOfTheNamesLastSubscription(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config := s.invite("alice", mayRead)
		alice := s.open(config)
		sub := subscribe(t, alice, everything, node.Durable("d"))
		// resume replaces sub, and returns the ticket of the first event of the new one.
		resume := func(ticket uint64, wantContinues bool, wantSeq uint64) uint64 {
			t.Helper()
			check(t, sub.Close())
			sub = subscribe(t, alice, everything, node.Durable("d"), node.Acknowledged(ticket))
			if _, continues := sub.StartTicket(); continues != wantContinues {
				t.Errorf("Start says that it continues: %t", continues)
			}
			return nextIs(t, sub, wantSeq).Ticket
		}
		publishAll(t, s.join("bob", mayWrite), readings, `{}`, `{}`, `{}`, `{}`)
		nextIs(t, sub, 1)
		second := nextIs(t, sub, 2).Ticket
		nextIs(t, sub, 3)
		resume(second, true, 3)

		start, _ := sub.StartTicket()
		old := resume(start, true, 3)
		resume(old+1, false, 3)       // That ticket was never given out.
		last := resume(old, false, 3) // This one is of the last subscription but one.

		check(t, alice.Close())
		alice = s.open(config)
		resume(resume(last, false, 3), true, 4)
	})
}

func TestAGapComesAgainUntilItIsAcknowledged(t *testing.T) {
	const schema = "[types.readings]\nretain = \"10s\"\n" + smallSchema
	simulateWith(t, keyserver.InitOptions{Schema: schema}, func(t *testing.T, s *site) {
		alice, writer := s.join("alice", mayRead), s.invite("bob", mayWrite)
		resume := func() *node.Subscription { return subscribe(t, alice, everything, node.Durable("d")) }
		check(t, resume().Close())
		bob := s.open(writer)
		publishAll(t, bob, readings, `{}`, `{}`)
		// The restart leaves bob only his disk, from which the events have expired.
		check(t, bob.Close())
		time.Sleep(15 * time.Second)
		publisherOf(t, s.open(writer), readings)

		for _, acknowledge := range []bool{false, true} {
			sub := resume()
			_, err := sub.Next(limited(t))
			start, _ := sub.StartTicket()
			gap, ok := errors.AsType[*node.GapError](err)
			if !ok || gap.Last != 2 || gap.Ticket != start+1 || sub.Status().Gaps != 1 {
				t.Fatalf("got %#v after a start at %d, and the status is %+v", err, start, sub.Status())
			}
			if acknowledge {
				check(t, sub.Acknowledge(gap.Ticket))
			}
			check(t, sub.Close())
		}
		nextWaits(t, resume())
	})
}

func TestAnIdleSubscriptionGivesUpItsName(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		first := subscribe(t, alice, everything, node.Durable("d"))
		publishAll(t, alice, readings, `{}`, `{}`)
		check(t, first.Acknowledge(nextIs(t, first, 1).Ticket))
		for _, idle := range []bool{true, false} {
			if !first.SetIdle(idle) || alice.Status().Durable[0].InUse == idle {
				t.Errorf("after SetIdle(%t) the status lists %+v", idle, alice.Status().Durable)
			}
		}
		_, err := alice.Subscribe(limited(t), readings, "", node.Durable("d"))
		wantError(t, err, node.ErrInUse, "in use")
		wantError(t, alice.Forget(limited(t), "d"), node.ErrInUse, "in use")

		hasLostItsName := func(sub *node.Subscription) {
			t.Helper()
			_, err := sub.Next(briefly(t))
			wantError(t, err, node.ErrClosed, "was idle")
			if sub.SetIdle(false) || sub.SetIdle(true) {
				t.Error("SetIdle does not say that the name has been taken")
			}
		}
		// The name is also taken by one who has begun to wait for it.
		time.AfterFunc(time.Second, func() { first.SetIdle(true) })
		second := subscribe(t, alice, everything, node.Durable("d"))
		hasLostItsName(first)
		nextIs(t, second, 2)

		second.SetIdle(true)
		check(t, alice.Forget(limited(t), "d"))
		hasLostItsName(second)
	})
}

func TestForgetTellsAnUnknownNameFromABadOne(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice")
		unknown, bad := alice.Forget(limited(t), "d"), alice.Forget(limited(t), "../d")
		wantError(t, unknown, node.ErrUnknownName, `"d"`)
		wantError(t, unknown, node.ErrInvalid, "durable ls")
		wantError(t, bad, node.ErrInvalid, "cannot be a durable name")
		if errors.Is(bad, node.ErrUnknownName) {
			t.Errorf("%q is also ErrUnknownName", bad)
		}
	})
}

func TestASubscriptionCountsWhatBecameOfItsEvents(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", testnet.Subscribe("readings: level < 2"), mayWrite)
		sub := subscribe(t, alice, interest{filter: "level > 1.5"})
		// The first is in a cell that the filter covers in part, so it comes and is then left out.
		publishAll(t, alice, readings, `{"level": 1.2}`, `{"level": 1.7}`)
		nextIs(t, sub, 2)
		publishAll(t, alice, readings, `{"level": 1.8}`, `{"level": 5}`)
		check(t, alice.Flush(limited(t)))
		want := report.SubscriptionStatus{
			Type: readings, Filter: "level > 1.5", NarrowedTo: "level > 1.5 and level < 2", Ready: true,
			Received: 3, Opened: 2, FilteredOut: 1, Delivered: 1, Queued: 1,
		}
		got, listed := sub.Status(), alice.Status().Subscriptions
		if got != want || len(listed) != 1 || listed[0] != want {
			t.Errorf("got %+v, and the node lists %+v; want %+v", got, listed, want)
		}
	})
}

func TestAnUnlistedSubscriptionLeavesNoTrace(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice := s.join("alice", mayRead, mayWrite)
		metricsCountOne := func() {
			t.Helper()
			page := httptest.NewRecorder()
			alice.Metrics().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			for _, want := range []string{`subscriptions{type="readings"} 1`, `events_delivered_total{type="readings"} 1`} {
				if !strings.Contains(page.Body.String(), want+"\n") {
					t.Errorf("the metrics lack %s", want)
				}
			}
		}
		low, high := levelsFrom(0, 4), levelsFrom(4, 8)
		listed, unlisted := subscribe(t, alice, low), subscribe(t, alice, high, node.Unlisted())
		publishAll(t, alice, readings, `{"level": 1}`, `{"level": 5}`)
		nextIs(t, listed, 1)
		nextIs(t, unlisted, 2)
		if got := alice.Status().Subscriptions; len(got) != 1 || got[0].Filter != low.filter {
			t.Errorf("the status lists %+v", got)
		}
		if got := unlisted.Status(); got.Delivered != 1 {
			t.Errorf("its own status is %+v", got)
		}
		metricsCountOne()
		check(t, unlisted.Close())
		metricsCountOne()

		// Without a key server, a subscription starts only if keys were saved for its filter.
		s.stop()
		subscribe(t, alice, low)
		_, err := alice.Subscribe(limited(t), readings, high.filter)
		wantError(t, err, context.DeadlineExceeded, "key server")
	})
}

func TestADurableSubscriptionIsReadInOneWayOnly(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.open(s.invite("alice", mayRead, mayWrite))
		byNext, err := n.Subscribe(limited(t), readings, "", node.Durable("next"))
		check(t, err)
		byLoop, err := n.Subscribe(limited(t), readings, "", node.Durable("loop"))
		check(t, err)
		newSource(t, n).sendRandom(2)

		_, err = byNext.Next(limited(t))
		check(t, err)
		for _, err = range byNext.Events(limited(t)) {
			break
		}
		if !errors.Is(err, node.ErrInvalid) {
			t.Errorf("Events after Next gave %v", err)
		}
		for _, err := range byLoop.Events(limited(t)) {
			check(t, err)
			// Acknowledging the second event would pass the first, with which this body has not finished.
			if _, err := byLoop.Next(limited(t)); !errors.Is(err, node.ErrInvalid) {
				t.Errorf("Next within Events gave %v", err)
			}
			break
		}
		if _, err := n.Subscribe(limited(t), readings, "", node.Acknowledged(7)); !errors.Is(err, node.ErrInvalid) {
			t.Errorf("Acknowledged without Durable gave %v", err)
		}
	})
}

// The command closes its node as soon as Done fires, which races with the end of the subscriptions.
func TestSubscribersHearOfARevocationEvenIfTheNodeIsClosedAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.open(s.invite("mallory", mayRead))
		subscriptions := make([]*node.Subscription, 16)
		for i := range subscriptions {
			var err error
			subscriptions[i], err = n.Subscribe(limited(t), readings, "", node.Durable(fmt.Sprint("name", i)))
			check(t, err)
		}
		check(t, s.Revoke("mallory"))
		<-n.Done()
		check(t, n.Close())
		for i, sub := range subscriptions {
			if _, err := sub.Next(limited(t)); !errors.Is(err, node.ErrDenied) {
				t.Errorf("subscription %d ended with %v", i, err)
			}
		}
	})
}
