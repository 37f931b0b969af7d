package dissemination

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// serveTap fills a tap's window. Publishers take turns, and each one's feeds go
// in order.
func (r *Router) serveTap(reader *reader) {
	if reader.hub.ready && !reader.ready {
		r.startTap(reader)
	}
	merged := mergedWith(reader)
	for moved := true; moved; {
		moved = false
		for i := len(reader.cursors) - 1; i >= 0; i-- {
			if c := reader.cursors[i]; c.done(r.now) {
				r.finish(c)
			}
		}
		waiting := queuesOf(merged...)
		for _, c := range reader.cursors {
			if !waiting.holds(c) && !slices.ContainsFunc(merged, isFull) && r.deliverNext(merged, c.track.feed) {
				moved = true
			}
		}
	}
}

// isFull lets the disk have more under way, as all of it shares one sync.
func isFull(reader *reader) bool {
	if reader.tap.held != nil {
		return reader.inFlightBytes >= 4*window
	}
	return reader.inFlightBytes >= window
}

// done reports whether a tap has nothing more to learn about a feed.
func (c *cursor) done(now time.Time) bool {
	k := c.track.feed
	if c.reader.tap.held != nil && c.track.covering(c.read, nil) != nil {
		// The disk also keeps a feed's close.
		return false
	}
	return c.reader.tap.ignores(k) || (!c.orphan && c.read >= k.last && !c.awaitsSequel() && (k.closed || (c.doubted && k.abandoned(now))))
}

// awaitsSequel reports whether a tap has yet to learn, or to doubt, what follows a closed feed.
func (c *cursor) awaitsSequel() bool {
	return c.track.feed.sequelUnknown() && !c.doubted && c.reader.tap.held == nil
}

// queues has, for each publisher, the start of the first feed that its later
// ones must wait for.
type queues map[peer.ID]time.Time

func queuesOf(readers ...*reader) (q queues) {
	if len(readers) == 1 && len(readers[0].cursors) < 2 {
		return nil
	}
	q = queues{}
	for _, reader := range readers {
		for _, c := range reader.cursors {
			k := c.track.feed
			closing := !k.closed && k.next != nil && !k.next.Previous.Abandoned && !c.doubted
			if first, queued := q[k.Publisher]; (c.read < k.last || closing || c.orphan) && (!queued || k.Started.Before(first)) {
				q[k.Publisher] = k.Started
			}
		}
	}
	return q
}

func (q queues) holds(c *cursor) bool {
	first, queued := q[c.track.feed.Publisher]
	return c.orphan || (queued && first.Before(c.track.feed.Started))
}

// A delivery gathers a feed's events for one Deliver or Store.
type delivery struct {
	events []Delivered
	store  Store
	size   int
	wraps  feed.Wraps
}

// deliverNext hands over what all the taps have come past in a feed, and reports
// whether any of them moved.
func (r *Router) deliverNext(merged []*reader, k *known) (moved bool) {
	var cursors []*cursor
	for _, reader := range merged {
		if c := reader.cursorOf(k.ID); c != nil && !reader.tap.ignores(k) {
			cursors = append(cursors, c)
		} else if c == nil && reader.tap.positions[k.ID] != finished {
			return false
		}
	}
	var d delivery
	for d.size < frameBytes && r.step(cursors, &d) {
		moved = true
	}
	if d.size > 0 {
		r.handOver(cursors[0].reader, k, &d)
	}
	for _, c := range cursors {
		if until := c.lostUntil(); until > c.read {
			r.emitGap(c, until)
			c.read, moved = until, true
		}
	}
	if moved && len(merged) > 1 {
		r.touchOrder(merged[0])
	}
	return moved
}

// step reads the next batch of a feed at each of the cursors that has it. All
// seats see the same batches, so this merges their events.
func (r *Router) step(cursors []*cursor, d *delivery) bool {
	next, limit := finished, finished
	for _, c := range cursors {
		if e := r.readable(c); e != nil {
			next = min(next, e.end())
		} else {
			limit = min(limit, c.read)
		}
	}
	if next == finished || next > limit {
		return false
	}
	for _, c := range cursors {
		if e := r.readable(c); e != nil && e.end() == next {
			d.read(c, e)
			r.noteRequirements(c, e.batch)
		}
	}
	return true
}

// readable returns the entry at a tap's cursor, once all that it wants of it is here.
func (r *Router) readable(c *cursor) *entry {
	e := c.track.covering(c.read, c.scope)
	if e == nil || !r.selects(c) {
		return nil
	}
	// Finding the selection may have set the scope.
	if e = c.track.covering(c.read, c.scope); e == nil {
		return nil
	}
	if large := largeEvent(e.batch); large != nil && c.wants(large) {
		if r.assemble(c.track, e, true); !e.body.Complete() {
			return nil
		}
	}
	return e
}

func (c *cursor) wants(e *feed.Event) bool {
	notBefore := c.reader.tap.notBefore
	return e.Seq > c.read && (notBefore.IsZero() || e.Time >= notBefore.UnixNano()) && c.selection.matches(e)
}

// lostUntil returns the end of what has been given up at a tap's cursor.
func (c *cursor) lostUntil() mark {
	if !c.selection.usable() {
		return c.read
	}
	e := c.track.covering(c.read, c.scope)
	switch {
	case e == nil:
		return c.track.lostUntil(c.read, c.scope)
	case e.body != nil && e.body.failed && !e.body.Complete() && c.wants(largeEvent(e.batch)):
		// What lies before the large event is not lost.
		c.read = max(c.read, e.batch.After)
		return e.batch.Last()
	}
	return c.read
}

func (d *delivery) read(c *cursor, e *entry) {
	before := len(d.events)
	d.events = slices.Grow(d.events, len(e.batch.Events))
	for _, event := range e.batch.Events {
		if c.wants(event) {
			d.events = append(d.events, Delivered{Event: event, Tap: c.reader.tap.id})
		}
	}
	wanted, keeper := d.events[before:], c.reader.tap.held != nil
	if len(wanted) > 0 || (keeper && e.batch.Count == 0) {
		if d.size += e.size + d.wraps.Add(e.batch.Events...) + bodySize(e.batch); keeper {
			d.store.add(e)
		}
	}
	if len(wanted) > 0 && wanted[0].Manifest != nil {
		wanted[0].Body = e.body.Body
	}
	c.read, c.doubted = e.end(), c.doubted && e.batch.Last() <= c.read
}

func (r *Router) handOver(reader *reader, k *known, d *delivery) {
	tap := reader.tap
	tap.deliveries++
	reader.charge(tap.deliveries, d.size)
	if tap.held != nil {
		d.store.Tap, d.store.Feed = tap.id, k.Feed
		r.emit(d.store)
		return
	}
	if tap.order != nil {
		slices.SortStableFunc(d.events, func(a, b Delivered) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	r.emit(Deliver{Tap: tap.id, Feed: k.Feed, Events: d.events})
}
