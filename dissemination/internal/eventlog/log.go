// Package eventlog holds the recent events of each feed in memory, with the pieces of large ones, and evicts them by
// age and size.
//
// A seat gets only some of a feed's events, so a missing number proves nothing. Each entry of a log therefore says for
// which range and which scope it is complete. What no entry covers is a hole.
package eventlog

import (
	"math"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Position is a place in a feed: all numbers up to it lie behind. A feed's close counts as one more number after its
// last event.
type Position = uint64

// Finished is the position past the end of any feed.
const Finished Position = math.MaxUint64

// EndOf returns the position after a batch, or zero for nil.
func EndOf(b *feed.Batch) Position {
	switch {
	case b == nil:
		return 0
	case b.Final:
		return b.Last() + 1
	}
	return b.Last()
}

// A Range is the numbers after After, up to and including Through.
type Range struct{ After, Through Position }

// Wire returns the range as frames carry it.
func (r Range) Wire() *wire.Range { return &wire.Range{After: r.After, Through: r.Through} }

// A Log is what one seat has of one feed. Only its own methods change its fields.
type Log struct {
	Feed *catalog.Feed
	// Head is the furthest batch that the seat has heard of, without its events.
	Head *feed.Batch
	// Live is set once a link has offered the feed. Until then the log holds only what was pulled for readers in this
	// process.
	Live bool
	// Scope is what the seat asks its links for, and Reached is how far it has all of that, or has given it up.
	Scope   selection.Scope
	Reached Position

	memory   *Memory
	changed  func()
	segments []*segment
	losses   []loss
}

// A loss is a range that nobody could supply for a scope.
type loss struct {
	Range
	scope selection.Scope
}

// New returns an empty log. It calls changed whenever its readers may have something new to read.
func New(f *catalog.Feed, memory *Memory, changed func()) *Log {
	return &Log{Feed: f, memory: memory, changed: changed}
}

// GoLive starts to follow the feed from a position.
func (l *Log) GoLive(from Position) { l.Live, l.Reached = true, from }

// Follow goes on from a position, which may lie before or after Reached, with a scope that may be new.
func (l *Log) Follow(from Position, scope selection.Scope) {
	l.Reached, l.Scope = from, scope
	l.advance()
}

// advance moves Reached over the entries that follow it without a hole.
func (l *Log) advance() {
	for l.Live {
		e := l.Covering(l.Reached, l.Scope)
		if e == nil {
			return
		}
		l.Reached = e.End()
	}
}

// NoteHead learns from a batch, which may be nil, how far the feed has come.
func (l *Log) NoteHead(b *feed.Batch, now time.Time) {
	if EndOf(b) > EndOf(l.Head) {
		l.Head = b.Head()
		l.Feed.NoteBatch(b, l.Live, now)
	}
}

// Present returns the position at which a new reader starts. The directory may know of more events than the links.
func (l *Log) Present() Position { return max(EndOf(l.Head), l.Feed.Last) }

// ClosedAt reports whether a position lies past the feed's close.
func (l *Log) ClosedAt(at Position) bool { return l.Head != nil && l.Head.Final && at >= EndOf(l.Head) }

// TooLate reports whether a batch would make the feed longer although its keys have lapsed.
func (l *Log) TooLate(b *feed.Batch, now time.Time) bool {
	return b.Last() > l.Feed.Last && l.Feed.Lapsed(now)
}

// Add logs a batch that holds all events of a scope from after to its end. It returns the new entry, or nil if the log
// already covers that range or has events that the batch leaves out.
func (l *Log) Add(scope selection.Scope, after Position, b *feed.Batch, now time.Time) *Entry {
	l.NoteHead(b, now)
	for e := l.Covering(after, scope); e != nil && after < EndOf(b); e = l.Covering(after, scope) {
		after = e.End()
	}
	if after >= EndOf(b) {
		return nil
	}
	history := !l.Live || EndOf(b) <= l.Reached
	s := l.segmentOf(scope, history)
	if s == nil {
		s = &segment{scope: scope, history: history}
		l.segments = append(l.segments, s)
	}
	e := s.insert(Entry{After: after, Batch: b, Size: b.Size(), added: now}, l.memory)
	l.advance()
	l.changed()
	return e
}

func (l *Log) segmentOf(scope selection.Scope, history bool) *segment {
	for _, s := range l.segments {
		if s.history == history && s.scope.Contains(scope) && scope.Contains(s.scope) {
			return s
		}
	}
	return nil
}

// Withdraw removes the entries for the range of a batch, after they have proved to be incomplete.
func (l *Log) Withdraw(b *feed.Batch) {
	for _, s := range l.segments {
		from := s.firstPast(b.After)
		s.replace(from, s.firstPast(EndOf(b)), l.memory)
		if from < len(s.entries) {
			s.entries[from].After = max(s.entries[from].After, EndOf(b))
		}
	}
}

// Covering returns an entry that holds all events of a scope that come next after a position, or nil if there is a
// hole. The pointer is valid until the log changes.
func (l *Log) Covering(at Position, scope selection.Scope) *Entry {
	for _, s := range l.segments {
		if e := s.next(at); e != nil && e.After <= at && s.scope.Contains(scope) {
			return e
		}
	}
	return nil
}

// HoleEnd returns the first position from at on that the log covers for a scope, or Finished.
func (l *Log) HoleEnd(at Position, scope selection.Scope) Position {
	end := Finished
	for _, s := range l.segments {
		if e := s.next(at); e != nil && s.scope.Contains(scope) {
			end = min(end, max(at, e.After))
		}
	}
	return end
}

// Holes returns the first holes within a range, up to a limit.
func (l *Log) Holes(within Range, scope selection.Scope, limit int) (holes []Range) {
	for at := within.After; at < within.Through && len(holes) < limit; {
		if e := l.Covering(at, scope); e != nil {
			at = e.End()
			continue
		}
		hole := Range{After: at, Through: min(l.HoleEnd(at, scope), within.Through)}
		holes = append(holes, hole)
		at = hole.Through
	}
	return holes
}

// Has reports whether the log holds the event with a number.
func (l *Log) Has(seq uint64) bool {
	return slices.ContainsFunc(l.segments, func(s *segment) bool {
		e := s.next(seq - 1)
		return e != nil && slices.ContainsFunc(e.Batch.Events, func(event *feed.Event) bool { return event.Seq == seq })
	})
}

// Backlog returns the size of what links have brought past a position, and whether that starts without a hole.
func (l *Log) Backlog(at Position) (bytes int, contiguous bool) {
	if s := l.segmentOf(l.Scope, false); s != nil {
		if e := s.next(at); e != nil {
			return s.weight - e.offset, e.After <= at
		}
	}
	return 0, false
}

// RecentStart returns the start of the oldest entry that links have brought since a given time, or Reached if that is
// earlier.
func (l *Log) RecentStart(since time.Time) Position {
	start := l.Reached
	for _, s := range l.segments {
		for i := len(s.entries) - 1; i >= 0 && !s.history && !s.entries[i].added.Before(since); i-- {
			start = min(start, s.entries[i].After)
		}
	}
	return start
}

// Lose gives up a range, for every reader that wants all of a scope.
func (l *Log) Lose(within Range, scope selection.Scope) {
	l.losses = append(l.losses, loss{within, scope})
	l.changed()
}

// LostUntil returns the end of what has been given up from a position on, or that position if nothing has.
func (l *Log) LostUntil(at Position, scope selection.Scope) Position {
	for _, lost := range l.losses {
		if lost.After <= at && at < lost.Through && scope.Contains(lost.scope) {
			return min(lost.Through, l.HoleEnd(at, scope))
		}
	}
	return at
}

// ForgetLosses drops the losses that end at or before a position, once no reader can meet them any more.
func (l *Log) ForgetLosses(through Position) {
	l.losses = slices.DeleteFunc(l.losses, func(lost loss) bool { return lost.Through <= through })
}
