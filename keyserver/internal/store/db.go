package store

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// requiredBuckets are in every database. Other buckets are created when they are first written.
var requiredBuckets = []string{
	settingsBucket, membersBucket, invitesBucket, audienceKeysBucket, audiencesBucket, allowancesBucket,
}

// A DB is the bbolt file. It is safe for concurrent use, also by several processes, and runs one transaction at a time.
type DB struct {
	// readOnly, if set, is the error with which Update fails.
	readOnly error
	// turn is held during a transaction, and guards file. It is a channel and not a mutex because its holder may sleep
	// while another process has the file.
	turn chan struct{}
	file dbFile
}

func newDB(path string) *DB { return &DB{file: dbFile{path: path}, turn: make(chan struct{}, 1)} }

// createDB writes the file under another name and then renames it, so that it appears whole or not at all.
func createDB(path string, initial *policy.Settings) error {
	temp := path + ".new"
	_ = os.Remove(temp)
	db, err := bbolt.Open(temp, 0o600, &bbolt.Options{OpenFile: statefile.OpenFile})
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range requiredBuckets {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return Tx{tx}.PutSettings(initial)
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	return statefile.Rename(temp, path)
}

// Path returns the name of the file, for messages.
func (d *DB) Path() string { return d.file.path }

// ReadOnly returns the error with which Update and Change fail, or nil if they are allowed.
func (d *DB) ReadOnly() error { return d.readOnly }

// View runs a transaction that only reads.
func (d *DB) View(fn func(Tx) error) error { return d.transact(false, fn) }

// Update runs a transaction that writes, and is undone if fn fails. On a replica it returns ReadOnly.
func (d *DB) Update(fn func(Tx) error) error {
	if d.readOnly != nil {
		return d.readOnly
	}
	return d.UpdateLocal(fn)
}

// UpdateLocal is like Update, but works on a replica too. It is for the audit log and for replication.
func (d *DB) UpdateLocal(fn func(Tx) error) error { return d.transact(true, fn) }

// Change is like Update, for a change that members should hear of. It stores the settings, which fn may alter, under
// a new revision.
func (d *DB) Change(now time.Time, fn func(Tx, *policy.Settings) error) error {
	return d.Update(func(t Tx) error {
		return t.Revise(now, func(settings *policy.Settings) error { return fn(t, settings) })
	})
}

// Settings reads the settings in a transaction of their own.
func (d *DB) Settings() (*policy.Settings, error) { return Read(d, Tx.Settings) }

// Members reads all members in a transaction of their own.
func (d *DB) Members() ([]*policy.Member, error) { return Read(d, Tx.Members) }

// Read is like View, for a function that returns a result.
func Read[T any](d *DB, fn func(Tx) (T, error)) (result T, err error) {
	err = d.View(func(t Tx) (err error) {
		result, err = fn(t)
		return err
	})
	return result, err
}

func (d *DB) transact(writable bool, fn func(Tx) error) (err error) {
	d.turn <- struct{}{}
	defer func() { <-d.turn }()

	// bbolt trusts the pages that it maps, and panics or faults on bad ones.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fault.Damaged(d.Path(), fmt.Errorf("%v", cause))
		}
	}()

	return d.file.use(writable, func(db *bbolt.DB) error {
		run := db.View
		if writable {
			run = db.Update
		}
		return run(func(tx *bbolt.Tx) error {
			if info, err := os.Stat(d.Path()); err == nil && info.Size() < tx.Size() {
				return fault.Damaged(d.Path(), errors.New("it is cut short"))
			}
			t := Tx{tx}
			if err := t.CheckBuckets(); err != nil {
				return fault.Damaged(d.Path(), err)
			}
			return fn(t)
		})
	})
}
