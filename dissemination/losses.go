package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// adjoinWait is how long a gap is held back while what follows it is missing too.
const adjoinWait = 2 * time.Second

// losses is a lane's state for joining the holes that adjoin, so that a subscriber hears of them once, and they count
// as one against the limit.
type losses struct {
	// lost is the gap that is held back, or nil. It last grew at lostAt, by Clock.Awake.
	lost   *Gap
	lostAt time.Duration
	// Nothing has been delivered of what is in began and after delivered.
	began     progress.Set
	delivered progress.Point
}

// lose gives up the span of a gap. Its From and Until must be set, even if it has a feed.
func (l *lane) lose(gap Gap, mayTurnUp bool) {
	s, c := l.stream, l.stream.consumer
	gap.Open = mayTurnUp && c.takesLate()
	// A feed whose end is given up may still be running. Even a consumer that takes no late events must then go on in it.
	mayGoOn := gap.Move.Reached != progress.Point{} && gap.Until.After(c.seat.clock.Now)
	gap.Move.Open = gap.Open || (mayGoOn && !c.takesLate())
	l.finish(gap.Move.Span)
	if l.adjoins(gap) {
		gap = joinGaps(*l.lost, gap)
	} else {
		l.flushGap()
	}
	if gap.Move.Open {
		s.Open.Add(gap.Move.Span)
	}
	if gap.Move.Open && !l.late {
		s.noteHole(gap.Move)
	}
	l.lost, l.lostAt = &gap, c.seat.clock.Awake
}

// adjoins reports whether nothing that is of use to the consumer lies between the gap that is held back and another.
func (l *lane) adjoins(next Gap) bool {
	held := l.lost
	if held == nil || held.Open != next.Open || held.Move.Open != next.Move.Open {
		return false
	}
	between := progress.Span{After: held.Move.Through, Through: next.Move.After}
	both := held.Move.Join(next.Move.Span)
	untouched, _ := l.began.First(both)
	if between.Through.Before(between.After) || between.After.Before(l.delivered) || untouched != both ||
		l.unread.Overlaps(between) || l.stream.Open.Overlaps(between) {
		return false
	}
	// Within one feed, numbers that are known to be lost are told apart from those that may be.
	return held.Feed == nil || held.Feed != next.Feed || (between.Empty() && !held.Possible && !next.Possible)
}

func joinGaps(first, second Gap) Gap {
	joined := first
	joined.Move.Span, joined.Move.Reached = first.Move.Join(second.Move.Span), second.Move.Reached
	joined.Last, joined.Until, joined.Feeds = second.Last, second.Until, max(first.Feeds, second.Feeds)
	if first.Feed != second.Feed {
		joined.Feed, joined.Possible, joined.First, joined.Last = nil, true, 0, 0
	}
	return joined
}

// flushGap tells of the gap that is held back, if there is one. The holes of a late lane have been told of before.
func (l *lane) flushGap() {
	gap := l.lost
	if gap == nil {
		return
	}
	l.lost = nil
	if l.late {
		return
	}
	l.stream.Number += gap.Feeds
	if gap.Feed != nil {
		gap.From, gap.Until, gap.Feeds = time.Time{}, time.Time{}, 0
	}
	l.stream.consumer.moved = true
	l.stream.consumer.sink.reportGap(*gap)
}

// flushGapUnlessGrowing tells of the gap that is held back, unless what comes next may soon be given up too.
func (l *lane) flushGapUnlessGrowing() {
	c := l.stream.consumer
	if l.lost == nil {
		return
	}
	front := l.front()
	growing := l.stale || (l.unknown != nil && l.unknown.After == front)
	for _, cur := range l.cursors {
		growing = growing || (cur.rest().After == front && cur.read < cur.known().Last && cur.next() == nil)
	}
	if growing && c.seat.clock.Awake-l.lostAt < adjoinWait {
		c.seat.alarm.WantTick()
		return
	}
	l.flushGap()
	c.wake()
}

// noteDelivery is called before the events up to a point are handed over.
func (l *lane) noteDelivery(through progress.Point) {
	l.stream.Passed = max(l.stream.Passed, through.Feed)
	for _, each := range [2]*lane{l, l.stream.main} {
		each.flushGap()
		if each.delivered.Before(through) {
			each.delivered = through
		}
	}
}
