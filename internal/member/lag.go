package member

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
)

// A seatPublisher stands for one publisher's events at one seat. A subscriber is given them in order.
type seatPublisher struct {
	seat      credentials.Credential
	publisher peer.ID
}

// A dated is a point in a publisher's events, with the time of the event just before it.
type dated struct {
	progress.Point
	time time.Time
}

// Oldest returns the time of the oldest event that the cursor may have yet to pass, and false if there is none.
//
// Of an event that the subscriber has been given, the time is known. Of any other the heads say only that it exists, and
// not even whether it matches. Its time is then the earliest that it can be, but no earlier than readUpTo.
func (c *Cursor) Oldest(heads []*directory.Feed, readUpTo time.Time) (oldest time.Time, behind bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var times []time.Time
	given := map[seatPublisher]bool{}
	for _, p := range c.pending {
		if !p.time.IsZero() {
			times, given[p.source] = append(times, p.time), true
		}
	}
	for seat, place := range c.at.Places {
		for _, head := range heads {
			at := seatPublisher{seat, head.Publisher}
			if earliest, unread := firstUnread(&place, head, c.passed[at]); unread && !given[at] {
				times = append(times, slices.MaxFunc([]time.Time{earliest, readUpTo}, time.Time.Compare))
			}
		}
	}
	if len(times) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(times, time.Time.Compare), true
}

// HasPassed reports whether the cursor has passed every event that some heads show.
func (c *Cursor) HasPassed(heads []*directory.Feed) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, place := range c.at.Places {
		for _, head := range heads {
			if _, unread := firstUnread(&place, head, dated{}); unread {
				return false
			}
		}
	}
	return true
}

// firstUnread reports whether a head shows events that a place has yet to pass, and the earliest time that the first can
// have. passed is the last of the publisher's events that the place is known to have passed, or zero.
func firstUnread(place *progress.Checkpoint, head *directory.Feed, passed dated) (earliest time.Time, unread bool) {
	last, previous := lastEvent(head), head.Previous
	if last.Seq == 0 || last.time.Before(place.Time) {
		return earliest, false
	}
	stream, known := place.Streams[head.Publisher]
	if !known {
		stream = progress.NewStream(head.PublisherName)
	}
	first, unread := stream.Unread.First(progress.Span{After: progress.Origin, Through: last.Point})
	if !unread {
		return earliest, false
	}
	bounds := []time.Time{place.Time, time.Unix(0, max(0, first.After.Feed))}
	if !passed.time.IsZero() && !first.After.Before(passed.Point) {
		bounds = append(bounds, passed.time)
	}
	finishedPrevious := !previous.Started.IsZero() &&
		!first.After.Before(progress.Point{Feed: previous.Started.UnixNano(), Seq: previous.Last})
	switch {
	case head.Number == 1, finishedPrevious, head.Number > 1 && previous.Ended.Before(place.Time):
		bounds = append(bounds, head.Started)
	case previous.Number == 1:
		bounds = append(bounds, previous.Started)
	}
	return slices.MaxFunc(bounds, time.Time.Compare), true
}

// lastEvent returns the last event that a head shows, with a time that is no earlier than the event's own. Its number is
// 0 if there is none.
func lastEvent(head *directory.Feed) dated {
	switch previous := head.Previous; {
	case head.Last > 0 && !head.Ended.IsZero():
		return dated{progress.At(head.Feed, head.Last), head.Ended}
	case head.Last > 0:
		return dated{progress.At(head.Feed, head.Last), head.Heard}
	case previous.Started.IsZero():
		return dated{}
	default:
		return dated{progress.Point{Feed: previous.Started.UnixNano(), Seq: previous.Last}, previous.Ended}
	}
}
