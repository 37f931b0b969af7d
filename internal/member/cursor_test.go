package member

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

var someFeed = &feed.Feed{ID: feed.ID{1}, Started: time.Unix(1, 0)}

// durableInbox returns an inbox with so many events of one seat, and its new cursor.
func durableInbox(events uint64) (*Inbox, *Cursor) {
	c := NewCursor(Bookmark{}, time.Time{}, time.Now(), 100)
	c.setSeats([]credentials.Credential{seatNumber(1)}, "")
	in, notice := &Inbox{cursor: c}, Notice{Feed: someFeed}
	for seq := range events {
		notice.Events = append(notice.Events, Sealed{Event: &feed.Event{Seq: seq + 1}, Via: seatNumber(1)})
	}
	in.addAt(1, notice, time.Now())
	return in, c
}

func takeAll(in *Inbox) (tickets []uint64) {
	for _, found := in.Peek(ignoreCredit); found; _, found = in.Peek(ignoreCredit) {
		tickets = append(tickets, in.Take())
	}
	return tickets
}

func placeAt(seq uint64) progress.Checkpoint {
	place := progress.Checkpoint{Time: time.Unix(int64(seq), 0)}
	place.Apply(progress.Move{Span: progress.Within(someFeed, 0, seq)})
	return place
}

// readThrough returns the number up to which a place has read someFeed.
func readThrough(place progress.Checkpoint) uint64 {
	unread, _ := place.Streams[someFeed.Publisher].Unread.First(progress.Whole(someFeed))
	return unread.After.Seq
}

func TestACursorNeverPassesWhatIsUnfinished(t *testing.T) {
	in, c := durableInbox(3)
	in.addAt(1, Notice{Checkpoint: new(placeAt(9))}, time.Now())
	tickets := takeAll(in)
	for _, step := range []struct{ finish, want uint64 }{{tickets[1], 0}, {tickets[0], 2}, {tickets[2], 9}} {
		c.Finish(step.finish, step.finish)
		if got := readThrough(c.Snapshot().Places[seatNumber(1)]); got != step.want {
			t.Errorf("after ticket %d the cursor is at %d, want %d", step.finish, got, step.want)
		}
	}
}

func TestASubscriberThatFinishesNothingGetsNoMore(t *testing.T) {
	in, c := durableInbox(maxUnacknowledged + 10)
	tickets := takeAll(in)
	if len(tickets) != maxUnacknowledged || !c.Full() {
		t.Fatalf("it was given %d events", len(tickets))
	}
	c.Finish(0, tickets[2])
	if more := takeAll(in); len(more) != 3 {
		t.Errorf("after finishing 3 it was given %d more", len(more))
	}
}

func TestAnEventWithoutKeysIsAGap(t *testing.T) {
	in := &Inbox{}
	in.add(Notice{Feed: someFeed, Events: []Sealed{{Event: &feed.Event{Seq: 7}}}}, nil, time.Now())
	if item, _ := in.Peek(ignoreCredit); item.Gap == nil || item.Gap.First != 7 || item.Gap.Last != 7 {
		t.Errorf("got %+v", item)
	}
}

func TestTheRestOfABatchCountsAsQueued(t *testing.T) {
	in, _ := durableInbox(3)
	in.Peek(ignoreCredit)
	in.Take()
	if got := in.Queued(); got != 2 {
		t.Errorf("%d events are queued, want 2", got)
	}
}
