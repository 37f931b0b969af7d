package feed_test

// These tests take real keys past every check that a node makes, so that only the cryptography can refuse.

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"slices"
	"testing"

	circl "github.com/cloudflare/circl/ecc/bls12381"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// secretIn tries a point of G1 as a reading key on every entry of an event's lock, whatever its hint. It returns nil if
// that does not decrypt the event.
func (w *world) secretIn(e *feed.Event, point []byte) []byte {
	w.t.Helper()
	secret, err := w.secrets.ForLocks(w.feed, point)
	check(w.t, err)
	parsed, err := lock.Parse(e.Lock.Bytes)
	check(w.t, err)
	for entry := range hintsOf(e.Lock) {
		if opened, err := parsed.Open(w.feed.ID[:], entry, secret); err == nil {
			_, err = feed.Decrypt(opened, w.feed, e)
			check(w.t, err)
			return opened
		}
	}
	return nil
}

// masksOf returns what somebody who knows a lock's secret learns of each entry.
func masksOf(l *feed.Lock, secret []byte) (masks [][]byte) {
	for _, masked := range maskedOf(l) {
		mask := make([]byte, len(masked))
		subtle.XORBytes(mask, masked, secret)
		masks = append(masks, mask)
	}
	return masks
}

// A token is one of some keys, with the tree that it was issued for.
type token struct {
	dimension int
	point     []byte
}

func tokensOf(keys *wire.ReaderKeys) (tokens []token) {
	for _, seat := range keys.GetSeats() {
		tokens = append(tokens, token{int(seat.GetDimension()), seat.GetToken()})
	}
	for _, clause := range keys.GetClauses() {
		for _, term := range clause.GetTerms() {
			for _, c := range term.GetCredentials() {
				tokens = append(tokens, token{int(term.GetDimension()), c.GetToken()})
			}
		}
	}
	return slices.DeleteFunc(tokens, func(t token) bool { return t.point == nil })
}

// pointsOf returns every reading key and token of some members.
func pointsOf(pool ...*wire.ReaderKeys) (points [][]byte) {
	for _, keys := range pool {
		for _, k := range keys.GetReadingKeys() {
			points = append(points, k.GetKey())
		}
		for _, t := range tokensOf(keys) {
			points = append(points, t.point)
		}
	}
	return points
}

func (w *world) canDecrypt(e *feed.Event, pool ...*wire.ReaderKeys) bool {
	return slices.ContainsFunc(pointsOf(pool...), func(point []byte) bool { return w.secretIn(e, point) != nil })
}

// recognises tries a point of G1 as a token in every tree, and as a reading key on the lock's hints.
func (w *world) recognises(e *feed.Event, point []byte) bool {
	w.t.Helper()
	asToken, err := w.secrets.Get(w.feed, point)
	check(w.t, err)
	asKey, err := w.secrets.ForLocks(w.feed, point)
	check(w.t, err)
	parsed, err := lock.Parse(e.Lock.Bytes)
	check(w.t, err)
	_, found := parsed.Find(asKey)
	return found || slices.ContainsFunc(w.space.Trees(), func(d int) bool { return w.feed.Matches(e, d, asToken) })
}

func (w *world) matches(source, event string) bool {
	expr, err := filter.Parse(w.space.Type, source)
	check(w.t, err)
	return expr.Matches(w.Values(vitals, event))
}

// variedGrants has clauses of every kind, on attributes of every use.
var variedGrants = []string{
	icuOnly,
	`ward in ("intensive", "maternity")`,
	"pulse >= 128",
	"pulse < 128 or pulse >= 128",
	"pulse > 131",
	"pulse = 131",
	icuOnly + " and pulse >= 128",
	`ward in ("intensive-care", "maternity") and pulse < 131`,
	`ward != "maternity"`,
	`ward = "maternity" or pulse between 100 and 131`,
	`bed starts_with "north-wing"`,
	icuOnly + ` and bed = "north-wing/one"`,
	`note = "stable"`,
	`note ends_with "rhythm" and ward starts_with "int"`,
}

// variedEvents lie on both sides of each of their conditions, or lack the attribute.
func variedEvents() (events []string) {
	for _, ward := range []string{`"intensive-care"`, `"maternity"`, `"in"`, "null"} {
		for _, pulse := range []string{"70", "128", "131", "132", "null"} {
			for _, rest := range []string{"", `,"bed":"north-wing/one","note":"stable"`, `,"bed":"south-wing","note":"odd rhythm"`} {
				events = append(events, fmt.Sprintf(`{"ward":%s,"pulse":%s%s}`, ward, pulse, rest))
			}
		}
	}
	return events
}

func (w *world) sealAll(events []string) map[string]*feed.Event {
	sealed := map[string]*feed.Event{}
	for _, event := range events {
		sealed[event] = w.seal(event)
	}
	return sealed
}

func TestAGrantsKeysDecryptExactlyWhatItAllows(t *testing.T) {
	w := newWorld(t).granting(variedGrants...)
	sealed := w.sealAll(variedEvents())
	for _, grant := range append([]string{""}, variedGrants...) {
		keys := w.subscriber("", grant).keys
		for event, e := range sealed {
			if got := w.canDecrypt(e, keys); got != w.matches(grant, event) {
				t.Errorf("the keys for %q decrypting %s is %t", grant, event, got)
			}
		}
	}
}

// The filters ask for a token in each dimension, in the hope of one that tests what the grant does not allow.
func TestNothingIssuedUnderAGrantMatchesAnEventOutsideIt(t *testing.T) {
	const bedDimension = 2
	w := newWorld(t).granting(variedGrants...)
	sealed, routeTokens := w.sealAll(variedEvents()), 0
	for _, grant := range variedGrants {
		for _, wanted := range []string{"", `ward in ("intensive-care", "maternity") and pulse >= 128 and bed starts_with "north-wing"`} {
			keys := w.subscriber(wanted, grant).keys
			points := pointsOf(keys)
			for _, token := range tokensOf(keys) {
				if token.dimension == bedDimension {
					points = slices.DeleteFunc(points, func(point []byte) bool { return bytes.Equal(point, token.point) })
					routeTokens++
				}
			}
			for event, e := range sealed {
				recognised := slices.ContainsFunc(points, func(point []byte) bool { return w.recognises(e, point) })
				if allowed := w.matches(grant, event); recognised && !allowed || !recognised && allowed && w.matches(wanted, event) {
					t.Errorf("under %q, the keys for %q recognising %s is %t", grant, wanted, event, recognised)
				}
			}
		}
	}
	if routeTokens == 0 {
		t.Error("no token was issued for the attribute that routes")
	}
}

func TestAMemberIsIssuedOnlyTheIdentitiesThatItsFilterCanMeet(t *testing.T) {
	for _, grant := range []string{`ward in ("intensive-care", "maternity")`, `ward in ("intensive-care", "maternity") and pulse > 20`} {
		w := newWorld(t).granting(grant)
		keys := w.subscriber(icuOnly, grant).keys
		if !w.canDecrypt(w.seal(icuEvent), keys) || w.canDecrypt(w.seal(maternityEvent), keys) {
			t.Errorf("under %q, the keys for one ward do not open just that one", grant)
		}
	}
}

func TestPooledKeysDecryptAndRecogniseNothingNew(t *testing.T) {
	// Each matches the event in one of its two attributes, and the last two also have the pattern of one that it meets.
	grants := []string{icuOnly + " and pulse < 128", `ward = "maternity" and pulse >= 128`, `ward = "surgery" and pulse >= 128`}
	w := newWorld(t).granting(grants...)
	e := w.seal(icuEvent)
	var pool []*wire.ReaderKeys
	for _, grant := range grants {
		pool = append(pool, w.subscriber("", grant).keys)
	}
	if w.canDecrypt(e, pool...) || slices.ContainsFunc(pointsOf(pool...), func(point []byte) bool { return w.recognises(e, point) }) {
		t.Error("together the members learn of an event that none of them may read")
	}
	if !w.canDecrypt(e, w.subscriber("", icuOnly+" and pulse >= 128").keys) {
		t.Error("the event is not locked to the pattern that they have")
	}
}

func TestKeysFromElsewhereDecryptAndRecogniseNothing(t *testing.T) {
	const twoTypes = vitalsSchema + "[types.copies.attributes]\nward = { type = 'string' }\npulse = { type = 'integer', min = 0, max = 255, step = 16 }"
	w := worldOf(t, twoTypes).granting(icuOnly, fastInICU)
	w.Grant("copies", icuOnly, fastInICU)
	e, nurse, home := w.seal(icuEvent), w.Member("nurse"), w.Issuer
	for _, grant := range []string{"", icuOnly, fastInICU} {
		w.Issuer = issuer.New([32]byte{1})
		foreign := nurse.ReaderKeys(w.epoch, vitals, icuOnly, grant)
		w.Issuer = home
		for name, keys := range map[string]*wire.ReaderKeys{
			"the last slot":      nurse.ReaderKeys(credentials.Epoch{Slot: w.epoch.Slot - 1}, vitals, icuOnly, grant),
			"the next slot":      nurse.ReaderKeys(credentials.Epoch{Slot: w.epoch.Slot + 1}, vitals, icuOnly, grant),
			"another generation": nurse.ReaderKeys(credentials.Epoch{Slot: w.epoch.Slot, Generation: 1}, vitals, icuOnly, grant),
			"another type":       nurse.ReaderKeys(w.epoch, "copies", icuOnly, grant),
			"another authority":  foreign,
		} {
			if w.canDecrypt(e, keys) || slices.ContainsFunc(pointsOf(keys), func(point []byte) bool { return w.recognises(e, point) }) {
				t.Errorf("the keys of %s for %q decrypt or recognise the event", name, grant)
			}
			if credentials.EpochFrom(keys.GetEpoch()) != w.epoch {
				_, err := w.subscriberWith(keys).receive(w.feed, e)
				wantError(t, err, drops.Unopenable)
			}
			keys.Epoch = w.epoch.Wire()
			if delivered, _ := w.subscriberWith(keys).receive(w.feed, e); len(delivered) > 0 {
				t.Errorf("the keys of %s for %q work once relabelled", name, grant)
			}
		}
		w.wantDelivered(w.subscriber(icuOnly, grant), e)
	}
}

func TestAForwarderReadsNothingThatItOnlyForwards(t *testing.T) {
	for parents, childs := range map[string]string{`ward = "maternity"`: icuOnly, icuOnly + " and pulse < 128": fastInICU} {
		w := newWorld(t).granting(parents, childs)
		parent, child := w.subscriber("", parents), w.subscriber("", childs)
		atParent := w.hop().pass(data(w.feed, w.batch(icuEvent)))
		e := atParent.Batches[0].Events[0]

		// With all that its child shows it, the parent finds the event, and the lock must still say no.
		parent.keys.Seats, parent.keys.Clauses = child.keys.GetSeats(), child.keys.GetClauses()
		if !w.recognises(e, child.keys.GetSeats()[0].GetToken()) || w.canDecrypt(e, parent.keys) {
			t.Errorf("the token for %q does not find the event, or decrypts it", childs)
		}
		own := parent.keys.GetReadingKeys()[0]
		own.Path = child.keys.GetReadingKeys()[0].GetPath()
		for _, own.Key = range pointsOf(parent.keys) {
			_, err := w.subscriberWith(parent.keys).receive(atParent.Feed, e)
			wantError(t, err, drops.Unopenable)
		}
		w.wantDelivered(child, w.hop().pass(atParent).Batches[0].Events[0])
	}
}

// Whoever opens a lock learns the masks of its other entries too.
func TestTheMasksOfOneLockOpenNoOther(t *testing.T) {
	w := newWorld(t).granting(icuOnly, "pulse > 130")
	keys := w.subscriber("", "pulse > 130").keys
	readable, other := w.seal(icuEvent), w.seal(`{"ward":"intensive-care","pulse":70}`)
	for _, mask := range masksOf(readable.Lock, w.secretIn(readable, keys.GetReadingKeys()[0].GetKey())) {
		if half := len(mask) / 2; bytes.Equal(mask[:half], mask[half:]) || bytes.Contains(readable.Lock.Bytes, mask[:half]) ||
			bytes.Contains(readable.Lock.Bytes, mask[half:]) {
			t.Errorf("the mask %x repeats itself or a hint", mask)
		}
		for _, guess := range masksOf(other.Lock, mask) {
			if _, err := feed.Decrypt(guess, w.feed, other); err == nil {
				t.Error("an identity has the same mask in two locks")
			}
		}
	}
}

func TestAnotherPublisherDecryptsNothing(t *testing.T) {
	w := newWorld(t).granting(icuOnly, fastInICU)
	e, values := w.seal(icuEvent), w.Values(vitals, icuEvent)
	_, err := w.writer.Prepare(values).Decrypt(e)
	check(t, err)

	// It holds the same keys and the same list, is told the event's values, and makes a lock of the same number.
	rival := w.Member("rival")
	writer := rival.Writer(w.epoch, vitals)
	if _, err := writer.Prepare(values).Decrypt(e); err == nil {
		t.Error("two publishers have one key for an event")
	}
	// It can make the secret of any identity under randomness of its own, or pair with what it holds in place of R.
	keys := rival.WriterKeys(w.epoch, vitals)
	maker, err := lock.NewMaker(keys.GetA(), tag.NewRandomness())
	check(t, err)
	parsed, err := lock.Parse(e.Lock.Bytes)
	check(t, err)
	everyEvent := w.space.ReaderIdentity(credentials.Credential{}, w.epoch)
	var hashed circl.G1
	hashed.Hash(everyEvent, []byte(credentials.ReaderDomain))
	guesses := []lock.Shared{maker.Shared(everyEvent)}
	for _, point := range [][]byte{keys.GetA(), keys.GetX(), w.feed.R} {
		shared, err := lock.Derive(hashed.BytesCompressed(), point)
		check(t, err)
		guesses = append(guesses, shared)
	}
	for i, guess := range guesses {
		for entry := range hintsOf(e.Lock) {
			if _, err := parsed.Open(w.feed.ID[:], entry, guess.In(w.feed.ID[:])); err == nil {
				t.Errorf("guess %d opens the lock", i)
			}
		}
	}
}

// A rival that shows another's R in its own header must not get readers to open that one's locks for it.
func TestALockCopiedIntoAnotherFeedOpensNothing(t *testing.T) {
	w := newWorld(t)
	e, rival := w.seal(icuEvent), w.Member("rival")
	var header wire.FeedHeader
	check(t, wire.Unmarshal(rival.Writer(w.epoch, vitals).Feed().Header.GetBody(), &header))
	header.R = w.feed.R
	copied, err := feed.NewVerifier(w.Authority).Feed(rival.Signer.Sign(cert.FeedDomain, wire.Marshal(&header)), now)
	check(t, err)
	w.feed = copied
	if points := pointsOf(w.subscriber(icuOnly).keys); slices.ContainsFunc(points, func(point []byte) bool {
		return w.recognises(e, point) || w.secretIn(e, point) != nil
	}) {
		t.Error("the copy's tags match, or its lock opens")
	}
}
