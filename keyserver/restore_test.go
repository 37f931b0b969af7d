package keyserver

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestAForcedRestoreKeepsTheRevocationsOfTheStateThatItReplaces(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		stays := b.member("stays", subscribe("quakes"))
		revoked, lost := b.member("revoked", subscribe("quakes")), b.member("lost", subscribe("quakes"))
		b.invite("invited", subscribe("quakes"))
		guest := b.traveller("guest", Grants{})
		other, err := f.neighbour().admin.PartnerToken()
		check(t, err)
		check(t, b.admin.AddPartner("other", other, Trust{}))
		path := filepath.Join(t.TempDir(), "backup")
		check(t, b.admin.Backup(path))

		guest.reads(guest.passport())
		check(t, b.admin.Revoke("guest@acme"))
		check(t, b.admin.Revoke("revoked"))
		check(t, b.admin.Revoke("invited"))
		b.member("lost", Grants{Replace: true})
		check(t, b.admin.RemovePartner("other"))

		// The second time, what the first restore kept is in the state that is replaced.
		for range 2 {
			check(t, b.server.Close())
			restored, err := Restore(b.dir, path, RestoreOptions{Force: true})
			check(t, err)
			if !slices.Equal(restored.Revoked, []string{"guest@acme", "invited", "lost", "revoked"}) || len(restored.Voided) > 0 {
				t.Errorf("got %+v", restored)
			}
			b.run(Config{})
			if refusal := stays.ask(joinRequest(nil)).GetRefusal(); refusal != nil {
				t.Fatal(refusal)
			}
			for _, d := range []*device{revoked, lost} {
				wantRefusal(t, d.ask(joinRequest(nil)), wire.KeyRefusal_DENIED, "was revoked")
				if _, listed := b.server.current().cache.Bulletin().Revoked[d.host.ID()]; !listed {
					t.Error("members are not told to shut a revoked device out")
				}
			}
			wantRefusal(t, guest.read(guest.passport()), wire.KeyRefusal_DENIED, "was revoked")
			settings, err := b.admin.folder.DB.Settings()
			check(t, err)
			if len(settings.Partners) != 1 {
				t.Errorf("the partners are %v", settings.Partners)
			}
		}
	})
}

func TestAnOldBulletinRevokesNobodyWhoWasLetBackIn(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		guest := b.traveller("guest", Grants{})
		guest.reads(guest.passport())
		check(t, b.admin.RemovePartner("acme"))
		old, err := b.server.current().cache.Refresh()
		check(t, err)
		b.advance(time.Second)
		b.trustAndGrant(Trust{Attributes: []string{"role"}})
		guest.reads(guest.passport())

		before := b.inForce()
		b.server.current().receiver.Receive(old.Bulletin.Signed)
		guest.reads(guest.passport())
		if b.inForce() != before {
			t.Error("an old bulletin rotated the keys")
		}
	})
}
