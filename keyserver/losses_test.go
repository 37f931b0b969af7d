package keyserver

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// wantLosses checks the bulletin that a member is given. A loss may begin a little earlier than is wanted.
func (f *fixture) wantLosses(d *device, want ...cert.HeadLoss) {
	f.Helper()
	got := f.bulletinIn(d.at(f).ask(joinRequest(nil))).HeadLosses
	fits := len(got) == len(want)
	for i := 0; fits && i < len(got); i++ {
		early := want[i].From.Sub(got[i].From)
		fits = got[i].Outage == want[i].Outage && early >= 0 && early <= 31*time.Second &&
			(early <= 8*time.Second || !want[i].Outage) && got[i].Until.Sub(want[i].Until).Abs() < 3*time.Second
	}
	if !fits {
		f.Errorf("the bulletin has the losses\n%v, want\n%v", got, want)
	}
}

// restart runs the stopped server after a minute, and returns when.
func (f *fixture) restart() time.Time {
	time.Sleep(time.Minute)
	return f.run(Config{}).now()
}

func (f *fixture) file(name string) string { return filepath.Join(f.dir, name) }

// backUpAsVersion1 writes a backup as the first release did.
func (f *fixture) backUpAsVersion1(path string) {
	check(f.T, f.admin.Backup(path))
	content := bytes.NewBufferString("hedgerow key server backup 1\n")
	content.Write(f.admin.folder.Keys.Seed[:])
	check(f.T, f.admin.folder.DB.View(func(t store.Tx) error {
		_, err := t.WriteTo(content)
		return err
	}))
	sum := sha256.Sum256(content.Bytes())
	check(f.T, os.WriteFile(path, append(content.Bytes(), sum[:]...), 0o600))
}

func TestTheBulletinSaysWhenThePrimaryWasNotRunning(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		check(t, f.run(Config{}).server.Close())
		f.restart()
		alice := f.member("alice", Grants{})
		time.Sleep(20 * time.Second)
		f.wantLosses(alice)

		// After a crash the folder has the time that was noted last, and not that of the stop.
		stopped, noted := f.now(), store.LastAlive(f.dir)
		check(t, f.server.Close())
		check(t, store.NoteAlive(f.dir, noted))
		down := cert.HeadLoss{From: stopped, Until: f.restart(), Outage: true}
		f.wantLosses(alice, down)

		time.Sleep(20 * time.Second)
		asleep := cert.HeadLoss{From: f.now(), Outage: true}
		f.advance(time.Hour)
		asleep.Until = f.now()
		f.wantLosses(alice, down, asleep)

		f.advance(7*24*time.Hour + time.Hour)
		f.wantLosses(alice, cert.HeadLoss{From: asleep.Until, Until: f.now(), Outage: true})
		if f.inForce() != 0 {
			t.Error("an outage rotated the keys")
		}
	})
}

func TestTheBulletinSaysWhenAllHeadsAreInDoubt(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*fixture)
		outage bool
	}{
		"no archive":        {change: func(f *fixture) { check(f.T, os.Remove(f.file(store.FeedsName))) }},
		"a damaged archive": {change: func(f *fixture) { check(f.T, os.WriteFile(f.file(store.FeedsName), nil, 0o600)) }},
		"no time":           {change: func(f *fixture) { check(f.T, os.Remove(f.file(store.AliveName))) }, outage: true},
		"an upgrade": {outage: true, change: func(f *fixture) {
			f.storeAsVersion(1)
			f.invite("bob", Grants{}) // This stores the new version, well before the server starts.
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fixture) {
				alice := f.run(Config{}).member("alice", Grants{})
				check(f.T, f.server.Close())
				tc.change(f)
				f.wantLosses(alice, cert.HeadLoss{From: policy.Beginning, Until: f.restart(), Outage: tc.outage})
			})
		})
	}
}

func TestTheBulletinSaysWhichHeadsARestoreMayHaveLost(t *testing.T) {
	removing := func(name string) func(*fixture, string) {
		return func(f *fixture, _ string) { check(f.T, os.RemoveAll(f.file(name))) }
	}
	for name, tc := range map[string]struct {
		version1      bool
		mishap        func(f *fixture, backup string)
		whole, outage bool
	}{
		"the folder is lost":          {mishap: removing(".")},
		"the archive is lost":         {mishap: removing(store.FeedsName)},
		"only the database is lost":   {mishap: removing(store.DatabaseName), outage: true},
		"version 1":                   {version1: true, mishap: removing("."), whole: true},
		"version 1, with the archive": {version1: true, mishap: removing(store.DatabaseName), whole: true, outage: true},
		"the archive is damaged": {mishap: func(f *fixture, _ string) {
			check(f.T, os.WriteFile(f.file(store.FeedsName), []byte("text"), 0o600))
		}},
		"the folder is an old copy": {mishap: func(f *fixture, _ string) {
			check(f.T, store.NoteAlive(f.dir, f.now().Add(-time.Hour)))
		}},
		"the archive is from an earlier restore": {mishap: func(f *fixture, backup string) {
			check(f.T, os.RemoveAll(f.dir))
			_, err := Restore(f.dir, backup, RestoreOptions{})
			check(f.T, err)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				alice := f.run(Config{}).member("alice", Grants{})
				backup, want := filepath.Join(t.TempDir(), "backup"), cert.HeadLoss{From: f.now(), Outage: tc.outage}
				if tc.version1 {
					f.backUpAsVersion1(backup)
				} else {
					check(t, f.admin.Backup(backup))
				}
				time.Sleep(5 * time.Second)
				check(t, f.server.Close())
				tc.mishap(f, backup)
				_, err := Restore(f.dir, backup, RestoreOptions{Force: true})
				check(t, err)
				switch {
				case tc.whole:
					want.From = policy.Beginning
				case tc.outage:
					want.From = want.From.Add(-25 * time.Second)
				}
				want.Until = f.restart()
				f.wantLosses(alice, want)
			})
		})
	}
}

func TestABackupOfAStoppedServerKeepsItsOutage(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		alice := f.run(Config{}).member("alice", Grants{})
		stopped, backup := f.now(), filepath.Join(t.TempDir(), "backup")
		check(t, f.server.Close())
		time.Sleep(time.Minute)
		taken := f.now()
		check(t, f.admin.Backup(backup))
		f.dir = t.TempDir()
		_, err := Restore(f.dir, backup, RestoreOptions{})
		check(t, err)
		started := f.restart()
		f.wantLosses(alice,
			cert.HeadLoss{From: stopped, Until: started, Outage: true}, cert.HeadLoss{From: taken, Until: started})
	})
}

func TestTheBulletinSaysWhichHeadsAPromotionMayHaveLost(t *testing.T) {
	for name, losesArchive := range map[string]bool{"a sound replica": false, "one that lost its archive": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				alice := f.run(Config{}).member("alice", Grants{})
				r, _ := f.replica("second", 0)
				r.catchUp(f)
				want := cert.HeadLoss{From: f.now()}
				check(t, f.server.Close())
				check(t, r.server.Close())
				if losesArchive {
					check(t, os.Remove(r.file(store.FeedsName)))
					check(t, r.run(Config{}).server.Close())
					want.From = policy.Beginning
				}
				_, err := Promote(r.dir)
				check(t, err)
				want.Until = r.restart()
				r.wantLosses(alice, want)
			})
		})
	}
}

func TestARotationThatIsMadeWhileThePrimaryIsStoppedDatesFromItsStart(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		alice := f.run(Config{}).member("alice", Grants{})
		time.Sleep(time.Second)
		announced := f.now()
		check(t, f.admin.Rotate())
		check(t, f.server.Close())
		time.Sleep(time.Second)
		check(t, f.admin.Rotate())
		started := f.restart()
		got := f.bulletinIn(alice.ask(joinRequest(nil))).Rotations
		if announced.Sub(got[0].At).Abs() > time.Second || started.Sub(got[1].At).Abs() > time.Second {
			t.Errorf("the rotations are %v", got)
		}
	})
}
