package feed_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestAMatchingEventOpensAtExactlyOneSeat(t *testing.T) {
	w := newWorld(t)
	random := rand.New(rand.NewPCG(1, 2))
	plain := map[*feed.Event]string{w.seal(`{}`): `{}`}
	for range 60 {
		event := fmt.Sprintf(`{"ward":"%c","pulse":%d,"bed":"%d/%d"}`, 'a'+random.IntN(3), random.IntN(256), random.IntN(2), random.IntN(2))
		plain[w.seal(event)] = event
	}
	// Credentials express these exactly, so nothing is left to filter afterwards.
	for _, source := range []string{
		"",
		"pulse >= 48 and pulse < 208",
		`ward in ("a", "b")`,
		`ward = "a" or pulse >= 128`,
		`ward = "a" and pulse < 64 or ward = "a" and bed starts_with "1"`,
		`pulse < 128 and bed starts_with "0" or pulse < 32 or ward = "c"`,
	} {
		s := w.subscriber(source)
		expr, err := filter.Parse(w.space.Type, source)
		check(t, err)
		for e, event := range plain {
			delivered, err := s.receive(w.feed, e)
			check(t, err)
			matches := expr.Matches(w.Values(vitals, event))
			switch {
			case len(delivered) > 1, matches != (len(delivered) == 1):
				t.Errorf("filter %q, event %s: delivered %d times", source, event, len(delivered))
			case matches && string(delivered[0].Payload) != event:
				t.Errorf("payload = %s, want %s", delivered[0].Payload, event)
			}
		}
	}
}

func TestAnEventByAnUnknownSeatIsNotMine(t *testing.T) {
	w := newWorld(t)
	_, err := w.subscriber(icuOnly).Open(w.feed, w.seal(icuEvent), credentials.Credential{Dimension: 9})
	wantError(t, err, feed.ErrNotMine)
}

func TestAttributesBesideAnOpaquePayload(t *testing.T) {
	w := newWorld(t)
	payload := []byte{0xff, 0, 1}
	e := w.writer.Seal(w.writer.Prepare(w.Values(vitals, icuEvent)), []byte(icuEvent), payload, now)
	delivered, err := w.subscriber(icuOnly).receive(w.feed, e)
	if len(delivered) != 1 {
		t.Fatalf("delivered %d times, error %v", len(delivered), err)
	}
	if got := delivered[0]; !bytes.Equal(got.Payload, payload) || string(got.Attributes) != icuEvent || got.Values[0].Text != "intensive-care" {
		t.Errorf("opened %+v", got)
	}
}

// The publisher here skips its own checks, and signs what it seals.
func TestSubscribersRefuseWhatAPublisherMayNotSay(t *testing.T) {
	w := newWorld(t, icuOnly, "pulse >= 240")
	for _, test := range []struct {
		name, lockedAs, attributes, payload string
		want                                error
	}{
		{"first grant", icuEvent, "", icuEvent, nil},
		{"second grant", `{"pulse":250}`, "", `{"pulse":250}`, nil},
		{"outside both", maternityEvent, "", maternityEvent, drops.OutsideAdvertisement},
		{"no values", `{}`, "", `{}`, drops.OutsideAdvertisement},
		{"locked as inside", icuEvent, "", maternityEvent, drops.OutsideAdvertisement},
		{"attributes outside", icuEvent, maternityEvent, icuEvent, drops.OutsideAdvertisement},
		{"a field twice", icuEvent, "", `{"ward":"intensive-care","ward":"maternity"}`, drops.Malformed},
		{"not JSON", icuEvent, "", "ward", drops.Malformed},
	} {
		t.Run(test.name, func(t *testing.T) {
			e := w.writer.Seal(w.writer.Prepare(w.Values(vitals, test.lockedAs)), []byte(test.attributes), []byte(test.payload), now)
			m := w.hop().pass(data(w.feed, w.writer.Sign(e.Seq-1, []*feed.Event{e}, false)))
			delivered, err := w.subscriber("").receive(m.Feed, m.Batches[0].Events[0])
			wantError(t, err, test.want)
			if (len(delivered) == 1) != (test.want == nil) {
				t.Errorf("delivered %d times", len(delivered))
			}
		})
	}
}

func TestAnAlteredEventDoesNotOpenEvenUnverified(t *testing.T) {
	w := newWorld(t).granting(icuOnly)
	s, e, other := w.subscriber(""), w.seal(icuEvent), w.seal(maternityEvent)
	for name, alter := range map[string]func(*feed.Event){
		"number":        func(e *feed.Event) { e.Seq++ },
		"ciphertext":    func(e *feed.Event) { e.Ciphertext = flipped(e.Ciphertext) },
		"no ciphertext": func(e *feed.Event) { e.Ciphertext = nil },
		"another lock":  func(e *feed.Event) { e.Lock = other.Lock },
		"short lock":    func(e *feed.Event) { e.Lock = &feed.Lock{Bytes: []byte{1}} },
		"blank lock":    func(e *feed.Event) { e.Lock = &feed.Lock{Bytes: make([]byte, len(e.Lock.Bytes))} },
	} {
		t.Run(name, func(t *testing.T) {
			altered := *e
			alter(&altered)
			_, err := s.receive(w.feed, &altered)
			wantError(t, err, drops.Unopenable)
		})
	}
	_, err := s.receive(w.Member("rival").Writer(w.epoch, vitals).Feed(), e)
	wantError(t, err, drops.Unopenable)
	if delivered, err := s.receive(w.feed, e); len(delivered) != 1 {
		t.Errorf("the true event no longer opens: %v", err)
	}
}

func TestBadKeysAndTokensAreRefused(t *testing.T) {
	w := newWorld(t)
	secrets := feed.NewSecrets()
	_, err := secrets.Get(w.feed, []byte("no point"))
	wantError(t, err, drops.Malformed)

	keys := w.subscriber(icuOnly).keys
	keys.Seats = nil
	for _, keys := range []*wire.ReaderKeys{keys, {Clauses: []*wire.ClauseKey{{D: []byte{1}}}}} {
		if _, err := feed.NewReader(w.space, keys, secrets); err == nil {
			t.Error("NewReader took incomplete keys")
		}
	}
}

func TestConcurrentEventsOfTheSameIdentitiesShareOneLock(t *testing.T) {
	w := newWorld(t).granting(icuOnly, "pulse > 130")
	values := w.Values(vitals, icuEvent)
	prepared := make([]*feed.Prepared, 8)
	var group sync.WaitGroup
	for i := range prepared {
		group.Go(func() { prepared[i] = w.writer.Prepare(values) })
	}
	group.Wait()
	// This one differs only in ways that no grant tells apart.
	want := w.seal(`{"ward":"intensive-care","pulse":140,"bed":"south-wing"}`).Lock
	for _, p := range prepared {
		if w.writer.Seal(p, nil, nil, now).Lock != want {
			t.Fatal("they have two locks")
		}
	}
}

func TestAnEventPreparedForTheLastFeedOpensInTheNext(t *testing.T) {
	w := newWorld(t)
	p := w.writer.Prepare(w.Values(vitals, icuEvent))
	w.epoch.Slot++
	monitor := w.Member("monitor")
	next, err := monitor.Start(monitor.WriterKeys(w.epoch, vitals), feed.Predecessor{ID: w.feed.ID, Ended: now}, now)
	check(t, err)
	if next.Feed().Previous.ID != w.feed.ID {
		t.Errorf("previous = %s, want %s", next.Feed().Previous.ID, w.feed.ID)
	}
	e := next.Seal(p, nil, []byte(icuEvent), now)
	if delivered, err := w.subscriber(icuOnly).receive(next.Feed(), e); len(delivered) != 1 || e.Seq != 1 {
		t.Errorf("event %d was delivered %d times, error %v", e.Seq, len(delivered), err)
	}
}

func TestUnderOverlappingGrantsAnEventOpensAtExactlyOneSeat(t *testing.T) {
	w := newWorld(t).granting(variedGrants...)
	sealed := w.sealAll(variedEvents())
	for i := range variedGrants {
		grants := []string{variedGrants[i], variedGrants[(i+4)%len(variedGrants)], variedGrants[(i+7)%len(variedGrants)]}
		s := w.subscriber("", grants...)
		for event, e := range sealed {
			delivered, err := s.receive(w.feed, e)
			if owed := w.matches(strings.Join(grants, " or "), event); err != nil || len(delivered) > 1 || owed != (len(delivered) == 1) {
				t.Errorf("under %q, %s was delivered %d times, error %v", grants, event, len(delivered), err)
			}
		}
	}
}

func TestAnEventUnderAListWithoutThePatternIsNoFault(t *testing.T) {
	w := newWorld(t)
	w.Grant(vitals, icuOnly, fastInICU)
	for _, grant := range []string{icuOnly, fastInICU} {
		if delivered, err := w.subscriber("", grant).receive(w.feed, w.seal(icuEvent)); len(delivered) > 0 || err != nil {
			t.Errorf("under %q it was delivered %d times, error %v", grant, len(delivered), err)
		}
	}
}
