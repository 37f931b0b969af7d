package dissemination

import (
	"maps"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Tap identifies one local subscription's share of one seat.
type Tap uint64

// An Order names taps whose events are merged by their numbers.
type Order uint64

// Interests are what a tap wants, by epoch. Feeds of an epoch that is absent
// wait for it; those of an epoch whose interest is nil are passed over.
type Interests map[credentials.Epoch]*wire.Interest

// A Start says where a tap begins, and how it delivers. By default it begins at
// the feeds' heads.
type Start struct {
	// Since begins with the events published from that time on.
	Since time.Time
	// Resume, if it has a time, begins at a checkpoint instead. Events from
	// before Since are still passed over.
	Resume Checkpoint
	// Sibling is a tap of the same subscription, if that is already running.
	// What it has finished is not read again.
	Sibling Tap
	Order   Order
	// From, if set, says whose feeds to read.
	From func(credentials.Attributes) bool
	// Attributes, if set, returns all that the member may have in an epoch, or false
	// if it cannot tell yet. The tap can then do without events that need others.
	Attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// Durable asks for checkpoints.
	Durable bool
	// Keep has the tap store all of its seat's events, of which Held is on disk.
	Keep bool
	Held map[feed.ID]Range
}

// A tap is a reader in this process.
type tap struct {
	id         Tap
	interests  Interests
	order      *order
	durable    bool
	from       func(credentials.Attributes) bool
	attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// excluded is set once the member has failed a publisher's requirement.
	excluded bool
	// held is not nil in a keeper.
	held map[feed.ID]Range
	// unstored has, for a relay, the number after which a write to disk failed.
	unstored map[feed.ID]mark

	// Feeds that were over before since are not owed, nor are events before notBefore.
	since, notBefore time.Time
	// placed is set once the tap has a position in every feed: any that it has
	// not met is read from its first event.
	placed bool
	// positions has the feeds that are not at their start and have no cursor.
	positions map[feed.ID]mark
	// added is when the tap was, and touched when it last knew the directory.
	added, touched time.Time
	deliveries     uint64
	saved          Checkpoint
}

// tapping is the part of a cursor that only a tap's has.
type tapping struct {
	began mark
	need  *need
	still standstill
	// doubted is set once the tap knows that the feed may have gone further.
	doubted bool
	// orphan is set while the feed before this one is owed, and unheard of.
	orphan bool
	opened time.Duration
	// confined is set once the selection leaves out what the member may not read.
	// Until then, met is the last wrap whose requirement it has met.
	confined bool
	met      *feed.Wrap
}

type order struct {
	id      Order
	readers []*reader
}

func (t *tap) ignores(k *known) bool {
	interest, decided := t.interests[k.Epoch]
	return (decided && interest == nil && t.held == nil) || t.rejects(k)
}

func (t *tap) rejects(k *known) bool { return t.from != nil && !t.from(k.Attributes) }

// SetTap starts a tap on a seat, or replaces its interests and ignores start.
func (r *Router) SetTap(id Tap, seat link.Seat, interests Interests, start Start) {
	if reader := r.taps[id]; reader != nil {
		reader.tap.interests = interests
		r.touchReader(reader)
		return
	}
	t, h := r.newTap(id, interests, start), r.seats[seat]
	tapper := &reader{tap: t}
	if start.Order != 0 {
		if r.orders[start.Order] == nil {
			r.orders[start.Order] = &order{id: start.Order}
		}
		t.order = r.orders[start.Order]
		t.order.readers = append(t.order.readers, tapper)
	}
	if start.Keep {
		h.keeper, r.disk.kept = tapper, append(r.disk.kept, h.typ)
	}
	r.taps[id] = r.addReader(h, tapper)
	r.followAll(tapper)
}

func (r *Router) newTap(id Tap, interests Interests, start Start) *tap {
	t := &tap{id: id, interests: interests, durable: start.Durable, from: start.From, attributes: start.Attributes, positions: map[feed.ID]mark{}, added: r.now, placed: true}
	switch {
	case !start.Resume.Time.IsZero():
		t.since, t.notBefore = start.Resume.Time, start.Since
		maps.Copy(t.positions, start.Resume.Positions)
	case !start.Since.IsZero():
		t.since, t.notBefore = start.Since, start.Since
	default:
		t.since, t.placed = r.now.Add(-2*credentials.Skew), false
	}
	t.touched = t.since
	if sibling := r.taps[start.Sibling]; sibling != nil {
		t.since, t.touched, t.placed = sibling.tap.since, sibling.tap.touched, true
		maps.Copy(t.positions, sibling.tap.positions)
		maps.DeleteFunc(t.positions, func(id feed.ID, at mark) bool { return at != finished && r.catalog.byID[id] == nil })
	}
	if start.Keep {
		t.held, t.unstored = map[feed.ID]Range{}, map[feed.ID]mark{}
		for id, held := range start.Held {
			t.held[id], t.positions[id] = held, held.Through
		}
	}
	return t
}

// RemoveTap forgets a tap. If its subscription goes on, what the tap has not
// read is a gap.
func (r *Router) RemoveTap(id Tap, goesOn bool) {
	reader := r.taps[id]
	if reader == nil {
		return
	}
	for _, c := range reader.cursors {
		if k := c.track.feed; goesOn && c.selection != nil && c.read < k.last {
			r.emitGap(c, k.last)
		}
	}
	if o := reader.tap.order; o != nil {
		r.touchOrder(reader)
		if o.readers = remove(o.readers, reader); len(o.readers) == 0 {
			delete(r.orders, o.id)
		}
	}
	if reader.hub.keeper == reader {
		reader.hub.keeper = nil
	}
	delete(r.taps, id)
	r.removeReader(reader)
}

// Consumed says that a tap has dealt with its oldest Deliver.
func (r *Router) Consumed(id Tap) {
	if reader := r.taps[id]; reader != nil {
		r.consume(reader)
	}
}

func (r *Router) consume(reader *reader) {
	if len(reader.inFlight) > 0 {
		reader.release(reader.inFlight[0].number)
		r.touchOrder(reader)
	}
}

// Unfinished adds to epochs those in which a tap has a feed to read.
func (r *Router) Unfinished(id Tap, epochs map[credentials.Epoch]bool) {
	if reader := r.taps[id]; reader != nil {
		for _, c := range reader.cursors {
			epochs[c.track.feed.Epoch] = true
		}
	}
}

// mergedWith returns the taps whose events are merged with a tap's, and itself.
func mergedWith(tapper *reader) []*reader {
	if o := tapper.tap.order; o != nil {
		return o.readers
	}
	return []*reader{tapper}
}

// touchOrder has Drain look at a tap, and at those that may be waiting for it.
func (r *Router) touchOrder(reader *reader) {
	for _, other := range mergedWith(reader) {
		r.touchReader(other)
	}
}

// openTap starts a tap that is not yet placed at the feed's head.
func (r *Router) openTap(reader *reader, t *track) {
	if !reader.tap.placed {
		r.addTapCursor(reader, t, t.present())
		return
	}
	r.follow(reader, t.feed)
}

// startTap fixes the tap's position in every feed that exists, so that any
// other is known to be new.
func (r *Router) startTap(reader *reader) {
	tap := reader.tap
	if reader.ready = true; !tap.placed {
		for _, k := range r.catalog.list {
			if _, met := tap.positions[k.ID]; !met && k.Type == reader.hub.typ && reader.cursorOf(k.ID) == nil {
				r.addTapCursor(reader, r.trackOf(reader.hub, k), k.last)
			}
		}
		tap.placed = true
	}
	unknown := false
	for id, at := range tap.positions {
		if r.catalog.byID[id] == nil {
			// The position stays, in case the feed turns up after all.
			unknown = unknown || at != finished
			delete(tap.held, id)
		}
	}
	if r.wasOutOfTouch(reader) || unknown {
		r.emitDoubt(reader, Gap{})
	}
	r.checkpoint(reader)
	if !reader.hub.source {
		r.emit(TapReady{Tap: tap.id})
	}
}

func (r *Router) followAll(reader *reader) {
	for _, k := range r.catalog.list {
		if k.Type == reader.hub.typ {
			r.follow(reader, k)
		}
	}
}

// follow gives a placed tap a cursor in a feed, unless it has one or is done.
func (r *Router) follow(reader *reader, k *known) {
	tap := reader.tap
	at, met := tap.positions[k.ID]
	if !tap.placed || at == finished || reader.cursorOf(k.ID) != nil {
		return
	}
	if (!met && k.ended.Before(tap.since)) || (k.closed && at >= k.last && (met || k.linked)) {
		tap.positions[k.ID] = finished
		return
	}
	c := r.addTapCursor(reader, r.trackOf(reader.hub, k), at)
	c.doubted = c.doubted && !met
	c.orphan = !met && !k.linked && k.Previous.Ended.After(tap.since)
}

func (r *Router) addTapCursor(reader *reader, t *track, at mark) *cursor {
	tap, k := reader.tap, t.feed
	delete(tap.positions, k.ID)
	c := reader.addCursor(t, at)
	c.wanted, c.prompt, c.began, c.opened = true, tap.order != nil, at, r.awake
	// A publisher that crashed before the tap's time cost it nothing.
	c.doubted = k.ended.Before(tap.since) || k.alive.Add(silentFeed).Before(tap.since) || (!tap.placed && k.abandoned(r.now))
	return c
}

func (r *Router) finish(c *cursor) {
	c.reader.tap.positions[c.track.feed.ID] = finished
	c.close()
	r.touchOrder(c.reader)
}

func (r *Router) selectForTap(c *cursor) {
	tap := c.reader.tap
	interest := tap.interests[c.track.feed.Epoch]
	if tap.held != nil {
		interest = &wire.Interest{}
	}
	if interest != nil {
		interest = c.confine(interest)
		c.selection, c.scope = r.newSelection(c.track, interest, c.selection), r.scopeOf(c.track, interest)
	}
}
