package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// A ledger records who sent and got each event. It is the judge, and takes no
// router's word for anything.
type ledger struct {
	streams map[feed.ID]*stream
	order   []*published
	// problems are the broken rules, in words.
	problems         []string
	gaps, duplicates int
	// late counts the events that filled open gaps.
	late    int
	latency moments
	// kin is nil unless the run watches who could have helped whom.
	kin map[link.Seat]map[link.Seat]kinship
}

type published struct {
	event
	stream *stream
	seq    uint64
	at     time.Duration
	// onRecord is when a head first showed that it exists.
	onRecord time.Duration
	// place is its index in the ledger's order.
	place int
	// owed has the subscriptions that were ready for it or got it, and whether it has come.
	owed   map[*subscription]bool
	copies map[*host]int
	// reached says when it came to each seat, if kin are watched.
	reached map[link.Seat]time.Duration
	// calm is set if the network had settled, so that not even a gap will do.
	calm bool
}

func (p *published) String() string {
	return fmt.Sprintf("event %d in feed %v (at %v)", p.seq, p.stream, p.at)
}

func (l *ledger) fault(format string, args ...any) {
	l.problems = append(l.problems, fmt.Sprintf(format, args...))
}

// enter records an event as it is published.
func (n *network) enter(p *published) {
	p.place, p.owed, p.copies = len(n.ledger.order), map[*subscription]bool{}, map[*host]int{}
	p.reached, p.onRecord = map[link.Seat]time.Duration{}, never
	p.stream.events, n.ledger.order = append(p.stream.events, p), append(n.ledger.order, p)
	for _, s := range n.subscriptions {
		s.promised = s.promised || (s.live() && s.core.Ready())
		if s.promised && (s.live() || s.durable) && s.matches(p) {
			p.owed[s] = false
		}
	}
}

func (l *ledger) countCopies(from *host, m feed.Message) {
	for _, b := range m.Batches {
		for _, e := range b.Events {
			l.streams[m.Feed.ID].events[e.Seq-1].copies[from]++
		}
	}
}

// receive judges an event as its user gets it.
func (n *network) receive(s *subscription, f *feed.Feed, e member.Sealed) {
	l, m := n.ledger, s.holder
	p := l.streams[f.ID].events[e.Seq-1]
	came, owed := p.owed[s]
	switch {
	case came:
		l.duplicates++
		l.fault("%v: member %d got %v twice", n.clock, m.index, p)
	case !s.matches(p) || start.Add(p.at).Before(s.options.Since):
		l.fault("%v: member %d got %v unasked", n.clock, m.index, p)
	case e.Manifest != nil && (e.Body == nil || !e.Body.Complete()):
		l.fault("%v: member %d got %v without all its pieces", n.clock, m.index, p)
	case owed:
		l.latency.add(n.clock - p.at)
	}
	p.owed[s] = true
	if e.Late {
		l.late++
		open := func(gap dissemination.Gap) bool { return gap.Open && covers(gap, p) }
		// The last events of a crashed feed may be overtaken. A node reports those as gaps to an ordered subscription.
		crashed := p.stream.publisher.dead && !p.stream.closed
		if !crashed && (!slices.ContainsFunc(s.gaps, open) || s.options.Ordered) {
			l.fault("%v: member %d got %v late, without an open gap before it", n.clock, m.index, p)
		}
		return
	}
	in := lane{publisher: p.stream.feed.Publisher}
	if !s.options.Ordered {
		in.via = e.Via
	}
	if s.latest == nil {
		s.latest = map[lane]*published{}
	}
	if before := s.latest[in]; before != nil && before.place > p.place && !came {
		l.fault("%v: member %d got %v after %v", n.clock, m.index, p, before)
	}
	s.latest[in] = p
}

// covers reports whether a gap tells its user that an event may be lost.
func covers(gap dissemination.Gap, p *published) bool {
	if gap.Feed == nil {
		// Heads neither expire nor are lost here, so a gap without a publisher excuses nothing.
		at := start.Add(p.at)
		return gap.Publisher == p.stream.feed.PublisherName && !at.Before(gap.From) && !at.After(gap.Until)
	}
	if s := p.stream; s.recorded == never && s.previous != nil && gap.Possible {
		// Nobody can know of such a feed, but the one before it never ends on record.
		for s = s.previous; s.recorded == never && s.previous != nil; s = s.previous {
		}
		if s.feed.ID == gap.Feed.ID {
			return true
		}
	}
	return gap.Feed.ID == p.stream.feed.ID && gap.First <= p.seq && (gap.Possible || p.seq <= gap.Last)
}

// couldComeLate reports whether a subscription that takes late events lacks one that a running keeper has.
func (n *network) couldComeLate(s *subscription, p *published) bool {
	return !s.options.Ordered && n.Recovery.Form != dissemination.Off &&
		slices.ContainsFunc(n.keepersOf(p), func(keeper *host) bool { return !keeper.dead })
}

// judgeCaughtUp finds fault if a subscription hears that its backlog is over twice, or before it has had all of that.
func (n *network) judgeCaughtUp(s *subscription) {
	if s.caughtUp {
		n.ledger.fault("%v: member %d catches up twice", n.clock, s.holder.index)
	}
	s.caughtUp = true
	for _, p := range n.ledger.order {
		came, owed := p.owed[s]
		told := slices.ContainsFunc(s.gaps, func(gap dissemination.Gap) bool { return covers(gap, p) })
		if owed && !came && !told && p.onRecord < s.seated {
			n.ledger.fault("%v: member %d has caught up without %v", n.clock, s.holder.index, p)
		}
	}
}

// missing describes the events that are still owed.
func (n *network) missing() (problems []string) {
	for _, p := range n.ledger.order {
		for _, s := range n.subscriptions {
			if came, owed := p.owed[s]; !owed || came || !s.live() || p.stream.untraceable() {
				continue
			}
			told := slices.ContainsFunc(s.gaps, func(gap dissemination.Gap) bool { return covers(gap, p) })
			if p.calm || !told || n.couldComeLate(s, p) {
				problems = append(problems,
					fmt.Sprintf("member %d never got %v (told of a gap: %t)", s.holder.index, p, told))
			}
		}
	}
	return problems
}

// copies returns the most copies of one event that the publisher sent, and
// that any other member but a relay did.
func (l *ledger) copies(publisher *host) (byPublisher, byBusiest int) {
	for _, p := range l.order {
		for m, copies := range p.copies {
			if m == publisher {
				byPublisher = max(byPublisher, copies)
			} else if !m.statement.Relay {
				byBusiest = max(byBusiest, copies)
			}
		}
	}
	return byPublisher, byBusiest
}
