package dissemination

import (
	"maps"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// diskWindow is larger than other readers' windows, since all the writes that are under way share one sync.
const diskWindow = 4 * window

// A diskWriter is the reader that stores all of a seat's events: at a relay, and at a publisher for its own feeds. It
// needs no keys, and has nobody to tell of gaps.
type diskWriter struct {
	consumer
	// held has, for each feed, the last unbroken range that is on disk.
	held map[feed.ID]Range
	// failed has, for each feed, the position after which a write first failed.
	failed map[feed.ID]eventlog.Position
}

func newDiskWriter(base consumer, held map[feed.ID]Range) *diskWriter {
	w := &diskWriter{consumer: base, held: map[feed.ID]Range{}, failed: map[feed.ID]eventlog.Position{}}
	w.sink = w
	for id, r := range held {
		w.held[id], w.positions[id] = r, r.Through
	}
	return w
}

// serve fills the disk's window. Publishers take turns, and each one's feeds go in order.
func (w *diskWriter) serve(bool) {
	if w.startIfReady() {
		w.catchUpWithDirectory()
		maps.DeleteFunc(w.held, func(id feed.ID, _ Range) bool { return w.catalog.Get(id) == nil })
		w.seat.out.emit(ConsumerReady{Consumer: w.id})
	}
	for moved := true; moved; {
		moved = false
		w.closeFinished()
		queues := w.queues()
		for _, c := range w.cursors {
			if !queues.blocks(c) && w.inFlightBytes < diskWindow && !w.skips(c.known()) && w.storeNext(c) {
				moved = true
			}
		}
	}
}

// storeNext asks for the next batches of a feed to be written, or skips what is lost. It says whether the cursor has
// moved.
func (w *diskWriter) storeNext(c *consumerCursor) (moved bool) {
	store, size := Store{Consumer: w.id, Feed: c.known().Feed}, 0
	var wraps feed.Wraps
	for size < frameBytes {
		e := c.readable()
		if e == nil {
			break
		}
		// A batch that the publisher signed without events is the feed's close, which is stored too.
		if e.Batch.Count == 0 || slices.ContainsFunc(e.Batch.Events, c.wants) {
			size += windowSize(e, &wraps)
			store.add(e)
		}
		c.pass(e)
		moved = true
	}
	if size > 0 {
		w.emit(store, size)
	}
	return c.skipLost() || moved
}

// add leaves out a batch from which an ancestor has removed events. Whoever reads from the disk takes every batch there
// to be whole.
func (s *Store) add(e *eventlog.Entry) {
	if len(e.Batch.Events) == e.Batch.Count {
		s.Batches = append(s.Batches, e.Batch)
		if e.Body != nil {
			s.Bodies = append(s.Bodies, e.Body.Body)
		}
	}
}

// stored takes the answer to the oldest Store.
func (w *diskWriter) stored(id feed.ID, held Range) {
	if w.catalog.Get(id) != nil {
		w.held[id] = held
	}
	w.consumed()
}

// noteFailure remembers where to go back to when the disk works again.
func (w *diskWriter) noteFailure(s Store) {
	if len(s.Batches) == 0 || w.catalog.Get(s.Feed.ID) == nil {
		return
	}
	if at, noted := w.failed[s.Feed.ID]; !noted || s.Batches[0].After < at {
		w.failed[s.Feed.ID] = s.Batches[0].After
	}
}

// retry sets each feed back to its first failed write.
func (w *diskWriter) retry() {
	for id, at := range w.failed {
		if c := w.cursors.find(id); c != nil {
			at = min(at, c.read)
			c.close()
		}
		w.positions[id] = at
	}
	clear(w.failed)
	w.followAll()
	w.wake()
}

// isWriting reports whether writes are under way, and the disk is short of the given position in some feed.
func (w *diskWriter) isWriting(positions map[feed.ID]eventlog.Position) bool {
	if len(w.inFlight) == 0 {
		return false
	}
	for id, at := range positions {
		if f := w.feeds.get(id); f != nil && w.held[id].Through < min(at, f.log.Feed.Last) {
			return true
		}
	}
	return false
}

// mayStore reports whether what follows a position in a feed may still be written.
func (w *diskWriter) mayStore(id feed.ID, after eventlog.Position) bool {
	c := w.cursors.find(id)
	return len(w.inFlight) > 0 || (c != nil && c.read <= after)
}

func (w *diskWriter) audit() {
	// A publisher's own feeds cannot go missing.
	if !w.started || w.seat.isPublisher() {
		return
	}
	w.catchUpWithDirectory()
	for _, c := range w.cursors {
		c.review()
		if w.finishedWith(c) {
			w.wake()
		}
	}
}

func (w *diskWriter) forget(id feed.ID) {
	w.consumer.forget(id)
	delete(w.held, id)
	delete(w.failed, id)
}

// finishedWith waits until the log has nothing more at the cursor, so that the feed's close is stored too.
func (w *diskWriter) finishedWith(c *consumerCursor) bool {
	return c.feed.log.Covering(c.read, nil) == nil && (w.skips(c.known()) || c.atEnd())
}

func (w *diskWriter) setInterests(Interests)                   { w.wake() }
func (w *diskWriter) deliverLate(*catalog.Feed, []*feed.Event) {}
func (w *diskWriter) skips(known *catalog.Feed) bool           { return w.rejects(known) }
func (w *diskWriter) selectFor(c *consumerCursor)              { c.selectBy(&wire.Interest{}) }
func (w *diskWriter) reportGap(Gap)                            {}
func (w *diskWriter) wakeGroup()                               { w.wake() }
