package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A consumerCursor reads one feed for one consumer.
type consumerCursor struct {
	cursor
	consumer *consumer
	// began is the position at which the cursor was opened, and opened is when that was, by Clock.Awake.
	began  eventlog.Position
	opened time.Duration
	// endReported is set once the consumer has been told that the feed may have gone further than anyone knows, or
	// needs no telling. New events, or a sign of life from the publisher, clear it.
	endReported bool
	// awaitsPrevious is set while the feed before this one is owed, and has not been heard of.
	awaitsPrevious bool

	// attempt and stall are those of the backfill; see backfill.go.
	attempt *recovery.Attempt
	stall   timing.StallTimer

	// narrowed is set once the selection leaves out what the member may not read. Until then, lastMet is the last wrap
	// whose requirement the member has met. See requirement.go.
	narrowed bool
	lastMet  *feed.Wrap
}

func (c *consumerCursor) makeSelection()                  { c.consumer.sink.selectFor(c) }
func (c *consumerCursor) sendsPieces(*eventlog.Body) bool { return false }
func (c *consumerCursor) setsPace() bool                  { return c.consumer.setsPace() }

func (c *consumerCursor) close() {
	c.consumer.cursors = remove(c.consumer.cursors, c)
	c.feed.cursors = remove(c.feed.cursors, &c.cursor)
}

// selectBy has the cursor read what an interest asks for.
func (c *consumerCursor) selectBy(interest *wire.Interest) {
	c.selection = c.feed.newSelection(interest, c.selection, "")
	c.scope = c.consumer.seat.credential.ScopeOf(c.known().Epoch, interest)
}

// readable returns the entry at the cursor, once all that the consumer wants of it is here. Otherwise it returns nil.
func (c *consumerCursor) readable() *eventlog.Entry {
	if c.next() == nil || !c.trySelect() {
		return nil
	}
	// Making the selection may have changed the scope, and with it the entry.
	e := c.next()
	if e == nil {
		return nil
	}
	if large := eventlog.LargeEvent(e.Batch); large != nil && c.wants(large) {
		c.consumer.seat.recovery.Assemble(c.feed.recovery, e, false)
		if !e.Body.Complete() {
			return nil
		}
	}
	return e
}

// wants reports whether an event lies ahead of the cursor, is recent enough and matches.
func (c *consumerCursor) wants(e *feed.Event) bool {
	notBefore := c.consumer.notBefore
	return e.Seq > c.read && (notBefore.IsZero() || e.Time >= notBefore.UnixNano()) && c.selection.Matches(e)
}

// pass moves the cursor past an entry that has been read.
func (c *consumerCursor) pass(e *eventlog.Entry) {
	if e.Batch.Last() > c.read {
		c.endReported = false
	}
	c.read = e.End()
}

// skipLost moves the cursor past what has been given up at its position, reports that as a gap, and says whether there
// was any.
func (c *consumerCursor) skipLost() bool {
	if !c.selection.Usable() {
		return false
	}
	until := c.read
	switch e := c.next(); {
	case e == nil:
		until = c.feed.log.LostUntil(c.read, c.scope)
	case e.Body != nil && e.Body.Failed && !e.Body.Complete() && c.wants(eventlog.LargeEvent(e.Batch)):
		// Only the large event is lost. The entry may begin earlier, with numbers that did not match.
		c.read, until = max(c.read, e.Batch.After), e.Batch.Last()
	}
	if until <= c.read {
		return false
	}
	c.reportGap(until)
	c.read = until
	return true
}

// atEnd reports whether the cursor has read all of a feed that will not grow, and is not waiting for its predecessor.
func (c *consumerCursor) atEnd() bool {
	known := c.known()
	return !c.awaitsPrevious && c.read >= known.Last &&
		(known.Closed || (c.endReported && known.Abandoned(c.consumer.seat.clock.Now)))
}

// review is the part of an audit that is the same for every consumer. It stops the wait for a predecessor that has
// turned up or is overdue, and notices a publisher that is alive after all.
func (c *consumerCursor) review() {
	known, clock := c.known(), c.consumer.seat.clock
	// If the directory has been read since this feed was heard of, it would have had the predecessor's record.
	overdue := c.consumer.catalog.Synced().After(known.Heard) || clock.Awake-c.opened > recovery.GapPatience
	if c.awaitsPrevious && (known.PreviousKnown || overdue) {
		c.awaitsPrevious = false
		if !known.PreviousKnown {
			c.consumer.sink.reportGap(Gap{Possible: true, Publisher: known.PublisherName})
		}
		c.consumer.sink.wakeGroup()
	}
	if known.Current(clock.Now, clock.Now) {
		c.endReported = false
	}
}

// giveUp reports all that the consumer has not read of the feed, and never will.
func (c *consumerCursor) giveUp() {
	known := c.known()
	if c.read < known.Last {
		c.reportGap(known.Last)
	}
	if !known.Closed && !c.endReported {
		c.reportUnknownEnd()
	}
}

// reportGap reports the numbers from the cursor up to a position as lost.
func (c *consumerCursor) reportGap(until eventlog.Position) {
	if known, sink := c.known(), c.consumer.sink; !sink.skips(known) {
		sink.reportGap(Gap{Feed: known.Feed, Publisher: known.PublisherName, First: c.read + 1, Last: until})
	}
}

// reportUnknownEnd reports a possible gap: the publisher may have gone further than is known.
func (c *consumerCursor) reportUnknownEnd() {
	known, sink := c.known(), c.consumer.sink
	last := known.Last
	if !known.Closed {
		// A cursor that was resumed from a checkpoint may be ahead of the record.
		last = max(last, c.read)
	}
	c.endReported = true
	if !sink.skips(known) {
		sink.reportGap(Gap{Possible: true, Feed: known.Feed, Publisher: known.PublisherName, First: last + 1})
	}
	sink.wakeGroup()
}
