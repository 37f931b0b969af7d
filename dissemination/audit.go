package dissemination

import (
	"maps"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
)

// recordLag is how long after a feed's end its record may still reach the directory.
const recordLag = 2 * time.Minute

// audit finds what a subscriber is missing although no number shows it: keys, and whole feeds.
func (s *subscriber) audit() {
	if !s.started {
		return
	}
	if s.catchUpWithDirectory() {
		s.reportGap(Gap{Possible: true})
	}
	for _, c := range s.cursors {
		known := c.known()
		c.review()
		// The publisher closed the feed and fell silent before it put that on record. It may have gone on in another.
		if awaitsSuccessor(c) && c.read >= known.Last && s.catalog.Synced().Sub(known.Alive) >= catalog.SilenceLimit {
			c.reportUnknownEnd()
		}
		if _, hasKeys := s.interests[known.Epoch]; !hasKeys && c.selection == nil {
			// Keys are needed to read events, and also to ask how a feed ended that was never closed.
			if _, pull := c.missing(); pull || c.read < known.Last {
				s.askForKeys(c)
			}
		}
		if s.finishedWith(c) {
			s.wake()
		}
	}
	s.checkpoint()
}

// askForKeys asks for the keys of a feed's epoch. It gives the feed up shortly before the key server stops issuing
// them, since that refusal would look like a lack of grants, and the events would be skipped without a gap.
func (s *subscriber) askForKeys(c *consumerCursor) {
	known := c.known()
	if s.seat.clock.Now.Before(s.catalog.RetainedUntil(known).Add(feed.RecordMargin / 2)) {
		s.seat.out.emit(MissingKeys{Consumer: s.id, Epoch: known.Epoch})
		return
	}
	c.giveUp()
	c.read = max(c.read, known.Last)
	s.wakeGroup()
}

// checkpoint tells a durable subscription where the subscriber stands, if that has changed.
func (s *subscriber) checkpoint() {
	if !s.durable {
		return
	}
	// A checkpoint outlives the process, so Round drops the monotonic readings from its time.
	point := Checkpoint{Time: s.since.Round(0), Positions: map[feed.ID]uint64{}}
	if allRecorded := s.synced.Round(0).Add(-recordLag); allRecorded.After(point.Time) {
		point.Time = allRecorded
	}
	for _, c := range s.cursors {
		known := c.known()
		if !c.awaitsPrevious {
			point.Positions[known.ID] = c.read
		} else if !known.Previous.Ended.After(point.Time) {
			// The feed is left out, and the time set back, so that a resumed subscription looks for the predecessor
			// too.
			point.Time = known.Previous.Ended.Add(-1)
		}
	}
	for id, at := range s.positions {
		// A feed that ended early is listed until its epoch is over. A resumed subscription may meet it before it meets
		// whatever tells of that early end, and would read it again.
		if known := s.catalog.Get(id); known != nil && !known.Ends.Before(point.Time) {
			point.Positions[id] = at
		}
	}
	last := s.lastCheckpoint
	if point.Time.Sub(last.Time).Abs() >= recordLag/2 || !maps.Equal(point.Positions, last.Positions) {
		s.lastCheckpoint = Checkpoint{Time: point.Time, Positions: maps.Clone(point.Positions)}
		s.seat.out.emit(Reached{Consumer: s.id, Checkpoint: point})
	}
}
