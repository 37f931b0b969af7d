package keyserver

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A border is two networks on one clock, of which the host trusts the other as "acme".
type border struct {
	*fixture
	home *fixture
}

func newBorder(host *fixture, trust Trust) border {
	b := border{host, host.neighbour()}
	check(b.T, b.admin.folder.DB.Change(b.now(), func(_ store.Tx, s *policy.Settings) error { s.Prefetch = 5 * s.Epoch; return nil }))
	b.run(Config{})
	b.home.run(Config{})
	b.trustAndGrant(trust)
	return b
}

func (b border) trustAndGrant(trust Trust) {
	check(b.T, b.trust(trust))
	check(b.T, b.admin.GrantIf(`role = "nurse"`, Grants{Subscribe: []string{"quakes"}, Partners: []string{"acme"}}))
}

func (b border) trust(trust Trust) error {
	token, err := b.home.admin.PartnerToken()
	check(b.T, err)
	return b.admin.AddPartner("acme", token, trust)
}

// A traveller is a device that knows both key servers.
type traveller struct {
	border
	atHome, abroad *device
}

func (b border) traveller(name string, g Grants) traveller {
	g.Attributes = credentials.Attributes{"role": {"nurse"}, "ward": {"icu"}}
	d, abroad := b.home.member(name, g), b.device()
	abroad.host = d.host
	return traveller{b, d, abroad}
}

func (tr traveller) passportRequest(from *fixture, sender *device, to credentials.Network) *wire.KeyRequest {
	id := tr.atHome.host.ID()
	key, err := tr.atHome.host.Peerstore().PrivKey(id).Raw()
	check(tr.T, err)
	body := wire.Marshal(&wire.Errand{Member: []byte(id), Courier: []byte(sender.host.ID()), Network: to[:]})
	signer := cert.NewSigner(from.admin.folder.Initial.Network, ed25519.PrivateKey(key))
	return &wire.KeyRequest{Ask: &wire.KeyRequest_Errand{Errand: signer.Sign(cert.ErrandDomain, body)}}
}

func (tr traveller) passport() *wire.Passport {
	resp := tr.atHome.ask(tr.passportRequest(tr.home, tr.atHome, tr.admin.folder.Initial.Network))
	if resp.GetPassport() == nil {
		tr.Fatal(resp.GetRefusal())
	}
	return resp.GetPassport()
}

// read asks the host for the keys of this epoch and the next three.
func (tr traveller) read(passport *wire.Passport) *wire.KeyResponse {
	req := readerRequest("", tr.slot(), tr.slot()+1, tr.slot()+2, tr.slot()+3)
	for _, epoch := range req.GetReader().GetEpochs() {
		epoch.Generation = tr.generationNow()
	}
	req.Passport = passport
	return tr.abroad.ask(req)
}

func (tr traveller) reads(passport *wire.Passport) {
	tr.Helper()
	if resp := tr.read(passport); len(resp.GetReaders()) != 2 {
		tr.Fatalf("got keys for %d epochs, want this one and the next; refusal: %v", len(resp.GetReaders()), resp.GetRefusal())
	}
}

func (b border) generationNow() uint32 {
	last, err := b.admin.LastRotation()
	check(b.T, err)
	return last.Generation
}

func TestAPassportServesOneDeviceInOneNetworkForAWhile(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		alice, carol := b.traveller("alice", Grants{}), b.traveller("carol", Grants{})
		passport := alice.passport()
		alice.reads(passport)

		wantRefusal(t, alice.read(nil), wire.KeyRefusal_FAILED, "no fresh passport")
		wantRefusal(t, carol.read(passport), wire.KeyRefusal_DENIED, "another device")
		elsewhere := alice.atHome.ask(alice.passportRequest(b.home, alice.atHome, credentials.Network{1})).GetPassport()
		wantRefusal(t, alice.read(elsewhere), wire.KeyRefusal_DENIED, "or network")
		altered := alice.passport()
		altered.Statement.Body[len(altered.Statement.Body)-1] ^= 1
		wantRefusal(t, alice.read(altered), wire.KeyRefusal_INVALID, "does not verify")

		passportRequest := alice.passportRequest(b.home, alice.atHome, b.admin.folder.Initial.Network)
		wantRefusal(t, carol.atHome.ask(passportRequest), wire.KeyRefusal_DENIED, "not a member")
		passportRequest.GetErrand().Signature[0] ^= 1
		wantRefusal(t, alice.atHome.ask(passportRequest), wire.KeyRefusal_DENIED, "not a member")
		wantRefusal(t, alice.abroad.ask(alice.passportRequest(b.fixture, alice.abroad, credentials.Network{1})), wire.KeyRefusal_DENIED, "only that network can vouch")

		b.advance(admission.PassportLife)
		alice.reads(passport)
		b.advance(3 * credentials.Skew)
		wantRefusal(t, alice.read(passport), wire.KeyRefusal_FAILED, "no fresh passport")
		alice.reads(alice.passport())
		if b.generationNow() != 0 {
			t.Error("joining and renewing rotated the keys")
		}
	})
}

func TestAnOlderPassportBringsNothingBack(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		alice := b.traveller("alice", Grants{})
		old := alice.passport()
		alice.reads(old)

		b.advance(time.Second)
		check(t, b.home.admin.SetAttributes("alice", credentials.Attributes{"role": {"porter"}}))
		wantRefusal(t, alice.read(alice.passport()), wire.KeyRefusal_DENIED, "no grant")
		wantRefusal(t, alice.read(old), wire.KeyRefusal_DENIED, "no grant")
		if b.generationNow() != 1 {
			t.Error("she lost a role and keeps her keys")
		}

		b.advance(time.Second)
		next := b.traveller("alice", Grants{Replace: true})
		next.read(next.passport())
		next.reads(next.passport())
		wantRefusal(t, alice.read(old), wire.KeyRefusal_DENIED, "was revoked")
	})
}

func TestTheHostKeepsControlOfForeignMembers(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role", "ward"}, Limit: 1})
		alice, carol := b.traveller("alice", Grants{}), b.traveller("carol", Grants{})
		alice.reads(alice.passport())
		wantRefusal(t, carol.read(carol.passport()), wire.KeyRefusal_DENIED, "has its 1 members")

		wantError(t, b.admin.Grant("alice@acme", subscribe("alerts")), ErrInvalid, `partner = "acme"`)
		wantError(t, b.admin.SetAttributes("alice@acme", credentials.Attributes{"role": {"chief"}}), ErrInvalid, "asserts")
		for _, name := range []string{"alice@acme", "dave\uff20acme"} {
			_, err := b.admin.Invite(name, Grants{Replace: true}, 0)
			wantError(t, err, ErrInvalid, "holds an @")
		}
		wantError(t, b.trust(Trust{Attributes: []string{policy.PartnerAttribute}}), ErrInvalid, "itself")

		check(t, b.trust(Trust{Attributes: []string{"role"}, Limit: 1}))
		members, err := b.admin.Members()
		check(t, err)
		if got := policy.DescribeAttributes(members[0].Attributes); got != "partner=acme, role=nurse" || b.generationNow() != 1 {
			t.Errorf("with less trust she has %s, in generation %d", got, b.generationNow())
		}

		check(t, b.admin.Revoke("alice@acme"))
		carol.reads(carol.passport())
		before := b.generationNow()
		check(t, b.admin.RemovePartner("acme"))
		settings, err := b.admin.folder.DB.Settings()
		check(t, err)
		shutOut := slices.ContainsFunc(settings.Revoked, func(r policy.Revocation) bool { return r.Peer == carol.abroad.host.ID() })
		if !shutOut || b.generationNow() == before {
			t.Errorf("after trust was withdrawn: shut out %t, generation %d", shutOut, b.generationNow())
		}
		wantRefusal(t, carol.read(carol.passport()), wire.KeyRefusal_DENIED, "does not trust")

		b.trustAndGrant(Trust{Attributes: []string{"role"}})
		carol.reads(carol.passport())
		wantRefusal(t, alice.read(alice.passport()), wire.KeyRefusal_DENIED, "was revoked")
	})
}

func TestAPartnerCannotRotateTheKeysWithoutEnd(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role", "ward"}})
		alice := b.traveller("alice", Grants{})
		alice.reads(alice.passport())
		for i := range admission.PartnerChangeBurst + 1 {
			check(t, b.home.admin.SetAttributes("alice", credentials.Attributes{"ward": {fmt.Sprint(i)}}))
			alice.read(alice.passport())
		}
		wantRefusal(t, alice.read(alice.passport()), wire.KeyRefusal_BUSY, "")
		if b.generationNow() != admission.PartnerChangeBurst {
			t.Errorf("the keys were rotated %d times", b.generationNow())
		}
	})
}
