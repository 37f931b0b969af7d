package node_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// A publisher that has missed a rotation goes on under keys that later grants do not open. A member with such a grant
// cannot have those events, but it must hear that there were some.

// longSilence is enough for a publisher to count as gone before a subscription starts, so that its silence is no gap.
const longSilence = time.Minute

// A remote is a past in which bob runs on a machine of his own, and has published one reading.
type remote struct {
	*past
	machine *simnet.Machine
	// feed has that reading.
	feed string
}

func (s *site) remote() *remote {
	s.t.Helper()
	r := &remote{past: &past{site: s, bob: s.invite("bob", mayWrite), interest: everything}, machine: s.network.NewMachine()}
	r.bob.Env = r.machine.Env()
	r.pub = newSource(s.t, s.open(r.bob))
	r.pub.send(0, "east")
	r.feed = r.pub.feed()
	time.Sleep(5 * time.Second)
	return r
}

// missesInvite cuts bob off, and after a while rotates the keys and invites alice.
func (r *remote) missesInvite(after time.Duration) {
	r.t.Helper()
	r.machine.Cut()
	time.Sleep(after)
	check(r.t, r.Rotate())
	r.alice = r.invite("alice", mayRead)
	time.Sleep(10 * time.Second)
}

// returns reconnects bob, who publishes a reading once he has left his old feed. If he leaves it before the new keys
// have come, only that reading opens the next.
func (r *remote) returns() {
	r.t.Helper()
	r.machine.Restore()
	eventually(r.t, func() error {
		if feeds := r.pub.node.Status().Feeds; len(feeds) > 0 && feeds[0].Feed == r.feed {
			return errors.New("the publisher still has its old feed")
		}
		return nil
	})
	r.pub.send(7, "west")
}

// wantGap checks that bob's last reading is the only one to come, and that there is just one gap, in his first feed.
func (r *remote) wantGap(v *visit, first, last uint64) {
	r.t.Helper()
	gaps := v.gets(r.pub.sent[len(r.pub.sent)-1:]).gaps
	if len(gaps) != 1 || gaps[0].Feed != r.feed || gaps[0].First != first || gaps[0].Last != last || gaps[0].Open {
		r.t.Errorf("got the gaps %v, want a final one for the numbers %d to %d of %s", gaps, first, last, r.feed)
	}
}

func TestEventsUnderKeysFromBeforeAGrantAreAGap(t *testing.T) {
	for name, c := range map[string]struct {
		retain  string
		options []node.SubscribeOption
	}{
		"ordered":                           {"1h", []node.SubscribeOption{node.Ordered()}},
		"since all":                         {"1h", []node.SubscribeOption{node.SinceAll()}},
		"the grant is older than retention": {"1m", nil},
	} {
		t.Run(name, func(t *testing.T) {
			schema := smallSchema + "\n[types.readings]\nretain = \"" + c.retain + "\""
			simulateWith(t, keyserver.InitOptions{Schema: schema}, func(t *testing.T, s *site) {
				r := s.remote()
				r.missesInvite(longSilence)
				time.Sleep(time.Minute)
				r.options = c.options
				v := r.resume()
				r.pub.sendRandom(2)
				time.Sleep(5 * time.Second)
				r.returns()
				r.wantGap(v, 2, 3)
			})
		})
	}
}

func TestEventsUnderKeysFromBeforeARunningSubscriptionWidenedAreAGap(t *testing.T) {
	west := interest{`zone = "west"`, func(r reading) bool { return r.Zone == "west" }}
	for name, c := range map[string]struct {
		interest interest
		grant    string
	}{
		"it moves to another seat": {everything, `zone = "east"`},
		"it keeps its seat":        {west, `zone = "west" and level >= 4`},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				// The grant comes before the publisher's feed, so that this is locked to it.
				alice := s.invite("alice", testnet.Subscribe(readings+": "+c.grant))
				r := s.remote()
				r.alice, r.interest = alice, c.interest
				v := r.resume()
				r.machine.Cut()
				check(t, s.Grant("alice", grantsOf(mayRead)))
				time.Sleep(10 * time.Second)
				r.pub.send(1, "west")
				r.returns()
				r.wantGap(v, 2, 2)
			})
		})
	}
}

func TestALaterGrantDoesNotHideTheGapUnderAnEarlierOne(t *testing.T) {
	west := interest{`zone = "west"`, func(r reading) bool { return r.Zone == "west" }}
	for name, c := range map[string]struct {
		interest interest
		grant    string
	}{
		"it moves to another seat": {everything, `zone = "west"`},
		"it keeps its seat":        {west, `zone = "west" and level < 6`},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				r := s.remote()
				r.machine.Cut()
				time.Sleep(longSilence)
				check(t, s.Rotate())
				r.alice, r.interest = s.invite("alice", testnet.Subscribe(readings+": "+c.grant)), c.interest
				time.Sleep(10 * time.Second)
				v := r.resume()
				r.pub.send(1, "west")
				time.Sleep(10 * time.Second)
				check(t, s.Grant("alice", grantsOf(mayRead)))
				time.Sleep(20 * time.Second)
				r.returns()
				r.wantGap(v, 2, 2)
			})
		})
	}
}

func TestGrantsInQuickSuccessionAreNoGap(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.alice = s.invite("alice", testnet.Subscribe(readings+`: zone = "east" and level >= 4`))
		v := r.resume()
		for _, grant := range []string{`: zone = "east"`, `: level >= 4`, ""} {
			check(t, s.Grant("alice", grantsOf(testnet.Subscribe(readings+grant))))
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
		r.pub.send(7, "west")
		if got := v.gets(r.pub.sent[1:]); len(got.gaps) > 0 {
			t.Errorf("got %v, want no gap", got)
		}
	})
}

func TestADurableNameHearsOnceOfEventsUnderKeysFromBeforeItsGrant(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.missesInvite(longSilence)
		r.options = []node.SubscribeOption{node.Durable("d")}
		v := r.resume()
		r.pub.send(1, "east")
		time.Sleep(5 * time.Second)
		v.leave()
		r.returns()

		// It stops at the gap, so that no checkpoint moves the cursor.
		n := s.open(r.alice)
		for _, err := range subscribe(t, n, everything, r.options...).Events(limited(t)) {
			if gap, isGap := errors.AsType[*node.GapError](err); !isGap || gap.First != 2 || gap.Last != 2 {
				t.Errorf("got %v, want a gap for the number 2", err)
			}
			break
		}
		check(t, n.Close())
		r.resume().catchesUpOn(r.pub.sent[2:])
	})
}

func TestAWindowDoesNotEndInSilenceWhileAPublisherWithOldKeysIsOutOfReach(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.missesInvite(0)
		r.options = []node.SubscribeOption{node.Until(time.Now().Add(5 * time.Second))}
		v := r.resume()
		r.pub.send(1, "east")
		<-v.done
		if gaps := v.soFar().gaps; len(gaps) != 1 || !gaps[0].Possible || gaps[0].First != 2 {
			t.Errorf("got the gaps %v, want a possible one from the number 2", gaps)
		}
	})
}

func TestAPublisherThatMissedARotationAndPublishedNothingIsNoGap(t *testing.T) {
	for name, crashes := range map[string]bool{"it is idle": false, "it crashes": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				r := s.remote()
				r.missesInvite(longSilence)
				r.options = []node.SubscribeOption{node.SinceAll()}
				v := r.resume()
				v.await("the end of the backlog", func(t told) bool { return slices.Equal(t.backlogs, []int{0}) })
				time.Sleep(5 * time.Second)
				if crashes {
					check(t, r.pub.node.Abort())
					r.machine.Restore()
					r.pub.node = s.open(r.bob)
					r.pub.send(7, "west")
				} else {
					r.returns()
				}
				if got := v.gets(r.pub.sent[1:]); len(got.gaps) > 0 {
					t.Errorf("got %v, want no gap", got)
				}
			})
		})
	}
}
