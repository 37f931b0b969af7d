package node_test

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// answersToPulls picks the frames with which a node gives others what they have missed, or tells them about it.
func answersToPulls(_ peer.ID, m feed.Message) bool {
	return m.Frame.GetData().GetPull() != 0 || m.Frame.GetAnswer() != nil || m.Frame.GetListing() != nil
}

// reboot has a relay store 50 events, stops everything and starts only the key server again.
func (p *past) reboot() {
	p.t.Helper()
	p.runs(2, 25)
	p.stopAll()
	time.Sleep(time.Minute)
	p.start()
}

func TestARelayThatBootsSecondsLateIsWaitedFor(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.reboot()
		v := p.resume()
		time.Sleep(3 * time.Second)
		p.startRelay()
		v.catchesUpOn(p.pub.sent)
	})
}

func TestARelayThatBootsAMinuteLateFillsAnOpenGap(t *testing.T) {
	t.Parallel()
	for name, restarts := range map[string]bool{"the subscriber stays": false, "the subscriber restarts": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p := s.pastWithRelay()
				p.reboot()
				v, booted := p.resume(), time.Now()
				if gap := v.hearsOfAGap(); !gap.Open {
					t.Fatalf("the gap is final, though the relay has not answered: %v", gap)
				}
				v.await("the end of the backlog", func(t told) bool { return len(t.backlogs) == 1 })
				// One gap is for the feeds that the head shows. The other says that only the relay could tell who else
				// published while the key server was down.
				wantGaps := 2
				if restarts {
					v.leave()
					v, wantGaps = p.resume(), 0
					v.await("the end of the backlog", func(t told) bool { return len(t.backlogs) == 1 })
					if open := v.node.Status().Subscriptions[0].OpenGaps; open != 2 {
						t.Errorf("%d gaps are open after the restart, want both", open)
					}
				}
				time.Sleep(time.Until(booted.Add(time.Minute)))
				p.startRelay()
				if all := v.gets(p.pub.sent); len(all.late) != len(p.pub.sent) || len(all.gaps) != wantGaps {
					t.Errorf("want all late and %d gaps, and have %v", wantGaps, all)
				}
				v.leave()
				p.resume().catchesUpOn(nil)
			})
		})
	}
}

func TestAnOrderedSubscriberGetsOnlyTheGapFromARelayThatBootsAMinuteLate(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay(node.Ordered())
		p.reboot()
		v, booted, missed := p.resume(), time.Now(), len(p.pub.sent)
		if gap := v.hearsOfAGap(); gap.Open {
			t.Fatalf("an ordered subscription has an open gap: %v", gap)
		}
		time.Sleep(time.Until(booted.Add(time.Minute)))
		p.startRelay()
		p.runs(1, 3)
		if all := v.gets(p.pub.sent[missed:]); len(all.gaps) != 2 || len(all.late) > 0 {
			t.Errorf("want a gap for the feeds, one for the outage, and nothing late, and have %v", all)
		}
	})
}

func TestARelayFetchesWhatWasPublishedWhileItWasAway(t *testing.T) {
	t.Parallel()
	for name, restarts := range map[string]bool{"at once": false, "after its own restart": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p := s.pastWithRelay()
				p.runs(1, 2)
				p.stopRelay()
				p.runs(3, 2)
				p.startRelay()
				if restarts {
					// The relay stores a later feed, and so has a hole that the publisher's head no longer shows.
					usual := p.bob
					p.bob = filtered(usual, answersToPulls)
					p.runs(1, 2)
					p.bob = usual
					time.Sleep(time.Minute)
					p.killRelay()
					p.startRelay()
				}
				p.run(func() { time.Sleep(15 * time.Second) })

				// Only the relay's disk is left.
				p.killRelay()
				p.startRelay()
				p.resume().catchesUpOn(p.pub.sent)
			})
		})
	}
}

// onlyOpenGaps fails if the subscriber was told that something is lost for good.
func onlyOpenGaps(t *testing.T, all told) {
	t.Helper()
	if slices.ContainsFunc(all.gaps, func(gap *node.GapError) bool { return !gap.Open }) {
		t.Errorf("want no final gap, and have %v", all)
	}
}
