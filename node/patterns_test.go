package node_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// highWest is off the cell edges and names two attributes, so it needs a pattern of its own and the grant tree.
var highWest = interest{`level > 4.7 and zone = "west"`, func(r reading) bool { return r.Level >= 5 && r.Zone == "west" }}

func mayReadOnly(in interest) testnet.Grant { return testnet.Subscribe(readings + ": " + in.filter) }

func (r *remote) lastSent() []reading { return r.pub.sent[len(r.pub.sent)-1:] }

func TestANewPatternReachesARunningPublisherBeforeTheSubscriberIsReady(t *testing.T) {
	for name, granted := range map[string]interest{"in the grant tree": highWest, "plain": levelsFrom(5, 8)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				r := s.remote()
				r.pub.send(7, "west")
				pairings := r.pub.node.Pairings()
				// The publisher is out of touch for a moment, which the subscriber waits out.
				r.machine.Cut()
				r.alice = s.invite("alice", mayReadOnly(granted))
				r.pub.send(7, "west")
				time.AfterFunc(time.Second, r.machine.Restore)
				v := r.resume()
				if r.pub.feed() == r.feed {
					t.Fatal("the subscription was ready while the publisher had the old list")
				}
				r.pub.send(7, "west")
				if gaps := v.gets(r.lastSent()).gaps; len(gaps) > 0 {
					t.Errorf("got the gaps %v", gaps)
				}
				if rotation, err := s.LastRotation(); err != nil || rotation.Generation != 0 {
					t.Errorf("the keys were rotated: %v, %v", rotation, err)
				}
				if more := r.pub.node.Pairings() - pairings; more > 3 {
					t.Errorf("the new feed took %d pairings, and its new identity and the tokens of the new seats need three", more)
				}
			})
		})
	}
}

func TestEventsAfterReadyUnderAListWithoutThePatternAreAPossibleGap(t *testing.T) {
	for name, granted := range map[string]interest{"in the grant tree": highWest, "plain": levelsFrom(5, 8)} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				r := s.remote()
				r.machine.Cut()
				r.alice = s.invite("alice", mayReadOnly(granted))
				v := r.resume()
				r.pub.send(7, "west")
				r.returns()
				gaps := v.gets(r.lastSent()).gaps
				if len(gaps) != 1 || !gaps[0].Possible || !gaps[0].Unlisted || gaps[0].Feed != r.feed || gaps[0].First != 2 {
					t.Fatalf("got the gaps %v, want a possible one from number 2 of %s", gaps, r.feed)
				}
				if text := gaps[0].Error(); !strings.Contains(text, "before its publisher had heard of this member's grant") {
					t.Errorf("the gap says %q", text)
				}
				if drops := v.node.Status().Drops; drops["unopenable"] > 0 {
					t.Errorf("the publisher is blamed: %v", drops)
				}
			})
		})
	}
}

func TestSlowAGrantOverThePastOpensWhatWasLockedToItsPattern(t *testing.T) {
	fixture.Slow(t, "two simulated hours")
	highEast := interest{`level > 4.7 and zone = "east"`, nil}
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.pub.send(7, "west")
		time.Sleep(time.Minute)

		// Another member's grant has the same pattern. A rotation and a change of cells leave it in force.
		listed := time.Now()
		s.invite("carol", mayReadOnly(highEast))
		time.Sleep(time.Minute)
		first := len(r.pub.sent)
		r.pub.sendRandom(20)
		_, err := s.ChangeSchema(strings.Replace(smallSchema, "step = 1", "step = 2", 1))
		check(t, err)
		time.Sleep(2 * time.Hour)
		r.pub.sendRandom(20)

		r.alice = s.invite("alice", mayReadOnly(highWest), func(g *keyserver.Grants) { g.Since = keyserver.SinceAll })
		r.options = []node.SubscribeOption{node.SinceAll()}
		v := r.resume()
		if gaps := v.gets(matching(r.pub.sent[first:], highWest.wants)).gaps; len(gaps) > 0 {
			t.Errorf("got the gaps %v", gaps)
		}
		from := subscribe(t, v.node, everything, node.SinceAll()).ReadableFrom()
		locking, err := s.Locking(readings + ": " + highWest.filter)
		check(t, err)
		explanation, err := s.Explain("alice", readings, []byte(`{"level": 7, "zone": "west"}`))
		check(t, err)
		for _, told := range []time.Time{from, locking.From, explanation.Past.From} {
			if told.Sub(listed).Abs() > time.Millisecond {
				t.Errorf("told that it is readable from %v, and the pattern was listed at %v", told, listed)
			}
		}
	})
}

func TestADurableSubscriberIsToldOfABacklogThatItsNarrowedGrantCannotOpen(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.run(func() { p.pub.send(7, "west") })
		narrowed := grantsOf(mayReadOnly(highWest))
		narrowed.Replace = true
		check(t, s.Grant("alice", narrowed))
		time.Sleep(time.Minute)
		p.run(func() { p.pub.send(6, "west") })
		if gaps := p.resume().gets(p.pub.sent[1:]).gaps; len(gaps) != 1 || !gaps[0].Unlisted || gaps[0].First != 1 {
			t.Errorf("got the gaps %v", gaps)
		}
	})
}

func TestOneRuleGivesEachMemberItsOwnEventsThroughTheGrantTree(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		relay := s.join("hub", testnet.Relay())
		check(t, s.GrantIf(`role = "warden"`, keyserver.Grants{Subscribe: []string{readings + ": zone = $zone and level > 4.7"}}))
		pub := newSource(t, s.join("bob", mayWrite))
		pub.send(0, "east")
		feed := pub.feed()
		var sinks []*sink
		var wardens []*node.Node
		for _, zone := range zones {
			warden := s.join(zone, func(g *keyserver.Grants) { g.Attributes = keyserver.Attributes{"role": {"warden"}, "zone": {zone}} })
			own := interest{"", func(r reading) bool { return r.Level >= 5 && r.Zone == zone }}
			sinks, wardens = append(sinks, listen(t, warden, own)), append(wardens, warden)
		}
		pub.sendRandom(50)
		sent := pub.finish()
		if pub.feed() != feed || pub.node.Status().Feeds[0].Patterns != 1 {
			t.Errorf("the rule's members have changed the list: %+v", pub.node.Status().Feeds)
		}
		for i, warden := range wardens {
			sinks[i].getsInOrder(sent)
			// It is sent nothing that fails either condition.
			seat, want := warden.Status().Seats[0], `level > 4.7 and zone = "`+zones[i]+`"`
			if seat.Attribute != report.GrantTree || seat.Credential != want || seat.Parent != "hub" ||
				seat.Received != uint64(sinks[i].count()) {
				t.Errorf("with %d events its seat is %+v", sinks[i].count(), seat)
			}
		}
		eventually(t, func() error {
			if !slices.ContainsFunc(relay.Topology().Trees, func(tree report.Tree) bool {
				return tree.Type == readings && tree.Attribute == report.GrantTree && len(tree.Seats) == 3
			}) {
				return errors.New("the relay's topology lacks the grant tree")
			}
			return nil
		})
	})
}

func TestAReplicaServesPatternsAndACorrectedSchemaAndKeepsThemWhenPromoted(t *testing.T) {
	lowEast := interest{`level < 2.5 and zone = "east"`, func(r reading) bool { return r.Level <= 2 && r.Zone == "east" }}
	simulate(t, func(t *testing.T, s *site) {
		second, began := s.replica("second"), time.Now()
		s.join("hub", testnet.Relay())
		aliceConfig := s.invite("alice", mayReadOnly(highWest))
		_, err := s.ChangeSchema(strings.Replace(smallSchema, "step = 1", "step = 2", 1))
		check(t, err)
		bobConfig := s.invite("bob", mayWrite)
		check(t, errors.Join(s.open(aliceConfig).Close(), s.open(bobConfig).Close()))
		second.hears("bob")

		// Neither has published or subscribed yet, so the list and all their keys must come from the replica.
		s.stop()
		alice, pub := s.open(aliceConfig), newSource(t, s.open(bobConfig))
		running := listen(t, alice, interest{"", highWest.wants})
		running.gets(pub.finish())

		second.stop()
		_, err = keyserver.Promote(second.dir)
		check(t, err)
		second.start()
		carol, first := listen(t, second.join("carol", mayReadOnly(lowEast)), interest{"", lowEast.wants}), len(pub.sent)
		second.changeUnder(pub, smallSchema)
		carol.gets(pub.sent[first:])
		running.gets(pub.sent)
		readsBack(t, alice, highWest, pub.sent, node.Since(began))
	})
}

func TestAPublisherRestartsUnderItsSavedListWithNoKeyServer(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.alice = s.invite("alice", mayReadOnly(highWest))
		v := r.resume()
		s.stop()
		check(t, r.pub.node.Close())
		r.pub.node = s.open(r.bob)
		r.pub.send(7, "west")
		v.gets(r.lastSent())
	})
}

func TestEventsThatALostRotationLockedToOtherPatternsAreAPossibleGap(t *testing.T) {
	for name, keepsFolder := range map[string]bool{"in a new folder": false, "over the old state": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p := s.pastWithRelay()
				narrowed := grantsOf(mayReadOnly(highWest))
				narrowed.Replace = true
				check(t, s.Grant("alice", narrowed))
				time.Sleep(time.Minute)
				p.resume().leave()
				backup := p.backUp()
				// The first rotation keeps the pattern, and the second drops it.
				check(t, s.Rotate())
				p.run(func() { p.pub.send(7, "west") })
				check(t, s.Grant("alice", keyserver.Grants{Subscribe: []string{readings + ": level < 1"}, Replace: true}))
				var dropped string
				p.run(func() {
					p.pub.send(6, "west")
					dropped = p.pub.feed()
				})
				p.stopAll()
				if keepsFolder {
					s.restore(backup)
					p.start()
				} else {
					p.restore(backup)
				}
				p.startRelay()
				v := p.resume()
				time.Sleep(time.Minute)
				var unlisted []string
				for _, gap := range v.gets(p.pub.sent[:1]).gaps {
					if gap.Unlisted {
						unlisted = append(unlisted, gap.Feed)
					}
				}
				if !slices.Contains(unlisted, dropped) || (keepsFolder && len(unlisted) > 1) {
					t.Errorf("the unlisted feeds are %v, and the pattern was dropped from %s", unlisted, dropped)
				}
			})
		})
	}
}

func TestAWiderGrantKeepsTheBacklogOfTheOneThatItReplaces(t *testing.T) {
	for name, wider := range map[string]keyserver.Grants{
		"over the past": {Subscribe: []string{readings + ": level > 3.1"}, Since: keyserver.SinceAll},
		"in two parts":  {Subscribe: []string{readings + ": level < 6.5", readings + ": level >= 6.5"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p := s.pastWithRelay()
				first := grantsOf(mayReadOnly(highWest))
				first.Replace, wider.Replace = true, true
				check(t, s.Grant("alice", first))
				time.Sleep(time.Minute)
				p.run(func() { p.pub.send(7, "west") })
				check(t, s.Grant("alice", wider))
				time.Sleep(time.Minute)
				p.run(func() { p.pub.send(4, "east") })
				p.resume().gets(p.pub.sent)
			})
		})
	}
}
