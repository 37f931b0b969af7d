package node_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func publisherOf(t *testing.T, n *node.Node, typ string, options ...node.FlushOption) *node.Publisher {
	t.Helper()
	p, err := n.Publisher(limited(t), typ, options...)
	check(t, err)
	return p
}

func flushed(t *testing.T, p *node.Publisher) node.FlushResult {
	t.Helper()
	result, err := p.Flush(limited(t))
	check(t, err)
	return result
}

func TestAPublisherIsReadyBeforeItsFirstEvent(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		sub := subscribe(t, s.join("alice", mayRead), everything)
		bob := s.join("bob", mayWrite)
		p := publisherOf(t, bob, readings)
		if feeds := bob.Status().Feeds; len(feeds) != 1 || feeds[0].Roots != 1 || feeds[0].Published != 0 {
			t.Fatalf("bob's feeds are %+v", feeds)
		}
		s.stop()
		check(t, p.Publish(limited(t), anEvent))
		if result := flushed(t, p); result.Roots != 1 || len(result.Stalled) > 0 {
			t.Errorf("the flush reached %+v", result)
		}
		nextIs(t, sub, 1)
	})
}

func TestWhatAPublisherRefuses(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		bob := s.join("bob", testnet.Publish("readings: level >= 4"))
		_, err := bob.Publisher(limited(t), "notes")
		wantError(t, err, node.ErrDenied, "no grant")
		_, err = bob.Publisher(limited(t), "reading")
		wantError(t, err, node.ErrInvalid, `"readings"`)

		p, granted := publisherOf(t, bob, readings), node.Event{Payload: []byte(`{"level": 5}`)}
		err = p.Publish(limited(t), anEvent)
		if _, ok := errors.AsType[*node.EventError](err); !ok || !errors.Is(err, node.ErrDenied) {
			t.Errorf("an event outside the grant gave %v", err)
		}
		wantError(t, p.Publish(limited(t), granted, node.Audience()), node.ErrInvalid, "is empty")
		check(t, p.Publish(limited(t), granted))

		check(t, bob.Close())
		wantError(t, p.Publish(limited(t), granted), node.ErrClosed, "")
		_, err = p.Flush(limited(t))
		wantError(t, err, node.ErrClosed, "")
		_, err = bob.Publisher(limited(t), readings)
		wantError(t, err, node.ErrClosed, "")
	})
}

func TestAPublishersFlushWaitsForItsOwnTypeAlone(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, mute := s.joinWithMute("alice", mayRead)
		listen(t, alice, everything)
		bob := s.join("bob", testnet.Publish(readings, "notes"))
		ofReadings, ofNotes := publisherOf(t, bob, readings), publisherOf(t, bob, "notes")
		mute.Store(true)
		defer mute.Store(false)
		check(t, ofReadings.Publish(limited(t), anEvent))
		check(t, ofNotes.Publish(limited(t), anEvent))

		if result, err := ofNotes.Flush(briefly(t)); err != nil || result.Roots != 0 {
			t.Errorf("the flush of notes reached %+v, and gave %v", result, err)
		}
		_, err := ofReadings.Flush(briefly(t))
		wantError(t, err, context.DeadlineExceeded, "the roots of readings")
		if result := flushed(t, ofReadings); result.Roots != 0 || !slices.Equal(result.Stalled, []string{"alice"}) {
			t.Errorf("the flush of readings reached %+v", result)
		}
	})
}

func TestAPublisherThatRequiresStorageWaitsOnlyOnceItHasPublished(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		listen(t, s.join("alice", mayRead), everything)
		bob := s.join("bob", mayWrite)
		stored, plain := publisherOf(t, bob, readings, node.RequireStored()), publisherOf(t, bob, readings)
		check(t, plain.Publish(limited(t), anEvent))
		flushed(t, plain)
		if stored.Publish(limited(t), node.Event{Payload: []byte("no JSON")}) == nil {
			t.Fatal("a bad event was accepted")
		}
		flushed(t, stored)

		check(t, stored.Publish(limited(t), anEvent))
		result, err := stored.Flush(briefly(t))
		wantError(t, err, context.DeadlineExceeded, "a relay to store")
		if result.Roots != 1 {
			t.Errorf("the flush that failed says that it reached %+v", result)
		}
		relay := s.join("relay", testnet.Relay())
		flushed(t, stored)
		if relay.Status().Log.Bytes == 0 {
			t.Error("the relay has stored nothing")
		}
	})
}

func TestAPublisherIsNotToldOfTroubleWithEarlierEvents(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Epoch: time.Minute}, func(t *testing.T, s *site) {
		bob := s.join("bob", mayWrite)
		early := publisherOf(t, bob, readings, node.RequireStored())
		check(t, early.Publish(limited(t), anEvent))
		// No relay can confirm that event once its epoch is long over.
		time.Sleep(7 * time.Minute)
		s.join("relay", testnet.Relay())

		late := publisherOf(t, bob, readings, node.RequireStored())
		check(t, late.Publish(limited(t), anEvent))
		flushed(t, late)
		if _, err := early.Flush(limited(t)); err == nil || !strings.Contains(err.Error(), "no relay confirmed") {
			t.Errorf("the earlier Publisher's flush gave %v", err)
		}
	})
}

func TestEachCallerIsToldOnceOfEventsThatLapsed(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Epoch: time.Hour}, func(t *testing.T, s *site) {
		n := s.open(s.invite("bob", mayWrite))
		bystander, err := n.Publisher(limited(t), readings)
		check(t, err)
		owner, err := n.Publisher(limited(t), readings)
		check(t, err)
		// In so fast a feed the last events wait for their batch to fill, and the machine then sleeps.
		for range 1001 {
			check(t, owner.Publish(limited(t), node.Event{Payload: []byte(`{"level":1,"zone":"east"}`)}))
		}
		s.machine.StepClock(3 * time.Hour)

		flushes := []func() error{
			func() error { _, err := bystander.Flush(limited(t)); return err },
			func() error { _, err := owner.Flush(limited(t)); return err },
			func() error { return n.Flush(limited(t)) },
		}
		for i, flush := range flushes {
			if err := flush(); err == nil || !strings.Contains(err.Error(), "lapsed") {
				t.Errorf("caller %d got %v", i, err)
			}
			check(t, flush())
		}
	})
}
