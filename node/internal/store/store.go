// Package store keeps what a node must know after a restart, in one bbolt file.
package store

import (
	"bytes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/boltfile"
	"github.com/hedgerow-p2p/hedgerow/internal/oserr"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/tpm"
)

const (
	fileName = "node.db"
	version  = "1"

	maxCachedKeys = 256
	maxContacts   = 64

	lockTimeout = 100 * time.Millisecond
)

// ErrInUse means that another node has the file open.
var ErrInUse = errors.New("another node is running in this folder")

var (
	metaBucket     = []byte("meta")
	keysBucket     = []byte("keys")
	contactsBucket = []byte("contacts")

	versionKey    = []byte("version")
	identityKey   = []byte("identity")
	homeKey       = []byte("home")
	membershipKey = []byte("membership")
)

// A Store is safe for concurrent use. Having it open locks the folder.
type Store struct {
	db      *bolt.DB
	path    string
	key     ed25519.PrivateKey
	aead    cipher.AEAD
	records recordSealer
	sealed  *tpm.Sealed
}

// Exists reports whether a node has ever been started in a folder.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, fileName))
	return !errors.Is(err, os.ErrNotExist)
}

// Open opens a folder's store. A new one gets a new identity, which is sealed
// before it is written if how says so. A sealed one is opened by how.TPM.
func Open(dir string, how Sealing) (*Store, error) {
	if err := statefile.MakeDir(dir); err != nil {
		return nil, err
	}
	s := &Store{path: filepath.Join(dir, fileName)}
	errInUse := fmt.Errorf("%s: %w; stop it, or use another folder", dir, ErrInUse)
	before, _ := os.Stat(s.path)
	var err error
	s.db, err = openFile(s.path, false)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errInUse
	}
	if err != nil {
		return nil, s.cannotOpen(err)
	}
	// Sealing replaces the file. If that happened meanwhile, we have locked the old file, and
	// its holder still has the new one.
	if after, _ := os.Stat(s.path); before != nil && !os.SameFile(before, after) {
		return nil, errors.Join(errInUse, s.db.Close())
	}
	err = s.db.Update(func(tx *bolt.Tx) error { return s.prepare(tx, how) })
	if err == nil {
		// bbolt syncs a new file, but not its entry in the folder. The file must survive a
		// power cut, because the invite that it is about to use works only once.
		err = statefile.SyncDir(dir)
	}
	if err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	return s, nil
}

// openFile checks a file's pages before bbolt trusts them.
func openFile(path string, readOnly bool) (*bolt.DB, error) {
	if err := boltfile.Check(path, lockTimeout); err != nil {
		return nil, err
	}
	return bolt.Open(path, 0o600, &bolt.Options{ReadOnly: readOnly, Timeout: lockTimeout, OpenFile: statefile.OpenFile})
}

// cannotOpen explains why the file cannot be opened. It advises joining again, which gives up
// the identity, only if the file itself is damaged.
func (s *Store) cannotOpen(cause error) error {
	switch {
	case boltfile.IsDamage(cause):
		return s.damaged(cause)
	case oserr.IsDiskFull(cause):
		return fmt.Errorf("cannot write %s: the disk is full; free some space", s.path)
	}
	return fmt.Errorf("cannot open %s: %w; check its owner, its disk and this process's limits", s.path, cause)
}

func (s *Store) damaged(cause error) error {
	return fmt.Errorf("cannot read %s: %w; restore it, or join again with a new invite in another folder", s.path, cause)
}

func (s *Store) prepare(tx *bolt.Tx, how Sealing) error {
	if first, _ := tx.Cursor().First(); first == nil {
		if err := create(tx, how); err != nil {
			return err
		}
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return s.damaged(errors.New("it is not a node's file"))
	}
	if found := string(meta.Get(versionKey)); found != version {
		return fmt.Errorf("%s has format %q, and this release reads format %s; use a newer release", s.path, found, version)
	}
	if tx.Bucket(keysBucket) == nil || tx.Bucket(contactsBucket) == nil {
		return s.damaged(errors.New("parts of it are missing"))
	}
	return s.readIdentity(meta, how.TPM)
}

func create(tx *bolt.Tx, how Sealing) error {
	for _, name := range [][]byte{metaBucket, keysBucket, contactsBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	sealed, err := how.seal(seed)
	if err != nil {
		return err
	}
	meta := tx.Bucket(metaBucket)
	return errors.Join(meta.Put(versionKey, []byte(version)), putIdentity(meta, seed, sealed))
}

// Close unlocks the folder.
func (s *Store) Close() error { return s.db.Close() }

// Identity returns the node's private key.
func (s *Store) Identity() ed25519.PrivateKey { return s.key }

func (s *Store) get(key []byte, into proto.Message) (found bool, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		value := tx.Bucket(metaBucket).Get(key)
		if err := wire.Unmarshal(value, into); err != nil {
			return s.damaged(err)
		}
		found = value != nil
		return nil
	})
	return found, err
}

// Membership returns the network that the node has joined, as an invite without its secret,
// and the latest membership that its key server issued. Both are nil before it has joined.
func (s *Store) Membership() (*wire.Invite, *wire.Membership, error) {
	home, membership := &wire.Invite{}, &wire.Membership{}
	found, err := s.get(homeKey, home)
	if !found {
		return nil, nil, err
	}
	_, err = s.get(membershipKey, membership)
	return home, membership, err
}

// SaveMembership stores a membership and, unless it is nil, the home network.
func (s *Store) SaveMembership(home *wire.Invite, membership *wire.Membership) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		meta := tx.Bucket(metaBucket)
		if home != nil {
			if err := meta.Put(homeKey, wire.Marshal(home)); err != nil {
				return err
			}
		}
		return meta.Put(membershipKey, wire.Marshal(membership))
	})
}

func keysKey(purpose []string) []byte {
	sum := sha256.Sum256(wire.Join(purpose...))
	return sum[:]
}

// Keys returns the keys last saved for a purpose, which may be none.
func (s *Store) Keys(purpose ...string) (*wire.KeyResponse, error) {
	keys, key := &wire.KeyResponse{}, keysKey(purpose)
	err := s.db.View(func(tx *bolt.Tx) error {
		value := tx.Bucket(keysBucket).Get(key)
		if value == nil {
			return nil
		}
		plain, err := s.aead.Open(nil, nil, value, key)
		if err == nil {
			err = wire.Unmarshal(plain, keys)
		}
		if err != nil {
			return s.damaged(err)
		}
		return nil
	})
	return keys, err
}

// SaveKeys replaces the keys for a purpose. At the limit it deletes those of an arbitrary
// other purpose. If they are still in use, they are saved again when they are next renewed.
func (s *Store) SaveKeys(keys *wire.KeyResponse, purpose ...string) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		bucket, key := tx.Bucket(keysBucket), keysKey(purpose)
		if bucket.Get(key) == nil && bucket.Stats().KeyN >= maxCachedKeys {
			cursor := bucket.Cursor()
			if next, _ := cursor.Seek(key); next == nil {
				cursor.First()
			}
			if err := cursor.Delete(); err != nil {
				return err
			}
		}
		return bucket.Put(key, s.aead.Seal(nil, nil, wire.Marshal(keys), key))
	})
}

// DeleteKeys forgets the keys for all purposes.
func (s *Store) DeleteKeys() error {
	return s.db.Update(func(tx *bolt.Tx) error {
		if err := tx.DeleteBucket(keysBucket); err != nil {
			return err
		}
		_, err := tx.CreateBucket(keysBucket)
		return err
	})
}

// Contacts returns the signed addresses of members met in earlier runs.
func (s *Store) Contacts() (map[peer.ID][]byte, error) {
	contacts := map[peer.ID][]byte{}
	return contacts, s.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(contactsBucket).ForEach(func(id, contact []byte) error {
			contacts[peer.ID(id)] = bytes.Clone(contact)
			return nil
		})
	})
}

// SaveContacts stores the members met lately. Earlier ones fill what room is left.
func (s *Store) SaveContacts(recent map[peer.ID][]byte) error {
	earlier, err := s.Contacts()
	if err != nil {
		return err
	}
	return s.db.Update(func(tx *bolt.Tx) error {
		if err := tx.DeleteBucket(contactsBucket); err != nil {
			return err
		}
		bucket, err := tx.CreateBucket(contactsBucket)
		kept := 0
		for _, contacts := range []map[peer.ID][]byte{recent, earlier} {
			for id, contact := range contacts {
				if err == nil && kept < maxContacts && bucket.Get([]byte(id)) == nil {
					kept++
					err = bucket.Put([]byte(id), contact)
				}
			}
		}
		return err
	})
}
