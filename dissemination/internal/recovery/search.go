package recovery

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// An Outcome is how far the asking of keepers has come.
type Outcome int

// The outcomes.
const (
	// Asking means that it is worth waiting.
	Asking Outcome = iota
	// Answered means that every keeper has listed all that it has.
	Answered
	// Unanswered means that some keeper has not, and is no longer waited for.
	Unanswered
)

// A Search has keepers list the feeds of one publisher, page by page, as far as its reader needs them next.
type Search struct {
	seat      *Seat
	publisher peer.ID
	patience  time.Duration
	found     func([]*catalog.Feed)
	keepers   map[peer.ID]*listed

	// from is where the reader has needed feeds since progressed, by Clock.Awake.
	from       time.Time
	progressed time.Duration
	// paging is set if the last page said that more follow.
	paging bool
}

// listed is what one keeper has said in a search: it has listed all its feeds that started from one time through another.
type listed struct {
	from, through time.Time
	pace          listPace
	// awaited is set from when the keeper is asked until it gives a valid page. That began at since, by Clock.Awake.
	awaited bool
	since   time.Duration
}

func (l *listed) covers(from, through time.Time) bool {
	return l != nil && !l.through.IsZero() && !l.from.After(from) && !l.through.Before(through)
}

// NewSearch returns a search that has asked nobody yet. It waits for keepers as long as patience, and calls found with
// the feeds of each page.
func (s *Seat) NewSearch(publisher peer.ID, patience time.Duration, found func([]*catalog.Feed)) *Search {
	return &Search{
		seat: s, publisher: publisher, patience: patience, found: found,
		keepers: map[peer.ID]*listed{}, progressed: s.clock.Awake,
	}
}

// Pursue asks each keeper that has yet to list the feeds that started from one time through another.
func (q *Search) Pursue(from, through time.Time) Outcome {
	p, clock := q.seat.puller, q.seat.clock
	q.seat.config.Alarm.WantTick()
	if p.settings.Disabled {
		return Answered
	}
	if !from.Equal(q.from) {
		q.from, q.progressed = from, clock.Awake
		for _, said := range q.keepers {
			said.pace = listPace{}
		}
	}
	outcome := Answered
	for _, keeper := range p.keepers(q.publisher, q.seat.config.Type) {
		if q.keepers[keeper.Peer].covers(from, through) {
			continue
		}
		// A keeper that is no longer waited for is still asked, as long as the reader has not moved on.
		q.ask(keeper, from, through)
		// One that gives no usable page uses up its time once, and not again for each hole.
		waited := clock.Awake - min(q.progressed, q.keepers[keeper.Peer].since)
		if !p.peers.away(keeper.Peer) && waited <= q.patience {
			outcome = Asking
		} else if outcome == Answered {
			outcome = Unanswered
		}
	}
	return outcome
}

// AskPublisher has the publisher alone list its feeds from a time on, and reports whether it has done so.
func (q *Search) AskPublisher(from time.Time) (answered bool) {
	p := q.seat.puller
	answered = q.keepers[q.publisher].covers(from, from)
	if !answered && !p.settings.Disabled {
		q.ask(link.RecoveryPeer{Peer: q.publisher, Contact: p.catalog.Contact(q.publisher, q.seat.config.Type)}, from, from)
	}
	return answered
}

func (q *Search) ask(keeper link.RecoveryPeer, from, through time.Time) {
	p, typ := q.seat.puller, q.seat.config.Type
	if q.keepers[keeper.Peer] == nil {
		q.keepers[keeper.Peer] = &listed{}
	}
	said := q.keepers[keeper.Peer]
	if !said.awaited {
		said.awaited, said.since = true, p.clock.Awake
	}
	if !said.pace.due(p.clock.Now) {
		return
	}
	// A last page speaks for all feeds that are known now, but not for those that start later.
	if known := p.catalog.FeedsOf(q.publisher, typ); len(known) > 0 && known[len(known)-1].Started.After(through) {
		through = known[len(known)-1].Started
	}
	query := feed.Query{Type: typ, Publisher: q.publisher, From: from}
	p.sendList(keeper, query, func(page *feed.Page, feeds []*catalog.Feed) {
		said.from, said.through, said.awaited = from, through, false
		if page.More {
			said.through = feeds[len(feeds)-1].Started
		}
		q.paging = page.More
		q.found(feeds)
	})
}

// Postpone restarts the time after which keepers are no longer waited for.
func (q *Search) Postpone() {
	q.progressed = q.seat.clock.Awake
	for _, said := range q.keepers {
		// A keeper that has used up its time does not get it again.
		said.awaited = said.awaited && q.progressed-said.since > q.patience
	}
}

// The rest of the methods may be called on a nil Search, in which nobody has been asked.

// Listed reports whether any keeper has listed the feeds that started from one time through another.
func (q *Search) Listed(from, through time.Time) bool {
	if q != nil {
		for _, said := range q.keepers {
			if said.covers(from, through) {
				return true
			}
		}
	}
	return false
}

// Pending reports whether a listing that is under way has yet to come to those feeds.
func (q *Search) Pending(from, through time.Time) bool {
	return q != nil && q.paging && !q.Listed(from, through)
}

// ListedByRelays reports whether every relay has listed them.
func (q *Search) ListedByRelays(from, through time.Time) bool {
	return q != nil && !slices.ContainsFunc(q.seat.puller.catalog.Relays(), func(relay link.RecoveryPeer) bool {
		return !q.keepers[relay.Peer].covers(from, through)
	})
}
