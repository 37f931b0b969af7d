// Package progress says how far a reader has come in what each publisher has published of one type.
//
// A publisher's events have one order: by the start of their feed, and then by number. What a reader has yet to read is
// a few spans of that order, however many feeds lie in them. So a reader's state grows with the publishers and with its
// holes, and not with history.
package progress

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// A Point is a place in one publisher's events. It lies just after the event with a number, in the feed that started at
// a time in Unix nanoseconds.
type Point struct {
	Feed int64
	Seq  uint64
}

// End is the number of the Point after all of a feed, however long that is.
const End = math.MaxUint64

// Origin lies before all events, and Future after them.
var (
	Origin = Point{Feed: math.MinInt64, Seq: End}
	Future = Point{Feed: math.MaxInt64, Seq: End}
)

// At returns the point after a number of a feed. That after 0 is the feed's start.
func At(f *feed.Feed, seq uint64) Point { return Point{f.Started.UnixNano(), seq} }

// Compare orders points as cmp.Compare does numbers.
func (p Point) Compare(q Point) int {
	return cmp.Or(cmp.Compare(p.Feed, q.Feed), cmp.Compare(p.Seq, q.Seq))
}

// Before reports whether p lies before q.
func (p Point) Before(q Point) bool { return p.Compare(q) < 0 }

// A Span is all that lies between two points.
type Span struct{ After, Through Point }

// Within returns the span of a feed's numbers after one, up to and including another.
func Within(f *feed.Feed, after, through uint64) Span { return Span{At(f, after), At(f, through)} }

// Whole returns the span of all of a feed.
func Whole(f *feed.Feed) Span { return Within(f, 0, End) }

// Empty reports whether nothing lies in the span.
func (s Span) Empty() bool { return !s.After.Before(s.Through) }

// Contains reports whether all of another span lies in s.
func (s Span) Contains(other Span) bool {
	return !other.After.Before(s.After) && !s.Through.Before(other.Through)
}

// Join returns the smallest span that contains both.
func (s Span) Join(other Span) Span {
	return Span{earlier(s.After, other.After), later(s.Through, other.Through)}
}

func earlier(a, b Point) Point {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b Point) Point {
	if a.Before(b) {
		return b
	}
	return a
}

// A Set is spans in ascending order, of which none is empty or touches another. Add and Remove work in place, so a Set
// that is to be shared must be cloned.
type Set []Span

// Everything returns the set of all that a publisher has published or will.
func Everything() Set { return Set{{Origin, Future}} }

// firstPast returns the index of the first span that ends past a point.
func (s Set) firstPast(p Point) int {
	return sort.Search(len(s), func(i int) bool { return p.Before(s[i].Through) })
}

// First returns the first part of the set that lies within a span.
func (s Set) First(within Span) (part Span, found bool) {
	if i := s.firstPast(within.After); i < len(s) {
		part = Span{later(s[i].After, within.After), earlier(s[i].Through, within.Through)}
	}
	return part, !part.Empty()
}

// Overlaps reports whether any of a span is in the set.
func (s Set) Overlaps(span Span) bool {
	_, found := s.First(span)
	return found
}

// lastUpTo returns the last point of the set that is not after p, or Origin.
func (s Set) lastUpTo(p Point) Point {
	switch i := s.firstPast(p); {
	case i < len(s) && s[i].After.Before(p):
		return p
	case i > 0:
		return s[i-1].Through
	}
	return Origin
}

// Add puts a span in the set.
func (s *Set) Add(span Span) {
	if span.Empty() {
		return
	}
	set := *s
	from := sort.Search(len(set), func(i int) bool { return !set[i].Through.Before(span.After) })
	to := from
	for ; to < len(set) && !span.Through.Before(set[to].After); to++ {
		span = span.Join(set[to])
	}
	*s = slices.Replace(set, from, to, span)
}

// Remove takes a span out of the set.
func (s *Set) Remove(span Span) {
	set := *s
	from := set.firstPast(span.After)
	to := from
	for to < len(set) && set[to].After.Before(span.Through) {
		to++
	}
	if from == to || span.Empty() {
		return
	}
	rest := make([]Span, 0, 2)
	for _, side := range [2]Span{{set[from].After, span.After}, {span.Through, set[to-1].Through}} {
		if !side.Empty() {
			rest = append(rest, side)
		}
	}
	*s = slices.Replace(set, from, to, rest...)
}
