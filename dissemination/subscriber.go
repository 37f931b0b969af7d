package dissemination

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// A subscriber is the reader that delivers one seat's events to one subscription, and tells it of gaps.
type subscriber struct {
	*consumer
	interests Interests
	group     *mergeGroup

	attributes func(credentials.Epoch) (credentials.Attributes, bool)
	// failedRequirement is set once the member has failed a publisher's requirement; see requirement.go.
	failedRequirement bool

	durable     bool
	checkpoints checkpoints
	// backlogEnd and windowEnd are nil once they have been reached, or if the subscriber has none.
	backlogEnd, windowEnd *milestone
}

func newSubscriber(base *consumer, interests Interests, start Start, group *mergeGroup) *subscriber {
	s := &subscriber{
		consumer: base, interests: interests, group: group, attributes: start.Attributes, durable: start.Durable,
	}
	s.sink = s
	s.backlogEnd, s.windowEnd = newMilestones(start, base.window.added)
	group.members = append(group.members, s)
	return s
}

func (s *subscriber) setInterests(interests Interests) {
	s.interests = interests
	s.wake()
}

// leave takes the subscriber out of its group. If the subscription goes on, what it has not read is a gap.
func (s *subscriber) leave(goesOn bool) {
	s.reportLastGaps(goesOn)
	s.wakeGroup()
	s.group.members = remove(s.group.members, s)
}

func (s *subscriber) reportLastGaps(goesOn bool) {
	for c := range s.cursors() {
		if goesOn && c.selection != nil && !s.skips(c.known()) {
			c.loseNumbers(c.last(), false)
		}
	}
	for _, l := range s.lanes {
		l.flushGap()
	}
}

// serve fills the subscriber's window. Publishers take turns, and each one's feeds go in order.
func (s *subscriber) serve(bool) {
	s.waiveOldLists()
	if !s.awaitsLists() && s.startIfReady() {
		s.reportReady()
	}
	for moved := true; moved; {
		moved = false
		s.updateLanes()
		for _, l := range s.lanes {
			front := s.group.front(l)
			for _, c := range l.cursors {
				if front.Before(progress.At(c.known().Feed, 0)) || s.group.full() {
					break
				}
				s.reportOldList(c) // The gap must come before any event, checkpoint or milestone that passes it.
				moved = s.group.deliverNext(c) || moved
			}
		}
	}
	s.reportMilestones()
}

// reportReady says that the subscriber is ready, after any doubt about what it missed before that.
func (s *subscriber) reportReady() {
	s.reviewAbsence()
	s.tendHoles()
	s.moved = true
	s.checkpoint()
	s.seat.out.emit(ConsumerReady{Consumer: s.id})
}

func (s *subscriber) reportMilestones() {
	if s.started && s.backlogEnd.reached(s.consumer) {
		// A cursor of the first release names a feed that no keeper has.
		if s.positions.Unmet() {
			s.positions.GiveUp()
			s.reportGap(Gap{Possible: true})
		}
		s.backlogEnd = nil
		s.reportMilestone(CaughtUp{Consumer: s.id})
	}
	if s.started && s.backlogEnd == nil && s.windowEnd.reached(s.consumer) {
		s.windowEnd = nil
		s.reportMilestone(CaughtUp{Consumer: s.id, Until: true})
	}
}

// reportMilestone sends a checkpoint first, since the subscription may well end at once.
func (s *subscriber) reportMilestone(reached CaughtUp) {
	s.moved = true
	s.checkpoint()
	s.seat.out.emit(reached)
}

func (s *subscriber) audit() {
	if !s.started {
		if s.seat.ready {
			s.wake() // It waits for a publisher's list, but not for long.
		}
		return
	}
	s.review()
	for c := range s.cursors() {
		s.auditOldKeys(c)
		s.auditOldList(c)
		// The publisher closed the feed and fell silent before it put that on record. It may have gone on in another.
		known := c.known()
		if awaitsSuccessor(c) && c.read >= known.Last && s.catalog.Synced().Sub(known.Alive) >= catalog.SilenceLimit {
			c.advance(progress.End)
			c.lane.flushGap()
			s.reportGap(Gap{
				Possible: true, Open: s.takesLate(), Feed: known.Feed, Publisher: known.PublisherName, First: known.Last + 1,
			})
			s.wakeGroup()
		}
	}
	s.checkpoint()
}

// checkpoint tells a durable subscription where the subscriber stands, if that has changed.
func (s *subscriber) checkpoint() {
	s.moved = s.moved && s.durable
	if point, due := s.checkpoints.next(s.consumer); due && s.durable {
		s.seat.out.emit(Reached{Consumer: s.id, Checkpoint: point})
	}
}

// addEpochs notes the epochs in which the subscriber has a feed to read, may yet find one, or has an open hole.
func (s *subscriber) addEpochs(use EpochUse) {
	unopened := progress.Future
	for _, l := range s.lanes {
		for _, c := range l.cursors {
			if !c.endWaived() || c.read < c.known().Last {
				use.Reading[c.known().Epoch] = true
			}
		}
		if front := l.front(); (l.unknown != nil || len(l.backlog.Feeds()) > len(l.cursors)) && front.Before(unopened) {
			unopened = front
		}
	}
	for epoch, interest := range s.interests {
		if interest == nil {
			continue
		}
		span := s.catalog.EpochSpan(epoch)
		if unopened.Before(span.Through) {
			use.Reading[epoch] = true
		}
		if slices.ContainsFunc(s.holed, func(holed *stream) bool { return holed.Open.Overlaps(span) }) {
			use.Holed[epoch] = true
		}
	}
}

// deliverOmitted delivers the omitted events that the subscriber has passed. One that is large, or whose feed the
// subscriber has finished, can only be reported as a gap.
func (s *subscriber) deliverOmitted(known *catalog.Feed, omitted []*feed.Event) {
	stream := s.streams[known.Publisher]
	if stream == nil || s.skips(known) {
		return
	}
	c := s.cursorIn(known)
	late := Deliver{Consumer: s.id, Feed: known.Feed, Late: true}
	for _, e := range omitted {
		span := progress.Within(known.Feed, e.Seq-1, e.Seq)
		switch {
		case stream.Unread.Overlaps(span) || stream.Open.Overlaps(span):
			// A cursor will still come to it.
		case c != nil && (e.Seq <= c.began || !c.selection.Usable() || !c.selection.Matches(e)):
			// The event is not owed.
		case c != nil && e.Manifest == nil:
			late.Events = append(late.Events, Delivered{Event: e, Consumer: s.id, After: span.After})
		case e.Time >= s.window.since.UnixNano():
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
	if interest := s.interests[c.known().Epoch]; interest != nil && !s.catalog.Unproven(c.known()) {
		c.selectBy(s.withAttributes(c, interest))
	}
}

// needsKeys asks for the keys of a feed's epoch. It gives the feed up shortly before the key server stops issuing
// them, since that refusal would look like a lack of grants, and the events would be skipped without a gap.
func (s *subscriber) needsKeys(c *consumerCursor) (mayCome bool) {
	known := c.known()
	if s.catalog.Unproven(known) {
		return s.awaitsProof(c)
	}
	if _, held := s.interests[known.Epoch]; held {
		return true
	}
	mayCome = s.seat.clock.Now.Before(s.catalog.RetainedUntil(known).Add(feed.RecordMargin / 2))
	if mayCome {
		s.seat.out.emit(MissingKeys{Consumer: s.id, Epoch: known.Epoch})
	}
	return mayCome
}

// awaitsProof reports whether to wait for a feed that is catalog.Unproven. A publisher that is back in touch starts its
// next feed as soon as it has new keys. The wait runs from its newest feed, so that all its feeds share one deadline.
func (s *subscriber) awaitsProof(c *consumerCursor) bool {
	known := c.known()
	if s.catalog.Revoked(known.Publisher) {
		return false
	}
	feeds := s.catalog.FeedsOf(known.Publisher, known.Type)
	c.unproven = c.lane.late || c.now().Sub(feeds[len(feeds)-1].Heard) > recovery.GapPatience
	return !c.unproven
}

func (s *subscriber) finishedWith(c *consumerCursor) bool {
	return (s.skips(c.known()) || (c.atEnd() && !awaitsSuccessor(c))) && !s.awaitsEnd(c) && !s.watchesOldList(c)
}

// awaitsSuccessor reports whether a subscriber has yet to learn what follows a closed feed, or to be told that nobody
// knows.
func awaitsSuccessor(c *consumerCursor) bool {
	return c.known().SuccessorUnknown() && c.read < c.through && !c.lane.late
}

func (s *subscriber) leaveFeed(c *consumerCursor) {
	s.reportOldList(c)
	s.leaveOldKeys(c)
}

func (s *subscriber) reportGap(gap Gap) {
	gap.Consumer = s.id
	s.seat.out.emit(gap)
}

func (s *subscriber) wakeGroup() { s.group.wake() }
