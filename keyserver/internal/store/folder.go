// Package store is a key server's state folder: the master key, the file that marks a replica, and the database with
// its transactions. It knows how records are kept, and leaves it to others to decide what they should say.
package store

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/libp2p/go-libp2p/core/peer"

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
	Dir  string
	Seed MasterSeed
	DB   *DB
	// Initial has the settings as they were when the folder was opened. Use it only for what no command changes while
	// a server runs, such as the network's id and the length of an epoch.
	Initial *policy.Settings
	// Replica is nil in the primary's folder.
	Replica *ReplicaFile

	// outdated is set if the database was still in an earlier format when the folder was opened.
	outdated bool
}

// A ReplicaFile has what is a replica's own, and so does not come from the primary.
type ReplicaFile struct {
	Version   int            `json:"version"`
	Peer      peer.ID        `json:"peer"`
	Identity  string         `json:"identity"`
	Addresses address.Config `json:"addresses"`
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

	masterPath := filepath.Join(dir, MasterName)
	if err := seed.write(masterPath); err != nil {
		return err
	}
	if err := createDB(filepath.Join(dir, DatabaseName), initial); err != nil {
		return errors.Join(err, os.Remove(masterPath))
	}
	return nil
}

// CreateReplica fills an unused folder, which the caller has locked, with a replica's files.
func CreateReplica(dir string, self ReplicaFile, seed MasterSeed, initial *policy.Settings) error {
	encoded, err := json.Marshal(self)
	if err != nil {
		return err
	}
	// This file comes first, so that a crash cannot leave a folder that looks like the primary's.
	if err := statefile.Write(filepath.Join(dir, ReplicaName), append(encoded, '\n')); err != nil {
		return err
	}
	if err := seed.write(filepath.Join(dir, MasterName)); err != nil {
		return err
	}
	return createDB(filepath.Join(dir, DatabaseName), initial)
}

// Open reads a state folder, and checks that its files belong together. A server may be running in it.
func Open(dir string) (*Folder, error) {
	if FindStateFile(dir) == "" {
		return nil, fmt.Errorf("%s holds no key server; create one with `hedgerow keyserver init`", dir)
	}
	masterPath := filepath.Join(dir, MasterName)
	seed, err := ReadMasterSeed(masterPath)
	if err != nil {
		return nil, err
	}
	f := &Folder{Dir: dir, Seed: seed, DB: newDB(filepath.Join(dir, DatabaseName))}
	err = f.DB.View(func(t Tx) (err error) {
		f.Initial, f.outdated, err = t.upgradedSettings()
		return err
	})
	if err != nil {
		return nil, err
	}
	if f.Initial.Version != FormatVersion {
		return nil, fault.WrongVersion(f.DB.path, f.Initial.Version, FormatVersion)
	}
	if seed.Network() != f.Initial.Network {
		return nil, fmt.Errorf("%s is not the key of the network in %s; restore both from the same backup",
			masterPath, f.DB.path)
	}
	if err := f.readRole(); err != nil {
		return nil, err
	}
	if f.Initial.Epoch < policy.MinEpoch {
		return nil, fault.Damaged(f.DB.path, errors.New("it has no epoch length"))
	}
	if _, err := loadSchema(f.DB.path, f.Initial); err != nil {
		return nil, err
	}
	return f, nil
}

// readRole finds out whether the folder is a replica's. If so, only replication may change its database.
func (f *Folder) readRole() error {
	path := filepath.Join(f.Dir, ReplicaName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	f.Replica = &ReplicaFile{}
	if err := json.Unmarshal(data, f.Replica); err != nil {
		return fmt.Errorf("%s is damaged (%w); add the replica anew, in another folder", path, err)
	}
	if f.Replica.Version != FileVersion {
		return fault.WrongVersion(path, f.Replica.Version, FileVersion)
	}
	f.DB.readOnly = fault.Invalidf(
		"%s holds a replica, which changes nothing by itself; run this in the folder of the primary, %s",
		f.Dir, f.Initial.PrimaryAddr())
	return nil
}

// Promote turns a replica's folder, which the caller has locked, into the primary's. It first calls change, which may
// update the database. If it is cut short after that, the folder is still a replica's, and can be promoted again.
func (f *Folder) Promote(change func(*DB) error) error {
	f.DB.readOnly = nil
	if err := change(f.DB); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(f.Dir, ReplicaName)); err != nil {
		return fmt.Errorf("%w; promote it again", err)
	}
	f.Replica = nil
	return nil
}

// PeerKey returns the libp2p identity of the server that runs in the folder.
func (f *Folder) PeerKey() (ed25519.PrivateKey, error) {
	if f.Replica != nil {
		return f.Seed.peerKey(f.Replica.Identity)
	}
	return f.Seed.peerKey(f.Initial.Identity)
}

// Addresses returns where the server runs unless it is told otherwise.
func (f *Folder) Addresses() address.Config {
	if f.Replica != nil {
		return f.Replica.Addresses
	}
	return f.Initial.Addresses
}

// CheckMaster returns an error if the master key's file is gone or has changed since the folder was opened.
func (f *Folder) CheckMaster() error {
	path := filepath.Join(f.Dir, MasterName)
	seed, err := ReadMasterSeed(path)
	if err == nil && seed != f.Seed {
		err = fault.Damaged(path, errors.New("it has changed"))
	}
	return err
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
