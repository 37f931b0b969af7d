package keyserver

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestRequestsOutsideTheGrantsAreRefused(t *testing.T) {
	f := newFixture(t).run(Config{})
	alice := f.member("alice", Grants{Subscribe: []string{"quakes: mag >= 4.5"}, Publish: []string{"alerts"}})
	now := inSlots(f.slot())
	for _, tc := range []struct {
		typ, filter string
		kind        error
		words       string
	}{
		{"quakes", "mag < 2", client.ErrDenied, ""},
		{"alerts", "", client.ErrDenied, "no grant to subscribe to alerts"},
		{"quakes", "magg > 1", client.ErrInvalid, `did you mean "mag"`},
		{"quake", "", client.ErrInvalid, `did you mean "quakes"`},
	} {
		_, err := alice.Reader(t.Context(), tc.typ, tc.filter, 1, now)
		wantError(t, err, tc.kind, tc.words)
	}
	_, _, err := alice.Writer(t.Context(), "quakes", now)
	wantError(t, err, client.ErrDenied, "no grant to publish quakes")
	_, err = alice.Relay(t.Context(), "quakes", now)
	wantError(t, err, client.ErrDenied, "not a relay")
	_, err = alice.Reader(t.Context(), "quakes", "", credentials.MaxSplit+1, now)
	wantError(t, err, client.ErrInvalid, "over the limit of 16")
}

func TestRelayMaySitInEveryTreeAndReadNothing(t *testing.T) {
	f := newFixture(t).run(Config{})
	relay, now := f.member("relay", Grants{Relay: true}), inSlots(f.slot())
	membership, err := relay.Membership(t.Context(), nil)
	check(t, err)
	m, err := f.server.current().issuers.InForce.Authority().Member(membership.GetStatement(), f.now())
	check(t, err)
	if !m.Relay || len(m.SeatTypes) != 2 || len(m.PublishTypes) != 0 {
		t.Errorf("the statement says %+v", m)
	}
	keys, err := relay.Relay(t.Context(), "quakes", now)
	check(t, err)
	if len(keys) != 1 || len(keys[0].GetSeats()) != 3 || len(keys[0].GetClauses()) != 0 {
		t.Errorf("got the keys %v", keys)
	}
	_, err = relay.Reader(t.Context(), "quakes", "", 1, now)
	wantError(t, err, client.ErrDenied, "no grant to subscribe")
	wantError(t, f.admin.Grant("relay", Grants{Relay: true}), nil, "only an invite")
}

// No filter is applied here: what opens is what the issued keys allow.
func TestIssuedKeysOpenExactlyTheGrantedEvents(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice, sensor := f.member("alice", subscribe("quakes: mag >= 4.5")), f.member("sensor", Grants{Publish: []string{"quakes"}})
		readerKeys := alice.ask(readerRequest("mag >= 2", f.slot())).GetReaders()[0]
		if got := readerKeys.GetNarrowedTo(); got != "mag >= 4.5" {
			t.Errorf("narrowed to %q", got)
		}

		space, err := f.server.current().cache.Policy().Space("quakes")
		check(t, err)
		key, err := sensor.host.Peerstore().PrivKey(sensor.host.ID()).Raw()
		check(t, err)
		issued, authority := sensor.ask(writerRequest(f.slot())), f.server.current().issuers.InForce.Authority()
		patterns, err := authority.Patterns(issued.GetPatterns())
		check(t, err)
		list, err := feed.NewList(space, patterns)
		check(t, err)
		material, err := feed.NewKeyMaterial(space, issued.GetWriters()[0], new(feed.Work))
		check(t, err)
		writer, err := material.Start(authority, cert.NewSigner(space.Network, key),
			feed.Opening{Advertisement: issued.GetWriters()[0].GetAdvertisement(), List: list, At: f.now()})
		check(t, err)
		reader, err := feed.NewReader(space, readerKeys, feed.NewSecrets())
		check(t, err)

		for _, mag := range []float64{-5, 2, 4, 4.49, 4.5, 7, 12} {
			payload := fmt.Appendf(nil, `{"mag": %v, "net": "ak"}`, mag)
			values, err := space.Type.ReadEvent(payload)
			check(t, err)
			event := writer.Seal(writer.Prepare(values), nil, payload, f.now())
			opens := slices.ContainsFunc(readerKeys.GetSeats(), func(seat *wire.SeatKey) bool {
				_, err := reader.Open(writer.Feed(), event, credentials.Credential{Dimension: int(seat.GetDimension()), Path: string(seat.GetPath())})
				return err == nil
			})
			if opens != (mag >= 4.5) {
				t.Errorf("mag %v: opens is %v", mag, opens)
			}
		}
	})
}

// grantInGeneration widens a member's grants, and takes back the rotation that follows.
func (f *fixture) grantInGeneration(name string, g Grants) {
	f.Helper()
	check(f.T, f.server.Close())
	check(f.T, f.admin.Grant(name, g))
	check(f.T, f.admin.folder.DB.Change(f.now(), func(_ store.Tx, s *policy.Settings) error {
		s.Rotations = nil
		return nil
	}))
	f.run(Config{})
}

func TestTheLastEpochIsIssuedUnderItsOwnGrants(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		both := func(grant string) Grants { return Grants{Publish: []string{grant}, Subscribe: []string{grant}} }
		alice := f.member("alice", both(`quakes: net = "ak"`))
		f.advance(DefaultEpoch)
		f.grantInGeneration("alice", both(`quakes: net = "ci"`))
		now := f.slot()
		asked := []uint64{now + 2, now + 1, now, now, now - 1, now - 2, 0}

		for filter, want := range map[string][]uint64{`net = "ak"`: {now - 1, now, now + 1}, `net = "ci"`: {now, now + 1}} {
			var got []uint64
			for _, keys := range alice.ask(readerRequest(filter, asked...)).GetReaders() {
				got = append(got, keys.GetEpoch().GetSlot())
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: got slots %v, want %v", filter, got, want)
			}
		}
		if past := alice.ask(readerRequest("", now-1)).GetReaders(); len(past) != 1 || past[0].GetNarrowedTo() != `net = "ak"` {
			t.Errorf("the last epoch's keys are %v", past)
		}

		var got []string
		for _, keys := range alice.ask(writerRequest(asked...)).GetWriters() {
			ad, err := f.server.current().issuers.InForce.Authority().Advertisement(keys.GetAdvertisement(), time.Time{})
			check(t, err)
			if ad.Peer != alice.host.ID() || ad.Type != "quakes" || !ad.Ends.Equal(f.server.current().calendar.End(keys.GetEpoch().GetSlot())) {
				t.Errorf("wrong advertisement %+v", ad)
			}
			got = append(got, strings.Join(ad.Grants, ", "))
		}
		if want := []string{`net = "ak"`, `net = "ak", net = "ci"`, `net = "ak", net = "ci"`}; !slices.Equal(got, want) {
			t.Errorf("advertised %q, want %q", got, want)
		}
	})
}

func TestPastKeysLastAsLongAsFeedRecordsAndNeedAGrantOfTheirTime(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		f.advance(f.server.current().calendar.End(f.slot()).Add(time.Minute).Sub(f.now()))
		first := f.slot()
		alice := f.member("alice", Grants{Subscribe: []string{`alerts: level >= 6`}, Publish: []string{"alerts"}})
		f.advance(2 * DefaultEpoch)
		f.grantInGeneration("alice", subscribe(`alerts: level < 2`))
		f.advance(2 * DefaultEpoch)
		bob, relay := f.member("bob", subscribe("alerts")), f.member("relay", Grants{Relay: true})

		asked := []uint64{first - 1, first, first + 1, first + 2, first + 3, first + 4, math.MaxUint64}
		issued := func(d *device, filter string, want ...uint64) {
			t.Helper()
			req := &wire.ReaderRequest{Type: "alerts", Filter: filter, Epochs: wireEpochs(asked), Relay: d == relay}
			resp := d.ask(&wire.KeyRequest{Ask: &wire.KeyRequest_Reader{Reader: req}})
			var got []uint64
			for _, keys := range resp.GetReaders() {
				got = append(got, keys.GetEpoch().GetSlot()-first)
			}
			if !slices.Equal(got, want) || resp.GetRefusal() != nil {
				t.Errorf("%q: got epochs %v, want %v; refusal: %v", filter, got, want, resp.GetRefusal())
			}
		}
		issued(alice, "level = 7", 0, 1, 2, 3, 4)
		issued(alice, "level = 1", 2, 3, 4)
		issued(bob, "", 4)
		writers := alice.ask(&wire.KeyRequest{Ask: &wire.KeyRequest_Writer{Writer: &wire.WriterRequest{Type: "alerts", Epochs: wireEpochs(asked)}}}).GetWriters()
		if len(writers) != 2 {
			t.Errorf("a publisher got keys for %d epochs", len(writers))
		}

		f.advance(f.server.current().calendar.End(first).Add(12*time.Hour + 10*time.Minute - time.Second).Sub(f.now()))
		issued(alice, "level = 7", 0, 1, 2, 3, 4)
		issued(relay, "", 0, 1, 2, 3, 4)
		f.advance(time.Second)
		issued(alice, "level = 7", 1, 2, 3, 4)
		issued(relay, "", 1, 2, 3, 4)
	})
}

func TestTheClientAsksForManyEpochsAFewAtATime(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice := f.member("alice", subscribe("alerts", "quakes"))
		f.advance(20 * DefaultEpoch)
		var slots []uint64
		for back := range uint64(11) {
			slots = append(slots, f.slot()-back)
		}
		wantRefusal(t, alice.ask(readerRequest("", slots...)), wire.KeyRefusal_INVALID, "8 epochs")

		keys, err := alice.Reader(t.Context(), "alerts", "", 1, inSlots(append(slots, slots[0]-15)...))
		if err != nil || len(keys) != len(slots) || keys[0].GetEpoch().GetSlot() != slots[10] {
			t.Errorf("got keys for %d epochs, and error %v", len(keys), err)
		}
		if keys, err := alice.Reader(t.Context(), "alerts", "", 1, inSlots(slots[0]-15)); err != nil || len(keys) != 0 {
			t.Errorf("for an epoch beyond retention, got %d keys and error %v", len(keys), err)
		}
	})
}

func TestGrantAppliesWhileRunning(t *testing.T) {
	f := newFixture(t).run(Config{})
	alice := f.member("alice", Grants{})
	wantRefusal(t, alice.ask(readerRequest("", f.slot())), wire.KeyRefusal_DENIED, "no grant")
	admin, err := OpenAdmin(f.dir)
	check(t, err)
	check(t, admin.Grant("alice", subscribe("quakes")))
	if keys, err := alice.Reader(t.Context(), "quakes", "", 1, inSlots(f.slot())); len(keys) != 1 {
		t.Errorf("got %v, %v", keys, err)
	}
}

func TestOwnStatementFollowsTheEpoch(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		for range 2 {
			f.advance(5 * DefaultEpoch)
			m, err := f.server.current().issuers.InForce.Authority().Member(f.server.current().ownStatement(), f.now())
			if err != nil || !m.KeyServer || m.Peer != f.server.current().host.ID() {
				t.Errorf("got %+v, %v", m, err)
			}
		}
	})
}

func TestMembersPayForEachCredential(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		f.stopClock()
		alice, bob := f.member("alice", subscribe("quakes")), f.member("bob", subscribe("quakes"))
		// Spending the burst on real keys would take ten seconds.
		const left = 14
		check(t, f.server.current().limits.Charge(alice.host.ID(), admission.MemberBurst-left))

		small := readerRequest(`net = "a"`, f.slot())
		large := readerRequest(`net in ("a", "b", "c", "d", "e", "f", "g", "h")`, f.slot(), f.slot()+1)
		served := func(d *device, req *wire.KeyRequest) {
			t.Helper()
			if resp := d.ask(req); len(resp.GetReaders()) == 0 {
				t.Fatal(resp.GetRefusal())
			}
		}
		served(alice, small)
		served(alice, small)
		served(alice, large)
		served(bob, large)

		resp := alice.ask(small)
		wantRefusal(t, resp, wire.KeyRefusal_BUSY, "too many")
		f.advance(time.Duration(resp.GetRefusal().GetRetryAfterMs()) * time.Millisecond)
		served(alice, large)
	})
}
