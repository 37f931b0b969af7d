package progress

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A Stream is how far a reader has come with one publisher. What is in neither of its sets is done with.
type Stream struct {
	// Name is the publisher's.
	Name string
	// Unread is what the reader has neither been given nor been told that it lacks. It includes the future.
	Unread Set
	// Open has the holes that the reader has been told of, and that may yet be filled.
	Open Set
	// Newest is the start of the newest feed that is known to have events. The reader misses all up to that feed's
	// end even if the directory forgets the publisher.
	Newest int64
	// Number is that of the last feed in which the reader has passed an event, or 0.
	Number uint64
	// Passed is the start of the newest feed in which the reader has passed events for good, or 0. What turns up of an
	// earlier feed is late.
	Passed int64
	// Reached is where the reader last stood when it gave up waiting to learn how a feed ended.
	Reached Point
}

// NewStream returns the state of a reader that has read nothing of a publisher.
func NewStream(name string) Stream {
	return Stream{Name: name, Unread: Everything(), Newest: math.MinInt64}
}

// Clone returns a copy that shares no memory with s.
func (s Stream) Clone() Stream {
	s.Unread, s.Open = slices.Clone(s.Unread), slices.Clone(s.Open)
	return s
}

// DoneSince returns the earliest point from which all up to p is done with.
func (s *Stream) DoneSince(p Point) Point { return later(s.Unread.lastUpTo(p), s.Open.lastUpTo(p)) }

// A Move takes a reader past a span of one publisher's events.
type Move struct {
	Publisher peer.ID
	Name      string
	Span
	// Open leaves what was unread of the span as an open hole.
	Open bool
	// Reached is set if the span takes in the unknown end of a feed, and is where that begins.
	Reached Point
}

// A Checkpoint is where a reader of one seat stands, with all publishers.
type Checkpoint struct {
	// Feeds that ended before Time are not owed.
	Time time.Time
	// Synced is when the reader last knew of all heads. If it is zero, that was at Time.
	Synced time.Time
	// Unsurveyed, unless it is zero, says that the reader has been told of a possible gap up to then, and that some
	// relay has yet to list what it has.
	Unsurveyed time.Time
	// A publisher that started a feed before Distrusted may not have known of all its earlier ones.
	Distrusted time.Time
	// Streams leaves out the publishers of which nothing is known.
	Streams map[peer.ID]Stream
	// Positions come from a cursor of the first release, which knew feeds only by their ids. It listed each feed that
	// it had not finished, whenever that ended, and those that it had finished if they ended after Time.
	Positions map[feed.ID]uint64
}

// LastSynced returns when the reader last knew of all heads.
func (c *Checkpoint) LastSynced() time.Time {
	if c.Synced.IsZero() {
		return c.Time
	}
	return c.Synced
}

// SeeksFeeds reports whether some of the feeds in Positions may have yet to be found.
func (c *Checkpoint) SeeksFeeds() bool { return len(c.Positions) > 0 && c.Synced.IsZero() }

// Clone returns a copy that shares no memory with c.
func (c *Checkpoint) Clone() Checkpoint {
	clone := *c
	clone.Streams, clone.Positions = make(map[peer.ID]Stream, len(c.Streams)), maps.Clone(c.Positions)
	for id, s := range c.Streams {
		clone.Streams[id] = s.Clone()
	}
	return clone
}

// Apply makes a move.
func (c *Checkpoint) Apply(m Move) {
	if m.Empty() {
		return
	}
	s, known := c.Streams[m.Publisher]
	if !known {
		s = NewStream(m.Name)
	}
	if m.Open {
		for part, found := s.Unread.First(m.Span); found; part, found = s.Unread.First(m.Span) {
			s.Unread.Remove(part)
			s.Open.Add(part)
		}
	} else {
		s.Unread.Remove(m.Span)
		s.Open.Remove(m.Span)
		if m.Through.Seq > 0 {
			s.Passed = max(s.Passed, m.Through.Feed)
		}
	}
	if m.Reached != (Point{}) {
		s.Reached = m.Reached
	}
	if m.Through.Seq > 0 {
		s.Newest = max(s.Newest, m.Through.Feed)
	}
	if c.Streams == nil {
		c.Streams = map[peer.ID]Stream{}
	}
	c.Streams[m.Publisher] = s
}

// Rewind has a span of one publisher's events read again.
func (c *Checkpoint) Rewind(publisher peer.ID, span Span) {
	if s, known := c.Streams[publisher]; known {
		s.Open.Remove(span)
		s.Unread.Add(span)
		s.Passed = max(0, min(s.Passed, span.After.Feed))
		c.Streams[publisher] = s
	}
}

// Earliest returns a checkpoint that is ahead of none of the given ones.
func Earliest(all ...Checkpoint) Checkpoint {
	if len(all) == 0 {
		return Checkpoint{}
	}
	first := all[0].Clone()
	for _, other := range all[1:] {
		first.fallBackTo(other)
	}
	return first
}

func (c *Checkpoint) fallBackTo(other Checkpoint) {
	if c.SeeksFeeds() || other.SeeksFeeds() {
		c.Synced = time.Time{}
	} else {
		c.Synced = slices.MinFunc([]time.Time{c.LastSynced(), other.LastSynced()}, time.Time.Compare)
	}
	if other.Distrusted.After(c.Distrusted) {
		c.Distrusted = other.Distrusted
	}
	if other.Time.Before(c.Time) {
		c.Time = other.Time
	}
	if other.Unsurveyed.After(c.Unsurveyed) {
		c.Unsurveyed = other.Unsurveyed
	}
	for id, s := range c.Streams {
		theirs, shared := other.Streams[id]
		if !shared {
			delete(c.Streams, id)
			continue
		}
		for _, span := range theirs.Open {
			s.Open.Add(span)
		}
		for _, span := range theirs.Unread {
			s.Unread.Add(span)
		}
		for _, span := range s.Unread {
			s.Open.Remove(span)
		}
		s.Newest, s.Number = max(s.Newest, theirs.Newest), min(s.Number, theirs.Number)
		s.Passed, s.Reached = min(s.Passed, theirs.Passed), later(s.Reached, theirs.Reached)
		c.Streams[id] = s
	}
	if c.Positions == nil && len(other.Positions) > 0 {
		c.Positions = map[feed.ID]uint64{}
	}
	// A feed that only one of the two lists is unread.
	for _, listed := range []map[feed.ID]uint64{c.Positions, other.Positions} {
		for id := range listed {
			c.Positions[id] = min(c.Positions[id], other.Positions[id])
		}
	}
}
