package feed_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cost"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

const fastInICU = icuOnly + " and pulse > 130"

func (w *world) material(work *feed.Work) *feed.KeyMaterial {
	material, err := feed.NewKeyMaterial(w.space, w.Member("monitor").WriterKeys(w.epoch, vitals), work)
	check(w.t, err)
	return material
}

func (w *world) startAt(material *feed.KeyMaterial, at time.Time) (*feed.Writer, error) {
	monitor := w.Member("monitor")
	return material.Start(w.Authority, monitor.Signer, feed.Opening{
		Advertisement: monitor.WriterKeys(w.epoch, vitals).GetAdvertisement(), List: w.List(vitals, w.epoch.Generation), At: at,
	})
}

// start replaces the world's feed by a later one from some material, under the latest list.
func (w *world) start(material *feed.KeyMaterial) {
	var err error
	w.writer, err = w.startAt(material, w.feed.Started.Add(1))
	check(w.t, err)
	w.feed = w.writer.Feed()
}

func (w *world) wantDelivered(s *subscriber, e *feed.Event) {
	w.t.Helper()
	if delivered, err := s.receive(w.feed, e); len(delivered) != 1 {
		w.t.Errorf("event %d was delivered %d times, error %v", e.Seq, len(delivered), err)
	}
}

func wantNoCurveWork(t *testing.T, what string, work func()) {
	t.Helper()
	before := cost.Total()
	work()
	if after := cost.Total(); after != before {
		t.Errorf("%s did curve work: from %+v to %+v", what, before, after)
	}
}

// hintsOf returns those of all a lock's entries, and maskedOf the rest of each entry.
func hintsOf(l *feed.Lock) [][]byte  { return partsOf(l, 0, len(tag.Hint{})) }
func maskedOf(l *feed.Lock) [][]byte { return partsOf(l, len(tag.Hint{}), lock.Size(1)-lock.Size(0)) }

func partsOf(l *feed.Lock, from, to int) (parts [][]byte) {
	for entry := range slices.Chunk(l.Bytes[lock.Size(0):], lock.Size(1)-lock.Size(0)) {
		parts = append(parts, entry[from:to])
	}
	return parts
}

func TestPairingsInUseAreDoneAheadForTheNextEpoch(t *testing.T) {
	w := newWorld(t).granting(fastInICU)
	w.batch(icuEvent, icuEvent, maternityEvent)
	earlier, work := w.writer, new(feed.Work)
	w.epoch.Slot++
	next := w.material(work)
	wantNoCurveWork(t, "being told to stop", func() { next.Precompute(earlier, func() bool { return false }) })
	next.Precompute(earlier, func() bool { return true })
	if got := work.ReaderSecrets.Load(); got != 2 {
		t.Errorf("%d identities were prepared, want the two of the event that came twice", got)
	}
	w.start(next)
	var e *feed.Event
	wantNoCurveWork(t, "the first event", func() { e = w.seal(icuEvent) })
	w.wantDelivered(w.subscriber("", fastInICU), e)
}

func TestANewCombinationOfKnownValuesDoesNoCurveWork(t *testing.T) {
	grants := []string{`ward in ("a", "b", "c")`, `ward = "a" and pulse > 20`, "pulse < 32", `bed starts_with "0"`}
	w := newWorld(t).granting(grants...)
	s, locks := w.subscriber("", grants[0]), map[*feed.Lock]bool{}
	pass := func(ward, pulse, bed int) {
		e := w.seal(fmt.Sprintf(`{"ward":"%c","pulse":%d,"bed":"%d"}`, 'a'+ward, 30+pulse*100, bed))
		w.wantDelivered(s, e)
		locks[e.Lock] = true
	}
	for i := range 3 {
		pass(i, i, i)
	}
	wantNoCurveWork(t, "a new combination", func() {
		for i := range 27 {
			pass(i%3, i/3%3, i/9)
		}
	})
	if len(locks) != 27 {
		t.Errorf("the 27 combinations have %d locks", len(locks))
	}
}

func TestAFeedUnderANewListRepeatsNoPairing(t *testing.T) {
	w := newWorld(t).granting(fastInICU)
	s, material := w.subscriber("", fastInICU), w.material(new(feed.Work))
	w.start(material)
	w.wantDelivered(s, w.seal(icuEvent))
	first := w.feed

	w.Grant(vitals, "pulse < 21")
	wantNoCurveWork(t, "the second feed", func() {
		w.start(material)
		w.wantDelivered(s, w.seal(icuEvent))
	})
	if w.feed.ID == first.ID || w.feed.ListVersion <= first.ListVersion {
		t.Errorf("feed %s of version %d follows %s of version %d", w.feed, w.feed.ListVersion, first, first.ListVersion)
	}
	w.wantDelivered(w.subscriber("", "pulse < 21"), w.seal(`{"pulse":20}`))
}

// The two feeds have one R, and their events and locks the same numbers.
func TestFeedsFromOneMaterialShareNoTagHintOrMask(t *testing.T) {
	w := newWorld(t).granting(icuOnly, fastInICU)
	material, keys, seen := w.material(new(feed.Work)), w.subscriber("").keys, map[string]bool{}
	var r []byte
	for range 2 {
		w.start(material)
		if r != nil && !bytes.Equal(r, w.feed.R) {
			t.Fatal("the feeds do not share their randomness")
		}
		r = w.feed.R
		e := w.seal(icuEvent)
		secret := w.secretIn(e, keys.GetReadingKeys()[0].GetKey())
		parts := slices.Concat(slices.Collect(slices.Chunk(e.Tags, tag.Size)), hintsOf(e.Lock), masksOf(e.Lock, secret))
		for _, part := range append(parts, secret) {
			if seen[string(part)] {
				t.Errorf("%x is in both feeds", part)
			}
			seen[string(part)] = true
		}
	}
}

// Equal headers would have one id, and with it the same masks.
func TestAFeedMustStartAfterTheLastFromItsMaterial(t *testing.T) {
	w := newWorld(t)
	material := w.material(new(feed.Work))
	w.start(material)
	for _, at := range []time.Time{w.feed.Started, w.feed.Started.Add(-1)} {
		if _, err := w.startAt(material, at); err == nil {
			t.Errorf("a feed started %v after the last", at.Sub(w.feed.Started))
		}
	}
}

func TestAnIDCostsNoPairingAgainOnceItsFeedHasForgottenIt(t *testing.T) {
	const room, ids = 4, 12
	grant := func(id int) string { return fmt.Sprintf(`ward = "%d" and pulse > 20`, id) }
	w, work := newWorld(t).granting(grant(0)), new(feed.Work)
	w.start(w.material(work))
	w.writer.ShrinkCaches(room)
	var last *feed.Event
	round := func() {
		for id := range ids {
			last = w.seal(fmt.Sprintf(`{"ward":"%d","pulse":70}`, id))
		}
	}
	round()
	wantNoCurveWork(t, "the second sight of an id", round)
	if made := work.LocksMade.Load(); made != 2*ids {
		t.Errorf("%d locks were made, so the caches did not overflow", made)
	}
	w.wantDelivered(w.subscriber("", grant(ids-1)), last)
}
