package keyserver

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/audiences"
)

func (f *fixture) audienceKeyOf(d *device) *wire.Signed {
	f.Helper()
	raw, err := d.host.Peerstore().PrivKey(d.host.ID()).Raw()
	check(f.T, err)
	key, err := audience.NewKey(f.admin.folder.Initial.Network, ed25519.PrivateKey(raw))
	check(f.T, err)
	return key.Signed()
}

func (d *device) isAllowedBy(want ...string) {
	d.t.Helper()
	asked, err := d.Allowances(d.t.Context())
	check(d.t, err)
	renewed, err := d.Membership(d.t.Context(), nil)
	check(d.t, err)
	for _, allowances := range []*wire.Allowances{asked, renewed.GetAllowances()} {
		var got []string
		for _, a := range allowances.GetAllowed() {
			got = append(got, a.GetPublisher()+" "+a.GetType())
		}
		if !slices.Equal(got, want) {
			d.t.Errorf("allowed by %q, want %q", got, want)
		}
	}
}

func TestTheRegistryGivesPublishersMembersOwnKeys(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	alice, bob := f.member("alice", subscribe("quakes")), f.member("bob", Grants{Publish: []string{"quakes", "alerts"}})
	_, err := bob.LookUp(t.Context(), "quakes", "alice")
	wantError(t, err, client.ErrInvalid, "no key yet")
	_, err = bob.LookUp(t.Context(), "quakes", "nobody")
	wantError(t, err, client.ErrInvalid, "no member is named")
	_, err = alice.LookUp(t.Context(), "quakes", "bob")
	wantError(t, err, client.ErrDenied, "no grant to publish")

	alice.AudienceKey = f.audienceKeyOf(bob)
	_, err = alice.Membership(t.Context(), nil)
	wantError(t, err, client.ErrInvalid, "does not verify")
	alice.AudienceKey = f.audienceKeyOf(alice)
	alice.isAllowedBy()
	for typ, granted := range map[string]bool{"quakes": true, "alerts": false} {
		answer, err := bob.LookUp(t.Context(), typ, "alice")
		check(t, err)
		if !bytes.Equal(answer.GetKey().GetBody(), alice.AudienceKey.GetBody()) || answer.GetGranted() != granted {
			t.Errorf("%s: %v", typ, answer)
		}
	}
}

func TestTheRegistryTellsMembersWhoAllowsThem(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		writer := Grants{Publish: []string{"quakes", "alerts"}}
		alice, bob, carol := f.member("alice", Grants{}), f.member("bob/1", writer), f.member("carol", writer)
		a, c := audience.Tag(alice.host.ID()), audience.Tag(carol.host.ID())
		check(t, bob.ListAudience(t.Context(), "quakes", slices.Concat(a, c, a)))
		check(t, carol.ListAudience(t.Context(), "alerts", a))
		alice.isAllowedBy("carol alerts", "bob/1 quakes")
		check(t, bob.ListAudience(t.Context(), "quakes", c))
		alice.isAllowedBy("carol alerts")
		carol.isAllowedBy("bob/1 quakes")
		check(t, f.admin.Revoke("carol"))
		alice.isAllowedBy()

		wantError(t, alice.ListAudience(t.Context(), "quakes", c), client.ErrDenied, "no grant to publish")
		wantError(t, bob.ListAudience(t.Context(), "quaks", c), client.ErrInvalid, "quakes")
		wantError(t, bob.ListAudience(t.Context(), "quakes", c[1:]), client.ErrInvalid, "not a list")
		wantError(t, bob.ListAudience(t.Context(), "quakes", bytes.Repeat(c, audience.MaxMembers+1)), client.ErrInvalid, "at most 1000")

		f.stopClock()
		var resp *wire.KeyResponse
		for range admission.MemberBurst/audiences.ListCost + 1 {
			resp = bob.ask(&wire.KeyRequest{Ask: &wire.KeyRequest_Audience{Audience: &wire.AudienceRequest{List: &wire.AudienceList{Type: "quakes", Tags: c}}}})
		}
		wantRefusal(t, resp, wire.KeyRefusal_BUSY, "too many")
	})
}

func TestAReplicaReadsTheRegistryAndLeavesWritesToThePrimary(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		r, _ := f.replica("second", 0)
		alice, bob := f.member("alice", Grants{}), f.member("bob", Grants{Publish: []string{"quakes"}})
		alice.AudienceKey = f.audienceKeyOf(alice)
		alice.isAllowedBy()
		check(t, bob.ListAudience(t.Context(), "quakes", audience.Tag(alice.host.ID())))
		r.catchUp(f)

		_, err := bob.at(r).LookUp(t.Context(), "quakes", "alice")
		check(t, err)
		wantError(t, bob.at(r).ListAudience(t.Context(), "quakes", nil), client.ErrUnreachable, "only the primary")
		alice.at(r).isAllowedBy("bob quakes")
	})
}
