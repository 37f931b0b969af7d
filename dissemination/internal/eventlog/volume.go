package eventlog

import (
	"slices"
	"sort"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// markStep is how many bytes lie between two marks of a Volume, at least.
const markStep = 128 << 10

// A Volume tells how many bytes of a feed lie past a position, even when they have left the log. The zero Volume is that
// of an empty feed.
type Volume struct {
	// end is where the feed stands, and marks are some of the places where it has stood, in order.
	end   mark
	marks []mark
}

// A mark is a position, and the size of all that lies before it.
type mark struct {
	at    Position
	bytes int64
}

// Add counts the feed's next batch, with the body of its event if that is large.
func (v *Volume) Add(b *feed.Batch) {
	v.end = mark{at: EndOf(b), bytes: v.end.bytes + int64(b.Size()+BodySize(b))}
	if v.end.bytes-v.markBefore(v.end.at).bytes >= markStep {
		v.marks = append(v.marks, v.end)
	}
}

// After returns the size of what lies past a position. It may be too high by less than markStep.
func (v *Volume) After(at Position) int64 {
	if at >= v.end.at {
		return 0
	}
	return v.end.bytes - v.markBefore(at).bytes
}

// Forget drops what is known of the positions before one. After then takes any of them for the feed's start.
func (v *Volume) Forget(before Position) {
	v.marks = slices.Delete(v.marks, 0, max(0, v.firstPast(before)-1))
}

// markBefore returns the last mark at or before a position.
func (v *Volume) markBefore(at Position) mark {
	if i := v.firstPast(at); i > 0 {
		return v.marks[i-1]
	}
	return mark{}
}

func (v *Volume) firstPast(at Position) int {
	return sort.Search(len(v.marks), func(i int) bool { return v.marks[i].at > at })
}
