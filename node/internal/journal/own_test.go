package journal

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

func (w *world) wantOwn(want *feed.Feed, wantEnd feed.End) {
	w.t.Helper()
	w.beforeAndAfterRestart(func() {
		f, end, previous := w.Own(want.Type, w.now)
		if f == nil || f.ID != want.ID || previous != f.Precede(end) || !slices.Contains(w.OwnTypes(), want.Type) {
			w.t.Fatalf("the last feed is %v, want %v; the next would name %+v", f, want, previous)
		}
		if end.Last != wantEnd.Last || end.Abandoned != wantEnd.Abandoned || !end.Time.Equal(wantEnd.Time) {
			w.t.Fatalf("it ended as %+v, want %+v", end, wantEnd)
		}
	})
}

func TestTheLastFeedOutlivesARestart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, t.TempDir(), MinLimit)
	cron := w.job(w.self)
	s := cron.start()
	check(t, w.Begin(s.Feed()))
	w.wantOwn(s.Feed(), feed.End{Time: w.now, Abandoned: true})
	if f, _, previous := w.Own(brief, w.now); f != nil || previous != (feed.Predecessor{}) {
		t.Fatalf("another type has %v, %+v", f, previous)
	}

	w.append(s.batch(3, 10, false))
	w.now = w.now.Add(time.Minute)
	w.wantOwn(s.Feed(), feed.End{Last: 3, Time: w.now, Abandoned: true})
	w.now = w.now.Add(2 * time.Hour)
	w.wantOwn(s.Feed(), feed.End{Last: 3, Time: latestEventTime(s.Feed()), Abandoned: true})

	// The process is killed between storing the close and calling End.
	w.now = start.Add(time.Minute)
	w.append(s.batch(1, 10, true))
	closed := w.now
	w.now = w.now.Add(time.Minute)
	w.wantOwn(s.Feed(), feed.End{Last: 4, Time: closed})

	end := feed.End{Last: 4, Time: w.now}
	check(t, w.End(s.Feed(), end))
	w.wantOwn(s.Feed(), end)

	next := cron.start().Feed()
	check(t, w.Begin(next))
	check(t, w.End(s.Feed(), end))
	w.wantOwn(next, feed.End{Time: w.now, Abandoned: true})
}

func TestAFeedWithoutEventsLeavesNoTrace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, t.TempDir(), MinLimit)
	cron := w.job(w.self)
	first := cron.runs(1)[0].Feed
	s := cron.start()
	w.append(s.batch(0, 0, true))
	check(t, w.End(s.Feed(), feed.End{Time: w.now}))
	w.reopen()
	if _, _, previous := w.Own(lasting, w.now); previous.ID != first.ID || w.Bytes() > 0 {
		t.Fatalf("%d bytes are stored, and the next feed would name %+v", w.Bytes(), previous)
	}
}

func TestTheSegmentsStandInForALostLedger(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(path string) error{
		"deleted": os.Remove,
		"damaged": func(path string) error { return os.Truncate(path, 5000) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, t.TempDir(), MinLimit)
			own := w.job(w.self).runs(2)
			closed := w.now
			w.append(own...)
			check(t, w.Begin(own[1].Feed))
			w.append(w.job(w.network.Member("other")).runs(1)...)
			check(t, w.SaveCheckpoint(lasting, []byte("all")))
			w.Close()
			check(t, lose(w.ledger.path))
			w.reopen()
			w.wantOwn(own[1].Feed, feed.End{Last: 1, Time: closed})
			w.wantCheckpoint(lasting, "")
		})
	}
}
