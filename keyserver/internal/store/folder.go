// Package store is a key server's state folder: the master key, the file that marks a replica, and the database with
// its transactions. It knows how records are kept, and leaves it to others to decide what they should say.
package store

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// The files of a state folder.
const (
	MasterName   = "master.key"
	DatabaseName = "state.db"
	// ReplicaName is the file that makes the folder a replica's.
	ReplicaName = "replica.json"
	LockName    = "run.lock"
	// waitName is the file that a process locks while it waits for the database.
	waitName = "wait.lock"
	// FeedsName is the directory's archive of feed records, and ContactsName has where members were last seen.
	FeedsName    = "feeds.log"
	ContactsName = "contacts.json"
	// AliveName says when the primary was last running.
	AliveName = "alive.txt"
)

// FileVersion is the version of the folder's JSON files.
const FileVersion = 1

var errRunning = errors.New("a key server is already running")

// A Folder is a state folder that has been read and found consistent. It holds no file open.
type Folder struct {
	Dir string
	DB  *DB
	// Initial and Keys are as they were when the folder was opened. Use Initial only for what no command changes while
	// a server runs, such as the network's id and the length of an epoch.
	Initial *policy.Settings
	Keys    MasterKeys
	// Replica is nil in the primary's folder.
	Replica *ReplicaFile

	// outdated is set if the database was still in an earlier format when the folder was opened.
	outdated bool
}

// Create makes the primary's folder for a new network. It never replaces one, whole or damaged.
func Create(dir string, seed MasterSeed, initial *policy.Settings) error {
	if err := statefile.MakeDir(dir); err != nil {
		return err
	}
	if err := CheckUnused(dir); err != nil {
		return err
	}
	lock, err := Lock(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Another process may have created a network before the lock was ours.
	if err := CheckUnused(dir); err != nil {
		return err
	}

	if err := writeSeeds(dir, seed); err != nil {
		return err
	}
	if err := createDB(filepath.Join(dir, DatabaseName), initial); err != nil {
		return errors.Join(err, os.Remove(filepath.Join(dir, MasterName)))
	}
	return nil
}

// Open reads a state folder, and checks that its files belong together. A server may be running in it.
func Open(dir string) (*Folder, error) {
	if err := CheckExists(dir); err != nil {
		return nil, err
	}
	// If both files are missing or damaged, the error names the one that cannot be made again.
	if _, err := ReadSeeds(filepath.Join(dir, MasterName)); err != nil {
		return nil, err
	}
	f := &Folder{Dir: dir, DB: newDB(filepath.Join(dir, DatabaseName))}
	err := f.DB.View(func(t Tx) (err error) {
		f.Initial, f.outdated, err = t.upgradedSettings()
		switch {
		case err != nil:
			return err
		case f.Initial.Version != FormatVersion:
			return fault.WrongVersion(f.DB.Path(), f.Initial.Version, FormatVersion)
		}
		f.Keys, err = t.MasterKeys(f.Initial)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := f.readRole(); err != nil {
		return nil, err
	}
	if f.Initial.Epoch < policy.MinEpoch {
		return nil, fault.Damaged(f.DB.Path(), errors.New("it has no epoch length"))
	}
	if _, err := loadSchema(f.DB.Path(), f.Initial); err != nil {
		return nil, err
	}
	return f, nil
}

// readRole finds out whether the folder is a replica's. If so, only replication may change its database.
func (f *Folder) readRole() (err error) {
	if f.Replica, err = readReplicaFile(f.Dir); f.Replica == nil {
		return err
	}
	f.DB.readOnly = fault.Invalidf(
		"%s holds a replica, which changes nothing by itself; run this in the folder of the primary, %s",
		f.Dir, f.Initial.PrimaryAddr())
	return nil
}

// PeerKey returns the libp2p identity of the server that runs in the folder.
func (f *Folder) PeerKey() (ed25519.PrivateKey, error) {
	if f.Replica != nil {
		return f.Keys.Seed.peerKey(f.Replica.Identity)
	}
	return f.Keys.Seed.peerKey(f.Initial.Identity)
}

// Addresses returns where the server runs unless it is told otherwise.
func (f *Folder) Addresses() address.Config {
	if f.Replica != nil {
		return f.Replica.Addresses
	}
	return f.Initial.Addresses
}

// CheckExists returns an error unless dir holds a key server's state, whole or in part.
func CheckExists(dir string) error {
	if FindStateFile(dir) == "" {
		return fmt.Errorf("%s holds no key server; create one with `hedgerow keyserver init`", dir)
	}
	return nil
}

// CheckUnused returns an error if dir holds a key server's state, whole or in part.
func CheckUnused(dir string) error {
	if path := FindStateFile(dir); path != "" {
		return fmt.Errorf("%s already exists, and a network is never overwritten; choose another folder", path)
	}
	return nil
}

// FindStateFile returns a file that shows dir to be a key server's, or "".
func FindStateFile(dir string) string {
	for _, name := range []string{MasterName, DatabaseName} {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return ""
}

// Lock takes the lock that a running server holds on its folder, or fails at once. The caller must close it.
func Lock(dir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, LockName), flock.SetPermissions(0o600))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	if !locked {
		return nil, fmt.Errorf("%w in %s; stop it first", errRunning, dir)
	}
	return lock, nil
}
