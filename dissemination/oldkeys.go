package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

// A publisher that has missed a rotation goes on under the old keys until their epoch ends. A grant that was made after the
// rotation does not open those, since they also open what came before it. The subscriber then skips the feed, or reads only
// what its earlier grants allow, although the rest of the events fall in its own time. They are a gap.

// owedFrom returns the time from which a subscriber is owed events of a feed that its keys do not open. It returns false
// if none of its grants came after the feed's keys were voided.
func (s *subscriber) owedFrom(known *catalog.Feed) (time.Time, bool) {
	w := s.window
	first := slices.IndexFunc(w.granted, func(at time.Time) bool { return s.catalog.VoidedBy(known, at) })
	if first < 0 {
		return time.Time{}, false
	}
	// Even publishers that are in touch take a moment to hear of a rotation. That moment is owed only to a subscription
	// that began in it, and so was told that it had its grants.
	from := w.granted[first].Add(credentials.Skew)
	if w.added.After(w.granted[first]) && w.added.Before(from) {
		from = w.added
	}
	return latest(from, latest(w.since, w.notBefore)), true
}

// mayOutlastGrant reports whether a cursor's feed has keys from before the member's grants, and may have events that the
// subscriber is owed all the same and has not been told of.
func (s *subscriber) mayOutlastGrant(c *consumerCursor) bool {
	known := c.known()
	from, owed := s.owedFrom(known)
	if !owed || c.lane.late || c.accounted >= c.through || s.rejects(known) {
		return false
	}
	until := s.window.until
	return known.Ended.After(from) && (until.IsZero() || until.After(from))
}

// awaitsEnd reports whether a cursor must stay, with nothing to read, until the publisher says when its feed ended. A
// durable cursor thus keeps its place in the feed too.
func (s *subscriber) awaitsEnd(c *consumerCursor) bool {
	known := c.known()
	return s.mayOutlastGrant(c) && !known.EndDated() && !known.Ended.Before(s.catalog.Oldest(known.Type, c.now()))
}

// auditOldKeys notes the numbers that are known to be too early to be owed, which keeps a gap narrow. It also stops
// waiting for a publisher that has fallen silent, just as a subscriber with the keys would.
func (s *subscriber) auditOldKeys(c *consumerCursor) {
	if !s.awaitsEnd(c) {
		return
	}
	known := c.known()
	from, _ := s.owedFrom(known)
	c.accounted = max(c.accounted, known.LastBy(from))
	if c.skipped() && c.endUnknown() && !known.Current(c.now(), s.catalog.Synced()) {
		s.reportOldKeys(c, true)
	}
}

// leaveOldKeys reports the gap, if the feed of a finished cursor outlasted the grant. After a crash that is only possible,
// since the publisher can then say no more than when it started again.
func (s *subscriber) leaveOldKeys(c *consumerCursor) {
	if known := c.known(); s.mayOutlastGrant(c) && known.EndDated() && c.accounted < c.last() {
		s.reportOldKeys(c, !known.Closed)
	}
}

func (s *subscriber) reportOldKeys(c *consumerCursor, possible bool) {
	known := c.known()
	gap := Gap{
		Feed: known.Feed, Publisher: known.PublisherName, First: c.accounted + 1, Possible: possible,
		Move: c.lane.stream.moveOver(c.rest()),
	}
	if !possible {
		gap.Last = c.last()
	}
	c.accounted = eventlog.Finished
	c.advance(c.through)
	c.lane.flushGap()
	s.reportGap(gap)
	s.wakeGroup()
}
