package dissemination

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

func TestTheLastEventsOfACrashedFeedComeInOrderOrAreMarkedLate(t *testing.T) {
	for order, want := range map[Order][]int{0: {0, 1, 0}, 1: {0, 0, 1}} {
		p := newPast(t, 0)
		crashed := p.run(feed.Predecessor{}, 3, time.Millisecond, false)
		next := p.run(crashed.Feed.Precede(feed.End{Last: 2, Time: p.now, Abandoned: true}), 1, 0, true)
		p.first.disk.store(Store{Feed: crashed.Feed, Batches: crashed.Batches[:2]})
		p.first.disk.store(next)
		p.other.disk.store(crashed)
		var m *member
		p.awayFor(p.other, 3*time.Second, func() { m = p.reader(Start{Since: p.since, Order: order}, true) })
		p.pass(5 * time.Second)
		if got, late := p.got(m); !slices.Equal(got, want) || (late == 1) != (order == 0) {
			t.Errorf("order %d: got events of the runs %v, %d of them late", order, got, late)
		}
	}
}

// The head is that of a backup, from just after the feed began.
func TestAStaleHeadDoesNotPassForACrashBeforeTheStart(t *testing.T) {
	for _, away := range []time.Duration{0, time.Minute} {
		p := newPast(t, 0)
		p.now = p.now.Add(-30 * time.Minute)
		run := p.run(feed.Predecessor{}, 3, 5*time.Minute, true)
		p.first.disk.store(run)
		p.now = p.now.Add(2 * time.Hour)
		p.losses = []cert.HeadLoss{{From: run.Feed.Started, Until: p.now}}
		var m *member
		p.awayFor(p.first, away, func() {
			m = p.readerWith(Start{Since: run.Feed.Started.Add(2 * time.Minute)}, false, &FeedState{Written: run.Feed.Started})
		})
		m.NoteRelay(p.first.id, nil)
		p.pass(recovery.GapPatience)
		if !slices.Equal(m.delivered, numbers(1, 3)) {
			t.Errorf("with the relay away for %v: got %v, and the gaps %v", away, m.delivered, m.told)
		}
	}
}

func TestBothFeedsOfOneNumberAreFoundByALaterRunOfADurableSubscriber(t *testing.T) {
	p := newPast(t, 2)
	copied := p.runs[1].Feed.Precede(feed.End{Last: 1, Time: p.now})
	p.run(copied, 1, 0, true)
	p.run(copied, 1, 0, true)
	p.keep(p.first, everyRun)
	p.losses = []cert.HeadLoss{{From: p.since, Until: p.now}}
	p.pass(time.Minute)
	first := p.reader(Start{Since: p.since, Until: p.since.Add(time.Microsecond), Durable: true}, false)
	p.pass(5 * time.Second)
	second := p.reader(Start{Resume: first.saved, Durable: true}, false)
	p.pass(5 * time.Second)
	p.wantAccounted(second, everyRun)
}

func TestACursorOfTheFirstReleaseFindsFeedsThatEndedBeforeItsTime(t *testing.T) {
	p := newPast(t, 5)
	p.keep(p.first, everyRun)
	saved := progress.Checkpoint{Time: p.now, Positions: map[feed.ID]uint64{p.runs[0].Feed.ID: progress.End}}
	for _, run := range p.runs[1:] {
		saved.Positions[run.Feed.ID] = 0
	}
	// A subscription whose grants have changed starts from the earliest of its seats.
	m := p.reader(Start{Resume: progress.Earliest(saved, saved), Durable: true}, true)
	p.pass(5 * time.Second)
	if got, _ := p.got(m); !slices.Equal(got, []int{1, 2, 3, 4}) || len(m.told) > 0 {
		t.Errorf("got the runs %v, and the gaps %v", got, m.told)
	}
}

func TestTheSeatOfAnEarlierGrantSurveysTheRelaysToo(t *testing.T) {
	p := newPast(t, 1)
	p.keep(p.first, everyRun)
	p.losses = []cert.HeadLoss{{From: p.since, Until: p.now}}
	var m *member
	p.awayFor(p.first, 3*time.Second, func() {
		start := Start{Since: p.since}
		m = p.readerWith(start, false, nil)
		m.SetConsumer(theConsumer, theSeat, Interests{p.epoch: nil}, start)
		start.Siblings = []Consumer{theConsumer}
		m.AddSeat(theSeat+1, testType, 0, Tokens{p.epoch: nil})
		m.SetConsumer(theConsumer+1, theSeat+1, Interests{p.epoch: {}}, start)
		m.SetReady(theSeat+1, true)
	})
	if m.caughtUp > 0 {
		t.Error("a seat has caught up before the relay has answered")
	}
	p.pass(3 * time.Second)
	if len(m.delivered) != 1 || len(m.told) > 0 || m.caughtUp != 2 {
		t.Errorf("got %v and the gaps %v, and %d seats have caught up", m.delivered, m.told, m.caughtUp)
	}
}

func TestASubscriberDoesNotEndWhileItsLinkIsSilentAndTheHeadIsOld(t *testing.T) {
	w := newWorldWithDisk(t, week)
	root := w.seat("root", w.publisher, nil)
	until := w.now.Add(3 * time.Second)
	root.SetConsumer(theConsumer, theSeat, Interests{w.epoch: w.wantingY()}, Start{Until: until})
	root.NoteFeed(w.writer.Feed(), FeedState{Last: w.publish(0, 0, 1), Written: w.now})
	w.loses = func(_, to *member, _ feed.Message) bool { return to == root }
	var due uint64
	for range 15 {
		w.pass(time.Second)
		root.Synced(w.now, w.network.Calendar)
		if last := w.publish(0, 0, 1); !w.now.After(until) {
			due = last
		}
	}
	if root.caughtUp > 0 {
		t.Fatalf("it has ended with %v of %d events", root.delivered, due)
	}
	w.loses = nil
	w.pass(3 * time.Second)
	w.wantDelivered(root, numbers(1, due)...)
	if root.caughtUp != 1 {
		t.Errorf("it has ended %d times", root.caughtUp)
	}
}

// A header of the first release says that the feed before it was closed, but not how long it was.
func TestTheUnknownEndsOfOldFeedsShareOneDeadline(t *testing.T) {
	p := newPast(t, 0)
	var previous feed.Predecessor
	for i := range 5 {
		run := p.run(previous, 1, 0, i == 4)
		previous = feed.Predecessor{ID: run.Feed.ID, Ended: p.now}
	}
	p.keep(p.first, everyRun)
	m := p.reader(Start{Since: p.since}, false)
	p.pass(recovery.GapPatience + 10*time.Second)
	p.wantAccounted(m, everyRun)
}
