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

// outOfTouch has bob publish one reading and be cut off, and then alice gain the right to read all, after a rotation. With
// a grant, she could read the readings that it allows before. It returns bob's machine.
func (s *site) outOfTouch(grant ...testnet.Grant) (*past, *simnet.Machine) {
	s.t.Helper()
	p, machine := &past{site: s, bob: s.invite("bob", mayWrite), interest: everything}, s.network.NewMachine()
	p.bob.Env = machine.Env()
	if len(grant) > 0 {
		p.alice = s.enrolled("alice", grant...)
	}
	p.pub = newSource(s.t, s.open(p.bob))
	p.pub.send(0, "east")
	time.Sleep(5 * time.Second)
	machine.Cut()
	check(s.t, s.Rotate())
	if len(grant) > 0 {
		check(s.t, s.Grant("alice", keyserver.Grants{Subscribe: []string{readings}}))
	} else {
		p.alice = s.invite("alice", mayRead)
	}
	time.Sleep(10 * time.Second)
	return p, machine
}

// goesOn has bob's machine reconnect, and bob publish a reading once he has heard of the rotation.
func (p *past) goesOn(machine *simnet.Machine) {
	p.t.Helper()
	old := p.pub.feed()
	machine.Restore()
	eventually(p.t, func() error {
		if p.pub.feed() == old {
			return errors.New("the publisher has not changed its keys")
		}
		return nil
	})
	p.pub.send(7, "west")
}

func TestEventsUnderKeysFromBeforeAGrantAreAGap(t *testing.T) {
	for name, c := range map[string]struct {
		option node.SubscribeOption
		// first is the first number in the gap.
		first uint64
	}{
		"ordered":   {node.Ordered(), 2},
		"durable":   {node.Durable("d"), 2},
		"since all": {node.SinceAll(), 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p, machine := s.outOfTouch()
				p.options = []node.SubscribeOption{c.option}
				v, feed := p.resume(), p.pub.feed()
				p.pub.sendRandom(2)
				time.Sleep(2 * time.Minute)
				p.goesOn(machine)
				want := node.GapError{Type: readings, Publisher: "bob", Feed: feed, First: c.first, Last: 3}
				gaps := v.gets(p.pub.sent[3:]).gaps
				if len(gaps) > 0 {
					want.Ticket = gaps[0].Ticket
				}
				if len(gaps) != 1 || *gaps[0] != want {
					t.Errorf("got the gaps %v, want %v", gaps, &want)
				}
			})
		})
	}
}

func TestEventsThatOnlyAnEarlierAndNarrowerGrantOpensAreAGapForTheRest(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p, machine := s.outOfTouch(testnet.Subscribe(readings + `: zone = "east"`))
		v := p.resume()
		p.pub.send(1, "east")
		p.pub.send(2, "west")
		p.goesOn(machine)
		v.await("the readings that it can open, and a gap for the other", func(t told) bool {
			return slices.Contains(t.events, p.pub.sent[1]) && slices.Contains(t.events, p.pub.sent[3]) &&
				slices.ContainsFunc(t.gaps, func(gap *node.GapError) bool { return gap.First <= 3 && gap.Last == 3 })
		})
	})
}

func TestADurableNameHearsOnceOfEventsUnderKeysFromBeforeItsGrant(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p, machine := s.outOfTouch()
		p.options = []node.SubscribeOption{node.Durable("d")}
		v := p.resume()
		p.pub.send(1, "east")
		time.Sleep(2 * time.Minute)
		v.leave()
		p.goesOn(machine)

		v = p.resume()
		if gaps := v.gets(p.pub.sent[2:]).gaps; len(gaps) != 1 || gaps[0].First != 2 || gaps[0].Last != 2 {
			t.Errorf("got the gaps %v, want one for the number 2", gaps)
		}
		v.leave()
		p.resume().catchesUpOn(nil)
	})
}

func TestAPublisherThatMissedARotationAndKeptQuietIsNoGapToANewcomer(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p, machine := s.outOfTouch()
		p.options = []node.SubscribeOption{node.SinceAll()}
		v := p.resume()
		v.await("the end of the backlog", func(t told) bool { return len(t.backlogs) > 0 })
		time.Sleep(2 * time.Minute)
		p.goesOn(machine)
		if got := v.gets(p.pub.sent[1:]); len(got.gaps) > 0 {
			t.Errorf("got %v, want no gap", got)
		}
	})
}
