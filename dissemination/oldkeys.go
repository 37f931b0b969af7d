package dissemination

import (
	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
)

// A publisher that has missed a rotation goes on under the old keys until their epoch ends. A grant that was made after the
// rotation does not open those, since they also open what came before it. The subscriber then skips the feed, or reads only
// what its earlier grants allow, although the rest of the events fall in its own time. They are a gap.

// mayOutlastGrant reports whether a feed has keys from before the member's grants, and may have events that the subscriber is
// owed all the same.
func (s *subscriber) mayOutlastGrant(known *catalog.Feed) bool {
	w := s.window
	if !s.catalog.VoidedBy(known, w.granted) || s.rejects(known) {
		return false
	}
	// Even publishers that are in touch take a moment to hear of a rotation. That moment is owed only to a subscription
	// that was already there.
	owedFrom := w.granted.Add(credentials.Skew)
	if w.added.Before(owedFrom) {
		owedFrom = w.added
	}
	owedFrom = latest(owedFrom, latest(w.since, w.notBefore))
	return known.Ended.After(owedFrom) && (w.until.IsZero() || w.until.After(owedFrom))
}

// awaitsEnd reports whether a cursor must stay, with nothing to read, until the publisher says when its feed ended. A
// durable cursor thus keeps its place in the feed too.
func (s *subscriber) awaitsEnd(c *consumerCursor) bool {
	known := c.known()
	return s.mayOutlastGrant(known) && !c.lane.late && !known.EndDated() &&
		!known.Ended.Before(s.catalog.Oldest(known.Type, c.now()))
}

// leaveFeed reports the gap, if the feed of a finished cursor did outlast the grant.
func (s *subscriber) leaveFeed(c *consumerCursor) {
	if known := c.known(); s.mayOutlastGrant(known) && !c.lane.late && known.EndDated() && c.began < c.last() {
		c.lane.flushGap()
		s.reportGap(Gap{Feed: known.Feed, Publisher: known.PublisherName, First: c.began + 1, Last: c.last()})
	}
}
