package keyserver

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

func (f *fixture) protect() string {
	f.Helper()
	path := filepath.Join(f.TempDir(), "recovery.key")
	check(f.T, f.admin.NewRecoveryKey(path, ""))
	return path
}

// rekey returns once a running server has taken up the new key.
func (f *fixture) rekey(recoveryFile string) Rekeyed {
	f.Helper()
	rekeyed, err := f.admin.Rekey(recoveryFile)
	check(f.T, err)
	if f.server != nil {
		f.awaitRekey(rekeyed)
	}
	return rekeyed
}

func (f *fixture) awaitRekey(rekeyed Rekeyed) {
	f.Helper()
	f.await("the server has the new master key", func() bool { return f.server.current().folder.Keys.Rekeyed() == rekeyed.Generation })
}

func (f *fixture) stop() {
	check(f.T, f.server.Close())
	f.server = nil
	f.advance(time.Second) // The devices see their connections close.
}

// copy returns a copy of a stopped server's folder.
func (f *fixture) copy() *fixture {
	f.Helper()
	c := &fixture{T: f.T, dir: filepath.Join(f.TempDir(), "copy"), network: f.network, machine: f.machine}
	check(f.T, os.CopyFS(c.dir, os.DirFS(f.dir)))
	c.openAdmin()
	return c
}

func (f *fixture) seeds() []store.MasterSeed {
	f.Helper()
	seeds, err := store.ReadSeeds(f.file(store.MasterName))
	check(f.T, err)
	return seeds
}

func (d *device) readerKeys(epoch credentials.Epoch) []*wire.ReaderKeys {
	d.t.Helper()
	keys, err := d.Reader(d.t.Context(), "alerts", "", 0, []credentials.Epoch{epoch})
	check(d.t, err)
	return keys
}

func TestARekeyKeepsTheNetworkAndItsPastUntilNothingIsRetained(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		recoveryFile := f.protect()
		alice := f.run(Config{}).member("alice", subscribe("alerts"))
		f.invite("bob", Grants{})
		old := credentials.Epoch{Slot: f.slot()}
		keys, before, stolen := alice.readerKeys(old), f.server.Status(), f.seeds()[0]
		exported, err := f.admin.Export()
		check(t, err)

		rekeyed := f.rekey(recoveryFile)
		after := f.server.Status()
		if after.Network != before.Network || after.Peer == before.Peer || after.Rekeyed.IsZero() || !slices.Equal(rekeyed.Voided, []string{"bob"}) {
			t.Errorf("%+v led from %+v to %+v", rekeyed, before, after)
		}
		if again, err := f.admin.Export(); err != nil || again != exported {
			t.Errorf("the policy has become\n%s%v", again, err)
		}
		if again := alice.readerKeys(old); len(keys) != 1 || !slices.EqualFunc(keys[0].GetReadingKeys(), again[0].GetReadingKeys(), sameKey) {
			t.Error("the keys of an earlier generation have changed")
		}

		// The type that is kept longest has the default retention.
		retain := f.server.current().cache.Policy().Types.LongestRetain()
		f.advance(retain)
		if !slices.Contains(f.seeds(), stolen) {
			t.Fatal("the old seed is gone while its events are retained")
		}
		f.advance(4 * time.Hour)
		if seeds := f.seeds(); len(seeds) != 1 || seeds[0] == stolen {
			t.Errorf("%d seeds are left", len(seeds))
		}
		f.stop()
		f.run(Config{})
		if len(alice.readerKeys(credentials.Epoch{Slot: f.slot(), Generation: rekeyed.Generation})) != 1 {
			t.Error("the server issues nothing without its first seed")
		}
	})
}

func sameKey(a, b *wire.ReadingKey) bool { return proto.Equal(a, b) }

func TestOnlyTrustedReplicasFollowARekey(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		recoveryFile := f.protect()
		alice := f.run(Config{}).member("alice", subscribe("alerts"))
		running, _ := f.replica("running", 0)
		away, _ := f.replica("away", 0)
		stolen, _ := f.replica("stolen", 0)
		_, err := f.admin.AddReplica("unused", 0)
		check(t, err)
		away.stop()
		// A thief of the primary or of a backup can make a replica's folder, all but the key that is its own.
		impostor := away.copy()
		var file map[string]json.RawMessage
		data, err := os.ReadFile(impostor.file(store.ReplicaName))
		check(t, errors.Join(err, json.Unmarshal(data, &file)))
		delete(file, "own_seed")
		data, err = json.Marshal(file)
		check(t, errors.Join(err, os.WriteFile(impostor.file(store.ReplicaName), data, 0o600)))
		impostor.run(Config{Listen: []string{"127.0.0.1:4998"}}).awaitTrouble("another key of its own")

		_, err = f.admin.RemoveReplica("stolen")
		check(t, err)
		rekeyed := f.rekey(recoveryFile)
		if !slices.Equal(rekeyed.Replicas, []string{"running", "away"}) || !slices.Equal(rekeyed.RemovedReplicas, []string{"unused"}) {
			t.Errorf("got %+v", rekeyed)
		}
		for _, r := range []*fixture{running, away.run(Config{})} {
			r.awaitRekey(rekeyed)
			r.catchUp(f)
			for _, generation := range []uint32{0, rekeyed.Generation} {
				epoch := credentials.Epoch{Slot: f.slot(), Generation: generation}
				if got, want := alice.at(r).readerKeys(epoch), alice.readerKeys(epoch); !proto.Equal(got[0], want[0]) {
					t.Errorf("in generation %d the replica issues other keys than the primary", generation)
				}
			}
		}
		f.advance(10 * time.Second)
		for _, r := range []*fixture{stolen, impostor} {
			if len(r.seeds()) != 1 {
				t.Errorf("%s has been given the new master key", r.dir)
			}
		}

		// A promotion keeps the new key, and the primary's record of changes.
		f.stop()
		running.stop()
		_, err = Promote(running.dir)
		check(t, err)
		running.openAdmin()
		running.run(Config{}).wantAudit("@local rekey", "@local invite alice", "alice join alice", "@local replica promote")
		away.catchUp(running)
		if result, err := away.admin.VerifyAudit(); err != nil || len(result.Faults) > 0 || result.Head != running.auditHead() {
			t.Errorf("the other replica's log has %+v, %v", result, err)
		}
	})
}

// A thief of the primary can make the folder of any replica that it has on record, and show a key of its own.
func TestAThiefCannotTakeTheRecordOfAReplicaThatHasShownNoKey(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		recoveryFile := f.protect()
		f.run(Config{})
		unjoined, _ := f.replica("unjoined", 0)
		old, _ := f.replica("old", 0)
		unjoined.stop()
		old.stop()
		check(t, f.admin.folder.DB.Change(f.now(), func(_ store.Tx, s *policy.Settings) error {
			s.Replicas[0].OwnKey, s.Replicas[0].Joined, s.Replicas[1].OwnKey = "", time.Time{}, ""
			return nil
		}))
		unjoined.run(Config{}).awaitTrouble("removed")
		old.run(Config{Listen: []string{"127.0.0.1:4998"}}).catchUp(f)
		if rekeyed := f.rekey(recoveryFile); len(rekeyed.Replicas) > 0 {
			t.Errorf("got %+v", rekeyed)
		}
		f.advance(10 * time.Second)
		if len(unjoined.seeds()) != 1 || len(old.seeds()) != 1 {
			t.Error("the new master key has been given away")
		}
	})
}

func TestAServerRemembersARekeyThatItLacks(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		recoveryFile := f.protect()
		replica, _ := f.run(Config{}).replica("away", 0)
		replica.stop()
		f.stop()
		former := f.copy()
		f.rekey(recoveryFile)
		bulletin := f.run(Config{}).server.current().cache.Bulletin().Signed
		f.stop()
		// A member brings the news to each, and the true primary is out of reach.
		for _, server := range []*fixture{replica, former} {
			server.run(Config{}).server.current().receiver.Receive(bulletin)
			server.advance(time.Second)
			server.stop()
			if err := server.run(Config{}).server.Health(); !errors.Is(err, current.ErrReplaced) || !server.server.Status().Replaced {
				t.Errorf("after a restart, %s has the health %v", server.dir, err)
			}
		}
		former.rekey(recoveryFile)
		check(t, former.server.Health())
	})
}

func TestARekeyWhileTheServerStartsDoesNotStopIt(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		recoveryFile, env := f.protect(), f.env()
		var rekeyed Rekeyed
		// The server opens its sockets after it has read the master key.
		rekey := sync.OnceFunc(func() { rekeyed = must(f.admin.Rekey(recoveryFile)) })
		listen := env.ListenUDP
		env.ListenUDP = func(network string, addr *net.UDPAddr) (net.PacketConn, error) {
			rekey()
			return listen(network, addr)
		}
		var err error
		f.server, err = Start(t.Context(), Config{Dir: f.dir, Env: env})
		check(t, err)
		defer f.stop()
		f.awaitRekey(rekeyed)
	})
}

func (f *fixture) awaitTrouble(words string) {
	f.Helper()
	f.await("the replica says "+words, func() bool { return strings.Contains(f.server.Status().Replica.Trouble, words) })
}

func TestAWrongRecoveryKeyChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	foreign := newFixture(t).protect()
	_, err := f.admin.Rekey(foreign)
	wantError(t, err, ErrInvalid, "not this network's recovery key")
	wantError(t, f.admin.NewRecoveryKey(f.file("inside.key"), ""), ErrInvalid, "stolen with it")
	wantError(t, f.admin.NewRecoveryKey(foreign, ""), ErrInvalid, "never overwrites")

	first := f.protect()
	second := filepath.Join(t.TempDir(), "second.key")
	wantError(t, f.admin.NewRecoveryKey(second, ""), ErrInvalid, "only its holder")
	wantError(t, f.admin.NewRecoveryKey(second, foreign), ErrInvalid, foreign)
	check(t, f.admin.NewRecoveryKey(second, first))
	sound, err := os.ReadFile(second)
	check(t, err)
	secret := string(sound[len(sound)-40 : len(sound)-10])
	spoilt := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "spoilt.key")
		check(t, os.WriteFile(path, content, 0o600))
		return path
	}
	flipped := slices.Clone(sound)
	flipped[len(flipped)-5] ^= 1

	before := f.snapshot()
	for path, words := range map[string]string{
		foreign:                      "not this network's",
		first:                        "has been replaced",
		spoilt(flipped):              "is damaged",
		spoilt(sound[:len(sound)-3]): "is damaged",
		spoilt(nil):                  "holds no recovery key",
		f.file(store.MasterName):     "line 1 is damaged, or no recovery key",
		f.file("absent"):             "no such file",
		"":                           "--recovery-file",
	} {
		_, err := f.admin.Rekey(path)
		wantError(t, err, ErrInvalid, words)
		if strings.Contains(fmt.Sprint(err), secret) {
			t.Errorf("%q quotes the key", err)
		}
	}
	if f.snapshot() != before || len(f.seeds()) != 1 {
		t.Error("the folder has changed")
	}
	// The key's last line alone will do, as a password manager might keep it.
	f.rekey(spoilt(sound[bytes.LastIndex(sound, []byte("AGE-")):]))
}

// snapshot returns a digest of all the records that replicas copy.
func (f *fixture) snapshot() [sha256.Size]byte {
	f.Helper()
	var all []byte
	check(f.T, f.admin.folder.DB.View(func(t store.Tx) error {
		image, _, err := t.ImageAfter(nil)
		for _, entry := range image {
			all = append(all, wire.Marshal(entry)...)
		}
		return err
	}))
	return sha256.Sum256(all)
}

// The new seed reaches the disk before the transaction commits, so this is all that a kill can leave half done.
func TestARekeyThatIsCutShortLeavesTheNetworkAsBefore(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		recoveryFile := f.protect()
		database, err := os.ReadFile(f.file(store.DatabaseName))
		check(t, err)
		before := f.seeds()
		f.rekey(recoveryFile)
		check(t, os.WriteFile(f.file(store.DatabaseName), database, 0o600))
		if len(f.run(Config{}).member("alice", subscribe("alerts")).readable(0, f.slot())) != 1 {
			t.Error("the old authority issues nothing")
		}
		f.await("the seed that never counted is deleted", func() bool { return slices.Equal(f.seeds(), before) })
		f.rekey(recoveryFile)
	})
}

func TestBackupsAreEncryptedAndNeverBringBackAReplacedKey(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		alice := f.run(Config{}).member("alice", subscribe("alerts"))
		plain, encrypted := filepath.Join(t.TempDir(), "plain"), filepath.Join(t.TempDir(), "encrypted")
		check(t, f.admin.Backup(plain))
		first := f.protect()
		check(t, f.admin.Backup(encrypted))
		check(t, f.admin.Backup(encrypted))
		data, err := os.ReadFile(encrypted)
		if seed := f.seeds()[0]; err != nil || bytes.Contains(data, seed[:]) || bytes.Contains(data, []byte("alice")) {
			t.Errorf("the backup is in the clear, or %v", err)
		}
		second := filepath.Join(t.TempDir(), "second.key")
		check(t, f.admin.NewRecoveryKey(second, first))
		rekeyed := f.rekey(second)
		alice.readerKeys(credentials.Epoch{})
		f.stop()

		_, err = Restore(t.TempDir(), encrypted, RestoreOptions{})
		wantError(t, err, ErrInvalid, "--recovery-file")
		_, err = Restore(t.TempDir(), encrypted, RestoreOptions{RecoveryFile: f.neighbour().protect()})
		wantError(t, err, ErrInvalid, "another recovery key")
		short := filepath.Join(t.TempDir(), "short")
		check(t, os.WriteFile(short, data[:len(data)-1], 0o600))
		_, err = Restore(t.TempDir(), short, RestoreOptions{RecoveryFile: second})
		wantError(t, err, nil, "damaged or cut short")

		for backup, key := range map[string]string{plain: "", encrypted: first} {
			restored, err := Restore(f.dir, backup, RestoreOptions{Force: true, RecoveryFile: key})
			if err != nil || !restored.KeptMasterKey || !restored.HasRecoveryKey || restored.Generation <= rekeyed.Generation {
				t.Fatalf("%s gave %+v, %v", backup, restored, err)
			}
			f.run(Config{})
			if len(alice.readerKeys(credentials.Epoch{Slot: f.slot(), Generation: restored.Generation})) != 1 {
				t.Error("the restored server issues nothing")
			}
			f.stop()
		}

		// With nothing left but the backup from before the recovery key, the member follows a rekey by its latest one.
		f.dir = t.TempDir()
		_, err = Restore(f.dir, plain, RestoreOptions{})
		check(t, err)
		f.openAdmin()
		f.run(Config{})
		_, err = alice.Membership(t.Context(), nil)
		wantError(t, err, client.ErrUnreachable, "does not have the master key")
		f.advance(time.Minute)
		lost := credentials.Epoch{Slot: f.slot(), Generation: rekeyed.Generation}
		if rekeyed = f.rekey(second); len(alice.readerKeys(credentials.Epoch{Slot: f.slot(), Generation: rekeyed.Generation})) != 1 {
			t.Error("the member has not followed")
		}
		// No answer would pass for a missing grant, and keys from another seed would match nothing. Neither is a gap.
		if keys := alice.readerKeys(lost); len(keys) != 1 || len(keys[0].GetSeats()) > 0 || keys[0].GetListVersion() != math.MaxUint64 {
			t.Errorf("an epoch of the lost master key has the keys %v", keys)
		}
	})
}

func TestAPartnersNewTokenOverrulesWhatAThiefHasHadPinned(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		b := newBorder(f, Trust{Attributes: []string{"role"}})
		alice := b.traveller("alice", Grants{})
		b.home.stop()
		// The host has yet to see the true recovery key when the thief shows its own.
		thief := b.home.copy()
		thief.protect()
		recoveryFile := b.home.protect()
		alice.home = thief.run(Config{})
		forged := alice.passport()
		if refusal := alice.read(forged).GetRefusal(); refusal != nil {
			t.Fatal(refusal)
		}
		thief.stop()

		b.home.rekey(recoveryFile)
		alice.home = b.home.run(Config{})
		alice.atHome = alice.atHome.at(b.home)
		wantRefusal(t, alice.read(alice.passport()), wire.KeyRefusal_FAILED, "replaced")
		check(t, b.trust(Trust{Attributes: []string{"role"}}))
		wantRefusal(t, alice.read(forged), wire.KeyRefusal_FAILED, "replaced")
		if refusal := alice.read(alice.passport()).GetRefusal(); refusal != nil || b.inForce() == 0 {
			t.Errorf("the true passport got %v in generation %d", refusal, b.inForce())
		}
	})
}

func TestAPartnersRekeyOutlastsARestoreAndARemoval(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		trust, backup := Trust{Attributes: []string{"role"}}, filepath.Join(t.TempDir(), "backup")
		b := newBorder(f, trust)
		oldToken, alice := must(b.home.admin.PartnerToken()), b.traveller("alice", Grants{})
		recoveryFile := b.home.protect()
		check(t, b.admin.Backup(backup))
		b.home.stop()
		thief := b.home.copy()
		wantThiefRefused := func() {
			t.Helper()
			stolen := alice
			stolen.home = thief.run(Config{Listen: []string{"127.0.0.1:4998"}})
			stolen.atHome = alice.atHome.at(thief)
			wantRefusal(t, alice.read(stolen.passport()), wire.KeyRefusal_FAILED, "replaced")
			thief.stop()
		}
		b.home.rekey(recoveryFile)
		alice.atHome = alice.atHome.at(b.home.run(Config{}))
		if refusal := alice.read(alice.passport()).GetRefusal(); refusal != nil {
			t.Fatal(refusal)
		}

		b.stop()
		must(Restore(b.dir, backup, RestoreOptions{Force: true}))
		b.run(Config{})
		wantThiefRefused()
		check(t, errors.Join(b.admin.RemovePartner("acme"), b.admin.AddPartner("acme", oldToken, trust)))
		wantThiefRefused()
	})
}
