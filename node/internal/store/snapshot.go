package store

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxSnapshots is how often a running node's file is read, at most, to find a moment when it
// is not being written.
const maxSnapshots = 16

// A Snapshot is who the member in a folder is, and which network it has joined.
type Snapshot struct {
	Identity ed25519.PrivateKey
	// Home and Membership are as Store.Membership returns them.
	Home       *wire.Invite
	Membership *wire.Membership
}

// ReadSnapshot reads a folder without locking it, so a node may be running there. A sealed identity is opened by how.TPM.
func ReadSnapshot(dir string, how Sealing) (snapshot Snapshot, err error) {
	s := &Store{path: filepath.Join(dir, fileName)}
	err = viewSnapshot(s.path, s.path+"."+rand.Text(), func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if meta == nil || meta.Get(homeKey) == nil {
			return nil
		}
		if err := s.prepare(tx, how); err != nil {
			return err
		}
		snapshot = Snapshot{Identity: s.key, Home: &wire.Invite{}, Membership: &wire.Membership{}}
		err := errors.Join(wire.Unmarshal(meta.Get(homeKey), snapshot.Home), wire.Unmarshal(meta.Get(membershipKey), snapshot.Membership))
		if err != nil {
			return s.damaged(err)
		}
		return nil
	})
	return snapshot, err
}

// viewSnapshot reads a file that another process may have locked, by way of a copy at temp. It
// reads the file until it gets the same bytes twice. Those are a state that a crash could have
// left, which bbolt can always open.
func viewSnapshot(path, temp string, view func(*bolt.Tx) error) error {
	var last []byte
	for range maxSnapshots {
		data, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%s holds no node; %w", filepath.Dir(path), ErrNoHome)
		}
		if err != nil {
			return err
		}
		if last == nil || !bytes.Equal(last, data) {
			last = data
			continue
		}
		defer os.Remove(temp)
		if err := statefile.Write(temp, data); err != nil {
			return err
		}
		db, err := openFile(temp, true)
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", path, err)
		}
		defer db.Close()
		return db.View(view)
	}
	return fmt.Errorf("%s keeps changing; try again, or stop its node for a moment", path)
}
