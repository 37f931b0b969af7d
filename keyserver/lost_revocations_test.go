package keyserver

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func (f *fixture) backup() string {
	f.Helper()
	path := filepath.Join(f.TempDir(), "backup")
	check(f.T, f.admin.Backup(path))
	return path
}

// restoreOver stops the server, restores each backup in turn over the state that is there, and runs the last.
func (f *fixture) restoreOver(backups ...string) (restored Restored) {
	f.Helper()
	check(f.T, f.server.Close())
	for _, path := range backups {
		var err error
		restored, err = Restore(f.dir, path, RestoreOptions{Force: true})
		check(f.T, err)
	}
	f.run(Config{})
	return restored
}

// restoreAlone stops the server, and runs a backup in a new folder, with no state to compare it with.
func (f *fixture) restoreAlone(backup string, config Config) {
	f.Helper()
	check(f.T, f.server.Close())
	f.dir = f.TempDir()
	_, err := Restore(f.dir, backup, RestoreOptions{})
	check(f.T, err)
	f.openAdmin()
	f.run(config)
}

func (f *fixture) bulletin() *cert.Bulletin {
	f.Helper()
	p, err := f.server.current().cache.Refresh()
	check(f.T, err)
	return p.Bulletin
}

func (f *fixture) wantReplicas(want int) {
	f.Helper()
	replicas, err := f.admin.Replicas()
	check(f.T, err)
	if len(replicas) != want {
		f.Errorf("the replicas are %+v, want %d", replicas, want)
	}
}

func TestAfterAForcedRestoreAnOldBulletinRevokesNoMemberOfAPartnerThatWasAddedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		trust := Trust{Attributes: []string{"role"}}
		b := newBorder(f, trust)
		back, away := b.traveller("back", Grants{}), b.traveller("away", Grants{})
		back.reads(back.passport())
		away.reads(away.passport())
		backup := b.backup()
		b.advance(time.Second)
		check(t, b.admin.RemovePartner("acme"))
		old := b.bulletin()
		b.advance(time.Second)
		b.trustAndGrant(trust)
		back.reads(back.passport())

		b.restoreOver(backup, backup)
		b.server.current().receiver.Receive(old.Signed)
		back.reads(back.passport())
		away.reads(away.passport())
	})
}

func TestABulletinShutsOutOnlyTheDeviceOfAPartnersMember(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		trust := Trust{Attributes: []string{"role"}}
		b := newBorder(f, trust)
		var guests []traveller
		for _, name := range []string{"forgiven", "named", "replaced"} {
			guest := b.traveller(name, Grants{})
			guest.reads(guest.passport())
			guests = append(guests, guest)
		}
		backup := b.backup()
		b.advance(time.Second)
		check(t, b.admin.RemovePartner("acme"))
		old := b.bulletin()

		b.advance(time.Second)
		file, err := os.Create(filepath.Join(t.TempDir(), "log"))
		check(t, err)
		defer file.Close()
		b.restoreAlone(backup, Config{Log: slog.New(slog.NewTextHandler(file, nil))})
		b.server.current().receiver.Receive(old.Signed)
		log, err := os.ReadFile(file.Name())
		check(t, err)
		for _, words := range []string{"keyserver revoke named@acme", "keyserver partner rm acme"} {
			if !strings.Contains(string(log), words) {
				t.Errorf("the log does not name %q:\n%s", words, log)
			}
		}
		members, err := b.admin.Members()
		check(t, err)
		for _, m := range members {
			if m.Status(b.now()) != Revoked {
				t.Errorf("%s is listed as %s", m.Name, m.Status(b.now()))
			}
		}
		// Neither a change of the partner's limit nor a further restore lets them in, or closes their names.
		check(t, b.trust(Trust{Attributes: trust.Attributes, Limit: 1}))
		b.restoreOver(backup)
		check(t, b.trust(Trust{Attributes: trust.Attributes, Limit: 1}))
		for _, guest := range guests {
			wantRefusal(t, guest.read(guest.passport()), wire.KeyRefusal_DENIED, "was revoked")
		}

		b.advance(time.Second)
		check(t, b.admin.Revoke("named@acme"))
		successor := func(name string) traveller { return b.traveller(name, Grants{Replace: true}) }
		named, replaced := successor("named"), successor("replaced")
		wantRefusal(t, named.read(named.passport()), wire.KeyRefusal_DENIED, "was revoked")
		replaced.reads(replaced.passport())
		extra := successor("forgiven")
		wantRefusal(t, extra.read(extra.passport()), wire.KeyRefusal_DENIED, "has its 1 members")
	})
}

func TestAddingAPartnerAfreshLetsInTheDevicesThatABulletinShutOut(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		trust := Trust{Attributes: []string{"role"}}
		b := newBorder(f, trust)
		guest := b.traveller("guest", Grants{})
		guest.reads(guest.passport())
		backup := b.backup()
		b.advance(time.Second)
		check(t, b.admin.RemovePartner("acme"))
		old := b.bulletin()
		b.restoreAlone(backup, Config{})
		b.server.current().receiver.Receive(old.Signed)
		wantRefusal(t, guest.read(guest.passport()), wire.KeyRefusal_DENIED, "`hedgerow keyserver partner rm acme`")

		b.advance(time.Second)
		check(t, b.admin.RemovePartner("acme"))
		b.trustAndGrant(trust)
		guest.reads(guest.passport())
		b.restoreOver(backup)
		b.server.current().receiver.Receive(old.Signed)
		guest.reads(guest.passport())
	})
}

func TestRevocationsOutlastARestoreOfABackupThatKnowsNothingOfThem(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		f.member("twice", Grants{})
		lateInvite := f.invite("late", Grants{})
		first := f.backup()

		late := f.device()
		late.ask(joinRequest(lateInvite.Secret))
		out := map[string]*device{
			"eve":   f.member("eve", Grants{}),
			"lost":  f.member("lost", Grants{}),
			"twice": f.member("twice", Grants{Replace: true}),
			"late":  late,
		}
		f.member("found", Grants{})
		in := []*device{f.member("found", Grants{Replace: true}), f.member("stays", Grants{})}
		token, err := f.neighbour().admin.PartnerToken()
		check(t, err)
		check(t, f.admin.AddPartner("other", token, Trust{}))
		_, err = f.admin.AddReplica("second", 0)
		check(t, err)
		second := f.backup()

		for _, name := range []string{"eve", "twice", "late"} {
			check(t, f.admin.Revoke(name))
		}
		f.member("lost", Grants{Replace: true})
		check(t, f.admin.RemovePartner("other"))
		_, err = f.admin.RemoveReplica("second")
		check(t, err)

		f.restoreOver(first)
		for name, d := range out {
			if _, listed := f.bulletin().Revoked[d.host.ID()]; !listed {
				t.Errorf("members are not told to shut %s out", name)
			}
		}
		f.invite("found", Grants{}) // The backup does not know the name, and it was never revoked.

		restored := f.restoreOver(second)
		if !slices.Equal(restored.Revoked, []string{"eve", "late", "lost", "twice"}) ||
			!slices.Equal(restored.Distrusted, []string{"other"}) {
			t.Errorf("got %+v", restored)
		}
		f.wantReplicas(0)
		for _, d := range out {
			wantRefusal(t, d.ask(joinRequest(nil)), wire.KeyRefusal_DENIED, "was revoked")
		}
		for _, d := range in {
			if refusal := d.ask(joinRequest(nil)).GetRefusal(); refusal != nil {
				t.Error(refusal)
			}
		}
	})
}

func TestARestoreOverAPromotedReplicaKeepsAPartnerRemoved(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		token, err := f.neighbour().admin.PartnerToken()
		check(t, err)
		check(t, f.admin.AddPartner("other", token, Trust{}))
		backup := f.backup()
		check(t, f.admin.RemovePartner("other"))
		r, _ := f.replica("second", 0)
		r.catchUp(f)
		check(t, r.server.Close())
		_, err = Promote(r.dir)
		check(t, err)

		restored, err := Restore(r.dir, backup, RestoreOptions{Force: true})
		check(t, err)
		if !slices.Equal(restored.Distrusted, []string{"other"}) {
			t.Errorf("got %+v", restored)
		}
	})
}

func TestAForcedRestoreKeepsTheRemovalsThatTheFirstReleaseOnlyAudited(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{})
		_, err := b.admin.AddReplica("second", 0)
		check(t, err)
		backup := b.backup()
		check(t, b.admin.RemovePartner("acme"))
		_, err = b.admin.RemoveReplica("second")
		check(t, err)
		check(t, b.admin.folder.DB.Change(b.now(), func(_ store.Tx, s *policy.Settings) error { s.Removed = nil; return nil }))

		if restored := b.restoreOver(backup); len(restored.Distrusted) != 1 || len(restored.RemovedReplicas) != 1 {
			t.Errorf("got %+v", restored)
		}
	})
}

func TestARemovedReplicaStaysRemovedAfterARestore(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		r, _ := f.replica("second", 0)
		check(t, r.server.Close())
		backup := f.backup()
		removed, err := f.admin.RemoveReplica("second")
		check(t, err)
		old := f.bulletin()
		wantRemoved := func() {
			t.Helper()
			f.wantReplicas(0)
			if _, listed := f.bulletin().Revoked[removed.Peer]; !listed {
				t.Error("members are not told to shut the replica out")
			}
		}

		f.restoreOver(backup)
		wantRemoved()

		f.restoreAlone(backup, Config{})
		if !f.bulletin().Forgets(old) {
			t.Error("a member would not bring the bulletin that removed the replica")
		}
		f.server.current().receiver.Receive(old.Signed)
		wantRemoved()
	})
}
