package dissemination

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

// This file decides when a publisher waits. A root that falls behind is served from the publisher's disk (readback.go),
// so the publisher waits for it only when the disk might drop what it still needs.

// An ownDisk is what a publisher knows of its log on disk, for one type.
type ownDisk struct {
	writer *diskWriter
	reads  *diskReads
	// allowance is how far behind a root may be, in bytes, and still be sure to get each event before that expires.
	allowance int64
}

// allowanceFor returns what the slowest root that has not stalled takes in half of a type's retention.
func allowanceFor(retain time.Duration) int64 { return int64(retain/2/stallLimit) * window }

// ownFeed is what a publisher knows of one of its feeds beyond the log in memory.
type ownFeed struct {
	volume eventlog.Volume
	// atRisk is the position up to which the disk has dropped the feed, or soon may, to make room.
	atRisk eventlog.Position
	// keepUntil is the time, by Clock.Awake, until which the feed stays on offer because a root is still taking it.
	keepUntil time.Duration
}

// OwnFeeds returns the feeds that this peer publishes, and that a root may still be reading.
func (r *Router) OwnFeeds() (feeds []*feed.Feed) {
	for _, fw := range r.publishing {
		for _, f := range fw.feeds.list {
			feeds = append(feeds, f.log.Feed.Feed)
		}
	}
	return feeds
}

// NoteAtRisk tells, for some of OwnFeeds, the position up to which the disk has dropped them or soon may.
func (r *Router) NoteAtRisk(positions map[feed.ID]uint64) {
	for _, fw := range r.publishing {
		for _, f := range fw.feeds.list {
			f.published.atRisk = positions[f.log.Feed.ID]
			if fw.disk != nil {
				f.published.volume.Forget(fw.disk.held[f.log.Feed.ID].After)
			}
		}
	}
}

// Congested reports whether the publisher of a type should wait: for its disk to take what it has published, or for a
// root that could otherwise lose events. All types share the disk, so that may be a root of another type.
func (r *Router) Congested(typ string) bool {
	own := r.publisherOf(typ)
	if (own.disk != nil && own.disk.farBehind()) || slices.ContainsFunc(own.children, (*child).holdsBackItsType) {
		return true
	}
	for _, fw := range r.publishing {
		if fw != own && slices.ContainsFunc(fw.children, (*child).holdsBackOtherTypes) {
			return true
		}
	}
	return false
}

// holdsBackItsType reports whether a root is far behind, and cannot count on the disk to keep what it needs.
func (ch *child) holdsBackItsType() bool {
	if ch.stalled() {
		return false
	}
	backlog, disk := ch.backlog(), ch.seat.ownDisk
	return backlog > backlogLimit &&
		(disk == nil || backlog > disk.allowance || slices.ContainsFunc(ch.cursors, (*childCursor).atRisk))
}

// holdsBackOtherTypes reports whether a root needs events that only the disk has, and that more writes may push out.
func (ch *child) holdsBackOtherTypes() bool {
	return !ch.stalled() && slices.ContainsFunc(ch.cursors, func(c *childCursor) bool {
		return c.atRisk() && c.behindMemory()
	})
}

// backlog returns how much a root has yet to be sent, counting the events that it does not want.
func (ch *child) backlog() int64 {
	bytes := int64(ch.unsentPieceBytes())
	for _, c := range ch.cursors {
		bytes += c.feed.published.volume.After(c.read)
	}
	return bytes
}

func (c *childCursor) atRisk() bool { return c.read < c.feed.published.atRisk }

// safeOnDisk reports whether an entry is one of this peer's own, which its roots can count on getting from its disk.
func (f *feedCopy) safeOnDisk(e *eventlog.Entry) bool {
	disk := f.seat.ownDisk
	if disk == nil || disk.allowance <= backlogLimit {
		return false
	}
	held := disk.writer.held[f.log.Feed.ID]
	return e.After >= max(held.After, f.published.atRisk) && e.End() <= held.Through
}

// stillNeeded reports whether a feed that is over must stay at the seat all the same, because a root is catching up on
// it, or because a relay has yet to confirm what it is writing.
func (fw *forwarder) stillNeeded(f *feedCopy) bool {
	if fw.seat.isPublisher() {
		return fw.seat.clock.Awake < f.published.keepUntil
	}
	return fw.disk != nil && fw.disk.isWriting(map[feed.ID]eventlog.Position{f.log.Feed.ID: eventlog.Finished})
}
