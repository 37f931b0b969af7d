package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A reader takes events from a hub's log. It is a child or a tap.
type reader struct {
	pace
	hub   *hub
	child *child
	tap   *tap
	// cursors are those of the feeds that it has not finished, oldest first.
	cursors        []*cursor
	ready, changed bool
}

// A cursor is one reader's position in one feed.
type cursor struct {
	reader *reader
	track  *track
	// wanted is set once the reader has said where it starts.
	wanted    bool
	selection *selection
	scope     scope
	// prompt is set if the reader is waiting even for bare watermarks.
	prompt bool
	read   mark

	sending
	progress
	tapping
}

func (r *Router) addReader(h *hub, reader *reader) *reader {
	reader.hub = h
	h.readers = append(h.readers, reader)
	for _, t := range h.tracks {
		if t.live {
			r.open(reader, t)
		}
	}
	r.touchReader(reader)
	return reader
}

func (r *Router) removeReader(reader *reader) {
	for len(reader.cursors) > 0 {
		reader.cursors[0].close()
	}
	reader.hub.readers = remove(reader.hub.readers, reader)
	r.markDirty(reader.hub)
}

// open tells a reader of a live feed. Its cursor holds the log from here on,
// until the reader has the keys to say what it wants.
func (r *Router) open(reader *reader, t *track) {
	if reader.tap != nil {
		r.openTap(reader, t)
	} else {
		r.offer(reader, t)
	}
}

func (reader *reader) addCursor(t *track, at mark) *cursor {
	c := &cursor{reader: reader, track: t, read: at}
	i, _ := slices.BinarySearchFunc(reader.cursors, t.feed.Started, func(other *cursor, started time.Time) int {
		return other.track.feed.Started.Compare(started)
	})
	reader.cursors = slices.Insert(reader.cursors, i, c)
	t.cursors = append(t.cursors, c)
	return c
}

func (c *cursor) close() {
	c.reader.cursors = remove(c.reader.cursors, c)
	c.track.cursors = remove(c.track.cursors, c)
}

func (reader *reader) cursorOf(id feed.ID) *cursor {
	if i := slices.IndexFunc(reader.cursors, func(c *cursor) bool { return c.track.feed.ID == id }); i >= 0 {
		return reader.cursors[i]
	}
	return nil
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

// A framer gathers what one Data frame takes of a log.
type framer struct {
	selection *selection
	// at is how far it has read. The batches end there, unless tail does: a
	// batch with no event that is wanted.
	at      mark
	batches []*feed.Batch
	tail    *feed.Batch
	// size is that of the batches, and scanned that of all it has looked at.
	size, scanned int
	wraps         feed.Wraps
}

// take adds what is wanted of the batch that follows, unless that must wait for
// another frame.
func (f *framer) take(b *feed.Batch) bool {
	// A publisher may sign batches that overlap. In one frame they would be
	// blamed on this peer.
	if n := len(f.batches); n > 0 && (f.batches[n-1].Final || b.After < f.batches[n-1].Last()) {
		return false
	}
	from := f.at
	part := b.Subset(func(e *feed.Event) bool { return e.Seq > from && f.selection.matches(e) })
	f.at, f.tail, f.scanned = endOf(part), part, f.scanned+b.Size()
	if len(part.Events) > 0 {
		f.batches, f.tail, f.size = append(f.batches, part), nil, f.size+part.Size()+f.wraps.Add(part.Events...)+bodySize(part)
	}
	return true
}

// whole returns the batches, with the tail as their watermark.
func (f *framer) whole() []*feed.Batch {
	if f.tail == nil {
		return f.batches
	}
	return append(f.batches, f.tail)
}
