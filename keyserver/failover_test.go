package keyserver

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

func TestAReplicaActsOnABulletinThatIsAheadOfItsState(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := border{f, f.neighbour().run(Config{})}
		alice, sensor := b.traveller("alice", Grants{}), b.home.member("sensor", Grants{Publish: []string{"quakes"}})
		r, _ := b.home.replica("second", 0)
		check(t, b.home.server.Close())
		check(t, b.home.admin.Revoke("alice"))
		p, err := b.home.server.current().cache.Refresh()
		check(t, err)
		r.server.current().receiver.Receive(p.Bulletin.Signed)

		sender := b.home.device().at(r)
		wantRefusal(t, sender.ask(alice.passportRequest(b.home, sender, b.admin.folder.Initial.Network)), wire.KeyRefusal_FAILED, "revoked")
		told, err := r.server.current().issuers.InForce.Authority().Bulletin(sensor.at(r).ask(writerRequest(r.slot())).GetBulletin())
		check(t, err)
		if told.Rotations.Generation() != 1 {
			t.Error("a publisher was given keys without the bulletin that says they are void")
		}
	})
}

func TestARevocationOutlastsWhatAReplicaOutOfTouchCanSign(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice := f.member("alice", Grants{})
		f.member("bob", Grants{})
		_, err := f.admin.AddReplica("second", DefaultStaleAfter)
		check(t, err)
		check(t, f.admin.Revoke("alice"))
		f.advance(DefaultStaleAfter)
		check(t, f.admin.Revoke("bob"))
		p, err := f.server.current().cache.Refresh()
		check(t, err)
		if _, listed := p.Bulletin.Revoked[alice.host.ID()]; !listed {
			t.Error("the bulletin forgot a member that may hold a replica's statement")
		}
	})
}

func TestAPrimaryThatWasGivenUpIsIgnoredWhenItStartsAgain(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice := f.member("alice", Grants{})
		r, _ := f.replica("second", 0)
		check(t, errors.Join(f.server.Close(), r.server.Close()))
		_, err := Promote(r.dir)
		check(t, err)
		promoted := r.run(Config{}).server.current().cache.Bulletin()
		check(t, r.server.Close())

		f.advance(time.Second)
		f.run(Config{})
		alice.Follow(promoted, alice.addrs)
		_, err = alice.Membership(t.Context(), nil)
		wantError(t, err, client.ErrUnreachable, "no longer one of the network's key servers")
	})
}

func TestAReplicasBackupIsDatedByWhatItHadHeard(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		r, _ := f.replica("second", 0)
		check(t, errors.Join(f.server.Close(), r.server.Close()))
		cutOff := time.Now()
		backUpAndRestore := func(from, to string) time.Time {
			admin, err := OpenAdmin(from)
			check(t, err)
			admin.now = func() time.Time { return cutOff.Add(time.Hour) }
			path := filepath.Join(t.TempDir(), "backup")
			check(t, admin.Backup(path))
			restored, err := Restore(to, path, RestoreOptions{})
			check(t, err)
			return restored.Taken
		}
		primary := t.TempDir()
		if taken := backUpAndRestore(r.dir, primary); taken.After(cutOff) {
			t.Errorf("the state is said to be of %s, and lacks all since %s", taken, cutOff)
		}
		if taken := backUpAndRestore(primary, t.TempDir()); !taken.After(cutOff) {
			t.Errorf("a later backup of the restored primary is said to be of %s", taken)
		}
	})
}
