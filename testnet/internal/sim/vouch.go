package sim

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// reachTime is how long another must have been in reach, and have had an event,
// for a gap around it to be needless. It outlasts a dial that fails.
const reachTime = 8 * time.Second

// A kinship is another seat that a seat could ask, and since when.
type kinship struct {
	holder *host
	since  time.Duration
}

// witness sees a notice as the core gives it, which may be long before its user does.
func (n *network) witness(s *subscription, notice member.Notice) {
	if notice.Gap != nil && n.Recovery.Form != dissemination.Off {
		n.judgeGap(s, notice)
	}
	if n.ledger.kin == nil {
		return
	}
	for _, e := range notice.Events {
		p := n.ledger.streams[notice.Feed.ID].events[e.Seq-1]
		// An aggregating seat that wants only part of its credential cannot vouch for all of it.
		if w := s.want(p.stream.slot); n.Mode == dissemination.Aggregate && w.x != nil && w.y != nil && !w.granted {
			continue
		}
		if seat := s.holder.seatFor(e.Via); p.reached[seat] == 0 {
			p.reached[seat] = n.clock
		}
	}
}

// judgeGap finds fault with a gap if anybody in reach had one of its events. A gap that is final for a subscription
// which takes late events is at fault too if any keeper has one, in reach or not.
func (n *network) judgeGap(s *subscription, notice member.Notice) {
	m, gap := s.holder, *notice.Gap
	if gap.Publisher == "" {
		n.ledger.fault("%v: member %d doubts the directory, which has lost nothing", n.clock, m.index)
	}
	inReach := func(other *host) bool {
		return !other.dead && other.side == m.side && n.longAgo(max(other.steady, m.steady))
	}
	kin := n.ledger.kin[m.seatFor(notice.Via)]
	for _, p := range n.ledger.order {
		if came, owed := p.owed[s]; !covers(gap, p) || came || !owed || !n.lacks(notice, p) {
			continue
		}
		var helpers []int
		for _, keeper := range n.keepersOf(p) {
			if inReach(keeper) || (!gap.Open && !s.options.Ordered) {
				helpers = append(helpers, keeper.index)
			}
		}
		for seat, k := range kin {
			// A seat can be asked only for a feed that the asker has heard of. And only while both hold the present
			// epoch's keys for their seats, which they may not once a grant has changed.
			regranted := s.regranted() || slices.ContainsFunc(k.holder.subscriptions, (*subscription).regranted)
			if at := p.reached[seat]; gap.Feed != nil && !regranted && at > 0 && n.longAgo(max(at, k.since)) && inReach(k.holder) {
				helpers = append(helpers, k.holder.index)
			}
		}
		slices.Sort(helpers)
		if len(helpers) > 0 {
			n.ledger.fault("%v: member %d reports a gap from %d to %d (open: %t), though members %v have %v", n.clock, m.index,
				gap.First, gap.Last, gap.Open, helpers, p)
			return
		}
	}
}

// lacks reports whether a gap is about an event, which its times alone do not settle. They are only bounds, and a gap
// that joins several holes spans the events of other seats between them.
func (n *network) lacks(notice member.Notice, p *published) bool {
	move := notice.Gap.Move
	values, err := n.keys.space.Type.ReadEvent(p.json())
	if err != nil {
		n.ledger.fault("the workload made a bad event: %v", err)
		return false
	}
	inSeat := n.patterns.inSeat(notice.Via, values)
	return inSeat && (move.Empty() || move.Contains(progress.Within(p.stream.feed, p.seq-1, p.seq)))
}

func (n *network) longAgo(since time.Duration) bool { return n.clock-since >= reachTime }

// keepersOf returns the relays and the publisher, in their latest lives, that have long had an event on disk.
func (n *network) keepersOf(p *published) (keepers []*host) {
	stored := func(b storedBatch) bool { return b.After < p.seq && p.seq <= b.Last() && n.longAgo(b.at) }
	for _, id := range append(slices.Clone(n.keyServer.bulletin.Relays), p.stream.feed.Publisher) {
		if keeper := n.byID[id]; slices.ContainsFunc(keeper.disk[p.stream.feed.ID], stored) {
			keepers = append(keepers, keeper)
		}
	}
	return keepers
}

// seatFor returns the member's newest seat with a credential.
func (m *host) seatFor(c credentials.Credential) link.Seat {
	for _, seat := range slices.Backward(m.Seats()) {
		if seat.Credential == c {
			return seat.ID
		}
	}
	return 0
}
