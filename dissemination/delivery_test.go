package dissemination

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

func TestAParentHoldsANewEpochUntilTheChildsTokenArrives(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	next := credentials.Epoch{Slot: w.epoch.Slot + 1}
	token := w.token(next, 0, "0")
	root.SetTokens(theSeat, Tokens{next: token})
	w.pass(time.Minute)
	w.openFeed(next)
	first, _, third := w.publish(0, 0, 1), w.publish(1, 0, 1), w.publish(0, 1, 1)
	w.pass(5 * time.Second)
	if len(child.data) > 0 {
		t.Fatal("data came before the token")
	}
	w.epoch = next
	child.SetTokens(theSeat, Tokens{next: token})
	child.SetTap(theTap, theSeat, Interests{next: w.wantingY()}, false)
	w.settle()
	w.wantDelivered(child, first, third)
}

const largeEvent = 256 << 10

// congest publishes until the publisher is told to wait.
func (w *world) congest() (last uint64) {
	w.t.Helper()
	for !w.publisher.Congested(testType) {
		if last = w.publish(0, 0, largeEvent); last > 100 {
			w.t.Fatal("the publisher is never congested")
		}
	}
	return last
}

func TestASlowChildCongestsThePublisherAndLosesNothing(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	root.logged += logBytes // other seats have filled the log
	child.busy = true
	last := w.congest()
	if w.pass(stallLimit / 2); !w.publisher.Congested(testType) {
		t.Fatal("the publisher did not wait")
	}
	child.busy = false
	if w.pass(time.Second); w.publisher.Congested(testType) {
		t.Fatal("the publisher still waits")
	}
	w.wantDelivered(child, numbers(1, last)...)
}

func TestAStalledChildStopsCongestingAndGetsAGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child, sibling := w.seat("child", root, w.wantingY()), w.seat("sibling", root, w.wantingY())
	root.logged += logBytes // other seats have filled the log
	child.deaf = true
	w.congest()
	if w.pass(stallLimit + time.Second); w.publisher.Congested(testType) {
		t.Fatal("a stalled child holds up the publisher")
	}
	child.deaf = false
	w.pass(time.Second)
	last := w.publish(0, 0, 1)
	w.wantDelivered(sibling, numbers(1, last)...)
	told := slices.Clone(child.delivered)
	for _, gap := range child.gaps {
		told = append(told, numbers(gap[0], gap[1])...)
	}
	if slices.Sort(told); len(child.gaps) == 0 || !slices.Contains(child.delivered, last) || !slices.Equal(told, numbers(1, last)) {
		t.Errorf("delivered %v with gaps %v, want each of 1 to %d in just one", child.delivered, child.gaps, last)
	}
}

func TestReplayedDataDeliversNothingTwice(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	first, second := w.publish(0, 0, 1), w.publish(0, 0, 1)
	for _, m := range root.data {
		root.Receive(w.publisher.id, m)
		root.Receive("stranger", m)
	}
	w.wantDelivered(root, first, second, w.publish(0, 0, 1))
	w.wantDrops(root, drops.Replayed, 2)
	w.wantDrops(root, drops.Stray, 2)
}

func TestAFeedThatCameAndWentUnseenIsAGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	root.NoteFeed(w.network.Member("brief").Writer(w.epoch, testType).Feed(), 7)
	w.pass(gapPatience / 2)
	w.wantDelivered(root)
	if w.pass(2 * gapPatience); !slices.Equal(root.gaps, [][2]uint64{{1, 7}}) {
		t.Errorf("gaps %v, want one from 1 to 7", root.gaps)
	}
}

func TestFlushWaitsForEveryRoot(t *testing.T) {
	w := newWorld(t, Multicredential)
	w.seat("quick", w.publisher, nil)
	late := w.seat("late", w.publisher, nil)
	late.deaf = true
	w.publish(0, 0, 1)
	w.publish(1, 0, 1) // no root wants the last number
	flush := w.publisher.StartFlush(testType)
	w.settle()
	if roots, done := w.publisher.Flushed(flush); roots != 1 || done {
		t.Errorf("Flushed = %d, %v with one root behind", roots, done)
	}
	late.deaf = false
	w.settle()
	if roots, done := w.publisher.Flushed(flush); roots != 2 || !done {
		t.Errorf("Flushed = %d, %v, want 2, true", roots, done)
	}
}

func TestOverlappingBatchesAreNotBlamedOnAForwarder(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	events := []*feed.Event{w.seal(0, 0, 1), w.seal(0, 0, 1), w.seal(0, 0, 1)}
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(0, events[:2], false))
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(1, events[1:], false))
	w.settle()
	w.wantDelivered(child, 1, 2, 3)
}

func TestRunsThatHaveASuccessorCannotPinTheLog(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	w.seat("child", root, nil).deaf = true
	for range 6 {
		w.publish(0, 0, largeEvent)
	}
	track := root.seats[theSeat].tracks[0]
	old := track.current()
	track.runs = append(track.runs, &run{from: old.reached, reached: old.reached})
	root.logged += 3 * logBytes
	if w.settle(); !old.empty() {
		t.Errorf("%d entries are kept far past the limit", len(old.entries))
	}
}
