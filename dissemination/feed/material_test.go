package feed_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// start replaces the world's feed by that of a new material.
func (w *world) start(earlier *feed.KeyMaterial, work *feed.Work, before func(*feed.KeyMaterial)) *feed.KeyMaterial {
	monitor := w.Member("monitor")
	material, err := feed.NewKeyMaterial(w.space, monitor.WriterKeys(w.epoch, vitals), earlier, work)
	check(w.t, err)
	before(material)
	w.writer, err = material.Start(1, w.Authority, monitor.Signer, feed.Predecessor{}, now)
	check(w.t, err)
	w.feed = w.writer.Feed()
	return material
}

func TestCellsInUseAreMadeAheadForTheNextFeed(t *testing.T) {
	w, work := newWorld(t), new(feed.Work)
	first := w.start(nil, new(feed.Work), func(*feed.KeyMaterial) {})
	old := w.batch(icuEvent, icuEvent, maternityEvent).Events[0]

	w.epoch.Slot++
	w.start(first, work, func(next *feed.KeyMaterial) { next.Precompute(first, func() bool { return true }) })
	locks, secrets := work.LocksMade.Load(), work.TagSecrets.Load()
	e := w.seal(icuEvent)
	if locks != 1 || work.LocksMade.Load() != locks || work.TagSecrets.Load() != secrets {
		t.Errorf("%d locks were made ahead, and %d with %d tag secrets later; want one, and no more",
			locks, work.LocksMade.Load()-locks, work.TagSecrets.Load()-secrets)
	}
	if bytes.Equal(e.Lock.Bytes, old.Lock.Bytes) {
		t.Error("two feeds share a lock")
	}
	if delivered, err := w.subscriber(icuOnly).receive(w.feed, e); len(delivered) != 1 {
		t.Errorf("the event was delivered %d times, error %v", len(delivered), err)
	}
}

// So many cells also bring the publisher's tables into use.
func TestLocksOpenedAheadAreOpenedOnce(t *testing.T) {
	w, secrets := newWorld(t), feed.NewSecrets()
	s := w.subscriber("pulse >= 128")
	reader, err := feed.NewReader(w.space, s.keys, secrets)
	check(t, err)
	const cells = 24
	var payloads []string
	for i := range cells {
		own := fmt.Sprintf(`{"ward":"ward-%d","pulse":131}`, i)
		payloads = append(payloads, own, own, maternityEvent)
	}
	events := w.batch(payloads...).Events
	locks := map[*feed.Lock]bool{}
	for i, e := range events {
		for _, later := range events[i:min(i+9, len(events))] {
			reader.Expect(w.feed, later, s.seats[0])
		}
		if i == 0 {
			reader.AwaitExpected()
			if secrets.Work.LocksOpened.Load() == 0 {
				t.Error("no lock was opened ahead")
			}
		}
		opened, err := reader.Open(w.feed, e, s.seats[0])
		if payloads[i] == maternityEvent {
			wantError(t, err, feed.ErrNotMine)
			continue
		}
		check(t, err)
		if string(opened.Payload) != payloads[i] {
			t.Fatalf("event %d opened as %s", i, opened.Payload)
		}
		locks[e.Lock] = true
	}
	if got := secrets.Work.LocksOpened.Load(); got != uint64(len(locks)) || len(locks) != cells {
		t.Errorf("%d openings of %d locks, want %d of each", got, len(locks), cells)
	}
}
