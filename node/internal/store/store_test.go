package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir, Sealing{})
	check(t, err)
	s.db.NoSync = true
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func keysOf(slot uint64) *wire.KeyResponse {
	return &wire.KeyResponse{Readers: []*wire.ReaderKeys{{Epoch: &wire.Epoch{Slot: slot}}}}
}

func TestARestartFindsWhatWasSaved(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	if Exists(dir) {
		t.Error("a missing folder has a store")
	}
	first := open(t, dir)
	if home, membership, err := first.Membership(); home != nil || membership != nil || err != nil {
		t.Errorf("a new store has %v, %v, %v", home, membership, err)
	}
	home, renewed := &wire.Invite{Network: []byte("net")}, &wire.Membership{EpochMs: 2}
	check(t, first.SaveMembership(home, &wire.Membership{EpochMs: 1}))
	check(t, first.SaveMembership(nil, renewed))
	check(t, first.SaveKeys(keysOf(1), "read", "ab", "c"))
	check(t, first.SaveKeys(keysOf(2), "read", "a", "bc"))
	check(t, first.Close())

	second := open(t, dir)
	if !Exists(dir) || !second.Identity().Equal(first.Identity()) || second.Identity().Equal(open(t, t.TempDir()).Identity()) {
		t.Error("the identity is not the folder's own")
	}
	if h, m, err := second.Membership(); err != nil || !proto.Equal(h, home) || !proto.Equal(m, renewed) {
		t.Errorf("got %v, %v, %v", h, m, err)
	}
	if keys, err := second.Keys("read", "ab", "c"); err != nil || !proto.Equal(keys, keysOf(1)) {
		t.Errorf("got %v, %v", keys, err)
	}
	if keys, err := second.Keys("write"); err != nil || len(keys.GetReaders()) > 0 {
		t.Errorf("keys that were never saved: %v, %v", keys, err)
	}
	for _, path := range []string{dir, second.path} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not private: %v, %v", path, info, err)
		}
	}
}

func TestOneNodeAtATime(t *testing.T) {
	dir := t.TempDir()
	open(t, dir)
	if _, err := Open(dir, Sealing{}); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v, want ErrInUse", err)
	}
}

func TestAFileThatCannotBeUsedIsNamedAndNotReplaced(t *testing.T) {
	edit := func(change func(*bolt.Tx) error) func(*Store) error {
		return func(s *Store) error { return errors.Join(s.db.Update(change), s.Close()) }
	}
	for text, damage := range map[string]func(*Store) error{
		"newer release":     edit(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, []byte("99")) }),
		"missing":           edit(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Delete(identityKey) }),
		"not a node's file": edit(func(tx *bolt.Tx) error { return tx.DeleteBucket(metaBucket) }),
		"restore it": func(s *Store) error {
			return errors.Join(s.Close(), os.WriteFile(s.path, []byte(strings.Repeat("junk", 4096)), 0o600))
		},
	} {
		dir := t.TempDir()
		s := open(t, dir)
		check(t, damage(s))
		for range 2 {
			if _, err := Open(dir, Sealing{}); err == nil || !strings.Contains(err.Error(), text) || !strings.Contains(err.Error(), s.path) {
				t.Errorf("got %v, want the path and %q", err, text)
			}
		}
	}
}

func TestSavedKeysAreBounded(t *testing.T) {
	s := open(t, t.TempDir())
	for i := range uint64(2 * maxCachedKeys) {
		check(t, s.SaveKeys(keysOf(i), fmt.Sprint(i)))
		if keys, err := s.Keys(fmt.Sprint(i)); err != nil || !proto.Equal(keys, keysOf(i)) {
			t.Fatalf("the keys just saved are %v, %v", keys, err)
		}
	}
	check(t, s.db.View(func(tx *bolt.Tx) error {
		if held := tx.Bucket(keysBucket).Stats().KeyN; held != maxCachedKeys {
			t.Errorf("%d sets of keys are held", held)
		}
		return nil
	}))
}

func TestRecentContactsComeFirst(t *testing.T) {
	s := open(t, t.TempDir())
	earlier := map[peer.ID][]byte{}
	for i := range maxContacts {
		earlier[peer.ID(fmt.Sprint(i))] = []byte("old")
	}
	check(t, s.SaveContacts(earlier))
	check(t, s.SaveContacts(map[peer.ID][]byte{"0": []byte("moved"), "newcomer": []byte("new")}))
	check(t, s.SaveContacts(nil))
	contacts, err := s.Contacts()
	check(t, err)
	if len(contacts) != maxContacts || string(contacts["0"]) != "moved" || string(contacts["newcomer"]) != "new" {
		t.Errorf("got %q", contacts)
	}
}
