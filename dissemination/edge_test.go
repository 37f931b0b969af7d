package dissemination

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/coding"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/timing"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestAConsumerThatIsStuckAtALargeEventDoesNotPinTheLog(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	root.busy = true
	for range 3 {
		w.publishLarge(window, feed.Coding{})
	}
	root.fillMemory()
	w.settle()
	if root.Stats().LogBytes > 0 {
		t.Errorf("%d bytes cannot be evicted", root.Stats().LogBytes)
	}
	root.busy = false
	w.pass(time.Second)
	w.wantDelivered(root, 1, 2, 3)
}

func TestPiecesOfOtherEventsDoNotPutOffAPull(t *testing.T) {
	w := newWorld(t, Flood)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	w.loses = func(_, to *member, m feed.Message) bool { return to == child && isPushed(m, 1) }
	w.publishLarge(256<<10, feed.Coding{})
	for range 2 * recovery.PiecePatience / tick {
		root.children[child.down].part.send(eventlog.PieceMessage(&wire.Piece{Body: make([]byte, 32), Index: 1, Symbols: make([]byte, coding.PieceSize)}), 0)
		w.pass(tick)
	}
	w.wantDelivered(child, 1)
}

// resumed returns a new seat whose consumer starts at a checkpoint, before it has any record.
func (w *world) resumed(parent *member, point progress.Checkpoint) *member {
	m := w.seat("back", parent, nil)
	m.SetConsumer(theConsumer, theSeat, Interests{w.epoch: w.wantingY()}, Start{Resume: point})
	w.pass(recovery.LagPatience)
	return m
}

func TestACheckpointListsAFeedWhoseEndOnlyItsSuccessorTells(t *testing.T) {
	w := newWorld(t, Multicredential)
	w.epoch = w.network.Epoch(w.now.Add(time.Minute))
	w.pass(time.Minute)
	w.openFeed(w.epoch)
	root := w.seat("root", w.publisher, nil)
	root.SetConsumer(theConsumer, theSeat, Interests{w.epoch: w.wantingY()}, Start{Durable: true})
	w.settle()
	w.publish(0, 0, 1)
	crashed, later := w.writer.Feed(), *w.network.Member("publisher").Writer(w.epoch, testType).Feed()
	later.Started = w.now.Add(time.Second)
	later.Previous = feed.Predecessor{ID: crashed.ID, Ended: w.now, Abandoned: true}
	root.NoteFeed(&later, FeedState{Closed: true, Written: w.now})
	for range 4 {
		w.pass(time.Minute)
		root.Synced(w.now, w.network.Calendar)
	}
	w.pass(timing.SweepInterval)
	w.wantDelivered(w.resumed(root, root.saved))
}

func TestAPositionOutlastsARecordThatComesLate(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	writer := w.network.Member("publisher").Writer(w.epoch, testType)
	back := w.resumed(root, progress.Checkpoint{Time: w.now, Positions: map[feed.ID]uint64{writer.Feed().ID: eventlog.Finished}})
	w.writer = writer
	w.publisher.OpenFeed(writer.Feed())
	w.publish(0, 0, 1)
	w.pass(time.Second)
	w.wantDelivered(back)
}

func TestAPublisherThatWasSilentAtFirstIsDoubtedWhenItCrashes(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	root.NoteFeed(w.writer.Feed(), FeedState{Written: w.now})
	w.loses = func(from, _ *member, _ feed.Message) bool { return from == w.publisher }
	w.publish(0, 0, 1)
	for range 10 {
		root.Synced(w.now, w.network.Calendar)
		w.pass(10 * time.Second)
	}
	if len(root.possible) != 1 {
		t.Errorf("possible gaps %+v, want one", root.possible)
	}
}
