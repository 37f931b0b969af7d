package dissemination

import (
	"maps"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// recordLag is how long after a feed's end its record may yet reach the directory.
const recordLag = 2 * time.Minute

// audit finds what a tap is missing that no number shows: keys, and whole feeds.
func (r *Router) audit(reader *reader) {
	tap := reader.tap
	if tap == nil || !reader.ready || reader.hub.source {
		return
	}
	if r.wasOutOfTouch(reader) {
		r.emitDoubt(reader, Gap{})
	}
	for _, c := range reader.cursors {
		k := c.track.feed
		if c.orphan && (k.linked || r.synced.After(k.heard) || r.awake-c.opened > gapPatience) {
			if c.orphan = false; !k.linked {
				r.emitDoubt(reader, Gap{Publisher: k.PublisherName})
			}
			r.touchOrder(reader)
		}
		if k.next == nil && !k.lapsed(r.now) && r.now.Sub(k.alive) < silentFeed {
			// The publisher is there after all, so its next silence is news.
			c.doubted = false
		}
		if c.awaitsSequel() && c.read >= k.last && r.synced.Sub(k.alive) >= silentFeed {
			r.doubt(c)
		}
		if _, keyed := tap.interests[k.Epoch]; !keyed && c.selection == nil && tap.held == nil {
			// It also takes keys to ask how a feed ended that was never closed.
			if _, lacking := r.missing(c); lacking || c.read < k.last {
				r.awaitKeys(c)
			}
		}
		if c.done(r.now) {
			r.touchReader(reader)
		}
	}
	r.checkpoint(reader)
}

// wasOutOfTouch reports, once, whether records may have come and gone since the
// tap last knew the directory.
func (r *Router) wasOutOfTouch(reader *reader) bool {
	tap := reader.tap
	// Records expire by the wall clock. The monotonic one stops while a machine sleeps.
	away, retained := r.synced.Round(0).Sub(tap.touched), r.catalog.retainedFrom(reader.hub.typ, tap.touched)
	if r.synced.After(tap.touched) {
		tap.touched = r.synced
	}
	return away > retained+RecordMargin
}

// awaitKeys gives up before the key server stops issuing an epoch's keys, since
// its refusal would look like a lack of grants.
func (r *Router) awaitKeys(c *cursor) {
	k := c.track.feed
	if r.now.Before(k.Ends.Add(r.catalog.retain[k.Type] + RecordMargin/2)) {
		r.emit(Unkeyed{Tap: c.reader.tap.id, Epoch: k.Epoch})
		return
	}
	r.giveUp(c)
	c.read = max(c.read, k.last)
	r.touchOrder(c.reader)
}

// giveUp reports all that a tap has not read of a feed, and never will.
func (r *Router) giveUp(c *cursor) {
	k := c.track.feed
	if c.read < k.last {
		r.emitGap(c, k.last)
	}
	if !k.closed && !c.doubted {
		r.doubt(c)
	}
}

func (r *Router) emitGap(c *cursor, until mark) {
	if k, tap := c.track.feed, c.reader.tap; tap.held == nil && !tap.ignores(k) {
		r.emit(Gap{Tap: tap.id, Feed: k.Feed, Publisher: k.PublisherName, First: c.read + 1, Last: until})
	}
}

// doubt tells a tap that a publisher may have gone further than is known.
func (r *Router) doubt(c *cursor) {
	k := c.track.feed
	last := k.last
	if !k.closed {
		// A resumed cursor may be ahead of the record.
		last = max(last, c.read)
	}
	if c.doubted = true; !c.reader.tap.ignores(k) {
		r.emitDoubt(c.reader, Gap{Feed: k.Feed, Publisher: k.PublisherName, First: last + 1})
	}
	r.touchOrder(c.reader)
}

func (r *Router) emitDoubt(reader *reader, gap Gap) {
	if reader.tap.held == nil {
		gap.Tap, gap.Possible = reader.tap.id, true
		r.emit(gap)
	}
}

// checkpoint tells a durable tap where it stands, if that has changed.
func (r *Router) checkpoint(reader *reader) {
	tap := reader.tap
	if !tap.durable {
		return
	}
	// A checkpoint outlives the process, so only its wall reading means anything.
	point := Checkpoint{Time: tap.since.Round(0), Positions: map[feed.ID]uint64{}}
	if known := tap.touched.Round(0).Add(-recordLag); known.After(point.Time) {
		point.Time = known
	}
	for _, c := range reader.cursors {
		// An orphan is left out, so that a later run looks for its predecessor too.
		if k := c.track.feed; !c.orphan {
			point.Positions[k.ID] = c.read
		} else if !k.Previous.Ended.After(point.Time) {
			point.Time = k.Previous.Ended.Add(-1)
		}
	}
	for id, at := range tap.positions {
		// A later run may meet a feed before whatever tells that it ended early.
		if k := r.catalog.byID[id]; k != nil && !k.Ends.Before(point.Time) {
			point.Positions[id] = at
		}
	}
	if point.Time.Sub(tap.saved.Time).Abs() >= recordLag/2 || !maps.Equal(point.Positions, tap.saved.Positions) {
		tap.saved = Checkpoint{Time: point.Time, Positions: maps.Clone(point.Positions)}
		r.emit(Reached{Tap: tap.id, Checkpoint: point})
	}
}
