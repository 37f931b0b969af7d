package member

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestAFormerSeatIsForgottenOnceTheSubscriptionHasCaughtUp(t *testing.T) {
	w := newWorld(t, dissemination.Multicredential)
	m, former := w.add("reader"), otherTreeSeat
	cursor := NewCursor(Bookmark{Places: Places{former: {Time: w.now}}}, time.Time{}, w.now, 0)
	s := NewSubscription(Options{Cursor: cursor})
	s.AddKeys(w.space, []*wire.ReaderKeys{w.network.Member("reader").ReaderKeys(w.epoch, testType, "x < 4")})
	if err := m.Subscribe(s, w.space); err != nil {
		t.Fatal(err)
	}
	keptAfterTicks := func(synced time.Time) bool {
		for range 3 {
			w.settle()
			w.tick()
			m.Tick(Schedule{Calendar: credentials.Calendar{Length: time.Hour}, Prefetch: 1}, synced)
		}
		takeAll(s.Inbox)
		cursor.Finish(0, maxUnacknowledged)
		_, kept := cursor.Snapshot().Places[former]
		return kept
	}
	if !keptAfterTicks(time.Time{}) || !s.Ready() || len(m.Seats()) != 1 {
		t.Fatalf("before the directory is read, the cursor is %+v and the seats are %+v", cursor.Snapshot(), m.Seats())
	}
	if keptAfterTicks(w.now) || len(s.attachments) != 1 {
		t.Errorf("the cursor is %+v, with %d attachments", cursor.Snapshot(), len(s.attachments))
	}
}
