package dissemination

import (
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/recovery"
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
	child.SetConsumer(theConsumer, theSeat, Interests{next: w.wantingY()}, Start{})
	w.settle()
	w.wantDelivered(child, first, third)
}

const bulky = 100 << 10

// congest publishes until the publisher is told to wait.
func (w *world) congest() (last uint64) {
	w.t.Helper()
	for !w.publisher.Congested(testType) {
		last = w.publish(0, 0, bulky)
		if last > 100 {
			w.t.Fatal("the publisher is never congested")
		}
	}
	return last
}

func TestASlowChildHoldsUpNobodyAndLosesNothing(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child, sibling := w.seat("child", root, w.wantingY()), w.seat("sibling", root, w.wantingY())
	root.fillMemory()
	child.deaf = true
	var last uint64
	for range 60 {
		last = w.publish(0, 0, bulky)
		if w.publisher.Congested(testType) {
			t.Fatal("a slow child holds up the publisher")
		}
	}
	w.wantDelivered(sibling, numbers(1, last)...)
	child.deaf = false
	w.pass(time.Second)
	w.wantDelivered(child, numbers(1, last)...)
	if child.Stats().Recovered == 0 {
		t.Error("the child never fell off its parent's log")
	}
}

func TestAStalledRootSlowsThePublisherOnlyForAWhile(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	root.deaf = true
	last := w.congest()
	flush := w.publisher.StartFlush(testType)
	w.pass(stallLimit / 2)
	if !w.publisher.Congested(testType) || w.publisher.Flushed(flush).Done {
		t.Fatal("the publisher did not wait")
	}
	w.pass(stallLimit)
	state := w.publisher.Flushed(flush)
	if w.publisher.Congested(testType) || !state.Done || len(state.Stalled) != 1 || len(w.publisher.Stalled(testType)) != 1 {
		t.Fatalf("a stalled root holds up the publisher, or is not reported: %+v", state)
	}
	root.deaf = false
	w.pass(time.Second)
	w.wantDelivered(root, numbers(1, last)...)
	if stalled := w.publisher.Stalled(testType); len(stalled) > 0 {
		t.Errorf("%v has caught up, and is still reported", stalled)
	}
}

func TestWhatHasLeftEveryLogIsAGap(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	root.fillMemory()
	w.publisher.fillMemory()
	child.deaf = true
	for range 30 {
		w.publish(0, 0, bulky)
	}
	child.deaf = false
	last := w.publish(0, 0, 1)
	w.pass(3 * time.Second)
	told := slices.Clone(child.delivered)
	for _, gap := range child.gaps {
		told = append(told, numbers(gap[0], gap[1])...)
	}
	slices.Sort(told)
	if len(child.gaps) == 0 || !slices.Contains(child.delivered, last) || !slices.Equal(told, numbers(1, last)) {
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
	root.NoteFeed(w.network.Member("brief").Writer(w.epoch, testType).Feed(), FeedState{Last: 7})
	w.pass(recovery.GapPatience / 2)
	w.wantDelivered(root)
	w.pass(2 * recovery.GapPatience)
	if !slices.Equal(root.gaps, [][2]uint64{{1, 7}}) {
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
	if state := w.publisher.Flushed(flush); state.Roots != 1 || state.Done {
		t.Errorf("Flushed = %+v with one root behind", state)
	}
	late.deaf = false
	w.settle()
	if state := w.publisher.Flushed(flush); state.Roots != 2 || !state.Done {
		t.Errorf("Flushed = %+v, want 2 roots and done", state)
	}
}

func TestOverlappingBatchesAreNotBlamedOnAForwarder(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	child := w.seat("child", root, w.wantingY())
	events := []*feed.Event{w.seal(0, 0, 1), w.seal(0, 0, 1), w.seal(0, 0, 1)}
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(0, events[:2], false), nil)
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(1, events[1:], false), nil)
	w.settle()
	w.wantDelivered(child, 1, 2, 3)
}
