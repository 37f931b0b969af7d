package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A reader takes events from a hub's log. It is a child or a tap.
type reader struct {
	hub   *hub
	child *child
	tap   *tap
	// cursors are those of feeds that it has not read to their close.
	cursors        []*cursor
	ready, changed bool

	// inFlight has the size of each frame that is not yet acknowledged.
	inFlight      []int
	inFlightBytes int
	released      uint64
	// stalled is how long it has been far behind without taking anything.
	stalled time.Duration
}

// A cursor is one reader's position in one feed.
type cursor struct {
	reader *reader
	track  *track
	opened time.Time
	// wanted is set once the reader has said where it starts.
	wanted    bool
	version   uint32
	selection *selection
	scope     scope
	// read is how far the log has been read, and told how far the reader knows
	// that. Between them lies nothing that it wants; tail ends at read.
	read, told mark
	tail       *feed.Batch
}

func (r *Router) addReader(h *hub, reader *reader) *reader {
	reader.hub = h
	h.readers = append(h.readers, reader)
	for _, t := range h.tracks {
		r.open(reader, t)
	}
	r.touchReader(reader)
	return reader
}

func (r *Router) removeReader(reader *reader) {
	for len(reader.cursors) > 0 {
		r.closeCursor(reader.cursors[0])
	}
	reader.hub.readers = remove(reader.hub.readers, reader)
	r.markDirty(reader.hub)
}

// open tells a reader of a feed. Its cursor holds the log from here on, until
// the reader has the keys to say what it wants.
func (r *Router) open(reader *reader, t *track) {
	if reader.tap != nil {
		r.openTap(reader, t)
		return
	}
	// A child that was offered the feed would let go of a link that can supply it.
	if t.unkeyed() {
		return
	}
	r.addCursor(reader, t, endOf(t.head))
	m := feed.Message{Frame: &wire.Frame{Body: &wire.Frame_FeedOpen{FeedOpen: &wire.FeedOpen{}}}, Feed: t.feed.Feed}
	if t.head != nil {
		m.Batches = []*feed.Batch{t.head}
	}
	r.send(reader.child.end, m)
}

func (r *Router) addCursor(reader *reader, t *track, at mark) *cursor {
	c := &cursor{reader: reader, track: t, opened: r.now, read: at, told: at}
	i, _ := slices.BinarySearchFunc(reader.cursors, t.feed.Started, func(other *cursor, started time.Time) int {
		return other.track.feed.Started.Compare(started)
	})
	reader.cursors = slices.Insert(reader.cursors, i, c)
	t.cursors = append(t.cursors, c)
	return c
}

func (r *Router) closeCursor(c *cursor) {
	c.reader.cursors = remove(c.reader.cursors, c)
	c.track.cursors = remove(c.track.cursors, c)
	if tap := c.reader.tap; tap != nil {
		tap.positions[c.track.feed.ID] = c.read
	}
}

func (reader *reader) cursorOf(id feed.ID) *cursor {
	if i := slices.IndexFunc(reader.cursors, func(c *cursor) bool { return c.track.feed.ID == id }); i >= 0 {
		return reader.cursors[i]
	}
	return nil
}

func (reader *reader) holdsBack() bool { return reader.stalled < stallLimit }

// backlog returns the bytes in the log that the reader has not read.
func (reader *reader) backlog() (bytes int) {
	for _, c := range reader.cursors {
		if u := c.track.current(); u != nil {
			if rest := u.past(c.read); len(rest) > 0 {
				bytes += u.appended - rest[0].offset
			}
		}
	}
	return bytes
}

// release frees the window of the reader's oldest frames.
func (r *Router) release(reader *reader, frames int) {
	for _, size := range reader.inFlight[:frames] {
		reader.inFlightBytes -= size
		reader.stalled = 0
	}
	reader.inFlight = reader.inFlight[frames:]
	reader.released += uint64(frames)
	r.touchReader(reader)
}

// serve fills a reader's window. Publishers take turns, and each one's feeds go
// in order.
func (r *Router) serve(reader *reader) {
	if reader.hub.ready && !reader.ready {
		r.markReady(reader)
	}
	for sent := true; sent; {
		sent = false
		var busy []peer.ID
		for _, c := range reader.cursors {
			if !c.wanted || slices.Contains(busy, c.track.feed.Publisher) {
				continue
			}
			if reader.inFlightBytes < window && r.selects(c) && r.sendNext(c) {
				sent = true
			}
			if c.selection != nil && c.next() != nil {
				busy = append(busy, c.track.feed.Publisher)
			}
		}
	}
	for i := len(reader.cursors) - 1; i >= 0; i-- {
		if c := reader.cursors[i]; c.track.closedAt(c.told) {
			r.closeCursor(c)
		}
	}
}

func (r *Router) markReady(reader *reader) {
	reader.ready = true
	if reader.tap != nil {
		r.startTap(reader)
		return
	}
	r.sendFrame(reader.child.end, &wire.Frame{Body: &wire.Frame_Ready{Ready: &wire.Ready{}}})
}

// selects reports whether the cursor can tell which events its reader wants.
func (r *Router) selects(c *cursor) bool {
	switch {
	case c.selection != nil || c.track.closedAt(c.read):
	case c.reader.tap != nil:
		r.selectForTap(c)
	case r.selectOwn(c.track):
		// A child that told no token is flooded.
		c.selection = c.track.own
	}
	return c.selection.usable()
}

// sendNext sends one frame from the log, and reports whether to call it again.
func (r *Router) sendNext(c *cursor) bool {
	var batches []*feed.Batch
	hole := false
	for size := 0; size < frameBytes && !hole; {
		e := c.next()
		if e == nil {
			break
		}
		if hole = e.after > c.read && c.told < c.read; hole {
			break
		}
		// A publisher may sign batches that overlap. In one frame they would be
		// blamed on this peer.
		if n := len(batches); n > 0 && (batches[n-1].Final || e.batch.After < batches[n-1].Last()) {
			break
		}
		r.skip(c, e.after)
		from := c.read
		part := e.batch.Subset(func(event *feed.Event) bool { return event.Seq > from && c.selection.matches(event) })
		if c.read, c.tail = endOf(part), part; len(part.Events) > 0 {
			batches, c.tail = append(batches, part), nil
			size += part.Size()
		}
	}
	// A bare watermark costs the child a signature check, so it waits for a tick.
	urgent := hole || c.told < c.track.flushed || c.reader.hub.prompt
	if c.tail != nil && (len(batches) > 0 || c.tail.Final || urgent) {
		batches, c.tail = append(batches, c.tail), nil
	}
	if len(batches) == 0 {
		return false
	}
	r.transmit(c, batches)
	return true
}

// skip moves a cursor over a hole. A child sees it in the next watermark.
func (r *Router) skip(c *cursor, to mark) {
	if to <= c.read {
		return
	}
	if tap := c.reader.tap; tap != nil {
		r.emit(Gap{Tap: tap.id, Feed: c.track.feed.Feed, First: c.read + 1, Last: to})
	}
	c.read, c.told = to, to
}

func (r *Router) transmit(c *cursor, batches []*feed.Batch) {
	reader, after, events := c.reader, c.told, 0
	c.told = c.read
	for _, b := range batches {
		events += len(b.Events)
	}
	if reader.tap != nil && events == 0 {
		return
	}
	size := sizeOf(batches)
	reader.inFlight = append(reader.inFlight, size)
	reader.inFlightBytes += size
	if reader.tap != nil {
		r.emit(Deliver{Tap: reader.tap.id, Feed: c.track.feed.Feed, Batches: batches})
		return
	}
	reader.hub.traffic.Forwarded += uint64(events)
	data := &wire.Data{Version: c.version, After: after, Through: batches[len(batches)-1].Last()}
	r.send(reader.child.end, feed.Message{Frame: &wire.Frame{Body: &wire.Frame_Data{Data: data}}, Feed: c.track.feed.Feed, Batches: batches})
}
