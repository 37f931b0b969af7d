package eventlog

import (
	"slices"
	"sort"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
)

// An Entry holds all events of its scope from After to the end of its batch. After may lie before the batch's start:
// the sender then vouched that nothing in between was in the scope.
type Entry struct {
	After Position
	Batch *feed.Batch
	// Body is set once somebody wants the pieces of the batch's large event.
	Body *Body
	// Size is that of the batch, without its wraps and body.
	Size int

	// offset is the weight of the segment before this entry.
	offset int
	added  time.Time
}

// End returns the position after the entry.
func (e *Entry) End() Position { return EndOf(e.Batch) }

// A segment holds entries of one scope, in ascending order. There may be holes between them.
type segment struct {
	scope selection.Scope
	// history is set if the entries were pulled for a reader far behind. Having them apart from those that links
	// bring lets both segments grow at their ends, which is cheap.
	history bool
	entries []Entry
	// weight is the size of all entries that were ever in the segment, with their bodies.
	weight int
}

// firstPast returns the index of the first entry that ends past a position.
func (s *segment) firstPast(at Position) int {
	return sort.Search(len(s.entries), func(i int) bool { return s.entries[i].End() > at })
}

// next returns the first entry that ends past a position, or nil.
func (s *segment) next(at Position) *Entry {
	if i := s.firstPast(at); i < len(s.entries) {
		return &s.entries[i]
	}
	return nil
}

// insert puts an entry in place of those within its range. It refuses an entry that would drop any of their events,
// and then returns nil.
func (s *segment) insert(e Entry, memory *Memory) *Entry {
	from, to := s.firstPast(e.After), s.firstPast(e.End())
	if slices.ContainsFunc(s.entries[from:to], func(old Entry) bool {
		return len(old.Batch.Events) > 0 && (old.End() != e.End() || len(old.Batch.Events) > len(e.Batch.Events))
	}) {
		return nil
	}
	// An entry without events just before this one is absorbed, so that watermarks do not pile up.
	if from > 0 && e.Batch.After >= e.After {
		if before := &s.entries[from-1]; len(before.Batch.Events) == 0 && before.End() == e.After {
			from--
			e.After = before.After
		}
	}
	s.replace(from, to, memory, e)
	return &s.entries[from]
}

// replace puts entries in place of those from one index up to another, and accounts for the memory of both.
func (s *segment) replace(from, to int, memory *Memory, entries ...Entry) {
	for i := from; i < to; i++ {
		memory.release(&s.entries[i])
	}
	for i := range entries {
		memory.hold(&entries[i])
	}
	if from < len(s.entries) {
		s.weight = s.entries[from].offset
	}
	s.entries = slices.Replace(s.entries, from, to, entries...)
	for i := from; i < len(s.entries); i++ {
		e := &s.entries[i]
		e.offset = s.weight
		s.weight += e.Size + BodySize(e.Batch)
	}
}

func (s *segment) evictFirst(memory *Memory) {
	memory.release(&s.entries[0])
	s.entries[0] = Entry{}
	s.entries = s.entries[1:]
}
