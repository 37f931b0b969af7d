package dissemination

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
)

func TestAFeedThatHasLeftTheLogDoesNotPassForStored(t *testing.T) {
	w := newWorld(t, Multicredential)
	r := w.publisher.Router
	w.publish(1, 1, 10)
	early := r.StartFlush(testType)
	if r.StoredByRelay(Flush{}, early) || r.PastConfirming(Flush{}, early) {
		t.Fatal("a relay may yet confirm the event, but none has")
	}
	w.pass(w.writer.Feed().Ends.Sub(w.now) + credentials.Grace + 2*eventlog.MaxAge)
	late := r.StartFlush(testType)
	if r.StoredByRelay(Flush{}, late) || !r.PastConfirming(Flush{}, late) {
		t.Error("no relay has confirmed the event, and none can now")
	}
	if !r.StoredByRelay(early, late) || r.PastConfirming(early, late) {
		t.Error("nothing was published between the flushes")
	}
}

func TestARootThatNeedsNoKeysForAFeedDoesNotHoldAFlush(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, w.wantingY())
	w.openFeed(credentials.Epoch{Slot: w.epoch.Slot, Generation: w.epoch.Generation + 1})
	w.publisher.Publish(w.writer.Feed(), w.writer.Sign(0, nil, true), nil)
	flush := w.publisher.StartFlush(testType)
	w.settle()
	if w.publisher.Flushed(flush).Done {
		t.Fatal("the root may yet want the feed, for all it knows")
	}
	root.NoteFeed(w.writer.Feed(), FeedState{Closed: true})
	w.pass(2 * time.Second)
	if state := w.publisher.Flushed(flush); !state.Done || state.Roots != 1 {
		t.Errorf("Flushed = %+v, though the root knows that the feed was empty", state)
	}
	w.wantDelivered(root)
}

// openNextEpoch starts a later feed, for which a root has its token.
func (w *world) openNextEpoch(root *member) {
	next := credentials.Epoch{Slot: w.epoch.Slot + 1}
	root.SetTokens(theSeat, Tokens{w.epoch: w.token(w.epoch, 0, "0"), next: w.token(next, 0, "0")})
	w.openFeed(next)
}

func TestProgressInLaterFeedsDoesNotProlongAFlush(t *testing.T) {
	w := newWorld(t, Multicredential)
	root := w.seat("root", w.publisher, nil)
	w.openFeed(credentials.Epoch{Slot: w.epoch.Slot, Generation: w.epoch.Generation + 1})
	w.publish(0, 0, 1) // the root never gets this token
	flush := w.publisher.StartFlush(testType)
	w.openNextEpoch(root)
	for range stallLimit/time.Second + 1 {
		w.publish(0, 0, 1)
		w.pass(time.Second)
	}
	if root.Traffic(theSeat).Received == 0 {
		t.Fatal("the root took nothing of the later feed")
	}
	if state := w.publisher.Flushed(flush); !state.Done || !slices.Equal(state.Stalled, []peer.ID{root.id}) {
		t.Errorf("Flushed = %+v, want the root left behind", state)
	}
}

func TestAFlushWaitsForARootThatIsSlowButMoving(t *testing.T) {
	for name, publish := range map[string]func(w *world, root *member){
		"pieces": func(w *world, _ *member) { w.publishLarge(2*window, feed.Coding{}) },
		"an earlier feed": func(w *world, root *member) {
			for range 16 * window / bulky {
				w.publish(0, 0, bulky)
			}
			w.openNextEpoch(root)
			w.publish(0, 0, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, Multicredential)
			root := w.seat("root", w.publisher, nil)
			root.deaf = true
			publish(w, root)
			flush, began := w.publisher.StartFlush(testType), w.now
			var state FlushState
			for ; !state.Done; state = w.publisher.Flushed(flush) {
				if len(root.inbox) > 0 {
					root.Receive(root.inbox[0].from, root.inbox[0].message)
					root.inbox = root.inbox[1:]
				}
				w.pass(tick)
			}
			if took := w.now.Sub(began); state.Roots != 1 || took <= stallLimit {
				t.Errorf("Flushed = %+v after %v, want the root's word after more than %v", state, took, stallLimit)
			}
		})
	}
}
