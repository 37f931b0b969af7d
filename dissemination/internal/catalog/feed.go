package catalog

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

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
	// Closed is set once a final batch, a record or the next header says that the feed has ended.
	Closed bool
	// Heard is when this peer first heard of the feed, and Alive is the last sign of life from its publisher.
	Heard, Alive time.Time
	// Recorded is when, by its own clock, the publisher last wrote the feed's head. It is zero if none has come.
	Recorded time.Time
	// Ended is a time after which the feed has no event. It moves earlier as more becomes known.
	Ended time.Time
	// PreviousStarted is the start of the feed that this one names, or zero if that is not known.
	PreviousStarted time.Time
	// ListedBy is the keeper that last listed the feed, if any has.
	ListedBy peer.ID

	// succeeded is set once a later feed of the publisher is known. That may say that this one was closed, which is
	// called closing until its last number is known too, or that it was cut off. Or it may have the same number, and so
	// say that this one had no events.
	succeeded, closing, cutOff, renumbered bool
	// outlived is set if the publisher may have gone on past Alive, as a keeper has more than any record showed.
	// closedOnRecord is set once the close has come from elsewhere than a link.
	outlived, closedOnRecord bool
	// dated is set once the publisher has said when the feed ended.
	dated bool
	// recordedLast is the number in the head that was written at Recorded.
	recordedLast uint64
	// lapses is when the feed's keys stop being valid, and expires when its record leaves the directory.
	lapses, expires time.Time
	// own is set if this process publishes the feed. A relay has then confirmed that it has on disk the numbers
	// after storedAfter, up to storedThrough.
	own                        bool
	storedAfter, storedThrough uint64
}

// Lapsed reports whether the feed's keys are no longer valid, so that it may not grow any more.
func (f *Feed) Lapsed(now time.Time) bool { return now.After(f.lapses) }

// Complete reports whether Last is known to be the feed's last number.
func (f *Feed) Complete() bool { return f.Closed || (f.renumbered && f.Last == 0) }

// Abandoned reports whether the feed looks as if it will never be closed. If it has only lapsed, a publisher that was
// paused may yet say how it ended.
func (f *Feed) Abandoned(now time.Time) bool {
	return !f.Closed && (f.cutOff || f.renumbered || (f.Lapsed(now) && !f.closing))
}

// Stopped reports whether the feed takes no more batches, not even its close.
func (f *Feed) Stopped(now time.Time) bool { return f.Lapsed(now) || f.Abandoned(now) }

// Left reports whether the feed's publisher has shown that it has no more to say of it.
func (f *Feed) Left() bool { return f.succeeded || f.cutOff }

// PassedOver reports whether a later feed is known, but not the one that says how this one ended.
func (f *Feed) PassedOver() bool { return f.succeeded && !f.closing && !f.cutOff && !f.renumbered }

// EndDated reports whether Ended is the publisher's own word, and not merely the end of the feed's keys. It is the time of
// the last event if the feed was closed, and may be much later if it was cut off.
func (f *Feed) EndDated() bool { return f.dated }

// LastBy returns a number that the feed had reached by a given time, or 0 if its latest head does not show any.
func (f *Feed) LastBy(t time.Time) uint64 {
	if f.Recorded.IsZero() || f.Recorded.After(t) {
		return 0
	}
	return f.recordedLast
}

// Current reports whether, as of a given time, the feed is its publisher's newest and the publisher has lately shown
// signs of life.
func (f *Feed) Current(now, asOf time.Time) bool {
	return !f.succeeded && !f.Stopped(now) && asOf.Sub(f.Alive) < SilenceLimit
}

// SilentBefore reports whether the feed's publisher is known to have died by a given time.
func (f *Feed) SilentBefore(t time.Time) bool {
	return !f.outlived && !f.succeeded && f.Alive.Add(SilenceLimit).Before(t)
}

// SuccessorUnknown reports whether the feed is closed and may have a successor that this peer has not heard of. A head
// says that a feed is closed only if it has none, so that settles the question.
func (f *Feed) SuccessorUnknown() bool {
	return f.Closed && !f.closedOnRecord && !f.succeeded && !f.own
}

// hasRightsOf reports whether the feed's advertisement has all the grants and attributes of another's.
func (f *Feed) hasRightsOf(other *Feed) bool {
	for name, values := range other.Attributes {
		if !containsAll(f.Attributes[name], values) {
			return false
		}
	}
	const unconditional = ""
	return slices.Contains(f.Grants, unconditional) || containsAll(f.Grants, other.Grants)
}

func containsAll(all, some []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}

// precede learns what a later feed of the same publisher says of this one.
func (f *Feed) precede(later *Feed) {
	f.succeeded = true
	f.renumbered = f.renumbered || (f.Number > 0 && f.Number == later.Number)
	said := later.Previous
	if said.ID != f.ID {
		return
	}
	later.PreviousStarted = f.Started
	f.endBy(said.Ended)
	f.dated = true
	f.cutOff, f.closing = said.Abandoned, !said.Abandoned
	if !said.Started.IsZero() {
		f.grow(said.Last)
		// A publisher whose folder was put back from a copy may not know how far it had come.
		f.Closed = f.Closed || (!said.Abandoned && said.Last == f.Last)
	}
}

func (f *Feed) grow(last uint64) {
	if !f.Closed {
		f.Last = max(f.Last, last)
	}
}

func (f *Feed) noteRecord(r Record) {
	f.grow(r.Last)
	f.cutOff = f.cutOff || r.Abandoned
	if r.Closed {
		f.Closed, f.closedOnRecord = true, true
	}
	if ended := cmp.Or(r.Ended, r.Written); (r.Closed || r.Abandoned) && !ended.IsZero() {
		f.endBy(ended)
		f.dated = true
	}
	if r.Written.After(f.Alive) {
		f.Alive = r.Written
	}
	if r.Written.After(f.Recorded) {
		f.Recorded, f.recordedLast = r.Written, r.Last
	}
	if r.Expires.After(f.expires) {
		f.expires = r.Expires
	}
}

// NoteListed learns from a keeper's listing how far the feed has come.
func (f *Feed) NoteListed(keeper peer.ID, head *feed.Batch) {
	f.ListedBy = keeper
	f.outlived = f.outlived || head.Last() > f.Last
	f.grow(head.Last())
	if head.Final && !f.Closed {
		f.Closed, f.closedOnRecord = true, true
	}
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
