package dissemination

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/history"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// A localReader is a reader in this process: a subscriber or a diskWriter. Unlike a child, it is owed every feed of its
// type, whether or not a link offers that to its seat. Both embed a consumer, which has most of these methods.
type localReader interface {
	reader
	base() *consumer
	setInterests(Interests)
	consumed()
	// doneWith reports whether the reader will read no more of a feed, for any reason.
	doneWith(*catalog.Feed) bool
	// audit does the reader's part of each sweep.
	audit()
	// deliverOmitted takes events that a parent had left out, and that the reader may have passed.
	deliverOmitted(*catalog.Feed, []*feed.Event)
}

// A sink is where a consumer's events go. It answers the questions on which a subscriber and a diskWriter differ.
type sink interface {
	// skips reports whether nothing of a feed is wanted.
	skips(*catalog.Feed) bool
	// selectFor sets a cursor's selection, if the keys for that are there.
	selectFor(*consumerCursor)
	// needsKeys is told of a cursor that cannot go on without them, and reports whether they may still be had.
	needsKeys(*consumerCursor) bool
	// finishedWith reports whether there is nothing more to learn about a cursor's feed.
	finishedWith(*consumerCursor) bool
	// leaveFeed is told of such a cursor, just before that is closed.
	leaveFeed(*consumerCursor)
	reportGap(Gap)
	// wakeGroup has the consumer served, and any others whose events wait for its own.
	wakeGroup()
}

// A consumer has the position of a localReader in all that is published of its seat's type. It has a stream for each
// publisher (stream.go), which reads in a lane (lane.go) through a cursor in each feed (consumercursor.go).
type consumer struct {
	flow
	id      Consumer
	seat    *seat
	feeds   *feedTable
	catalog *catalog.Catalog
	sink    sink
	from    func(credentials.Attributes) bool
	// ordered is set if the consumer needs every watermark at once, and refusesLate if its gaps are final.
	ordered, refusesLate bool
	window               timeWindow

	streams map[peer.ID]*stream
	// lanes has those that have anything to do, so that publishers which have closed their feeds cost nothing. holed
	// has the streams with open holes.
	lanes []*lane
	holed []*stream
	// positions is nil unless the consumer has resumed from a cursor of the first release.
	positions *history.Positions
	absence   absence
	// moved is set if any stream has changed since the last checkpoint.
	moved bool

	// placed is set once the consumer has a position with every publisher: any that it has not met is then read from
	// window.since. One that starts at the heads is placed only when its seat is ready.
	placed bool
	// started is set once the consumer has been reported ready.
	started bool
	// handedOver counts the Deliver or Store actions, to number them in the window.
	handedOver uint64
}

// A timeWindow says which events a consumer is owed, by when they were published. A zero time sets no bound.
type timeWindow struct {
	// added is when the consumer was made.
	added time.Time
	// Feeds that ended before since are not owed, nor are events from before notBefore or after until.
	since, notBefore, until time.Time
	// Events from before expired were past retention when the consumer was added. They are a gap, even if some log
	// still has them.
	expired time.Time
	// granted and lists are the latest of Start.Granted and Start.Lists.
	granted []time.Time
	lists   Lists
	// inPast is set if the consumer may have a backlog, and retainedOnly if it has asked for no more than is retained.
	inPast, retainedOnly bool
}

// newConsumer returns a consumer without a sink.
func newConsumer(id Consumer, s *seat, feeds *feedTable, known *catalog.Catalog, start Start) *consumer {
	c := &consumer{
		flow: flow{alarm: s.alarm}, id: id, seat: s, feeds: feeds, catalog: known, from: start.From,
		ordered: start.Order != 0, refusesLate: start.Order != 0 && !start.TakesLate,
		streams: map[peer.ID]*stream{}, placed: start.inPast(),
		// Nobody waits for a publisher's own disk to become ready.
		started: s.isPublisher(),
	}
	// These times outlive the process or a sleep of the machine, so Round drops their monotonic readings.
	w := timeWindow{added: s.clock.Now.Round(0), notBefore: start.Since, until: start.Until, inPast: start.inPast()}
	if start.inPast() {
		w.expired = known.Oldest(s.typ, w.added)
	}
	if start.Retained {
		w.notBefore, w.retainedOnly = latest(w.notBefore, w.expired), true
	}
	switch {
	case !start.Resume.Time.IsZero():
		w.since, c.absence.synced = start.Resume.Time, start.Resume.LastSynced()
	case start.inPast():
		w.since = w.notBefore
	case !s.isPublisher():
		w.since = w.added.Add(-2 * credentials.Skew)
	}
	w.since = latest(w.since, start.Readable).Round(0)
	c.window, c.absence.synced = w, latest(c.absence.synced, w.since)
	c.absence.returning = start.inPast()
	c.resume(start.Resume.Clone())
	return c
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (c *consumer) base() *consumer { return c }

// resume puts the consumer where a checkpoint stands with each publisher.
func (c *consumer) resume(point progress.Checkpoint) {
	c.positions = history.NewPositions(point)
	c.absence.unsurveyed, c.absence.distrustUntil = point.Unsurveyed, point.Distrusted
	for _, id := range slices.Sorted(maps.Keys(point.Streams)) {
		c.addStream(id, point.Streams[id])
	}
}

func (c *consumer) addStream(publisher peer.ID, state progress.Stream) *stream {
	s := newStream(c, publisher, state)
	c.streams[publisher] = s
	s.main.review()
	if len(s.Open) > 0 {
		c.holed = append(c.holed, s)
	}
	return s
}

func (c *consumer) streamOf(known *catalog.Feed) *stream {
	if s := c.streams[known.Publisher]; s != nil {
		return s
	}
	return c.addStream(known.Publisher, progress.NewStream(known.PublisherName))
}

// startIfReady reports true once, when the seat has first become ready. The consumer's position with every known
// publisher is then fixed, so that any other feed is known to be new.
func (c *consumer) startIfReady() bool {
	if !c.seat.ready || c.started {
		return false
	}
	c.started = true
	if !c.placed {
		for known := range c.catalog.Feeds(c.seat.typ) {
			c.streamOf(known).startAt(known, known.Last)
		}
		c.updateLanes()
		c.placed = true
	}
	return true
}

func (c *consumer) open(f *feedCopy, _ bool) {
	s := c.streamOf(f.log.Feed)
	if c.placed {
		s.follow(f.log.Feed)
	} else {
		s.startAt(f.log.Feed, f.log.Present())
	}
	// The seat is about to tell its links what its readers want, so the cursor must be there by then.
	s.main.update()
}

// follow tells a placed consumer of a feed, or that more is known of it.
func (c *consumer) follow(known *catalog.Feed) {
	if c.placed {
		c.streamOf(known).follow(known)
	}
}

func (c *consumer) followAll() {
	for known := range c.catalog.Feeds(c.seat.typ) {
		c.follow(known)
	}
}

// updateLanes opens and closes cursors, and drops the lanes that are left with nothing to do.
func (c *consumer) updateLanes() {
	// Updating one lane may add another.
	for i := 0; i < len(c.lanes); i++ {
		l := c.lanes[i]
		l.update()
		if l == l.stream.retry && l.idle() {
			l.stream.endRetry()
		}
	}
	c.lanes = slices.DeleteFunc(c.lanes, func(l *lane) bool {
		l.active = !l.idle()
		return !l.active
	})
}

// cursors yields those of all lanes. The caller must not close any.
func (c *consumer) cursors() iter.Seq[*consumerCursor] {
	return func(yield func(*consumerCursor) bool) {
		for _, l := range c.lanes {
			for _, cur := range l.cursors {
				if !yield(cur) {
					return
				}
			}
		}
	}
}

// cursorIn returns the cursor that reads a feed in its turn, and not late. It is nil if there is none.
func (c *consumer) cursorIn(known *catalog.Feed) *consumerCursor {
	if s := c.streams[known.Publisher]; s != nil {
		return s.main.cursors.find(known.ID)
	}
	return nil
}

func (c *consumer) closeCursors() {
	for _, l := range c.lanes {
		l.closeCursors()
	}
}

func (c *consumer) rejects(known *catalog.Feed) bool {
	return c.from != nil && !c.from(known.Attributes)
}

func (c *consumer) doneWith(known *catalog.Feed) bool {
	s := c.streams[known.Publisher]
	return c.sink.skips(known) || (s != nil && !s.main.owes(known))
}

// markUsed adds the feeds that the consumer needs the catalog to hold.
func (c *consumer) markUsed(used map[*catalog.Feed]bool) {
	for _, l := range c.lanes {
		for _, known := range l.backlog.Feeds() {
			used[known] = true
		}
	}
}

// emit hands over a Deliver or a Store, which takes room in the window until it is consumed.
func (c *consumer) emit(a Action, size int) {
	c.handedOver++
	c.charge(c.handedOver, size)
	c.seat.out.emit(a)
}

func (c *consumer) consumed() {
	if len(c.inFlight) > 0 {
		c.release(c.inFlight[0].number)
		c.sink.wakeGroup()
	}
}

func (c *consumer) farBehind() bool {
	if c.seat.isPublisher() {
		return c.backlog() > backlogLimit
	}
	return c.inFlightBytes >= window && c.backlog() > consumerBacklogLimit
}

// backlog returns the bytes that are ready for the consumer. What lies behind a hole does not count, since holding the
// seat back would not help with that.
func (c *consumer) backlog() (total int) {
	for cur := range c.cursors() {
		if bytes, contiguous := cur.feed.log.Backlog(cur.read); contiguous {
			total += bytes
		}
	}
	return total
}

func (c *consumer) setsPace() bool {
	return c.seat.isPublisher() || (!c.stalled() && !c.seat.hasChildren)
}
