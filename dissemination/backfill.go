package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
)

// Links bring a feed from the seat's position on, and package recovery fills the holes in that. A consumer may need
// more: what lies before that position, feeds that no link offers, and the end of a feed that was never closed. It
// pulls those for itself, which is called backfill.

// maxBackfills bounds the feeds that one consumer pulls at once.
const maxBackfills = 16

func (c *consumer) backfill() {
	queues, pulling := c.queues(), 0
	for _, cur := range c.cursors {
		if queues.blocks(cur) || pulling == maxBackfills {
			cur.attempt = nil
			continue
		}
		cur.backfill()
		if cur.attempt != nil {
			pulling++
		}
	}
}

func (c *consumerCursor) backfill() {
	seat, log := c.consumer.seat, c.feed.log
	within, missing := c.missing()
	if !missing {
		c.attempt = nil
		return
	}
	if c.next() != nil || log.LostUntil(c.read, c.scope) > c.read {
		// The consumer has yet to take what has come. That is not the peers' fault, so it does not count toward giving
		// up.
		if c.attempt != nil {
			c.attempt.Postpone(seat.clock)
		}
		return
	}
	if !c.trySelect() {
		return
	}
	if c.attempt == nil {
		// What comes is logged as complete for the cursor's scope, so the pull must ask for all of that scope.
		interest := c.selection.Interest
		if c.scope == nil {
			interest = c.scope.Interest(interest)
		}
		goal := recovery.Goal{Scope: c.scope, Interest: interest, Reader: c}
		c.attempt = seat.recovery.NewAttempt(c.feed.recovery, goal)
	}
	switch lost, gaveUp := seat.recovery.PullRange(c.attempt, within); {
	case !gaveUp:
	case c.read < log.Feed.Last:
		lost.Through = min(lost.Through, log.Feed.Last)
		log.Lose(lost, c.scope)
	default:
		c.reportUnknownEnd()
	}
}

// missing returns the part of the feed that the consumer cannot expect from its seat's links, and whether it is time to
// pull that. A range that ends at Finished asks how the feed ended.
func (c *consumerCursor) missing() (within eventlog.Range, pull bool) {
	log, known, clock := c.feed.log, c.known(), c.consumer.seat.clock
	// No link will offer a feed that ended before the consumer was added, so there is no reason to wait for one.
	past := known.Ended.Before(c.consumer.added)
	switch {
	case c.read < known.Last && log.Live:
		return eventlog.Range{After: c.read, Through: min(log.Reached, known.Last)}, c.read < log.Reached
	case c.read < known.Last:
		pull = past || c.attempt != nil || c.stall.Observe(c.read, clock) >= recovery.LagPatience
		return eventlog.Range{After: c.read, Through: known.Last}, pull
	case known.Closed || c.endReported:
		return eventlog.Range{}, false
	case known.Current(clock.Now, c.consumer.catalog.Synced()):
		c.stall.Stop()
		return eventlog.Range{}, false
	}
	pull = past || c.stall.Observe(c.read, clock) >= catalog.OfferLag
	return eventlog.Range{After: c.read, Through: eventlog.Finished}, pull
}

// NotBefore implements recovery.Reader.
func (c *consumerCursor) NotBefore() time.Time { return c.consumer.notBefore }

// SkipOlder implements recovery.Reader.
func (c *consumerCursor) SkipOlder(a *recovery.Attempt, through uint64) {
	through = min(through, c.known().Last)
	if a == c.attempt && through > c.read && !c.consumer.notBefore.IsZero() {
		c.read = through
		c.consumer.sink.wakeGroup()
	}
}
