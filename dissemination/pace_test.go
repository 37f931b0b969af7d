package dissemination

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

const week = 7 * 24 * time.Hour

// A testDisk answers at once. The zero testDisk is empty.
type testDisk struct {
	batches map[feed.ID][]*feed.Batch
	bodies  map[coding.ID]*coding.Body
	// read counts the batches that have been read.
	read int
	// lost has the feeds that are listed, and cannot be read.
	lost map[feed.ID]bool
	// feeds is in the order in which they were first stored, and pages counts the listings of them. tamper, if set,
	// changes each page.
	feeds  []*feed.Feed
	pages  int
	tamper func(*feed.Page)
}

// list answers for a disk that has one publisher's feeds.
func (d *testDisk) list(q feed.Query) *feed.Page {
	page := &feed.Page{}
	for i, f := range d.feeds {
		later := d.feeds[i+1:]
		switch batches := d.batches[f.ID]; {
		case len(later) > 0 && (q.Newest || !later[0].Started.After(q.From)):
		case len(page.Feeds) == feed.MaxPageFeeds:
			page.More = true
		default:
			page.Feeds = append(page.Feeds, feed.Listed{Feed: f, Head: batches[len(batches)-1].Head()})
		}
	}
	d.pages++
	if d.tamper != nil {
		d.tamper(page)
	}
	return page
}

func (d *testDisk) store(s Store) (held Range) {
	if d.batches == nil {
		d.batches, d.bodies = map[feed.ID][]*feed.Batch{}, map[coding.ID]*coding.Body{}
	}
	for _, body := range s.Bodies {
		d.bodies[body.Manifest().ID] = body
	}
	if d.batches[s.Feed.ID] == nil {
		d.feeds = append(d.feeds, s.Feed)
	}
	all := append(d.batches[s.Feed.ID], s.Batches...)
	d.batches[s.Feed.ID] = all
	return Range{After: all[0].After, Through: eventlog.EndOf(all[len(all)-1])}
}

func (d *testDisk) fetch(f Fetch) (answer Fetched) {
	size := 0
	for _, b := range d.batches[f.Feed.ID] {
		switch {
		case d.lost[f.Feed.ID]:
		case f.Seq != 0 && b.Last() == f.Seq:
			return Fetched{Body: d.bodies[b.Events[0].Manifest.ID]}
		case f.Seq == 0 && eventlog.EndOf(b) > f.After && size < readBytes:
			answer.Batches, size = append(answer.Batches, b), size+b.Size()
		}
	}
	d.read += len(answer.Batches)
	return answer
}

// newWorldWithDisk has a publisher that stores its events, and holds none in memory that it need not.
func newWorldWithDisk(t *testing.T, retain time.Duration) *world {
	w := newWorld(t, Multicredential)
	w.publisher.Keep(testType, retain)
	w.publisher.memory.SoftLimit = 0
	return w
}

// outrun publishes bulky events, and fails if the publisher is told to wait.
func (w *world) outrun(bytes int) (last uint64) {
	w.t.Helper()
	for range bytes / bulky {
		last = w.publish(0, 0, bulky)
		if w.publisher.Congested(testType) {
			w.t.Fatalf("the publisher waits after event %d", last)
		}
	}
	return last
}

// trickle lets a deaf member take one frame for each tick, until done.
func (w *world) trickle(m *member, done func() bool) {
	w.t.Helper()
	for began := w.now; !done(); w.pass(tick) {
		if w.now.Sub(began) > time.Hour {
			w.t.Fatalf("only %d events came, with the gaps %v", len(m.delivered), m.gaps)
		}
		if len(m.inbox) > 0 {
			m.Receive(m.inbox[0].from, m.inbox[0].message)
			m.inbox = m.inbox[1:]
		}
	}
}

func TestASlowRootIsServedFromDiskAndHoldsUpNobody(t *testing.T) {
	w := newWorldWithDisk(t, week)
	slow, quick := w.seat("slow", w.publisher, w.wantingY()), w.seat("quick", w.publisher, w.wantingY())
	slow.deaf = true
	last := w.outrun(4 * backlogLimit)
	w.wantDelivered(quick, numbers(1, last)...)
	if used := w.publisher.Stats().LogBytes; used > backlogLimit {
		t.Errorf("the publisher has %d bytes in memory", used)
	}
	flush := w.publisher.StartFlush(testType)
	w.trickle(slow, func() bool { return w.publisher.Flushed(flush).Done })
	w.wantDelivered(slow, numbers(1, last)...)
	if read, pulls := w.publisher.disk.read, slow.Stats().Requests; read == 0 || read > int(last) || pulls > 0 {
		t.Errorf("%d batches were read for %d events, and the root pulled %d times", read, last, pulls)
	}
}

func TestLargeEventsComeFromDiskWithTheirPieces(t *testing.T) {
	w := newWorldWithDisk(t, week)
	root := w.seat("root", w.publisher, w.wantingY())
	root.deaf = true
	var payload []byte
	for range 6 {
		payload = w.publishLarge(3*window/2, feed.Coding{})
	}
	if used := w.publisher.Stats().LogBytes; used > 5*window || w.publisher.Congested(testType) {
		t.Errorf("the publisher waits, or has too much in memory: %d bytes", used)
	}
	root.deaf = false
	w.settle()
	w.wantDelivered(root, numbers(1, 6)...)
	root.large = root.large[5:]
	w.wantLarge(root, payload)
	w.pass(eventlog.MaxAge + 2*time.Second)
	if used := w.publisher.Stats().LogBytes; used > 0 {
		t.Errorf("%d bytes are still in memory", used)
	}
}

func TestAPublisherWaitsForARootWhoseEventsTheDiskMayDrop(t *testing.T) {
	w := newWorldWithDisk(t, week)
	root := w.seat("root", w.publisher, w.wantingY())
	root.deaf = true
	last := w.outrun(3 * backlogLimit)
	atRisk := func(through uint64) { w.publisher.NoteAtRisk(map[feed.ID]uint64{w.writer.Feed().ID: through}) }
	waits := func() []bool { return []bool{w.publisher.Congested(testType), w.publisher.Congested("other")} }

	atRisk(5)
	if got := waits(); slices.Contains(got, true) {
		t.Errorf("waits: %v, though the root has been sent all that is at risk", got)
	}
	atRisk(last / 2)
	if got := waits(); slices.Contains(got, false) {
		t.Errorf("waits: %v, though the root needs what is at risk", got)
	}
	w.pass(stallLimit + tick)
	if got := waits(); slices.Contains(got, true) || len(w.publisher.Stalled(testType)) != 1 {
		t.Errorf("waits: %v, though the root has stalled", got)
	}
}

func TestARootFallsNoFurtherBehindThanItCanReadBeforeEventsExpire(t *testing.T) {
	w := newWorldWithDisk(t, 8*stallLimit)
	w.seat("root", w.publisher, w.wantingY()).deaf = true
	// One window is on its way, and the root may take as little as four more in half of the retention.
	if accepted := w.congest() * bulky; accepted < 9*window/2 || accepted > 11*window/2 {
		t.Errorf("the publisher waits after %d bytes", accepted)
	}
}

func TestWhatTheDiskHasDroppedIsAGapForAStalledRoot(t *testing.T) {
	w := newWorldWithDisk(t, week)
	root := w.seat("root", w.publisher, w.wantingY())
	root.deaf = true
	last, id := w.outrun(3*backlogLimit), w.writer.Feed().ID
	w.publisher.disk.batches[id] = w.publisher.disk.batches[id][40:]
	root.deaf = false
	w.pass(5 * time.Second)
	if len(root.gaps) != 1 || root.gaps[0][1] != 40 ||
		!slices.Equal(root.delivered, append(numbers(1, root.gaps[0][0]-1), numbers(41, last)...)) {
		t.Errorf("delivered %v with the gaps %v", root.delivered, root.gaps)
	}
}

func TestARootWhoseSubscriberIsFarBehindTakesNoMore(t *testing.T) {
	w := newWorldWithDisk(t, week)
	root := w.seat("root", w.publisher, w.wantingY())
	root.busy = true
	last := w.outrun(consumerBacklogLimit + 8*window)
	root.NoteFeed(w.writer.Feed(), FeedState{Last: last})
	for range 3 {
		w.pass(stallLimit * 3 / 4)
		for ; root.unconsumed > 0; root.unconsumed-- {
			root.Consumed(theConsumer)
		}
	}
	w.pass(time.Second)
	if taken := root.Traffic(theSeat).Received; taken == last || root.Stats().Requests > 0 {
		t.Errorf("the root has %d of %d events, and pulled %d times", taken, last, root.Stats().Requests)
	}
	root.busy = false
	w.settle()
	w.wantDelivered(root, numbers(1, last)...)
}

func TestARootCatchesUpOnFeedsWhoseKeysHaveLongLapsed(t *testing.T) {
	w := newWorldWithDisk(t, week)
	root := w.seat("root", w.publisher, nil)
	root.deaf = true
	first := w.writer.Feed()
	w.publish(0, 0, 1)
	w.trickle(root, func() bool { return len(root.inbox) == 0 })
	last := w.outrun(40 * window)
	w.publisher.Publish(first, w.writer.Sign(last, nil, true), nil)
	root.NoteFeed(first, FeedState{Last: last, Closed: true})
	w.openNextEpoch(root)
	later := w.outrun(window)
	root.NoteFeed(w.writer.Feed(), FeedState{Last: later})

	gone := first.Ends.Add(credentials.Grace + eventlog.MaxAge + 10*time.Second)
	root.SetRetention(testType, week)
	root.SetConsumer(theConsumer, theSeat, Interests{w.epoch: w.wantingY()}, Start{Since: first.Started})
	// The root takes one frame of events in 1.4 seconds, which is just enough not to count as stalled.
	for w.now.Before(gone) {
		for frames := 1; frames > 0 && len(root.inbox) > 0; root.inbox = root.inbox[1:] {
			if len(root.inbox[0].message.Batches) > 0 && len(root.inbox[0].message.Batches[0].Events) > 0 {
				frames--
			}
			root.Receive(root.inbox[0].from, root.inbox[0].message)
		}
		w.pass(7 * tick)
	}
	if uint64(len(root.delivered)) == last {
		t.Fatal("the root was not slow enough")
	}
	root.deaf = false
	w.settle()
	w.wantDelivered(root, numbers(1, last)...)
	if taken, pulls := root.Traffic(theSeat).Received, root.Stats().Requests; taken != last+later || pulls > 0 {
		t.Errorf("the root has %d of %d events, and pulled %d times", taken, last+later, pulls)
	}
}

func TestARelayThatIsBehindStillConfirms(t *testing.T) {
	w := newWorldWithDisk(t, week)
	relay := w.seat("relay", w.publisher, nil)
	relay.SetConsumer(theConsumer, theSeat, nil, Start{Keep: true})
	w.settle()
	relay.deaf = true
	w.outrun(3 * backlogLimit)
	flush := w.publisher.StartFlush(testType)
	if w.publisher.StoredByRelay(Flush{}, flush) {
		t.Fatal("the relay has confirmed what it has not had")
	}
	w.trickle(relay, func() bool { return w.publisher.StoredByRelay(Flush{}, flush) })
}
