package dissemination

import (
	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

// A subscriber is the reader that delivers one seat's events to one subscription, and tells it of gaps.
type subscriber struct {
	consumer
	interests Interests
	group     *mergeGroup

	attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// failedRequirement is set once the member has failed a publisher's requirement; see requirement.go.
	failedRequirement bool

	durable        bool
	lastCheckpoint Checkpoint
}

func newSubscriber(base consumer, interests Interests, start Start, group *mergeGroup) *subscriber {
	s := &subscriber{
		consumer: base, interests: interests, group: group, attributes: start.Attributes, durable: start.Durable,
	}
	s.sink = s
	// An ordered subscription delivers an event only once all of its seats have passed that number.
	s.prompt = group.order != 0
	group.members = append(group.members, s)
	return s
}

func (s *subscriber) setInterests(interests Interests) {
	s.interests = interests
	s.wake()
}

// leave takes the subscriber out of its group. If the subscription goes on, what it has not read is a gap.
func (s *subscriber) leave(goesOn bool) {
	for _, c := range s.cursors {
		if last := c.known().Last; goesOn && c.selection != nil && c.read < last {
			c.reportGap(last)
		}
	}
	s.wakeGroup()
	s.group.members = remove(s.group.members, s)
}

// serve fills the subscriber's window. Publishers take turns, and each one's feeds go in order.
func (s *subscriber) serve(bool) {
	if s.startIfReady() {
		s.reportReady()
	}
	for moved := true; moved; {
		moved = false
		s.closeFinished()
		queues := s.group.queues()
		for _, c := range s.cursors {
			if !queues.blocks(c) && !s.group.full() && s.group.deliverNext(c.known()) {
				moved = true
			}
		}
	}
}

// reportReady says that the subscriber is ready, after any doubt about what it missed before that.
func (s *subscriber) reportReady() {
	missed := s.catchUpWithDirectory()
	for id, at := range s.positions {
		// The checkpoint names a feed that nobody has a record of. Its position stays, in case it turns up after all.
		missed = missed || (at != eventlog.Finished && s.catalog.Get(id) == nil)
	}
	if missed {
		s.reportGap(Gap{Possible: true})
	}
	s.checkpoint()
	s.seat.out.emit(ConsumerReady{Consumer: s.id})
}

// deliverLate delivers the omitted events that the subscriber has passed. One that is large, or whose feed the
// subscriber has finished, can only be reported as a gap.
func (s *subscriber) deliverLate(known *catalog.Feed, omitted []*feed.Event) {
	if s.skips(known) {
		return
	}
	c := s.cursors.find(known.ID)
	late := Deliver{Consumer: s.id, Feed: known.Feed, Late: true}
	for _, e := range omitted {
		switch {
		case c != nil && (e.Seq <= c.began || e.Seq > c.read || !c.selection.Usable() || !c.selection.Matches(e)):
			// The event is not owed, or the cursor will still come to it.
		case c != nil && e.Manifest == nil:
			late.Events = append(late.Events, Delivered{Event: e, Consumer: s.id})
		case e.Time >= s.since.UnixNano():
			s.reportGap(Gap{Feed: known.Feed, Publisher: known.PublisherName, First: e.Seq, Last: e.Seq})
		}
	}
	if len(late.Events) > 0 {
		s.emit(late, 0)
	}
}

func (s *subscriber) skips(known *catalog.Feed) bool {
	interest, hasKeys := s.interests[known.Epoch]
	return (hasKeys && interest == nil) || s.rejects(known)
}

func (s *subscriber) selectFor(c *consumerCursor) {
	if interest := s.interests[c.known().Epoch]; interest != nil {
		c.selectBy(s.withAttributes(c, interest))
	}
}

func (s *subscriber) finishedWith(c *consumerCursor) bool {
	return s.skips(c.known()) || (c.atEnd() && !awaitsSuccessor(c))
}

// awaitsSuccessor reports whether a subscriber has yet to learn what follows a closed feed, or to be told that nobody
// knows.
func awaitsSuccessor(c *consumerCursor) bool { return c.known().SuccessorUnknown() && !c.endReported }

func (s *subscriber) reportGap(gap Gap) {
	gap.Consumer = s.id
	s.seat.out.emit(gap)
}

func (s *subscriber) wakeGroup() { s.group.wake() }
