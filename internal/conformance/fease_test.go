package conformance

// Nothing makes the first release's locks any more, so the tests of opening them start from its vectors.

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cost"
	"github.com/hedgerow-p2p/hedgerow/credentials/fease"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// feaseKeys issues keys of the first release's kind anew.
func (n *network) feaseKeys(epoch credentials.Epoch, wanted, grant string) *wire.ReaderKeys {
	grants := []credentials.Grant{must(credentials.ParseGrant(n.Schema, grant))}
	plan := must(n.space.PlanFEASE(must(filter.Parse(n.space.Type, wanted)), grants))
	return n.Issuer.Reader(n.space, epoch, n.reader.Peer, plan)
}

// firstOf returns the first vector of a format in a file of the first release.
func firstOf(t *testing.T, file, format string) vector {
	vectors := stored[[]vector](t, "vectors/"+file)
	return vectors[slices.IndexFunc(vectors, func(v vector) bool { return v.Format == format })]
}

// opensFEASE tries a clause on the stored lock, with the first credential of each term.
func (n *network) opensFEASE(t *testing.T, clause *wire.ClauseKey) bool {
	v := firstOf(t, "secrets.json", "lock")
	secret := must(must(fease.NewKey(n.space, clause)).Open(v.Bytes, make([]int, len(clause.GetTerms()))))
	return reflect.DeepEqual(plain(values{"secret": blob(secret)}), v.Values)
}

func TestFreshKeysOpenWhatTheFirstReleaseSealed(t *testing.T) {
	n := newNetwork(t)
	for wanted, grant := range map[string]string{readerWants: quakes, `net = "ak"`: "quakes: mag >= 4", "": "quakes: " + readerWants} {
		n.readerKeys = n.feaseKeys(n.epoch, wanted, grant)
		if !n.opensFEASE(t, n.readerKeys.GetClauses()[0]) {
			t.Errorf("the key for %q under %q does not open the lock", wanted, grant)
		}
		for _, v := range stored[[]vector](t, "vectors/link.json") {
			if got, err := n.readLink(v.Bytes); v.Refused == "" && (err != nil || !reflect.DeepEqual(plain(got), v.Values)) {
				t.Errorf("%q under %q, %s: got %v, %v", wanted, grant, v.About, got, err)
			}
		}
	}
}

func TestOtherAndPooledKeysOpenNoLockOfTheFirstRelease(t *testing.T) {
	n := newNetwork(t)
	clause := func(epoch credentials.Epoch, wanted string) *wire.ClauseKey {
		return n.feaseKeys(epoch, wanted, quakes).GetClauses()[0]
	}
	if n.opensFEASE(t, clause(n.upgraded, "")) || !n.opensFEASE(t, clause(n.epoch, "")) {
		t.Error("the key for every event does not open it in just its own epoch")
	}
	// Each matches the event in one of its two attributes.
	pool := []*wire.ClauseKey{clause(n.epoch, `mag >= 4 and net = "ci"`), clause(n.epoch, `mag < 4 and net = "ak"`)}
	for mix := range 16 {
		from := func(part int) *wire.ClauseKey { return pool[mix>>part&1] }
		terms := []*wire.TermKey{from(2).GetTerms()[0], from(3).GetTerms()[1]}
		if n.opensFEASE(t, &wire.ClauseKey{D: from(0).GetD(), Base: from(1).GetBase(), Terms: terms}) {
			t.Errorf("mix %04b opens what neither member may read", mix)
		}
	}
	pool[0].Terms = pool[0].GetTerms()[:1]
	if n.opensFEASE(t, pool[0]) {
		t.Error("a key opened more once a term was left out")
	}
}

func TestMalformedKeysOfTheFirstRelease(t *testing.T) {
	n := newNetwork(t)
	locked := firstOf(t, "secrets.json", "lock").Bytes
	open := func(spoil func(*wire.ClauseKey), chosen ...int) error {
		clause := proto.CloneOf(n.readerKeys.GetClauses()[0])
		spoil(clause)
		key, err := fease.NewKey(n.space, clause)
		if err == nil {
			_, err = key.Open(locked, chosen)
		}
		return err
	}
	for name, err := range map[string]error{
		"no choice":     open(func(*wire.ClauseKey) {}),
		"bad choice":    open(func(*wire.ClauseKey) {}, 0, 1),
		"no D":          open(func(k *wire.ClauseKey) { k.D = nil }, 0, 0),
		"no base":       open(func(k *wire.ClauseKey) { k.Base = nil }, 0, 0),
		"bad dimension": open(func(k *wire.ClauseKey) { k.Terms[0].Dimension = 99 }, 0, 0),
		"path too deep": open(func(k *wire.ClauseKey) { k.Terms[0].Credentials[0].Path = []byte("000") }, 0, 0),
	} {
		if !errors.Is(err, drops.Malformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// firstEvent returns the strong quake that begins a stream.
func (n *network) firstEvent(t *testing.T, link vector) (*feed.Feed, *feed.Event) {
	messages, _, err := n.verifyLink(link.Bytes)
	check(t, err)
	return messages[0].Feed, eventsIn(messages[1])[0]
}

func seatOf(keys *wire.ReaderKeys) credentials.Credential {
	return credentials.Credential{Dimension: int(keys.GetSeats()[0].GetDimension()), Path: string(keys.GetSeats()[0].GetPath())}
}

func TestATagThatMatchesByChanceLosesNoEventOfTheFirstRelease(t *testing.T) {
	n := newNetwork(t)
	f, e := n.firstEvent(t, firstOf(t, "link.json", "link"))
	// The seat is the network's. The event's mag is in the term's second credential, which is at level 1.
	keys, secrets := n.feaseKeys(n.epoch, `net = "ak" and (mag < 2 or mag >= 4)`, quakes), feed.NewSecrets()
	mags := keys.GetClauses()[0].GetTerms()[0].GetCredentials()
	unlucky := *e
	unlucky.Tags = bytes.Clone(e.Tags)
	tag.Fill(f.Tags(&unlucky, 0), []*tag.Secret{must(secrets.Get(f, mags[0].GetToken())), must(secrets.Get(f, mags[1].GetToken()))}, e.Seq)

	reader := must(feed.NewReader(n.space, keys, secrets))
	opened, err := reader.Open(f, &unlucky, seatOf(keys))
	if tries := secrets.Work.LocksOpened.Load(); err != nil || string(opened.Payload) != strongQuake || tries != 2 {
		t.Fatalf("got %v, %v after %d tries, want the event at the second", opened, err, tries)
	}
	before := cost.Total()
	if _, err := reader.Open(f, e, seatOf(keys)); err != nil || cost.Total() != before {
		t.Errorf("the right secret was not the one kept: %v", err)
	}
}

func TestKeysOfOneFormRefuseLocksOfTheOther(t *testing.T) {
	n := newNetwork(t)
	oldFeed, oldEvent := n.firstEvent(t, firstOf(t, "link.json", "link"))
	w := n.publisher.Writer(n.epoch, quakes)
	newEvent := w.Seal(w.Prepare(n.Values(quakes, strongQuake)), nil, []byte(strongQuake), now)
	open := func(keys *wire.ReaderKeys, f *feed.Feed, e *feed.Event) error {
		_, err := must(feed.NewReader(n.space, keys, feed.NewSecrets())).Open(f, e, seatOf(keys))
		return err
	}
	for _, err := range []error{open(n.readerKeys, w.Feed(), newEvent), open(n.reader.ReaderKeys(n.epoch, quakes, ""), oldFeed, oldEvent)} {
		if !errors.Is(err, feed.ErrOtherLocks) {
			t.Errorf("got %v", err)
		}
	}
}
