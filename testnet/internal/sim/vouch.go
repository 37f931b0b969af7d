package sim

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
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
		if w := s.want(p.stream.slot); n.Mode == dissemination.Aggregate && w.x != nil && w.y != nil {
			continue
		}
		if seat := s.holder.seatFor(e.Via); p.reached[seat] == 0 {
			p.reached[seat] = n.clock
		}
	}
}

// judgeGap finds fault with a gap if anybody in reach had one of its events.
func (n *network) judgeGap(s *subscription, notice member.Notice) {
	m, gap := s.holder, *notice.Gap
	if gap.Feed == nil {
		for _, stream := range n.ledger.streams {
			if (gap.Publisher == "" || gap.Publisher == stream.feed.PublisherName) && stream.recorded > m.readAt {
				return
			}
		}
		n.ledger.fault("%v: member %d reports a gap of unknown feeds, though it has seen all records", n.clock, m.index)
		return
	}
	long := func(since time.Duration) bool { return n.clock-since >= reachTime }
	inReach := func(other *host) bool {
		return !other.dead && other.side == m.side && long(max(other.steady, m.steady))
	}
	stream, kin := n.ledger.streams[gap.Feed.ID], n.ledger.kin[m.seatFor(notice.Via)]

	keepers := []*host{n.byID[gap.Feed.Publisher]}
	for _, other := range n.members {
		// A relay is known to all while it is a root.
		if other.statement.Relay && n.directory.held[other] == n.keys.space.Dimensions() {
			keepers = append(keepers, other)
		}
	}
	for _, p := range stream.events {
		if !covers(gap, p) || start.Add(p.at).Before(s.options.Since) {
			continue
		}
		stored := func(b storedBatch) bool { return b.After < p.seq && p.seq <= b.Last() && long(b.at) }
		var helpers []int
		for _, keeper := range keepers {
			if inReach(keeper) && slices.ContainsFunc(keeper.disk[gap.Feed.ID], stored) {
				helpers = append(helpers, keeper.index)
			}
		}
		for seat, k := range kin {
			if at := p.reached[seat]; at > 0 && long(max(at, k.since)) && inReach(k.holder) {
				helpers = append(helpers, k.holder.index)
			}
		}
		slices.Sort(helpers)
		if len(helpers) > 0 {
			n.ledger.fault("%v: member %d reports a gap from %d to %d, though members %v have %v", n.clock, m.index,
				gap.First, gap.Last, helpers, p)
			return
		}
	}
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
