package member

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

func seatNumber(i int) credentials.Credential { return credentials.Credential{Dimension: i} }

func (in *Inbox) addAt(seat int, notice Notice, now time.Time) {
	notice.Via = seatNumber(seat)
	in.add(notice, &ReaderKeys{}, now)
}

func ignoreCredit(Credit) {}

func TestALossIsReportedOnceAndNoneIsHidden(t *testing.T) {
	f, g := &feed.Feed{ID: feed.ID{1}}, &feed.Feed{ID: feed.ID{2}}
	type gap = dissemination.Gap
	in, now := &Inbox{}, time.Now()
	for i, c := range []struct {
		seat  int
		after time.Duration
		gap   gap
		want  string
	}{
		{1, 0, gap{Feed: f, First: 10, Last: 19}, "10-19"},
		{2, 0, gap{Feed: f, First: 10, Last: 19}, ""},
		{3, 0, gap{Feed: f, First: 15, Last: 25}, "20-25"},
		{4, 0, gap{Feed: f, First: 5, Last: 12}, "5-9"},
		{5, 0, gap{Feed: f, First: 5, Last: 25}, ""},
		{6, 0, gap{Feed: f, First: 1, Last: 30}, "1-30"},
		{2, 0, gap{Feed: g, First: 10, Last: 19}, "10-19"},
		{1, 0, gap{Feed: f, First: 31, Possible: true}, "31-0"},
		{2, 0, gap{Feed: f, First: 31, Possible: true}, ""},
		{3, 0, gap{Feed: f, First: 28, Possible: true}, "28-0"},
		{1, time.Minute, gap{Feed: f, First: 90, Possible: true}, "90-0"},
		{2, 0, gap{Feed: g, First: 10, Last: 19, Open: true}, "10-19"},
		{1, 0, gap{Possible: true}, "0-0"},
		{2, 0, gap{Possible: true}, ""},
		{2, 0, gap{Possible: true, Publisher: "bob"}, "0-0"},
		{1, 0, gap{Possible: true}, "0-0"},
		{2, time.Minute, gap{Possible: true}, "0-0"},
	} {
		in.addAt(c.seat, Notice{Gap: &c.gap}, now.Add(c.after))
		var got string
		if item, found := in.Peek(ignoreCredit); found {
			got = fmt.Sprintf("%d-%d", item.Gap.First, item.Gap.Last)
			in.Take()
		}
		if got != c.want {
			t.Errorf("gap %d was reported as %q, want %q", i, got, c.want)
		}
	}
}

func TestAnUnreadInboxStaysSmallAndInOrder(t *testing.T) {
	f, in := someFeed, &Inbox{}
	checkpoint := func(seat int, at uint64) {
		in.addAt(seat, Notice{Checkpoint: new(placeAt(at))}, time.Now())
	}
	checkpoint(3, 0)
	merged := []Sealed{{Event: &feed.Event{Seq: 1}, Via: credentials.Credential{Dimension: 3}}}
	in.addAt(2, Notice{Feed: f, Events: merged}, time.Now())
	checkpoint(3, 1)
	for i := range uint64(100) {
		in.addAt(1, Notice{Gap: &dissemination.Gap{Feed: f, First: i + 2, Last: i + 2}}, time.Now())
		checkpoint(1, i+2)
		checkpoint(2, i+2)
	}
	if len(in.queue) != 6 || in.queue[3].Gap.First != 2 || in.queue[3].Gap.Last != 101 {
		t.Fatalf("the inbox has %d entries", len(in.queue))
	}
	if moves := in.settledMoves(); len(moves) != 3 || readThrough(*moves[1].checkpoint) != 0 || readThrough(*moves[2].checkpoint) != 101 {
		t.Errorf("at ready, the cursor would pass what has not been output: %+v", moves)
	}
}
