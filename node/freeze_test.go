package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// A freeze may outlast the keys of a publisher's feed, wherever the publisher stands at that moment.

// nearEndOfEpoch sets the clock so that a network can settle, and then await the moment that is ahead of the epoch's end.
func (s *site) nearEndOfEpoch(ahead time.Duration) (awaitMoment func()) {
	moment := time.Now().Truncate(time.Hour).Add(time.Hour - ahead)
	s.machine.StepClock(time.Until(moment) - settling)
	return func() { time.Sleep(moment.Sub(s.machine.Now())) }
}

// goesOnUnbroken stores more events, and checks that a subscriber has those and all before them.
func (p *past) goesOnUnbroken(v *visit) {
	p.t.Helper()
	p.pub.sendRandom(10)
	p.pub.store()
	time.Sleep(time.Minute)
	if all := v.gets(p.pub.sent); len(all.gaps) > 0 || !slices.Equal(all.events, p.pub.sent) {
		p.t.Errorf("want all in order and no gap, and have %v", all)
	}
}

func TestAFreezeAcrossTheEndOfAnEpochIsNoGap(t *testing.T) {
	t.Parallel()
	// Certificates hold for a minute past their epoch. One freeze ends within that, and the other after it.
	for _, ahead := range []time.Duration{90 * time.Second, 10 * time.Second} {
		t.Run(fmt.Sprint(ahead, " before it"), func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				awaitMoment := s.nearEndOfEpoch(ahead)
				p := s.pastWithRelay()
				v := p.resume()
				p.pub.node = s.open(p.bob)
				p.pub.sendRandom(10)
				p.pub.store()
				awaitMoment()

				s.machine.StepClock(2 * time.Minute)
				p.goesOnUnbroken(v)
			})
		})
	}
}

// relayWithMute starts a relay whose acknowledgements are lost while the result is set.
func (s *site) relayWithMute() *atomic.Bool {
	muted := new(atomic.Bool)
	s.open(filtered(s.invite("hub", testnet.Relay()), func(_ peer.ID, m feed.Message) bool {
		return muted.Load() && m.Frame.GetAck() != nil
	}))
	return muted
}

// The relay has the events, but its word is lost with the link. After the freeze their feed is offered on no new one.
func TestARelayConfirmsAFeedThatLapsedDuringAFreeze(t *testing.T) {
	for _, freeze := range []time.Duration{2 * time.Minute, 9 * time.Hour} {
		t.Run(freeze.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				awaitMoment := s.nearEndOfEpoch(10 * time.Second)
				muted := s.relayWithMute()
				p := s.pastOf(everything)
				v := p.resume()
				p.pub.node = s.open(p.bob)
				p.pub.sendRandom(1)
				p.pub.store()
				awaitMoment()

				muted.Store(true)
				p.pub.sendRandom(10)
				stored := make(chan error, 1)
				go func() { stored <- p.pub.node.Flush(t.Context(), node.RequireStored()) }()
				time.Sleep(100 * time.Millisecond)
				s.machine.StepClock(freeze)
				woke := time.Now()
				time.Sleep(10 * time.Second)
				muted.Store(false)
				check(t, <-stored)
				if took := time.Since(woke); took > wakeLimit {
					t.Errorf("the confirmation took %s", took)
				}

				p.goesOnUnbroken(v)
			})
		})
	}
}

// The relay runs on meanwhile, and hears of the next feed before the publisher asks it about the last.
func TestARelayConfirmsAFeedThatLapsedWhileOnlyItsPublisherSlept(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		end := time.Now().Truncate(time.Hour).Add(time.Hour)
		time.Sleep(time.Until(end) - time.Minute)
		muted := s.relayWithMute()
		r := s.remote()
		time.Sleep(time.Until(end) - 10*time.Second)

		muted.Store(true)
		r.pub.sendRandom(10)
		stored := make(chan error, 1)
		go func() { stored <- r.pub.node.Flush(t.Context(), node.RequireStored()) }()
		time.Sleep(100 * time.Millisecond)
		r.machine.Suspend()
		time.Sleep(4 * time.Minute)
		r.machine.Resume()
		time.Sleep(10 * time.Second)
		muted.Store(false)
		check(t, <-stored)
	})
}

// remoteWithRelay returns a publisher on a machine of its own, with a reading that a relay has stored. No flush has
// asked about that yet.
func (s *site) remoteWithRelay() *remote {
	s.t.Helper()
	s.join("hub", testnet.Relay())
	return s.remote()
}

func (r *remote) freeze(d time.Duration) {
	r.site.machine.StepClock(d)
	r.machine.StepClock(d)
}

// start makes a call in the background, and checks that it is still waiting after a minute.
func (r *remote) start(call func() error) <-chan error {
	r.t.Helper()
	done := make(chan error, 1)
	go func() { done <- call() }()
	time.Sleep(time.Minute)
	if len(done) > 0 {
		r.t.Fatalf("the call returned %v when it should have waited", <-done)
	}
	return done
}

// The directory takes no record of an open feed that has lapsed.
func TestAFlushRightAfterAFreezeRecordsTheNextFeed(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remoteWithRelay()
		time.Sleep(settling)
		r.freeze(time.Hour)
		r.pub.store()
	})
}

func TestAFirstFeedThatLapsesOnItsWayToTheDirectoryIsReplaced(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remoteWithRelay()
		check(t, r.pub.node.Close())
		n := s.open(r.bob)
		r.machine.Cut()
		done := r.start(func() error { return n.Publish(t.Context(), readings, anEvent) })
		r.freeze(2 * time.Hour)
		time.Sleep(time.Minute)
		r.machine.Restore()
		check(t, <-done)
	})
}

// The directory comes back in reach before the publisher has noticed the freeze, so it is sent the lapsed feed.
func TestAFlushOutlastsAFeedThatLapsesOnItsWayToTheDirectory(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remoteWithRelay()
		r.machine.Cut()
		done := r.start(func() error { return r.pub.node.Flush(t.Context(), node.RequireStored()) })
		r.machine.Restore()
		r.freeze(time.Hour + 2*time.Minute)
		check(t, <-done)
	})
}

func TestAFlushWaitsForTheRecordOfAFeedThatClosedForLackOfKeys(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remoteWithRelay()
		r.machine.Cut()
		r.freeze(3 * 24 * time.Hour)
		time.Sleep(time.Minute)
		done := r.start(func() error { return r.pub.node.Flush(t.Context(), node.RequireStored()) })
		r.machine.Restore()
		check(t, <-done)
	})
}

// The directory takes no head of a type that the member may no longer publish.
func TestSlowATypeWhoseHeadIsRefusedFailsAtMostOneFlush(t *testing.T) {
	fixture.Slow(t, "two simulated hours")
	for name, confirmed := range map[string]bool{"all was confirmed": true, "nothing was": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				s.join("hub", testnet.Relay())
				bob := s.join("bob", testnet.Publish("notes"), mayWrite)
				check(t, bob.Publish(limited(t), "notes", node.Event{Payload: []byte(`{"urgent":true}`)}))
				if confirmed {
					check(t, bob.Flush(limited(t), node.RequireStored()))
				}
				time.Sleep(settling)
				check(t, s.Ungrant("bob", 1))
				time.Sleep(time.Hour)

				check(t, bob.Publish(limited(t), readings, anEvent))
				if err := bob.Flush(limited(t), node.RequireStored()); confirmed != (err == nil) {
					t.Errorf("the first flush returned %v", err)
				}
				check(t, bob.Flush(limited(t), node.RequireStored()))
			})
		})
	}
}

func TestSlowEventsThatArePastConfirmingDoNotExcuseLaterOnes(t *testing.T) {
	fixture.Slow(t, "a simulated hour")
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		time.Sleep(70 * time.Minute)
		r.pub.send(1, "east")
		if err := r.pub.node.Flush(limited(t), node.RequireStored()); err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want to hear at once that it is too late for the first reading", err)
		}
		done := r.start(func() error { return r.pub.node.Flush(t.Context(), node.RequireStored()) })
		s.join("hub", testnet.Relay())
		check(t, <-done)
	})
}
