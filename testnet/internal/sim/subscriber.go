package sim

import (
	"slices"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A subscription is one user's. A durable one outlives its holder.
type subscription struct {
	// wants has one for each slot, as the seats may change with the epoch. The last holds from then on.
	// A relay has none.
	wants   []want
	options member.Options
	durable bool

	// These belong to the present holder.
	holder  *host
	core    *member.Subscription
	renewal *renewal
	// begun is set once it is ready, from when its user reads.
	begun bool
	// seated is when it started, and caughtUp is set once it has been told that its backlog is over.
	seated   time.Duration
	caughtUp bool

	// promised is set once it has been ready with any holder.
	promised, ended bool
	// busy is set while the user does not read.
	busy bool

	// saved is its cursor on disk. That is written whenever it moves, so that a crash
	// is no excuse for a repeat.
	saved member.Bookmark
	gaps  []dissemination.Gap
	// latest is the last event that came in each lane.
	latest map[lane]*published
}

// A lane is what must come in order: one publisher's events by one seat or, if
// the subscription is ordered, by all.
type lane struct {
	publisher libp2p.ID
	via       credentials.Credential
}

func (s *subscription) live() bool { return len(s.wants) > 0 && !s.ended && !s.holder.dead }

func (s *subscription) regranted() bool { return len(s.wants) > 1 }

func (s *subscription) want(slot int) want { return s.wants[min(slot, len(s.wants)-1)] }

func (s *subscription) matches(p *published) bool {
	return len(s.wants) > 0 && s.want(p.stream.slot).matches(p.event)
}

func (n *network) addRelay(id libp2p.ID) *host {
	if last := n.keyServer.bulletin; !slices.Contains(last.Relays, id) {
		next := *last
		next.Revision, next.Relays = last.Revision+1, append(slices.Clone(last.Relays), id)
		n.keyServer.bulletin = &next
	}
	m := n.addMember(id, true)
	record := &directory.Record{Author: m.statement, Relay: &directory.Relay{}}
	n.later(gossipHops*n.Latency, func() { n.directory.tell(n.members, record) })
	held := map[feed.ID]dissemination.Range{}
	for id, batches := range m.disk {
		held[id] = batches.held()
	}
	n.seat(m, &subscription{options: member.Options{Keep: true, Retained: true, Held: held, Stored: m.stored}})
	return m
}

// subscribe starts a subscription. One that starts in the past is owed that too.
func (n *network) subscribe(m *host, s *subscription) {
	n.subscriptions = append(n.subscriptions, s)
	s.promised = !s.options.Since.IsZero()
	if s.promised {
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
	if s.durable {
		s.options.Cursor = member.NewCursor(s.saved, s.options.Since, n.now(), 0)
	}
	s.holder, s.core, s.renewal, s.begun = m, member.NewSubscription(s.options), n.newRenewal(), false
	s.seated, s.caughtUp = n.clock, false
	m.subscriptions = append(m.subscriptions, s)
	s.core.AddKeys(n.keys.space, n.issue(s, n.scheduleOf(m).Missing(credentials.Epoch{}, n.now())))
	n.step(m, func() { n.mustWork(m, m.Subscribe(s.core, n.keys.space)) })
}

func (n *network) mustWork(m *host, err error) {
	if err != nil {
		n.ledger.fault("member %d cannot subscribe: %v", m.index, err)
	}
}

// issue returns a subscription's keys for some epochs.
func (n *network) issue(s *subscription, epochs []credentials.Epoch) (keys []*wire.ReaderKeys) {
	for _, epoch := range epochs {
		if len(s.wants) == 0 {
			keys = append(keys, n.keys.relayKeys(epoch, s.holder.statement.Peer))
		} else if plan, err := n.patterns.plan(s.want(n.slotOf(epoch))); err != nil {
			n.ledger.fault("the workload made a bad %v", err)
		} else {
			keys = append(keys, n.keys.readerKeys(epoch, plan, s.holder.statement.Peer))
		}
	}
	return keys
}

func (n *network) renewSubscription(s *subscription) {
	if s.ended {
		return
	}
	m := s.holder
	n.renew(m, s.renewal, s.core.Keys.Horizon, func(epochs []credentials.Epoch) {
		if !s.ended {
			s.core.AddKeys(n.keys.space, n.issue(s, epochs))
			n.mustWork(m, m.Renewed(s.core, n.keys.space, n.scheduleOf(m)))
		}
	})
}

// fetchPastKeys does nothing while the key server is down, since the member asks again.
func (n *network) fetchPastKeys(m *host, s *subscription) {
	if s.ended || n.keyServer.down {
		return
	}
	n.step(m, func() {
		n.hearBulletin(m)
		for epochs := m.NeededEpochs(s.core, n.scheduleOf(m)); len(epochs) > 0; epochs = m.NeededEpochs(s.core, n.scheduleOf(m)) {
			past := member.PastKeys{Asked: epochs, Issued: n.issue(s, epochs)}
			n.mustWork(m, m.AddPastKeys(s.core, n.keys.space, n.scheduleOf(m), past))
		}
	})
}

func (n *network) unsubscribe(s *subscription) {
	s.ended = true
	n.step(s.holder, func() { s.holder.Unsubscribe(s.core) })
}

// consume is the user reading all that has come, and saving how far it got.
func (n *network) consume(s *subscription) {
	m, inbox := s.holder, s.core.Inbox
	if m.dead || s.ended || !s.begun && !s.core.Ready() {
		return
	}
	if !s.begun && s.durable {
		inbox.SettleCursor()
		s.saved = s.options.Cursor.Snapshot()
	}
	s.begun = true
	consumed := func(credit member.Credit) {
		n.later(0, func() { n.step(m, func() { m.Consumed(credit) }) })
	}
	for !s.busy {
		item, found := inbox.Peek(consumed)
		if !found {
			break
		}
		if item.Milestone != 0 {
			n.judgeCaughtUp(s)
			inbox.Skip()
			continue
		}
		if item.Gap != nil {
			n.ledger.gaps++
			s.gaps = append(s.gaps, *item.Gap)
		} else {
			n.receive(s, item.Feed, item.Sealed)
		}
		if ticket := inbox.Take(); s.durable {
			s.options.Cursor.Finish(ticket, ticket)
		}
	}
	if s.durable && s.options.Cursor.Moved() {
		s.saved = s.options.Cursor.Snapshot()
	}
}
