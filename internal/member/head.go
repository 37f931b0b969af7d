package member

import (
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Head is the member's newest feed of a type and how far that has come, as the directory is told.
type Head struct {
	Feed *feed.Feed
	// Over is set once the feed has been closed or abandoned. Until then only End.Last counts.
	Over bool
	feed.End
}

// Wire returns the body of the head's record.
func (h Head) Wire() *wire.FeedRecord {
	record := &wire.FeedRecord{Header: h.Feed.Header, Last: h.Last}
	if h.Over {
		record.Closed, record.Abandoned, record.EndedNs = !h.Abandoned, h.Abandoned, h.Time.UnixNano()
	}
	return record
}

// An EarlierRun is what is left of the last feed of a type that the member had before it was restarted. Either the disk
// or the directory may have lost it, or know only of an older one.
type EarlierRun struct {
	// Stored is what the disk says, and has no Feed if that has no header. Previous may then still name one, as a ledger
	// of the first release does.
	Stored   Head
	Previous feed.Predecessor
	// OnRecord is the directory's head, or nil.
	OnRecord *directory.Feed
}

// Head returns the most that is known of that feed. It has no Feed if nothing is.
func (run EarlierRun) Head(now time.Time) Head {
	stored, r := run.Stored, run.OnRecord
	if r == nil || (stored.Feed != nil && stored.Feed.Started.After(r.Started)) {
		return stored
	}
	recorded := Head{Feed: r.Feed, Over: true, End: feed.End{Last: r.Last, Time: r.Ended, Abandoned: !r.Closed}}
	switch {
	case !r.Ended.IsZero():
	case r.Closed:
		recorded.Time = r.Heard
	default:
		recorded.Time = slices.MinFunc([]time.Time{now, r.Ends.Add(credentials.Grace)}, time.Time.Compare)
	}
	sameFeed := stored.Feed != nil && stored.Feed.ID == r.ID
	if sameFeed && (stored.Last > r.Last || (stored.Last == r.Last && !stored.Abandoned)) {
		return stored
	}
	return recorded
}
