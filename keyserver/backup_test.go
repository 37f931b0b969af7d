package keyserver

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func TestRestoreGoesBackButNeverReusesKeys(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice, open := f.member("alice", subscribe("alerts")), f.invite("bob", Grants{})
		path := filepath.Join(t.TempDir(), "backup")
		check(t, f.admin.Backup(path))
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the backup is %v, %v", info, err)
		}
		later := f.member("later", Grants{})
		check(t, f.admin.Rotate())
		check(t, f.admin.Rotate())
		lost, err := f.admin.folder.DB.Settings()
		check(t, err)

		_, err = Restore(f.dir, path, RestoreOptions{Force: true})
		wantError(t, err, nil, "already running")
		check(t, f.server.Close())
		check(t, os.RemoveAll(f.dir))
		f.advance(time.Second)
		restored, err := Restore(f.dir, path, RestoreOptions{})
		check(t, err)
		f.run(Config{})
		if restored.Generation <= 2 || f.inForce() != restored.Generation || f.server.current().cache.Policy().Revision <= lost.Revision ||
			!slices.Equal(restored.Voided, []string{"bob"}) {
			t.Errorf("got %+v", restored)
		}
		wantSlots(t, alice.readable(restored.Generation, f.slot()), f.slot())
		wantRefusal(t, f.device().ask(joinRequest(open.Secret)), wire.KeyRefusal_DENIED, "does not know")
		wantRefusal(t, later.ask(joinRequest(nil)), wire.KeyRefusal_DENIED, "not a member")

		check(t, f.server.Close())
		check(t, f.admin.Rotate())
		again, err := Restore(f.dir, path, RestoreOptions{Force: true})
		if err != nil || again.Generation <= restored.Generation+1 {
			t.Errorf("a second restore gave %+v, %v", again, err)
		}
		_, err = store.ReadSeeds(filepath.Join(f.dir, store.MasterName+store.ReplacedSuffix))
		check(t, err)
	})
}

func TestDamagedBackupRestoresNothing(t *testing.T) {
	const backupHeader = "hedgerow key server backup 1\n"
	path, dir := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "keyserver")
	check(t, newFixture(t).admin.Backup(path))
	whole, err := os.ReadFile(path)
	check(t, err)
	flipped := slices.Clone(whole)
	flipped[len(backupHeader)]++
	for _, damage := range [][]byte{nil, whole[:len(backupHeader)], whole[:len(whole)-1], flipped} {
		check(t, os.WriteFile(path, damage, 0o600))
		_, err := Restore(dir, path, RestoreOptions{})
		wantError(t, err, nil, path)
		if store.FindStateFile(dir) != "" {
			t.Fatal("something was restored")
		}
	}
}

func TestAlteredRecordIsNeitherServedNorBackedUp(t *testing.T) {
	f := newFixture(t)
	f.invite("alice", subscribe("alerts: level >= 7"))
	path := filepath.Join(f.dir, store.DatabaseName)
	content, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, bytes.ReplaceAll(content, []byte(`= 7"`), []byte(`= 6"`)), 0o600))
	_, err = Start(t.Context(), Config{Dir: f.dir})
	wantError(t, err, nil, path+" is damaged")
	wantError(t, f.admin.Backup(filepath.Join(f.dir, "backup")), nil, path+" is damaged")
}

func TestAuditListsChangesAndIssues(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		slot := f.atSlotStart()
		f.invite("bob", Grants{})
		alice := f.member("alice", subscribe("alerts"))
		f.advance(time.Second)
		since := f.now()
		alice.readable(0, slot, slot+1)
		f.advance(time.Second)
		check(t, f.admin.Revoke("alice"))
		alice.ask(readerRequest("", slot))
		check(t, f.server.Close())

		for query, want := range map[AuditQuery]string{
			{Member: "alice"}: "invite grant join issue revoke",
			{Since: since}:    "issue revoke rotate",
		} {
			entries, err := f.admin.Audit(query)
			check(t, err)
			var actions []string
			for _, e := range entries {
				actions = append(actions, e.Action)
				issued := fmt.Sprintf("subscribe alerts; generation 0 from %s to %s",
					f.server.current().calendar.Start(slot).UTC().Format(time.RFC3339), f.server.current().calendar.End(slot+1).UTC().Format(time.RFC3339))
				if e.Action == "issue" && (e.Detail != issued || e.Peer != alice.host.ID()) {
					t.Errorf("got %+v, want %s", e, issued)
				}
			}
			if got := strings.Join(actions, " "); got != want {
				t.Errorf("%+v gave %q, want %q", query, got, want)
			}
		}
	})
}

func TestARestoredServerIssuesTheKeysOfAllThatCameAfterTheBackup(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		alice, path := f.run(Config{}).member("alice", subscribe("alerts")), filepath.Join(t.TempDir(), "backup")
		check(t, f.admin.Backup(path))
		check(t, f.admin.Rotate())
		check(t, f.server.Close())
		f.dir = t.TempDir()
		restored, err := Restore(f.dir, path, RestoreOptions{})
		check(t, err)
		f.openAdmin()
		check(t, f.admin.Rotate())

		// Publishers go on with the keys that they have fetched ahead, since nobody can tell them of the rotations.
		first := f.slot()
		f.advance(time.Hour)
		started := f.now()
		f.run(Config{})
		for generation := range uint32(2) {
			wantSlots(t, alice.readable(generation, first, first+1, first+2), first, first+1)
		}
		if at, _ := f.server.current().cache.Bulletin().Rotations.Voided(1); at.Before(started.Truncate(time.Millisecond)) {
			t.Errorf("members are told to refuse what was published after %s", at)
		}

		// A later start does not announce them again.
		check(t, f.server.Close())
		f.advance(time.Hour)
		f.run(Config{})
		if at, _ := f.server.current().cache.Bulletin().Rotations.Voided(restored.Generation); at.After(started.Add(time.Minute)) {
			t.Errorf("the rotation has moved to %s", at)
		}
	})
}

func TestAForcedRestoreKeepsALaterSchema(t *testing.T) {
	f, path := newFixture(t), filepath.Join(t.TempDir(), "backup")
	check(t, f.admin.Backup(path))
	grown := testSchema + "code = { type = \"string\" }\n"
	_, err := f.admin.ChangeSchema(grown)
	check(t, err)
	restored, err := Restore(f.dir, path, RestoreOptions{Force: true})
	check(t, err)
	types := f.run(Config{}).server.current().cache.Policy().Types
	if !restored.KeptSchema || types.Source != grown || types.VersionAt(0) != 1 || types.VersionAt(1) != 2 {
		t.Errorf("got %+v, and the history %v", restored, types.History)
	}
}
