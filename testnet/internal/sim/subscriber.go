package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A subscription is one user's. A durable one outlives its holder.
type subscription struct {
	// wants has one for each epoch, as a grant may change. The last holds from
	// then on. A relay has none.
	wants   []want
	options member.Options

	holder *host
	id     member.SubscriptionID
	keys   map[int]*wire.ReaderKeys
	// promised is set once it has been ready.
	promised, ended bool
	// inbox holds what comes while the user is busy.
	busy  bool
	inbox []member.Notice

	saved cursor
	gaps  []dissemination.Gap
	// latest is the last event that came in each lane.
	latest map[lane]*published
}

// A lane is what must come in order: one publisher's events by one seat or, if
// the subscription is ordered, by all.
type lane struct {
	publisher *host
	via       credentials.Credential
}

func (s *subscription) live() bool { return len(s.wants) > 0 && !s.ended && !s.holder.dead }

func (s *subscription) want(epoch int) want { return s.wants[min(epoch, len(s.wants)-1)] }

func (s *subscription) matches(p *published) bool {
	return len(s.wants) > 0 && s.want(p.stream.epoch).matches(p.event)
}

func (n *network) addRelay(id libp2p.ID) *host {
	m := n.addMember(id, true)
	held := map[feed.ID]dissemination.Range{}
	for id, batches := range m.disk {
		held[id] = batches.held()
	}
	n.seat(m, &subscription{options: member.Options{Keep: true, Since: n.now().Add(-retain), Held: held}})
	return m
}

// subscribe starts a subscription. One that starts in the past is owed that too.
func (n *network) subscribe(m *host, s *subscription) {
	n.subscriptions = append(n.subscriptions, s)
	if s.promised = !s.options.Since.IsZero(); s.promised {
		for _, p := range n.ledger.order {
			if s.matches(p) && !start.Add(p.at).Before(s.options.Since) {
				p.owed[s] = false
			}
		}
	}
	n.seat(m, s)
}

// seat gives a subscription its holder: the first, or one after a restart.
func (n *network) seat(m *host, s *subscription) {
	m.subscriptions = append(m.subscriptions, s)
	s.holder, s.id, s.keys, s.inbox = m, member.SubscriptionID(len(m.subscriptions)), map[int]*wire.ReaderKeys{}, nil
	epoch := n.epoch()
	epochs := []int{epoch}
	if epoch > 0 && n.clock-n.turns[epoch-1] < 2*credentials.Skew {
		epochs = append(epochs, epoch-1)
	}
	// A node holds the next epoch's keys, and renews early in each epoch.
	for i := epoch; i < len(n.turns); i++ {
		if i == epoch {
			epochs = append(epochs, i+1)
			continue
		}
		due := n.turns[i-1] + time.Duration(n.chance.Int64N(int64(n.turns[i]-n.turns[i-1])/2))
		n.later(due-n.clock, func() {
			if s.holder == m {
				n.fetchKeys(s, i+1)
			}
		})
	}
	n.fetchKeys(s, epochs...)
}

func (n *network) fetchKeys(s *subscription, epochs ...int) {
	if s.ended {
		return
	}
	m, first := s.holder, len(s.keys) == 0
	for _, epoch := range epochs {
		if len(s.wants) == 0 {
			s.keys[epoch] = n.keys.relayKeys(epoch, m.statement.Peer)
		} else if plan, err := n.keys.plan(s.want(epoch).filter()); err != nil {
			n.ledger.fault("the workload made a bad %v", err)
		} else {
			s.keys[epoch] = n.keys.readerKeys(epoch, plan, m.statement.Peer)
		}
	}
	var held []*wire.ReaderKeys
	for _, epoch := range slices.Sorted(maps.Keys(s.keys)) {
		held = append(held, s.keys[epoch])
	}
	if s.options.Durable {
		if first {
			s.options.Resume = s.saved.resume(seatsOf(held), cmp.Or(s.options.Since, n.now().Add(-credentials.Skew)), n.clock)
		}
		s.saved.setSeats(seatsOf(held))
	}
	n.step(m, func() {
		if err := m.Subscribe(s.id, n.keys.space, held, s.options); err != nil {
			n.ledger.fault("member %d cannot subscribe: %v", m.index, err)
		}
	})
}

func (n *network) unsubscribe(s *subscription) {
	s.ended = true
	n.step(s.holder, func() { s.holder.Unsubscribe(s.id) })
}

func (n *network) notify(s *subscription, notice member.Notice) {
	n.witness(s, notice)
	s.inbox = append(s.inbox, notice)
	n.consume(s)
}

// consume is the user reading all that has come, and saving how far it got.
func (n *network) consume(s *subscription) {
	m := s.holder
	if s.busy || m.dead {
		return
	}
	for _, notice := range s.inbox {
		switch {
		case notice.Checkpoint != nil:
			s.saved.reach(notice.Via, *notice.Checkpoint)
		case notice.Gap != nil:
			n.ledger.gaps++
			s.gaps = append(s.gaps, *notice.Gap)
			if notice.Gap.Feed != nil {
				s.saved.advance(notice.Via, notice.Gap.Feed.ID, notice.Gap.Last)
			}
		default:
			for _, e := range notice.Events {
				n.receive(s, notice.Feed, e)
				s.saved.advance(e.Via, notice.Feed.ID, e.Seq)
			}
			n.later(0, func() { n.step(m, func() { m.Router.Consumed(notice.Consumer) }) })
		}
	}
	s.inbox = nil
}
