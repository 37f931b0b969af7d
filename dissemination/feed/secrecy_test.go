package feed_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// canDecrypt tries every choice of credentials of every clause on an event.
// It looks at no tag, epoch or seat, so only the cryptography can refuse.
func (w *world) canDecrypt(keys *wire.ReaderKeys, e *feed.Event) bool {
	w.t.Helper()
	for _, clause := range keys.GetClauses() {
		key, err := lock.NewKey(w.space, clause)
		check(w.t, err)
		for _, chosen := range choices(clause.GetTerms()) {
			secret, err := key.Open(e.Lock.Bytes, chosen)
			check(w.t, err)
			if _, err := feed.Decrypt(secret, w.feed, e); err == nil {
				return true
			}
		}
	}
	return false
}

func choices(terms []*wire.TermKey) [][]int {
	if len(terms) == 0 {
		return [][]int{nil}
	}
	var all [][]int
	for _, rest := range choices(terms[1:]) {
		for i := range terms[0].GetCredentials() {
			all = append(all, append([]int{i}, rest...))
		}
	}
	return all
}

func TestOnlyAMatchingKeyDecrypts(t *testing.T) {
	w := newWorld(t)
	e := w.seal(icuEvent)
	for grant, want := range map[string]bool{
		"":                                  true,
		icuOnly:                             true,
		icuOnly + " and pulse >= 128":       true,
		`ward = "maternity" or pulse >= 16`: true,
		`ward = "maternity"`:                false,
		`ward = "intensive"`:                false,
		"pulse < 128":                       false,
		"pulse >= 144":                      false,
		icuOnly + " and pulse < 128":        false,
	} {
		if got := w.canDecrypt(w.subscriber("", grant).keys, e); got != want {
			t.Errorf("grant %q decrypts: %t, want %t", grant, got, want)
		}
	}
}

func TestAMissingValueIsLockedAgainstEveryComparison(t *testing.T) {
	w := newWorld(t)
	if w.canDecrypt(w.subscriber("", "pulse < 128 or pulse >= 128").keys, w.seal(`{"ward":"maternity"}`)) {
		t.Error("a grant on pulse decrypts an event without one")
	}
}

func TestAnotherEpochsKeyDecryptsNothing(t *testing.T) {
	w := newWorld(t)
	e := w.seal(icuEvent)
	for _, epoch := range []credentials.Epoch{{Slot: w.epoch.Slot - 1}, {Slot: w.epoch.Slot + 1}, {Slot: w.epoch.Slot, Generation: 1}} {
		for _, grant := range []string{"", icuOnly} {
			keys := w.Member("nurse").ReaderKeys(epoch, vitals, "", grant)
			if w.canDecrypt(keys, e) {
				t.Errorf("the key of %v for %q decrypts an event of %v", epoch, grant, w.epoch)
			}
			_, err := w.subscriberWith(keys).receive(w.feed, e)
			wantError(t, err, drops.Unopenable)

			keys.Epoch = w.epoch.Wire()
			if delivered, _ := w.subscriberWith(keys).receive(w.feed, e); len(delivered) > 0 {
				t.Errorf("the key of %v for %q works once relabelled", epoch, grant)
			}
		}
	}
}

func TestPooledKeysDecryptNothingNew(t *testing.T) {
	w := newWorld(t)
	e := w.seal(icuEvent)
	// Each key matches the event in one of its two attributes.
	a := w.subscriber("", icuOnly+" and pulse < 128").keys.GetClauses()[0]
	b := w.subscriber("", `ward = "maternity" and pulse >= 128`).keys.GetClauses()[0]
	var pooled wire.ReaderKeys
	for parts := range 1 << 4 {
		from := func(part int) *wire.ClauseKey { return []*wire.ClauseKey{a, b}[parts>>part&1] }
		pooled.Clauses = append(pooled.Clauses, &wire.ClauseKey{
			D:     from(0).GetD(),
			Base:  from(1).GetBase(),
			Terms: []*wire.TermKey{from(2).GetTerms()[0], from(3).GetTerms()[1]},
		})
	}
	if w.canDecrypt(&pooled, e) {
		t.Error("a key put together from two decrypts what neither does")
	}
}

func TestAForwarderReadsNothingThatItOnlyForwards(t *testing.T) {
	w := newWorld(t)
	parent := w.subscriber("", icuOnly+" and pulse < 128")
	child := w.subscriber("", icuOnly+" and pulse >= 128")

	atParent := w.hop().pass(data(w.feed, w.batch(icuEvent)))
	e := atParent.Batches[0].Events[0]
	if w.canDecrypt(parent.keys, e) {
		t.Error("the parent's key decrypts its child's event")
	}
	// With all its child's tokens the tags say yes, and the lock must say no.
	for i, term := range parent.keys.GetClauses()[0].GetTerms() {
		theirs := child.keys.GetClauses()[0].GetTerms()[i].GetCredentials()[0]
		term.Credentials[0].Path, term.Credentials[0].Token = theirs.GetPath(), theirs.GetToken()
	}
	parent.keys.Seats = child.keys.GetSeats()
	_, err := w.subscriberWith(parent.keys).receive(atParent.Feed, e)
	wantError(t, err, drops.Unopenable)

	atChild := w.hop().pass(atParent)
	if delivered, err := child.receive(atChild.Feed, atChild.Batches[0].Events[0]); len(delivered) != 1 {
		t.Errorf("the child got %d events, error %v", len(delivered), err)
	}
}

func TestAnotherPublisherDecryptsNothing(t *testing.T) {
	w := newWorld(t)
	e, values := w.seal(icuEvent), w.Values(vitals, icuEvent)
	_, err := w.writer.Prepare(values).Decrypt(e)
	check(t, err)

	// It holds the same public keys, and is told the event's values.
	rival := w.Member("rival")
	if _, err := rival.Writer(w.epoch, vitals).Prepare(values).Decrypt(e); err == nil {
		t.Error("two feeds share the key of a cell")
	}
	keys := rival.WriterKeys(w.epoch, vitals)
	locker, err := lock.NewLocker(w.space, keys)
	check(t, err)
	_, own := locker.Lock(w.space.Carried(values))
	for _, secret := range [][]byte{own, keys.GetY(), keys.GetX(), w.feed.R, e.Lock.Bytes, nil} {
		if _, err := feed.Decrypt(secret, w.feed, e); err == nil {
			t.Errorf("%d bytes that any publisher has decrypt the event", len(secret))
		}
	}
}

func TestNoValueAppearsInAFrame(t *testing.T) {
	w := newWorld(t)
	values := w.Values(vitals, icuEvent)
	apart := w.writer.Seal(w.writer.Prepare(values), []byte(icuEvent), []byte("an opaque payload"), now)
	b := w.writer.Sign(0, []*feed.Event{apart, w.seal(icuEvent)}, false)
	h := w.hop()
	sent := slices.Concat(wire.Marshal(h.encode(feedOpen(w.feed, b))), wire.Marshal(h.encode(data(w.feed, b))))

	// Anything shorter than these would turn up in random bytes.
	secrets := []string{"intensive", `:131,`, "north-wing", "room-seven", "irregular", "opaque", "pulse"}
	for _, c := range slices.Concat(w.space.Carried(values)...) {
		if len(c.Path) >= 4 {
			secrets = append(secrets, c.Path)
		}
	}
	for _, secret := range secrets {
		if bytes.Contains(sent, []byte(secret)) {
			t.Errorf("a frame holds %q", secret)
		}
	}
}

func TestTagsAndLocksLookAlikeForAllValues(t *testing.T) {
	w := newWorld(t)
	events := w.batch(icuEvent, icuEvent, maternityEvent, `{}`, `{}`).Events
	seen := map[string]bool{}
	for _, e := range events {
		if len(e.Tags) != len(events[0].Tags) || len(e.Lock.Bytes) != len(events[0].Lock.Bytes) {
			t.Errorf("event %d stands out by the size of its tags or lock", e.Seq)
		}
		for d := range w.space.Dimensions() {
			tags := slices.Collect(slices.Chunk(w.feed.Tags(e, d), tag.Size))
			if len(tags) != w.space.Levels(d) || !slices.IsSortedFunc(tags, bytes.Compare) {
				t.Errorf("event %d, dimension %d: tags %x are not %d in order", e.Seq, d, tags, w.space.Levels(d))
			}
			for _, one := range tags {
				if seen[string(one)] {
					t.Errorf("event %d repeats the tag %x", e.Seq, one)
				}
				seen[string(one)] = true
			}
		}
	}
	if bytes.Equal(events[0].Ciphertext, events[1].Ciphertext) {
		t.Error("equal events have equal ciphertexts")
	}
}
