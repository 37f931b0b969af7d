package dissemination

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

// A localReader is a reader in this process: a subscriber or a diskWriter. Unlike a child, it is owed every feed of its
// type in the catalog, whether or not a link offers that to its seat. Both embed a consumer, which has most of these
// methods.
type localReader interface {
	reader
	setInterests(Interests)
	shareStart(sibling *consumer)
	consumed()
	addUnfinished(map[credentials.Epoch]bool)

	follow(*catalog.Feed)
	followAll()
	forget(feed.ID)
	// rejects reports whether the reader refuses a feed's publisher, and doneWith whether it will read no more of a
	// feed for any reason.
	rejects(*catalog.Feed) bool
	doneWith(*catalog.Feed) bool

	// backfill pulls what the reader needs from before its seat's position in each feed.
	backfill()
	// audit looks, at each sweep, for what is missing although no number shows it: keys, and whole feeds.
	audit()
	// deliverLate takes events that a parent had left out, and that the reader may have passed.
	deliverLate(*catalog.Feed, []*feed.Event)
}

// A sink is where a consumer's events go. It answers the questions on which a subscriber and a diskWriter differ.
type sink interface {
	// skips reports whether nothing of a feed is wanted.
	skips(*catalog.Feed) bool
	// selectFor sets a cursor's selection, if the keys for that are there.
	selectFor(*consumerCursor)
	// finishedWith reports whether there is nothing more to learn about a cursor's feed.
	finishedWith(*consumerCursor) bool
	reportGap(Gap)
	// wakeGroup has the consumer served, and any others whose events wait for its own.
	wakeGroup()
}

// A consumer has the position of a localReader in every feed of its seat's type.
type consumer struct {
	flow
	id      Consumer
	seat    *seat
	feeds   *feedTable
	catalog *catalog.Catalog
	sink    sink
	from    func(credentials.Attributes) bool
	// prompt is set if the consumer needs every watermark at once.
	prompt bool

	// cursors has the feeds that are being read. positions has the others, unless they stand at their start.
	cursors   cursorList[*consumerCursor]
	positions map[feed.ID]eventlog.Position
	// placed is set once the consumer has a position in every feed: any that it has not met is then read from its first
	// event. One that starts at the heads is placed only when its seat is ready.
	placed bool
	// started is set once the consumer has been reported ready.
	started bool

	// Feeds that ended before since are not owed, nor are events from before notBefore.
	since, notBefore time.Time
	// added is when the consumer was made, and synced is the last reading of the directory that it knows of.
	added, synced time.Time
	// handedOver counts the Deliver or Store actions, to number them in the window.
	handedOver uint64
}

// newConsumer returns a consumer without a sink.
func newConsumer(id Consumer, s *seat, feeds *feedTable, known *catalog.Catalog, start Start) consumer {
	c := consumer{
		flow: flow{alarm: s.alarm}, id: id, seat: s, feeds: feeds, catalog: known, from: start.From,
		positions: map[feed.ID]eventlog.Position{}, notBefore: start.Since, added: s.clock.Now,
		// Nobody waits for a publisher's own disk to become ready.
		started: s.isPublisher(),
	}
	switch {
	case !start.Resume.Time.IsZero():
		c.since, c.placed = start.Resume.Time, true
		maps.Copy(c.positions, start.Resume.Positions)
	case !start.Since.IsZero():
		c.since, c.placed = start.Since, true
	default:
		c.since = s.clock.Now.Add(-2 * credentials.Skew)
	}
	c.synced = c.since
	return c
}

// shareStart gives a new consumer of the same subscription this one's beginning, and the feeds that it has finished.
func (c *consumer) shareStart(sibling *consumer) {
	sibling.since, sibling.synced, sibling.placed = c.since, c.synced, true
	maps.Copy(sibling.positions, c.positions)
	maps.DeleteFunc(sibling.positions, func(id feed.ID, at eventlog.Position) bool {
		return at != eventlog.Finished && c.catalog.Get(id) == nil
	})
}

// startIfReady reports true once, when the seat has first become ready. The consumer's position in every known feed is
// then fixed, so that any other feed is known to be new.
func (c *consumer) startIfReady() bool {
	if !c.seat.ready || c.started {
		return false
	}
	c.started = true
	if !c.placed {
		for _, known := range c.catalog.Feeds() {
			if _, met := c.positions[known.ID]; !met && known.Type == c.seat.typ && c.cursors.find(known.ID) == nil {
				c.addCursor(c.feeds.ensure(known), known.Last)
			}
		}
		c.placed = true
	}
	return true
}

func (c *consumer) open(f *feedCopy, _ bool) {
	if c.placed {
		c.follow(f.log.Feed)
	} else {
		c.addCursor(f, f.log.Present())
	}
}

func (c *consumer) followAll() {
	for _, known := range c.catalog.Feeds() {
		if known.Type == c.seat.typ {
			c.follow(known)
		}
	}
}

// follow gives a placed consumer a cursor in a feed, unless it has one or has nothing to read there.
func (c *consumer) follow(known *catalog.Feed) {
	at, met := c.positions[known.ID]
	if !c.placed || at == eventlog.Finished || c.cursors.find(known.ID) != nil {
		return
	}
	tooOld := !met && known.Ended.Before(c.since)
	// A feed with an unknown predecessor needs a cursor even if it is empty, so that the predecessor is missed.
	allRead := known.Closed && at >= known.Last && (met || known.PreviousKnown)
	if tooOld || allRead {
		c.positions[known.ID] = eventlog.Finished
		return
	}
	added := c.addCursor(c.feeds.ensure(known), at)
	added.endReported = added.endReported && !met
	added.awaitsPrevious = !met && !known.PreviousKnown && known.Previous.Ended.After(c.since)
}

func (c *consumer) addCursor(f *feedCopy, at eventlog.Position) *consumerCursor {
	known, clock := f.log.Feed, c.seat.clock
	added := &consumerCursor{consumer: c, began: at, opened: clock.Awake}
	added.cursor = cursor{feed: f, reader: added, local: true, wanted: true, prompt: c.prompt, read: at}
	// A publisher that crashed before the consumer's beginning cannot have cost it anything, so no gap is reported.
	added.endReported = known.Ended.Before(c.since) || known.Alive.Add(catalog.SilenceLimit).Before(c.since) ||
		(!c.placed && known.Abandoned(clock.Now))
	delete(c.positions, known.ID)
	c.cursors.insert(added)
	f.cursors = append(f.cursors, &added.cursor)
	return added
}

// closeFinished closes the cursors in the feeds about which there is nothing more to learn.
func (c *consumer) closeFinished() {
	for i := len(c.cursors) - 1; i >= 0; i-- {
		if cur := c.cursors[i]; c.sink.finishedWith(cur) {
			c.positions[cur.known().ID] = eventlog.Finished
			cur.close()
			c.sink.wakeGroup()
		}
	}
}

func (c *consumer) closeCursors() {
	for len(c.cursors) > 0 {
		c.cursors[0].close()
	}
}

// forget gives up a feed that has left the catalog.
func (c *consumer) forget(id feed.ID) {
	if cur := c.cursors.find(id); cur != nil {
		cur.giveUp()
	}
	delete(c.positions, id)
}

func (c *consumer) rejects(known *catalog.Feed) bool {
	return c.from != nil && !c.from(known.Attributes)
}

func (c *consumer) doneWith(known *catalog.Feed) bool {
	return c.sink.skips(known) || c.positions[known.ID] == eventlog.Finished
}

func (c *consumer) addUnfinished(epochs map[credentials.Epoch]bool) {
	for _, cur := range c.cursors {
		epochs[cur.known().Epoch] = true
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

// catchUpWithDirectory notes the latest reading of the directory. It reports whether the one before was so long ago
// that records of whole feeds may have come and gone unseen.
func (c *consumer) catchUpWithDirectory() (missed bool) {
	missed = c.catalog.MayHaveMissedRecords(c.seat.typ, c.synced)
	if c.catalog.Synced().After(c.synced) {
		c.synced = c.catalog.Synced()
	}
	return missed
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
	for _, cur := range c.cursors {
		if bytes, contiguous := cur.feed.log.Backlog(cur.read); contiguous {
			total += bytes
		}
	}
	return total
}

func (c *consumer) setsPace() bool {
	return c.seat.isPublisher() || (!c.stalled() && !c.seat.hasChildren)
}

// queues returns the order in which the consumer must read its feeds.
func (c *consumer) queues() feedQueues {
	if len(c.cursors) < 2 {
		return nil
	}
	q := feedQueues{}
	q.add(c.cursors)
	return q
}

// feedQueues makes each publisher's feeds go in order. It has, for each publisher, the start of the first feed that is
// not yet read to its end. That publisher's later feeds wait.
type feedQueues map[peer.ID]time.Time

func (q feedQueues) add(cursors []*consumerCursor) {
	for _, c := range cursors {
		known := c.known()
		// The successor says that this feed was closed properly, so its close, and perhaps more events, are still to
		// come.
		closing := !known.Closed && known.Next != nil && !known.Next.Previous.Abandoned && !c.endReported
		unfinished := c.read < known.Last || closing || c.awaitsPrevious
		if first, queued := q[known.Publisher]; unfinished && (!queued || known.Started.Before(first)) {
			q[known.Publisher] = known.Started
		}
	}
}

// blocks reports whether a cursor must wait for an earlier feed.
func (q feedQueues) blocks(c *consumerCursor) bool {
	first, queued := q[c.known().Publisher]
	return c.awaitsPrevious || (queued && first.Before(c.known().Started))
}
