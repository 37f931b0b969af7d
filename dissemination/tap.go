package dissemination

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// gapPatience is how long a tap may stand still behind a number that the
// publisher has signed before the range between is given up. It outlasts a
// stalled reader upstream and a search for a new parent.
const gapPatience = 20 * time.Second

// A Tap identifies one local subscription's share of one seat.
type Tap uint64

// Interests are what a tap wants, by epoch. Feeds of an epoch that is absent
// wait for it; those of an epoch whose interest is nil are passed over.
type Interests map[credentials.Epoch]*wire.Interest

// A tap is a reader in this process.
type tap struct {
	id        Tap
	interests Interests
	// continues is set if the subscription was running before the tap.
	continues bool
	// positions has the feeds that are not at their start and have no cursor.
	positions map[feed.ID]mark
	lags      map[feed.ID]lag
}

// A lag is a position short of the publisher's, and how long it has lasted.
type lag struct {
	at     mark
	waited time.Duration
}

func (t *tap) ignores(k *known) bool {
	interest, decided := t.interests[k.Epoch]
	return decided && interest == nil
}

// owes reports whether a feed must be read whole although it began before the
// tap: an earlier tap of the subscription had no keys for it.
func (t *tap) owes(k *known) bool { return t.continues && t.interests[k.Epoch] != nil }

// SetTap starts a tap on a seat, or replaces its interests. A new tap starts at
// the feeds' heads, unless it continues a subscription that changes seats.
func (r *Router) SetTap(id Tap, seat link.Seat, interests Interests, continues bool) {
	if reader := r.taps[id]; reader != nil {
		reader.tap.interests = interests
		r.touchReader(reader)
		return
	}
	r.taps[id] = r.addReader(r.seats[seat], &reader{tap: &tap{id: id, interests: interests, continues: continues, positions: map[feed.ID]mark{}}})
}

// RemoveTap forgets a tap.
func (r *Router) RemoveTap(id Tap) {
	if reader := r.taps[id]; reader != nil {
		delete(r.taps, id)
		r.removeReader(reader)
	}
}

// Consumed says that a tap has dealt with its oldest Deliver.
func (r *Router) Consumed(id Tap) {
	if reader := r.taps[id]; reader != nil && len(reader.inFlight) > 0 {
		r.release(reader, 1)
	}
}

// openTap starts a new tap at the feed's head, and a ready one where it stands.
func (r *Router) openTap(reader *reader, t *track) {
	at := endOf(t.head)
	if reader.ready || reader.tap.owes(t.feed) {
		at = reader.tap.positions[t.feed.ID]
	}
	// With no event left to read, the close is not worth asking for.
	if t.closedAt(at + 1) {
		at = endOf(t.head)
	}
	r.addCursor(reader, t, at).wanted = true
}

// startTap fixes the tap's position in every feed that exists, so that any
// other is known to be new and is read from its first event.
func (r *Router) startTap(reader *reader) {
	for _, k := range r.catalog.list {
		if _, placed := reader.tap.positions[k.ID]; !placed && k.Type == reader.hub.typ && k.last > 0 && !reader.tap.owes(k) {
			reader.tap.positions[k.ID] = k.last
		}
	}
	r.emit(TapReady{Tap: reader.tap.id})
}

func (r *Router) selectForTap(c *cursor) {
	k, tap := c.track.feed, c.reader.tap
	if tap.ignores(k) {
		c.selection, c.scope = &selection{none: true}, scope{}
	} else if interest := tap.interests[k.Epoch]; interest != nil {
		c.selection, c.scope = r.newSelection(c.track, interest, nil), r.scopeOf(c.track, interest)
	}
}

func (reader *reader) position(id feed.ID) mark {
	if c := reader.cursorOf(id); c != nil {
		return c.read
	}
	return reader.tap.positions[id]
}

// audit finds the feeds that a tap cannot follow. Feeds are known from the
// directory too, so it notices one that came and went unseen.
func (r *Router) audit(reader *reader) {
	if reader.tap == nil || !reader.ready {
		return
	}
	before := reader.tap.lags
	reader.tap.lags = map[feed.ID]lag{}
	// A feed waits its turn while an earlier one of its publisher is moving.
	moving := map[peer.ID]bool{}
	for _, k := range r.catalog.list {
		at := reader.position(k.ID)
		if k.Type != reader.hub.typ || at >= k.last {
			continue
		}
		waited := before[k.ID].waited + sweepInterval
		if before[k.ID].at != at || moving[k.Publisher] || reader.slowOn(k) {
			moving[k.Publisher], waited = true, 0
		}
		if waited > gapPatience {
			r.giveUp(reader, k)
		} else {
			reader.tap.lags[k.ID] = lag{at: at, waited: waited}
		}
	}
}

// slowOn reports whether a tap's delay in a feed is this peer's own: its user
// has events waiting, or its pairings are not done.
func (reader *reader) slowOn(k *known) bool {
	deriving := func(s *selection) bool { return s != nil && !s.usable() }
	c := reader.cursorOf(k.ID)
	return (len(reader.inFlight) > 0 && reader.backlog() > 0) || (c != nil && (deriving(c.selection) || deriving(c.track.own)))
}

// giveUp reports as a gap all that a tap has not read of a feed.
func (r *Router) giveUp(reader *reader, k *known) {
	at := reader.position(k.ID)
	if at >= k.last {
		return
	}
	if !reader.tap.ignores(k) {
		r.emit(Gap{Tap: reader.tap.id, Feed: k.Feed, First: at + 1, Last: k.last})
	}
	reader.tap.positions[k.ID] = k.last
	if c := reader.cursorOf(k.ID); c != nil {
		c.read, c.told, c.tail = k.last, k.last, nil
	}
}
