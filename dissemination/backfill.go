package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// Links bring a feed from the seat's position on, and package recovery fills the holes in that. A consumer may need
// more: what lies before that position, feeds that no link offers, and the end of a feed that was never closed. It
// pulls those for itself, which is called backfill.
const (
	// One consumer pulls maxBackfills feeds at once, of which maxAhead may be ones that wait for an earlier feed. Pulls
	// that bring nothing count only toward maxAttempts, so that holes are waited for together and starve no other feed.
	maxBackfills = 48
	maxAhead     = 16
	maxAttempts  = 256
	// prefetchBytes is how much a cursor whose turn it is pulls ahead of what the consumer has taken.
	prefetchBytes = window
	// keysPause is how often a cursor asks for the keys that it lacks.
	keysPause = 200 * time.Millisecond
)

// backfilling is the state of a cursor's backfill.
type backfilling struct {
	attempt *recovery.Attempt
	stall   timing.StallTimer
	// pulling is set if the attempt was pursued when the seat was last served.
	pulling bool
	// givenUp is what the last attempt gave up, at gaveUpAt by Clock.Awake. It ends at Finished if that asked how the
	// feed ended. mayTurnUp is set if some keeper had not answered.
	givenUp   eventlog.Range
	gaveUpAt  time.Duration
	mayTurnUp bool
	// disowned is set once every keeper has said that it has nothing past the feed's known end.
	disowned bool
	// askKeysAt is when to ask for missing keys again, by Clock.Awake.
	askKeysAt time.Duration
}

// pullCounts has how many of a consumer's cursors are pulling, and how many of those are getting anything.
type pullCounts struct{ all, busy int }

func (n *pullCounts) hasRoom(inTurn bool) bool {
	return n.all < maxAttempts && (n.busy < maxAhead || (inTurn && n.busy < maxBackfills))
}

// backfill pulls what the consumer needs from before its seat's position in each feed, and looks for feeds that it has
// not heard of.
func (c *consumer) backfill() {
	c.pursueSurvey()
	var counts pullCounts
	for cur := range c.cursors() {
		if cur.pulling {
			counts.all++
			if !cur.attempt.Stuck(c.seat.clock) {
				counts.busy++
			}
		}
	}
	for _, l := range c.lanes {
		front := l.front()
		for _, cur := range l.cursors {
			cur.backfill(!front.Before(progress.At(cur.known().Feed, 0)), &counts)
		}
		l.pursueUnknown()
		l.flushGapUnlessGrowing()
	}
}

func (c *consumerCursor) backfill(inTurn bool, counts *pullCounts) {
	seat, wasPulling := c.consumer.seat, c.pulling
	c.pulling = false
	if c.gaveUpAt > 0 && c.awaitsNextHeader() {
		// It stays given up. A new attempt would have a patience of its own, which could outlast the listing's.
		c.gaveUpAt = max(c.gaveUpAt, seat.clock.Awake)
	}
	at, full := c.buffered(inTurn)
	within, missing := c.missing(at)
	usable := (missing || c.read < c.last()) && !c.skipped() && c.prepare()
	switch {
	case !missing || !usable:
		c.attempt = nil
		return
	case c.gaveUpAt > 0 && c.givenUp.After == at && seat.clock.Awake-c.gaveUpAt < recovery.LackLife:
		return
	case full || (!c.lane.late && c.feed.log.LostUntil(at, c.scope) > at) || (!wasPulling && !counts.hasRoom(inTurn)):
		// The consumer has yet to take what has come, or other feeds go first. That is not the peers' fault, so it does
		// not count toward giving up.
		if c.attempt != nil {
			c.attempt.Postpone(seat.clock)
		}
		return
	case !wasPulling:
		counts.all, counts.busy = counts.all+1, counts.busy+1
	}
	if c.attempt == nil {
		// What comes is logged as complete for the cursor's scope, so the pull must ask for all of that scope.
		interest := c.selection.Interest
		if c.scope == nil {
			interest = c.scope.Interest(interest)
		}
		goal := recovery.Goal{Scope: c.scope, Interest: interest, Reader: c, Retry: c.lane.late}
		c.attempt = seat.recovery.NewAttempt(c.feed.recovery, goal)
	}
	lost, gaveUp := seat.recovery.PullRange(c.attempt, within)
	c.pulling = !gaveUp
	if !c.disowned && c.endUnknown() && !seat.recovery.MayTurnUp(c.attempt) {
		c.disowned = true
		c.consumer.sink.wakeGroup()
	}
	if gaveUp {
		c.givenUp, c.gaveUpAt, c.mayTurnUp = lost, max(seat.clock.Awake, 1), seat.recovery.MayTurnUp(c.attempt)
		c.attempt = nil
		c.consumer.sink.wakeGroup()
	}
}

// prepare reports whether the cursor can select events. If it lacks the keys for that, it asks for them.
func (c *consumerCursor) prepare() bool {
	seat := c.consumer.seat
	if c.outOfReach() || c.trySelect() || c.selection != nil {
		return !c.outOfReach() && c.selection.Usable()
	}
	seat.alarm.WantTick()
	if seat.clock.Awake >= c.askKeysAt {
		c.askKeysAt = seat.clock.Awake + keysPause
		c.keyless = !c.consumer.sink.needsKeys(c)
		if c.keyless {
			c.consumer.sink.wakeGroup()
		}
	}
	return false
}

// buffered returns how far the log has all that the cursor is to read next, and whether that is as much as it should
// hold. A cursor that must wait for an earlier feed holds only one answer.
func (c *consumerCursor) buffered(inTurn bool) (at eventlog.Position, full bool) {
	log, bytes := c.feed.log, 0
	if _, contiguous := log.Backlog(c.read); log.Live && contiguous {
		return c.read, true // The links are bringing it.
	}
	at = c.read
	for e := log.Covering(at, c.scope); e != nil && at < c.through; e = log.Covering(at, c.scope) {
		at, bytes = e.End(), bytes+e.Size+eventlog.BodySize(e.Batch)
		if !inTurn || bytes >= prefetchBytes {
			return at, true
		}
	}
	return at, false
}

// missing returns the part of the feed after a position that the consumer cannot expect from its seat's links, and
// whether it is time to pull that. A range that ends at Finished asks how the feed ended.
func (c *consumerCursor) missing(at eventlog.Position) (within eventlog.Range, pull bool) {
	log, known, clock := c.feed.log, c.known(), c.consumer.seat.clock
	// No link will offer a feed that ended before the consumer was added, so there is no reason to wait for one.
	past := known.Ended.Before(c.consumer.window.added) || known.ListedBy != "" || c.lane.late
	switch {
	case at < c.last() && log.Live:
		return eventlog.Range{After: at, Through: min(log.Reached, c.last())}, at < log.Reached
	case at < c.last():
		pull = past || c.attempt != nil || c.stall.Observe(at, clock) >= recovery.LagPatience
		return eventlog.Range{After: at, Through: c.last()}, pull
	case !c.endUnknown():
		return eventlog.Range{}, false
	case known.Current(clock.Now, c.consumer.catalog.Synced()) && !c.lane.late:
		c.stall.Stop()
		return eventlog.Range{}, false
	}
	pull = past || c.stall.Observe(at, clock) >= catalog.OfferLag
	return eventlog.Range{After: at, Through: c.through}, pull
}

// gaveUpHere reports whether the backfill has lately given up what comes next.
func (c *consumerCursor) gaveUpHere() bool {
	return c.gaveUpAt > 0 && c.givenUp.After == c.read && c.consumer.seat.clock.Awake-c.gaveUpAt < recovery.LackLife
}

// awaitsNextHeader reports whether only the feed's end is missing, and a listing may yet bring the header that gives it.
func (c *consumerCursor) awaitsNextHeader() bool {
	return c.endUnknown() && c.lane.awaitsSuccessor(c.known())
}

// skipGivenUp moves the cursor past that, unless more has become known since, or a listing is about to say more.
func (c *consumerCursor) skipGivenUp() {
	if c.awaitsNextHeader() {
		return
	}
	c.gaveUpAt = 0
	switch askedForEnd := c.givenUp.Through > c.known().Last; {
	case c.endUnknown():
		c.loseEnd(c.mayTurnUp)
	case !askedForEnd:
		c.loseNumbers(min(c.givenUp.Through, c.feed.log.HoleEnd(c.read, c.scope)), c.mayTurnUp)
	}
}

// NotBefore implements recovery.Reader.
func (c *consumerCursor) NotBefore() time.Time { return c.consumer.window.notBefore }

// SkipOlder implements recovery.Reader.
func (c *consumerCursor) SkipOlder(a *recovery.Attempt, through uint64) {
	through = min(through, c.known().Last)
	// No event is older than its feed, so a keeper can hide none of a later feed in this way.
	if a == c.attempt && through > c.read && c.known().Started.Before(c.NotBefore()) {
		c.advance(through)
		c.consumer.sink.wakeGroup()
	}
}
