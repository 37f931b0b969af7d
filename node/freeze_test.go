package node_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// A freeze may outlast the keys of a publisher's feed, wherever the publisher stands at that moment.

func TestAFreezeAcrossTheEndOfAnEpochIsNoGap(t *testing.T) {
	t.Parallel()
	// Certificates hold for a minute past their epoch. One freeze ends within that, and the other after it.
	for _, ahead := range []time.Duration{90 * time.Second, 10 * time.Second} {
		t.Run(fmt.Sprint(ahead, " before it"), func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				end := time.Now().Truncate(time.Hour).Add(time.Hour)
				s.machine.StepClock(time.Until(end) - ahead - settling)
				p := s.pastWithRelay()
				v := p.resume()
				p.pub.node = s.open(p.bob)
				p.pub.sendRandom(10)
				p.pub.store()
				time.Sleep(end.Sub(s.machine.Now()) - ahead)

				s.machine.StepClock(2 * time.Minute)
				p.pub.sendRandom(10)
				p.pub.store()
				time.Sleep(time.Minute)
				if all := v.gets(p.pub.sent); len(all.gaps) > 0 || !slices.Equal(all.events, p.pub.sent) {
					t.Errorf("want all in order and no gap, and have %v", all)
				}
			})
		})
	}
}

// The relay has the events, but its word is lost with the link. After the freeze their feed is offered on no new one.
func TestARelayConfirmsAFeedThatLapsedDuringAFreeze(t *testing.T) {
	for _, freeze := range []time.Duration{2 * time.Minute, 9 * time.Hour} {
		t.Run(freeze.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				end := time.Now().Truncate(time.Hour).Add(time.Hour)
				s.machine.StepClock(time.Until(end) - 10*time.Second - settling)
				var muted atomic.Bool
				s.open(filtered(s.invite("hub", testnet.Relay()), func(_ peer.ID, m feed.Message) bool {
					return muted.Load() && m.Frame.GetAck() != nil
				}))
				p := s.pastOf(everything)
				v := p.resume()
				p.pub.node = s.open(p.bob)
				p.pub.sendRandom(1)
				p.pub.store()
				time.Sleep(end.Sub(s.machine.Now()) - 10*time.Second)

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

				p.pub.sendRandom(10)
				p.pub.store()
				time.Sleep(time.Minute)
				if all := v.gets(p.pub.sent); len(all.gaps) > 0 || !slices.Equal(all.events, p.pub.sent) {
					t.Errorf("want all in order and no gap, and have %v", all)
				}
			})
		})
	}
}

// remoteWithRelay returns a publisher on a machine of its own, with a reading that a relay has confirmed.
func (s *site) remoteWithRelay() *remote {
	s.t.Helper()
	s.join("hub", testnet.Relay())
	r := s.remote()
	r.pub.store()
	return r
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
		r.t.Fatalf("the call returned %v while the directory was out of reach", <-done)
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
