package dissemination

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// Open holes are tried again after firstRetry, which doubles up to lastRetry.
const (
	firstRetry = 5 * time.Second
	lastRetry  = 5 * time.Minute
)

// A stream is how far one consumer has come with one publisher.
//
// Its main lane reads what is unread, in order. What that has to give up, and a keeper may still have, becomes an open
// hole. From time to time a second lane goes over the holes, and whatever it finds is late.
type stream struct {
	progress.Stream
	consumer  *consumer
	publisher peer.ID
	main      *lane

	// retry is nil unless the holes are being tried now. Otherwise they are next tried at retryAt, by Clock.Awake.
	retry               *lane
	retryAt, retryPause time.Duration
	// retried is set once they have been tried by this consumer, or if it has made them itself.
	retried bool
}

func newStream(c *consumer, publisher peer.ID, state progress.Stream) *stream {
	s := &stream{Stream: state, consumer: c, publisher: publisher, retried: len(state.Open) == 0}
	s.main = newLane(s, &s.Unread, false)
	return s
}

// follow has the stream read a feed, or look at it again.
func (s *stream) follow(known *catalog.Feed) {
	newest := known.PreviousStarted
	if known.Last > 0 {
		newest = known.Started
	}
	if !newest.IsZero() && newest.UnixNano() > s.Newest {
		s.Newest, s.consumer.moved = newest.UnixNano(), true
	}
	s.reclaimEnd()
	s.main.learn(known)
	if s.retry != nil {
		s.retry.learn(known)
	}
}

// startAt has a consumer that starts at the heads read a feed from a position, unless it has begun already.
func (s *stream) startAt(known *catalog.Feed, at uint64) {
	if s.main.cursors.find(known.ID) == nil {
		s.main.finish(progress.Within(known.Feed, 0, at))
		s.main.began.Remove(progress.Within(known.Feed, 0, at))
		if !s.consumer.rejects(known) {
			s.Number = max(s.Number, known.Precede(feed.End{Last: at}).Number)
		}
	}
	s.follow(known)
}

// furthestKnown returns how far the publisher is known to have come, and the feed in which that is if it is still unread.
func (s *stream) furthestKnown() (progress.Point, *catalog.Feed) {
	if feeds := s.main.backlog.Feeds(); len(feeds) > 0 {
		if newest := feeds[len(feeds)-1]; newest.Started.UnixNano() >= s.Newest {
			return progress.At(newest.Feed, newest.Last), newest
		}
	}
	return progress.Point{Feed: s.Newest, Seq: progress.End}, nil
}

// reclaimEnd gives the end of a feed back to the main lane, if that was given up and nothing has been read since, and
// the publisher has turned out to be alive. What follows is then in order, and not late.
func (s *stream) reclaimEnd() {
	if len(s.Open) == 0 {
		return
	}
	hole, now := s.Open[len(s.Open)-1], s.consumer.seat.clock.Now
	if hole.Through.Seq != progress.End || hole.Through != s.Unread[len(s.Unread)-1].After {
		return
	}
	for _, known := range s.consumer.catalog.FeedsOf(s.publisher, s.consumer.seat.typ) {
		end, found := progress.Set{hole}.First(progress.Span{After: s.Reached, Through: hole.Through})
		found = found && progress.Whole(known.Feed).Contains(end)
		if found && (known.Last > end.After.Seq || known.Closed || known.Current(now, now)) {
			s.readAgain(progress.Set{end})
			s.main.learn(known)
			return
		}
	}
}

// readAgain puts spans back among the unread.
func (s *stream) readAgain(spans progress.Set) {
	s.main.flushGap()
	s.endRetry()
	for _, span := range spans {
		s.Open.Remove(span)
		s.Unread.Add(span)
	}
	s.consumer.moved = true
	s.main.restart()
}

// noteHole is for a new open hole, which has only just been tried.
func (s *stream) noteHole(hole progress.Move) {
	c := s.consumer
	if hole.Reached != (progress.Point{}) {
		s.Reached = hole.Reached
	}
	s.retryPause, s.retryAt = firstRetry, c.seat.clock.Awake+firstRetry
	if !slices.Contains(c.holed, s) {
		c.holed = append(c.holed, s)
	}
}

// settledHoles counts the open holes, unless some may be about to be joined or filled.
func (s *stream) settledHoles() int {
	if s.retry != nil || s.main.lost != nil {
		return 0
	}
	return len(s.Open)
}

// retrySoon is for when a keeper has come back.
func (s *stream) retrySoon() { s.retryAt, s.retryPause = 0, 0 }

// tendHoles closes the holes that are past retention, and tries the others if that is due.
func (s *stream) tendHoles() {
	c := s.consumer
	s.reclaimEnd()
	if s.retry != nil {
		return
	}
	oldest := c.catalog.Oldest(c.seat.typ, c.seat.clock.Now)
	for len(s.Open) > 0 && c.catalog.Latest(s.Open[0].Through).Before(oldest) {
		s.Open, c.moved = s.Open[1:], true
	}
	switch {
	case len(s.Open) == 0 || !c.takesLate():
		s.retried = true
	case c.seat.clock.Awake >= s.retryAt && s.main.lost == nil && c.started:
		s.startRetry()
	}
}

func (s *stream) startRetry() {
	c := s.consumer
	s.retryPause = min(max(2*s.retryPause, firstRetry), lastRetry)
	s.retryAt = c.seat.clock.Awake + s.retryPause
	s.retry = newLane(s, new(slices.Clone(s.Open)), true)
	s.retry.review()
	for _, known := range c.catalog.FeedsOf(s.publisher, c.seat.typ) {
		s.retry.learn(known)
	}
}

func (s *stream) endRetry() {
	if s.retry != nil {
		s.retry.end()
		s.retry, s.retried = nil, true
	}
}

// closeOldestHole gives a hole up for good, and returns the gap that says so.
func (s *stream) closeOldestHole() Gap {
	hole := s.Open[0]
	s.Open, s.consumer.moved = s.Open[1:], true
	return s.gapOver(hole, s.consumer.catalog.Latest(hole.Through))
}

// gapOver returns the gap for a span that is not within one known feed. No event in it is later than until.
func (s *stream) gapOver(span progress.Span, until time.Time) Gap {
	gap := Gap{Possible: true, Publisher: s.Name, Until: until, Move: s.moveOver(span)}
	if span.After != progress.Origin {
		gap.From = time.Unix(0, span.After.Feed)
	}
	gap.From = latest(gap.From, s.consumer.window.notBefore)
	return gap
}

func (s *stream) moveOver(span progress.Span) progress.Move {
	return progress.Move{Publisher: s.publisher, Name: s.Name, Span: span}
}

// snapshot returns the stream's state, as the consumer's sink has been told it.
func (s *stream) snapshot() progress.Stream {
	state := s.Clone()
	if untold := s.main.lost; untold != nil {
		state.Open.Remove(untold.Move.Span)
		state.Unread.Add(untold.Move.Span)
	}
	return state
}

// forgettable reports whether the stream says no more than that all was read up to a time.
func (s *stream) forgettable(t time.Time) bool {
	c, front := s.consumer, s.Unread[0].After
	return !s.main.active && len(s.Open) == 0 && len(s.Unread) == 1 && c.catalog.Latest(front).Before(t) &&
		len(c.catalog.FeedsOf(s.publisher, c.seat.typ)) == 0
}
