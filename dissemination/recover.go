package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// lagPatience is how long a seat may stand still behind the publisher before
	// it stops counting on its links. It outlasts most repairs of a tree.
	lagPatience = 5 * time.Second
	// maxRanges bounds the holes in one Pull.
	maxRanges = 32
	// maxBackfills bounds the feeds that one tap pulls at once.
	maxBackfills = 16
)

// A standstill measures how long a position has not moved.
type standstill struct {
	timing bool
	at     mark
	since  time.Duration
}

func (s *standstill) lasted(at mark, awake time.Duration) time.Duration {
	if !s.timing || s.at != at {
		*s = standstill{timing: true, at: at, since: awake}
	}
	return awake - s.since
}

// recover pulls what a seat and its taps are missing.
func (r *Router) recover(h *hub) {
	if h.source || !h.started {
		return
	}
	for _, t := range h.tracks {
		if t.live {
			r.mend(t)
		}
	}
	for _, reader := range h.readers {
		if reader.tap != nil {
			r.backfillAll(reader)
		}
	}
	r.gatherPieces(h)
}

// mend fills the holes in what a seat's links bring, and stands in for links
// that bring nothing.
func (r *Router) mend(t *track) {
	k := t.feed
	r.heedRumour(t)
	if t.reached >= k.last || t.declined || !t.own.usable() {
		t.need, t.still = nil, standstill{}
		return
	}
	until := t.promised
	stood := t.still.lasted(t.reached, r.awake)
	if (t.need != nil && t.need.unfed) || (t.reached >= until && stood >= lagPatience && !t.hub.congested()) {
		until = k.last
	}
	if t.reached >= until {
		t.need = nil
		return
	}
	if t.need == nil {
		t.need = r.newNeed(t, t.scope, t.interest())
		t.need.unfed = until > t.promised
	}
	if lost, ok := r.pullRange(t.need, Range{t.reached, until}); ok {
		r.lose(t, lost, t.scope)
		t.reached = lost.Through
		t.advance()
	}
}

// pullRange pursues the holes in a range. Once that is hopeless it returns the
// part that nobody has.
func (r *Router) pullRange(n *need, within Range) (lost Range, hopeless bool) {
	t := n.track
	if !r.pursue(n, within.After, func(pull *wire.Pull, _ *acquaintance) {
		for _, hole := range t.holes(within, n.scope, maxRanges) {
			pull.Ranges = append(pull.Ranges, hole.wire())
		}
	}) {
		return Range{}, false
	}
	return Range{within.After, min(within.Through, t.resumes(within.After, n.scope), n.resumes())}, true
}

func (r *Router) backfillAll(reader *reader) {
	waiting, pulling := queuesOf(reader), 0
	for _, c := range reader.cursors {
		if waiting.holds(c) || pulling == maxBackfills {
			c.need = nil
			continue
		}
		if r.backfill(c); c.need != nil {
			pulling++
		}
	}
}

// backfill pulls what a tap needs from before its seat's position in the feed,
// and asks how a feed ended that was never closed.
func (r *Router) backfill(c *cursor) {
	t, k := c.track, c.track.feed
	within, wanted := r.missing(c)
	if !wanted {
		c.need = nil
		return
	}
	if t.covering(c.read, c.scope) != nil || t.lostUntil(c.read, c.scope) > c.read {
		// The tap's user is the slow one. The need keeps what partners have said.
		if c.need != nil {
			c.need.moved = r.awake
		}
		return
	}
	if !r.selects(c) {
		return
	}
	if c.need == nil {
		interest := c.selection.interest
		if c.scope == nil {
			interest = &wire.Interest{Token: interest.GetToken(), Dimension: interest.GetDimension()}
		}
		c.need = r.newNeed(t, c.scope, interest)
		c.need.tapped, c.need.unfed = c, within.Through == finished
	}
	switch lost, hopeless := r.pullRange(c.need, within); {
	case !hopeless:
	case c.read < k.last:
		r.lose(t, Range{lost.After, min(lost.Through, k.last)}, c.scope)
	default:
		r.doubt(c)
	}
}

// missing returns the part of a feed that a tap cannot expect from its seat's links.
func (r *Router) missing(c *cursor) (within Range, ok bool) {
	t, k := c.track, c.track.feed
	past := k.ended.Before(c.reader.tap.added)
	switch {
	case c.read < k.last && t.live:
		return Range{c.read, min(t.reached, k.last)}, c.read < t.reached
	case c.read < k.last:
		// A link may be about to offer the feed.
		return Range{c.read, k.last}, past || c.need != nil || c.still.lasted(c.read, r.awake) >= lagPatience
	case k.closed || c.doubted:
		return Range{}, false
	case k.next == nil && !k.lapsed(r.now) && r.synced.Sub(k.alive) < silentFeed:
		c.still = standstill{}
		return Range{}, false
	}
	return Range{c.read, finished}, past || c.still.lasted(c.read, r.awake) >= newsLag
}

// passOver moves a tap past the events that a keeper says are too old for it.
func (r *Router) passOver(c *cursor, older mark) {
	if older = min(older, c.track.feed.last); older > c.read && !c.reader.tap.notBefore.IsZero() {
		c.read = older
		r.touchOrder(c.reader)
	}
}
