// Package history works out which of a publisher's feeds a reader must read, and where feeds may lie that it has not
// heard of.
//
// Each header names the last feed before it that had events, and says how that ended. So a header proves that nothing
// lies between the two. What is unread, and neither in a known feed nor ruled out by a header, is unknown: keepers must
// be asked to list it.
package history

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// MaxFeeds bounds the feeds that a Backlog holds. Any more are listed again when their turn comes.
const MaxFeeds = 512

// A Backlog is what one reader has yet to read of one publisher, with the feeds that are known to lie there.
type Backlog struct {
	// Unread belongs to the caller, who takes out what has been read.
	Unread *progress.Set
	// Clear takes a span out of Unread, once it has proved to hold nothing that is owed.
	Clear func(progress.Span)
	// Feeds that ended before Since are not owed.
	Since time.Time
	// Positions may be nil.
	Positions *Positions

	// feeds is in the order in which they started.
	feeds []*catalog.Feed
}

// An Unknown is an unread span in which no feed is known, and which no header rules out.
type Unknown struct {
	progress.Span
	// Next is the known feed that follows, or nil.
	Next *catalog.Feed
	// Preceded counts the known feeds before it.
	Preceded int
}

// Feeds returns the known feeds in the order in which they started. The caller must not change the slice.
func (b *Backlog) Feeds() []*catalog.Feed { return b.feeds }

// Learn adds a feed, unless it is known or lies before all that is unread. At MaxFeeds the newest but one makes room,
// and is returned.
func (b *Backlog) Learn(f *catalog.Feed) (dropped *catalog.Feed) {
	if !b.Unread.Overlaps(progress.Span{After: progress.Origin, Through: progress.At(f.Feed, progress.End)}) {
		return nil
	}
	i, known := slices.BinarySearchFunc(b.feeds, f.Started, func(f *catalog.Feed, t time.Time) int {
		return f.Started.Compare(t)
	})
	if known {
		return nil
	}
	b.feeds = slices.Insert(b.feeds, i, f)
	if at, listed := b.Positions.meet(f.ID); listed {
		b.Clear(progress.Within(f.Feed, 0, at))
	}
	if n := len(b.feeds); n > MaxFeeds {
		dropped = b.feeds[n-2]
		b.feeds = slices.Delete(b.feeds, n-2, n-1)
	}
	return dropped
}

// Review clears what the known feeds show to need no reading, forgets the feeds that are done with, and returns the
// first span that is still unknown, or nil. That may reach past the last known feed, up to limit.
//
// A header rules a span out only if trust, which may be nil, allows it. A state folder that was put back from a copy
// signs a header that passes over the feeds that came after the copy.
func (b *Backlog) Review(limit progress.Point, trust func(Unknown) bool) (first *Unknown) {
	at, kept := progress.Origin, b.feeds[:0]
	for _, f := range b.feeds {
		whole := progress.Whole(f.Feed)
		between := progress.Span{After: at, Through: whole.After}
		for span, found := b.Unread.First(between); found; span, found = b.Unread.First(between) {
			u := Unknown{Span: span, Next: f, Preceded: len(kept)}
			if !span.After.Before(b.emptyFrom(u)) && (trust == nil || trust(u)) {
				b.Clear(span)
			} else if first == nil {
				first = &u
			}
			between.After = span.Through
		}
		b.clearUnowed(f)
		// A feed that has been read is still needed while its header may rule out what lies before it.
		if b.Unread.Overlaps(progress.Span{After: at, Through: whole.Through}) {
			kept = append(kept, f)
		}
		at = whole.Through
	}
	clear(b.feeds[len(kept):])
	b.feeds = kept
	if span, found := b.Unread.First(progress.Span{After: at, Through: limit}); found && first == nil {
		first = &Unknown{Span: span, Preceded: len(kept)}
	}
	return first
}

func (b *Backlog) clearUnowed(f *catalog.Feed) {
	switch {
	case f.Ended.Before(b.Since) && !b.Positions.lists(f.ID):
		b.Clear(progress.Whole(f.Feed))
	case f.Complete() && !f.SuccessorUnknown() && !b.Unread.Overlaps(progress.Within(f.Feed, 0, f.Last)):
		b.Clear(progress.Whole(f.Feed))
	}
}

// Narrow clears the end of an unknown span, as far as the next header rules it out. It returns the rest, which may be
// empty. It is for when no keeper has listed more.
func (b *Backlog) Narrow(u Unknown) progress.Span {
	from := b.emptyFrom(u)
	switch {
	case !from.Before(u.Through):
		return u.Span
	case from.Before(u.After):
		from = u.After
	}
	b.Clear(progress.Span{After: from, Through: u.Through})
	return progress.Span{After: u.After, Through: from}
}

// emptyFrom returns the point from which, by its own word, nothing that is owed comes before the feed that follows an
// unknown span.
func (b *Backlog) emptyFrom(u Unknown) progress.Point {
	if u.Next == nil {
		return progress.Future
	}
	previous, started := u.Next.Previous, u.Next.PreviousStarted
	var from progress.Point
	switch at, listed := b.Positions.get(previous.ID); {
	case previous.ID == feed.ID{}:
		from = progress.Origin
	case listed && at == progress.End, !listed && previous.Ended.Before(b.Since):
		return progress.Origin
	case started.IsZero():
		from = progress.Point{Feed: previous.Ended.UnixNano(), Seq: progress.End}
	case previous.Started.IsZero() || previous.Abandoned:
		from = progress.Point{Feed: started.UnixNano(), Seq: progress.End}
	default:
		from = progress.Point{Feed: started.UnixNano(), Seq: previous.Last}
	}
	// The reader has begun a feed that the header passes over. That had events, so the header is wrong about it.
	if begun := u.After.Seq != 0 && u.After.Seq != progress.End; begun && from.Feed < u.After.Feed {
		from = progress.Point{Feed: u.After.Feed, Seq: progress.End}
	}
	return from
}

// From returns the time from which keepers should list feeds, to fill an unknown span.
func (b *Backlog) From(u Unknown) time.Time {
	if time.Unix(0, u.After.Feed).Before(b.Since) && u.After.Seq == progress.End && !b.Positions.Unmet() {
		return slices.MinFunc([]time.Time{b.Since, time.Unix(0, u.Through.Feed)}, time.Time.Compare)
	}
	return time.Unix(0, u.After.Feed)
}
