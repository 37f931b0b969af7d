package store

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// originKey is present in a store whose identity is borrowed from another network.
var originKey = []byte("origin")

// ErrNoHome means that a folder has no identity to take abroad.
var ErrNoHome = errors.New("give the folder of a node that joined its own network by invite")

// Borrow copies the identity in homeDir to dir, for a member that joins a partner network. A
// sealed identity stays sealed. It does nothing if dir has already joined a network. A node
// may be running in homeDir.
func Borrow(dir, homeDir string) error {
	if err := statefile.MakeDir(dir); err != nil {
		return err
	}
	s := &Store{path: filepath.Join(dir, fileName)}
	db, err := openFile(s.path, false)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil // The folder is in use, which Open will report.
	}
	if err != nil {
		return s.cannotOpen(err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		if first, _ := tx.Cursor().First(); first == nil {
			if err := create(tx, Sealing{}); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		if meta == nil || meta.Get(homeKey) != nil {
			return nil
		}
		return viewSnapshot(filepath.Join(homeDir, fileName), s.path+".home", func(home *bolt.Tx) error {
			return borrow(meta, home.Bucket(metaBucket), homeDir)
		})
	})
	return errors.Join(err, db.Close())
}

func borrow(meta, home *bolt.Bucket, homeDir string) error {
	switch {
	case home == nil || home.Get(homeKey) == nil || string(home.Get(versionKey)) != version:
		return fmt.Errorf("%s has not joined a network; %w", homeDir, ErrNoHome)
	case home.Get(originKey) != nil:
		return fmt.Errorf("%s is itself abroad, and a partner vouches for its own members only; %w", homeDir, ErrNoHome)
	}
	invite, membership := &wire.Invite{}, &wire.Membership{}
	err := errors.Join(wire.Unmarshal(home.Get(homeKey), invite), wire.Unmarshal(home.Get(membershipKey), membership))
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", homeDir, err)
	}
	for _, key := range [][]byte{identityKey, sealedKey} {
		err := meta.Delete(key)
		if value := home.Get(key); value != nil {
			err = meta.Put(key, bytes.Clone(value))
		}
		if err != nil {
			return err
		}
	}
	return meta.Put(originKey, wire.Marshal(&wire.Origin{
		Home:       invite,
		Authority:  membership.GetAuthority(),
		Bulletin:   membership.GetBulletin(),
		Succession: membership.GetSuccession(),
	}))
}

// Origin returns the network that the identity is from, or nil if it is the node's own.
func (s *Store) Origin() (*wire.Origin, error) {
	origin := &wire.Origin{}
	if found, err := s.get(originKey, origin); !found {
		return nil, err
	}
	return origin, nil
}

// SaveOrigin replaces what Origin returns.
func (s *Store) SaveOrigin(origin *wire.Origin) error {
	return s.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(originKey, wire.Marshal(origin)) })
}
