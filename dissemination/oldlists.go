package dissemination

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
)

// A grant may need a new pattern, and a publisher locks events to that only from its next feed on. Its earlier feeds may
// hold events that the subscriber is owed, and can neither open nor even pick out. A subscriber therefore waits for the
// publishers before it is ready, and any such events that it is still owed are a possible gap.

// listPatience is that wait. It is looked at in each sweep, so a subscriber is ready within a second more.
const listPatience = 5 * time.Second

// Lists say which lists of patterns a subscription needs.
type Lists struct {
	// Versions has, by epoch, the first that has all its patterns.
	Versions map[credentials.Epoch]uint64
	// Schemas has, by epoch, the version of the schema under which its keys were planned. A feed has another only if the
	// key server has lost that in a restore, and the feed's patterns and cells may then be others too.
	Schemas map[credentials.Epoch]uint32
	// Since is the time before which the subscriber has been told that it may not be able to read everything.
	Since time.Time
}

func (s *subscriber) lacksPattern(known *catalog.Feed) bool {
	planned, read := s.window.lists.Schemas[known.Epoch]
	otherSchema := read && !known.FEASE() && known.SchemaVersion != planned
	return (otherSchema || known.ListVersion < s.window.lists.Versions[known.Epoch]) && !s.rejects(known)
}

// awaitsLists reports whether it is too early to be ready, because a running publisher has yet to change its list.
func (s *subscriber) awaitsLists() bool {
	now := s.seat.clock.Now
	if s.started || now.Sub(s.window.added) >= listPatience {
		return false
	}
	for known := range s.catalog.Feeds(s.seat.typ) {
		// A feed that is closed may be about to be followed by one with the same list.
		if s.lacksPattern(known) && known.Current(now, now) && (!known.Closed || known.SuccessorUnknown()) {
			return true
		}
	}
	return false
}

// waiveOldLists notes that a subscriber which starts at the heads is owed nothing from before it is ready. That must
// come before it starts, which may close the cursor of the very feed that it has waited for.
func (s *subscriber) waiveOldLists() {
	if s.started || s.window.inPast {
		return
	}
	for c := range s.cursors() {
		c.unlistedFrom = max(c.unlistedFrom, c.known().Last)
	}
}

// unlistedSince returns the time from which the subscriber is owed events of a cursor's feed that may not be locked to its
// keys. It returns false if there can be none, or it has been told.
func (s *subscriber) unlistedSince(c *consumerCursor) (from time.Time, owed bool) {
	known, w := c.known(), s.window
	if !s.lacksPattern(known) || c.toldOfList || (!s.started && !w.inPast) {
		return from, false
	}
	// A subscriber that starts at the heads goes by numbers alone, which no publisher's clock can mislead.
	if w.inPast {
		from = latest(w.lists.Since, latest(w.since, w.notBefore))
	}
	return from, known.Ended.After(from) && !known.SilentBefore(from) && (w.until.IsZero() || w.until.After(from))
}

// watchesOldList reports whether a cursor must stay in a feed that it skips, since that may yet get such events.
func (s *subscriber) watchesOldList(c *consumerCursor) bool {
	_, owed := s.unlistedSince(c)
	return owed && c.skipped() && !c.known().Closed && c.known().Current(c.now(), s.catalog.Synced())
}

// auditOldList does not leave the gap to the end of the feed, which may be an epoch away.
func (s *subscriber) auditOldList(c *consumerCursor) {
	if !c.known().Closed {
		s.reportOldList(c)
	}
}

// reportOldList reports the gap, if it is due. The cursor reads on, since other patterns may serve the subscriber too.
func (s *subscriber) reportOldList(c *consumerCursor) {
	from, owed := s.unlistedSince(c)
	if !owed {
		return
	}
	known := c.known()
	c.unlistedFrom = max(c.unlistedFrom, c.began, known.LastBy(from))
	if c.unlistedFrom < c.last() {
		c.toldOfList = true
		s.reportGap(Gap{Feed: known.Feed, Publisher: known.PublisherName, First: c.unlistedFrom + 1, Possible: true, Unlisted: true})
		s.wake()
	}
}
