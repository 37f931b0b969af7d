package dissemination

import (
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func TestAFeedThatHasLeftTheLogDoesNotPassForStored(t *testing.T) {
	w := newWorld(t, Multicredential)
	r := w.publisher.Router
	w.publish(1, 1, 10)
	early := r.StartFlush(testType)
	if r.StoredByRelay(Flush{}, early) || r.PastConfirming(Flush{}, early) {
		t.Fatal("a relay may yet confirm the event, but none has")
	}
	w.pass(w.writer.Feed().Ends.Sub(w.now) + credentials.Grace + 2*logAge)
	late := r.StartFlush(testType)
	if r.StoredByRelay(Flush{}, late) || !r.PastConfirming(Flush{}, late) {
		t.Error("no relay has confirmed the event, and none can now")
	}
	if !r.StoredByRelay(early, late) || r.PastConfirming(early, late) {
		t.Error("nothing was published between the flushes")
	}
}
