package dissemination

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// diskWindow is larger than other readers' windows, since all the writes that are under way share one sync.
const diskWindow = 4 * window

// relayCheckpointInterval is how often a relay notes what it has stored. After a restart it goes over the rest again.
const relayCheckpointInterval = 10 * time.Second

// A diskWriter is the reader that stores all of a seat's events: at a relay, and at a publisher for its own feeds. It
// needs no keys, has nobody to tell of gaps, and takes feeds in any order.
type diskWriter struct {
	*consumer
	// held has, for each feed, the last unbroken range that is on disk.
	held map[feed.ID]Range
	// failed has, for each publisher, what must be stored again once the disk works.
	failed map[peer.ID]progress.Set

	checkpoints checkpoints
	// unstored is a checkpoint that waits until the Stores up to the number storedBy have been written, or nil. The
	// next is made from nextCheckpoint on, by Clock.Awake.
	unstored       *progress.Checkpoint
	storedBy       uint64
	nextCheckpoint time.Duration
}

func newDiskWriter(base *consumer, held map[feed.ID]Range) *diskWriter {
	w := &diskWriter{consumer: base, held: map[feed.ID]Range{}, failed: map[peer.ID]progress.Set{}}
	w.sink = w
	maps.Copy(w.held, held)
	return w
}

// serve fills the disk's window. Feeds take turns.
func (w *diskWriter) serve(bool) {
	if w.startIfReady() {
		w.tendHoles()
		w.seat.out.emit(ConsumerReady{Consumer: w.id})
	}
	for moved := true; moved; {
		moved = false
		w.updateLanes()
		for c := range w.cursors() {
			if w.inFlightBytes < diskWindow && !w.skips(c.known()) && w.storeNext(c) {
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
		// A batch that the publisher signed without events is the feed's close, which is stored too. A feed that
		// never had any leaves no trace, unless it is of the first release, whose successor names it all the same.
		isClose := e.Batch.Count == 0 && (e.Batch.After > 0 || store.Feed.Number == 0)
		if isClose || slices.ContainsFunc(e.Batch.Events, c.wants) {
			c.lane.noteDelivery(progress.At(store.Feed, e.Batch.Last()))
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
	w.held[id] = held
	w.consumed()
	w.reportCheckpoint()
}

// noteFailure remembers where to go back to when the disk works again.
func (w *diskWriter) noteFailure(s Store) {
	if len(s.Batches) > 0 {
		failed := w.failed[s.Feed.Publisher]
		failed.Add(progress.Within(s.Feed, s.Batches[0].After, progress.End))
		// A disk may stay full for long, so what lies between many failed writes is stored again too.
		if n := len(failed); n > maxHoles {
			failed.Add(failed[n-2].Join(failed[n-1]))
		}
		w.failed[s.Feed.Publisher], w.unstored = failed, nil
	}
}

// retry sets each feed back to its first failed write.
func (w *diskWriter) retry() {
	for _, id := range slices.Sorted(maps.Keys(w.failed)) {
		if s := w.streams[id]; s != nil {
			s.readAgain(w.failed[id])
		}
	}
	clear(w.failed)
	w.followAll()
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
	f := w.feeds.get(id)
	if f == nil {
		return false
	}
	c := w.cursorIn(f.log.Feed)
	return len(w.inFlight) > 0 || (c != nil && c.read <= after)
}

// markConfirmable marks each publisher's two newest feeds that are on disk. A publisher that wakes from a sleep starts
// its next feed before it asks again whether the last one was stored.
func (w *diskWriter) markConfirmable(used map[*catalog.Feed]bool) {
	newest := map[peer.ID][2]*catalog.Feed{}
	for known := range w.catalog.Feeds(w.seat.typ) {
		if w.held[known.ID] != (Range{}) && w.seat.clock.Now.Before(w.catalog.RetainedUntil(known)) {
			newest[known.Publisher] = [2]*catalog.Feed{known, newest[known.Publisher][0]}
		}
	}
	for _, feeds := range newest {
		for _, known := range feeds {
			if known != nil {
				used[known] = true
			}
		}
	}
}

func (w *diskWriter) audit() {
	if !w.started {
		return
	}
	maps.DeleteFunc(w.held, func(id feed.ID, _ Range) bool { return w.catalog.Get(id) == nil })
	// A publisher's own feeds cannot go missing.
	if w.seat.isPublisher() {
		return
	}
	w.review()
	if awake := w.seat.clock.Awake; w.unstored == nil && len(w.failed) == 0 && awake >= w.nextCheckpoint {
		if point, due := w.checkpoints.next(w.consumer); due {
			w.unstored, w.storedBy, w.nextCheckpoint = &point, w.handedOver, awake+relayCheckpointInterval
		}
	}
	w.reportCheckpoint()
}

// reportCheckpoint gives out the waiting checkpoint once all that it covers is on disk.
func (w *diskWriter) reportCheckpoint() {
	if w.unstored != nil && (len(w.inFlight) == 0 || w.inFlight[0].number > w.storedBy) {
		w.seat.out.emit(Reached{Consumer: w.id, Checkpoint: *w.unstored})
		w.unstored = nil
	}
}

// finishedWith waits until the log has nothing more at the cursor, so that the feed's close is stored too.
func (w *diskWriter) finishedWith(c *consumerCursor) bool {
	more := c.read < c.through && c.feed.log.Covering(c.read, nil) != nil && !c.outOfReach()
	return !more && (w.skips(c.known()) || c.atEnd())
}

func (w *diskWriter) setInterests(Interests)                      { w.wake() }
func (w *diskWriter) deliverOmitted(*catalog.Feed, []*feed.Event) {}
func (w *diskWriter) skips(known *catalog.Feed) bool              { return w.rejects(known) }
func (w *diskWriter) selectFor(c *consumerCursor)                 { c.selectBy(&wire.Interest{}) }
func (w *diskWriter) needsKeys(*consumerCursor) bool              { return true }
func (w *diskWriter) leaveFeed(*consumerCursor)                   {}
func (w *diskWriter) reportGap(Gap)                               {}
func (w *diskWriter) wakeGroup()                                  { w.wake() }
