package catalog

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

const (
	// SilenceLimit is how long an open feed's record may go without renewal before its publisher is taken to have
	// crashed.
	SilenceLimit = 45 * time.Second
	// OfferLag is how long after a feed's record has come a link's offer of that feed may still be on its way.
	OfferLag = time.Second
)

// A Feed is all that this peer knows about one feed, apart from its events. Only this package changes it.
type Feed struct {
	*feed.Feed
	// Last is the highest number that the publisher is known to have signed.
	Last uint64
	// Closed is set once a final batch or a record says that the feed has ended.
	Closed bool
	// Heard is when this peer first heard of the feed, and Alive is the last sign of life from its publisher.
	Heard, Alive time.Time
	// Ended is a time after which the feed has no event. It moves earlier as more becomes known.
	Ended time.Time
	// Next is the publisher's following feed, if this peer has heard of it.
	Next *feed.Feed
	// PreviousKnown is set if the feed has no predecessor, or this peer has heard of it.
	PreviousKnown bool

	closedOnRecord bool
	// lapses is when the feed's keys stop being valid, and expires when its record leaves the directory.
	lapses, expires time.Time
	// own is set if this process publishes the feed. A relay has then confirmed that it has on disk the numbers
	// after storedAfter, up to storedThrough.
	own                        bool
	storedAfter, storedThrough uint64
}

// Lapsed reports whether the feed's keys are no longer valid, so that it may not grow any more.
func (f *Feed) Lapsed(now time.Time) bool { return now.After(f.lapses) }

// Abandoned reports whether the feed is sure never to be closed.
func (f *Feed) Abandoned(now time.Time) bool {
	return !f.Closed && (f.Lapsed(now) || (f.Next != nil && f.Next.Previous.Abandoned))
}

// Stopped reports whether nothing more can come of the feed, not even its close.
func (f *Feed) Stopped(now time.Time) bool { return f.Lapsed(now) || f.Abandoned(now) }

// Current reports whether, as of a given time, the feed is its publisher's newest and the publisher has lately shown
// signs of life.
func (f *Feed) Current(now, asOf time.Time) bool {
	return f.Next == nil && !f.Lapsed(now) && asOf.Sub(f.Alive) < SilenceLimit
}

// SuccessorUnknown reports whether the feed is closed and may have a successor that this peer has not heard of. A
// publisher records the successor before it records the close, so a close that is on record settles the question.
func (f *Feed) SuccessorUnknown() bool {
	return f.Closed && !f.closedOnRecord && f.Next == nil && !f.own
}

// NoteBatch learns from a signed batch how far the feed has come. If the seat follows the feed live, growth also
// shows that the publisher is alive.
func (f *Feed) NoteBatch(b *feed.Batch, live bool, now time.Time) {
	if b.Last() > f.Last {
		f.Last = b.Last()
		if live && now.After(f.Alive) {
			// Without its monotonic reading, the time counts a sleep of this machine as part of the silence.
			f.Alive = now.Round(0)
		}
	}
	f.Closed = f.Closed || b.Final
}

// MarkOwn notes that this process publishes the feed.
func (f *Feed) MarkOwn() { f.own = true }

// NoteStored takes a relay's word that it has a range on disk. Ranges that touch are joined; of two that do not, the
// later is remembered.
func (f *Feed) NoteStored(after, through uint64) {
	if after <= f.storedThrough && f.storedAfter <= through {
		after, through = min(after, f.storedAfter), max(through, f.storedThrough)
	}
	if through >= f.storedThrough {
		f.storedAfter, f.storedThrough = after, through
	}
}

// Stored reports whether relays have confirmed all of a range.
func (f *Feed) Stored(after, through uint64) bool {
	return after >= through || (f.storedAfter <= after && f.storedThrough >= through)
}

func (f *Feed) endBy(t time.Time) {
	if t.Before(f.Ended) {
		f.Ended = t
	}
}

func (f *Feed) lapseBy(t time.Time) {
	if t.Before(f.lapses) {
		f.lapses = t
	}
}
