package keyserver

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"

	"github.com/hedgerow-p2p/hedgerow/internal/boltfile"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// storeTimeout is how long a transaction waits for another process's.
const storeTimeout = 10 * time.Second

// The buckets. Values are records: see get and put.
const (
	settingsBucket = "settings" // settingsKey: settings
	membersBucket  = "members"  // name: memberRecord
	invitesBucket  = "invites"  // hash of a secret: name
	settingsKey    = "network"
)

var buckets = []string{settingsBucket, membersBucket, invitesBucket, audienceKeysBucket, audiencesBucket, allowancesBucket}

// A store is the bbolt file. It is open only during a transaction, because
// bbolt locks the file and admin commands run in processes of their own.
type store struct {
	path string
	// turn is held for a transaction, as waiting here is quicker than polling the file's
	// lock. It is no mutex, because its holder may sleep until another process lets go.
	turn chan struct{}
	// readOnly, if set, is why update fails.
	readOnly error
	// checked is set once the file's pages have been, which is too slow for each request.
	checked bool
}

func newStore(path string) *store { return &store{path: path, turn: make(chan struct{}, 1)} }

// createStore makes the file under another name, so that it appears whole.
func createStore(path string, initial *settings) error {
	temp := path + ".new"
	_ = os.Remove(temp)
	db, err := bbolt.Open(temp, 0o600, &bbolt.Options{OpenFile: statefile.OpenFile})
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return transaction{tx}.putSettings(initial)
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	return statefile.Rename(temp, path)
}

func (s *store) view(fn func(transaction) error) error { return s.transact(false, fn) }

func (s *store) update(fn func(transaction) error) error {
	if s.readOnly != nil {
		return s.readOnly
	}
	return s.updateLocal(fn)
}

// updateLocal works on a replica too: it is for the audit log, and for following.
func (s *store) updateLocal(fn func(transaction) error) error { return s.transact(true, fn) }

func (s *store) transact(writable bool, fn func(transaction) error) (err error) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()

	// bbolt trusts the pages that it maps, and panics or faults on bad ones.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(s.path, fmt.Errorf("%v", cause))
		}
	}()

	db, err := s.open(writable)
	if err != nil {
		return err
	}
	defer db.Close() // A commit has been synced by then.
	run := db.View
	if writable {
		run = db.Update
	}
	return run(func(tx *bbolt.Tx) error {
		if err := s.checkShape(tx); err != nil {
			return damaged(s.path, err)
		}
		return fn(transaction{tx})
	})
}

func (s *store) open(writable bool) (db *bbolt.DB, err error) {
	// Left to itself, bbolt makes a new database of a missing or empty file.
	if info, err := os.Stat(s.path); err == nil && info.Size() == 0 {
		return nil, damaged(s.path, errors.New("it is empty"))
	}
	if !s.checked {
		err = boltfile.Check(s.path, storeTimeout)
	}
	if s.checked = err == nil; s.checked {
		db, err = bbolt.Open(s.path, 0o600, &bbolt.Options{
			ReadOnly: !writable,
			Timeout:  storeTimeout,
			OpenFile: func(path string, flag int, mode os.FileMode) (*os.File, error) {
				return statefile.OpenFile(path, flag&^os.O_CREATE, mode)
			},
		})
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, missing(s.path)
	case errors.Is(err, bbolterrors.ErrTimeout):
		return nil, fmt.Errorf("another process has held %s for %s; stop it and try again", s.path, storeTimeout)
	case boltfile.IsDamage(err):
		return nil, damaged(s.path, err)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w", s.path, err)
	}
	return db, nil
}

func (s *store) checkShape(tx *bbolt.Tx) error {
	if info, err := os.Stat(s.path); err == nil && info.Size() < tx.Size() {
		return errors.New("it is cut short")
	}
	return checkBuckets(tx)
}

func checkBuckets(tx *bbolt.Tx) error {
	for _, name := range buckets {
		if tx.Bucket([]byte(name)) == nil {
			return fmt.Errorf("it has no %s", name)
		}
	}
	return nil
}

// A transaction reads and writes the store's records.
type transaction struct{ tx *bbolt.Tx }

func (t transaction) bucket(name string) *bbolt.Bucket { return t.tx.Bucket([]byte(name)) }

func (t transaction) settings() (*settings, error) {
	s, err := get[settings](t, settingsBucket, settingsKey)
	if err != nil {
		return nil, err
	}
	if s == nil {
		return nil, damaged(t.tx.DB().Path(), errors.New("it has no settings"))
	}
	if err := s.upgrade(); err != nil {
		return nil, t.damagedIn(settingsBucket, err)
	}
	return s, nil
}

func (t transaction) putSettings(s *settings) error { return put(t, settingsBucket, settingsKey, s) }

// member returns nil for an unknown name.
func (t transaction) member(name string) (*memberRecord, error) {
	return get[memberRecord](t, membersBucket, name)
}

func (t transaction) putMember(m *memberRecord) error { return put(t, membersBucket, m.Name, m) }

// members returns everyone invited, by name.
func (t transaction) members() ([]Member, error) {
	members := []Member{}
	err := t.bucket(membersBucket).ForEach(func(name, _ []byte) error {
		m, err := t.member(string(name))
		if m != nil {
			members = append(members, m.Member)
		}
		return err
	})
	return members, err
}

// invitee returns the member that an invite was made for, or nil.
func (t transaction) invitee(hash string) (*memberRecord, error) {
	name, err := get[string](t, invitesBucket, hash)
	if name == nil {
		return nil, err
	}
	return t.member(*name)
}

func (t transaction) putInvite(m *memberRecord) error {
	return put(t, invitesBucket, m.InviteHash, m.Name)
}

func (t transaction) deleteInvite(hash string) error {
	return t.bucket(invitesBucket).Delete([]byte(hash))
}

func (t transaction) nextGrantID() (uint64, error) { return t.bucket(membersBucket).NextSequence() }
