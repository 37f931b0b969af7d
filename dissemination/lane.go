package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/history"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// readAhead is how many of one publisher's past feeds have cursors at once. It bounds the memory of a catch-up.
const readAhead = 32

// A lane reads some spans of one publisher's events, in order. It gives each feed that lies there a cursor, has keepers
// list the feeds that are not known, and gives up what nobody supplies.
type lane struct {
	stream *stream
	// late is set if the spans are open holes.
	late    bool
	unread  *progress.Set
	backlog history.Backlog
	cursors cursorList[*consumerCursor]
	// stop is the point from which all is later than the consumer's time window.
	stop progress.Point
	// active is set while the lane is among its consumer's, and stale while its cursors may not suit its backlog.
	active, stale bool

	// unknown is the first span in which no feed is known, or nil. There has been one since unknownSince, by
	// Clock.Awake. search is set from when keepers are first asked about it.
	unknown      *history.Unknown
	unknownSince time.Duration
	search       *recovery.Search
	// searched is the start of the last unknown span for which keepers were no longer waited for.
	searched progress.Point

	losses
}

func newLane(s *stream, unread *progress.Set, late bool) *lane {
	c := s.consumer
	l := &lane{stream: s, late: late, unread: unread, stop: progress.Future}
	l.backlog = history.Backlog{Unread: unread, Clear: l.finish, Since: c.window.since, Positions: c.positions}
	l.losses = losses{began: slices.Clone(*unread), delivered: progress.Origin}
	if until := c.window.until; !until.IsZero() {
		l.stop = progress.Point{Feed: until.UnixNano(), Seq: progress.End}
	}
	return l
}

// review has the lane look at its backlog again at its next update.
func (l *lane) review() {
	l.stale = true
	if c := l.stream.consumer; !l.active {
		l.active, c.lanes = true, append(c.lanes, l)
	}
	l.stream.consumer.wake()
}

func (l *lane) learn(known *catalog.Feed) {
	if dropped := l.backlog.Learn(known); dropped != nil {
		if c := l.cursors.find(dropped.ID); c != nil {
			c.close()
		}
		l.search = nil // It has to be listed again.
	}
	l.review()
}

// restart is for when spans have been put back among the unread.
func (l *lane) restart() {
	l.closeCursors()
	l.search = nil
	l.review()
}

// end stops a lane for good. Its consumer drops it at the next update.
func (l *lane) end() {
	l.flushGap()
	l.closeCursors()
	*l.unread, l.unknown, l.search = nil, nil, nil
	l.review()
}

func (l *lane) closeCursors() {
	for len(l.cursors) > 0 {
		l.cursors[0].close()
	}
}

func (l *lane) idle() bool {
	return len(l.cursors) == 0 && l.unknown == nil && l.lost == nil && !l.stale
}

// owes reports whether the lane has yet to read any of a feed.
func (l *lane) owes(known *catalog.Feed) bool {
	span, found := l.unread.First(progress.Whole(known.Feed))
	return found && span.After.Before(l.stop)
}

// finish notes that what was unread of a span has been read, or needs no reading.
func (l *lane) finish(span progress.Span) {
	for part, found := l.unread.First(span); found; part, found = l.unread.First(span) {
		l.unread.Remove(part)
		if l.late {
			l.stream.Open.Remove(part)
		}
		l.stream.consumer.moved = true
	}
}

// update closes the cursors that have come to their ends, and opens the next.
func (l *lane) update() {
	// A new cursor may turn out to have nothing to do, and make room for another.
	for l.closeFinished(); l.stale; l.closeFinished() {
		l.findUnknown()
		for _, cur := range slices.Backward(l.cursors) {
			// A cursor that has read all of a closed feed stays for the close, which a relay stores.
			if !l.unread.Overlaps(cur.rest()) && (!cur.known().Closed || cur.read < cur.known().Last) {
				cur.close()
			}
		}
		l.stale = false
		l.openCursors()
		l.stream.consumer.sink.wakeGroup()
	}
}

func (l *lane) closeFinished() {
	for _, cur := range slices.Backward(l.cursors) {
		if sink := l.stream.consumer.sink; sink.finishedWith(cur) {
			sink.leaveFeed(cur)
			l.finish(cur.rest())
			cur.close()
		}
	}
}

func (l *lane) findUnknown() {
	c, limit := l.stream.consumer, progress.Future
	if !l.late {
		limit = progress.Point{Feed: l.stream.Newest, Seq: progress.End}
	}
	u := l.backlog.Review(limit, l.trustsHeader)
	// A consumer that starts at the heads is owed nothing from before it is ready.
	for ; u != nil && !c.placed; u = l.backlog.Review(limit, nil) {
		l.finish(u.Span)
	}
	switch {
	case u == nil || !u.After.Before(l.stop):
		u, l.search = nil, nil
	case l.unknown == nil:
		l.unknownSince = c.seat.clock.Awake
	}
	l.unknown = u
}

// trustsHeader reports whether the next feed's header is enough to rule out a span. It is not while a listing may show
// a feed there that the header passes over.
func (l *lane) trustsHeader(u history.Unknown) bool {
	c, from, through := l.stream.consumer, l.backlog.From(u), u.Next.Started
	switch {
	case l.search.Pending(from, through):
		return false
	case c.absence.distrusts(u.Next) && through.After(l.backlog.Since):
		return l.search.ListedByRelays(from, through)
	case c.positions.Unmet() && u.After == progress.Origin:
		return l.search.Listed(from, through) || u.Next.Previous.ID == feed.ID{}
	}
	return true
}

// openCursors gives one to each of the next feeds, and to any that a link is bringing, whose events it holds in the log.
func (l *lane) openCursors() {
	c := l.stream.consumer
	for i, known := range l.backlog.Feeds() {
		f := c.feeds.get(known.ID)
		if (i < readAhead || (f != nil && f.log.Live)) && l.owes(known) && l.cursors.find(known.ID) == nil {
			span, _ := l.unread.First(progress.Whole(known.Feed))
			l.cursors.insert(newConsumerCursor(l, c.feeds.ensure(known), span))
		}
	}
}

// front returns the point that the lane must read next. All later feeds wait for it. They do not wait to learn how a
// feed ended whose publisher crashed, or live events would be held up by each crash.
func (l *lane) front() progress.Point {
	rest := progress.Span{After: progress.Origin}
	for _, cur := range l.cursors {
		whole := progress.Whole(cur.known().Feed)
		rest.Through = whole.After
		if span, found := l.unread.First(rest); found {
			return span.After
		}
		if !cur.onlyEndLeft() {
			return cur.rest().After
		}
		rest.After = whole.Through
	}
	rest.Through = progress.Future
	if span, found := l.unread.First(rest); found {
		return span.After
	}
	return progress.Future
}

// pursueUnknown has keepers list what lies in the unknown span, and gives that up once it is next and none will.
func (l *lane) pursueUnknown() {
	c, u := l.stream.consumer, l.unknown
	if u == nil || l.stale {
		return
	}
	clock, until := c.seat.clock, c.catalog.Latest(u.Through)
	if u.Next != nil && u.Next.Previous.ID != (feed.ID{}) && u.Next.Previous.Ended.Before(until) {
		until = latest(u.Next.Previous.Ended, time.Unix(0, u.After.Feed))
	}
	outcome := recovery.Answered
	if !until.Before(c.catalog.Oldest(c.seat.typ, clock.Now)) {
		outcome = l.askKeepers(*u)
	}
	if outcome != recovery.Asking && l.searched != u.After {
		l.searched = u.After
		c.sink.wakeGroup()
	}
	c.seat.alarm.WantTick()
	// A link may be about to offer a feed that only a parent's memory has.
	mayBeOffered := !c.seat.ready || clock.Awake-l.unknownSince < catalog.OfferLag
	if outcome == recovery.Asking || (mayBeOffered && !l.late) || l.front().Before(u.After) {
		return
	}
	l.loseUnknown(*u, until, outcome == recovery.Unanswered)
	l.review()
}

// awaitsSuccessor reports whether keepers may yet list the feed after a known one. Its header would say how that ended.
func (l *lane) awaitsSuccessor(known *catalog.Feed) bool {
	u := l.unknown
	return known.PassedOver() && u != nil && u.After != l.searched && !progress.Whole(known.Feed).Through.Before(u.After)
}

func (l *lane) askKeepers(u history.Unknown) recovery.Outcome {
	if l.search == nil {
		patience := recovery.GapPatience
		if l.late {
			patience = recovery.RetryPatience
		}
		var search *recovery.Search
		search = l.stream.consumer.seat.recovery.NewSearch(l.stream.publisher, patience, func(found []*catalog.Feed) {
			// The pages of a search that has been dropped may overfill the backlog again.
			for i := 0; i < len(found) && l.search == search; i++ {
				l.learn(found[i])
			}
			l.review()
		})
		l.search = search
	}
	if u.Preceded > 2*readAhead {
		l.search.Postpone()
		return recovery.Asking
	}
	return l.search.Pursue(l.backlog.From(u), time.Unix(0, u.Through.Feed))
}

func (l *lane) loseUnknown(u history.Unknown, until time.Time, mayTurnUp bool) {
	s, span := l.stream, l.backlog.Narrow(u)
	if span.Empty() {
		return
	}
	// What a publisher sends whose attributes the subscription rejects is no gap, unless it had others when last read.
	if u.Next != nil && s.consumer.rejects(u.Next) {
		wasRead := s.Number > 0 || l.late
		s.Number = 0
		if !wasRead {
			l.finish(span)
			return
		}
	}
	gap := s.gapOver(span, until)
	if u.Next != nil && s.Number > 0 && u.Next.Previous.Number > s.Number {
		gap.Feeds = u.Next.Previous.Number - s.Number
	}
	if u.Next == nil && span.Through.Seq == progress.End {
		gap.Move.Reached = slices.MaxFunc([]progress.Point{span.After, {Feed: span.Through.Feed}}, progress.Point.Compare)
	}
	l.lose(gap, mayTurnUp)
}
