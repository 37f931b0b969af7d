package store

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// A ReplicaFile has what is a replica's own, and so does not come from the primary.
type ReplicaFile struct {
	Version   int            `json:"version"`
	Identity  string         `json:"identity"`
	Addresses address.Config `json:"addresses"`
	// OwnSeed is that of the key by which the primary knows the replica after a rekey. Its peer key would not do, since
	// that derives from the master seed, which a thief has too.
	OwnSeed []byte `json:"own_seed,omitempty"`
}

// NewOwnKey gives the replica a random key of its own.
func (r *ReplicaFile) NewOwnKey() {
	r.OwnSeed = make([]byte, ed25519.SeedSize)
	rand.Read(r.OwnSeed)
}

// OwnKey returns the replica's own key, and the peer id that stands for its public half.
func (r *ReplicaFile) OwnKey() (ed25519.PrivateKey, peer.ID, error) {
	key := ed25519.NewKeyFromSeed(r.OwnSeed)
	id, err := peerIDOf(key)
	return key, id, err
}

func (r *ReplicaFile) write(dir string) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return statefile.Write(filepath.Join(dir, ReplicaName), append(encoded, '\n'))
}

// readReplicaFile returns nil if dir is the primary's folder.
func readReplicaFile(dir string) (*ReplicaFile, error) {
	path := filepath.Join(dir, ReplicaName)
	data, err := statefile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r ReplicaFile
	// The decoder's error is left out, because it could quote a piece of the key.
	if json.Unmarshal(data, &r) != nil || len(r.OwnSeed) != 0 && len(r.OwnSeed) != ed25519.SeedSize {
		return nil, fmt.Errorf("%s is damaged; add the replica anew, in another folder", path)
	}
	if r.Version != FileVersion {
		return nil, fault.WrongVersion(path, r.Version, FileVersion)
	}
	return &r, nil
}

// CreateReplica fills an unused folder, which the caller has locked, with a replica's files.
func CreateReplica(dir string, self ReplicaFile, keys MasterKeys, initial *policy.Settings) error {
	// This file comes first, so that a crash cannot leave a folder that looks like the primary's.
	if err := self.write(dir); err != nil {
		return err
	}
	if err := writeSeeds(dir, keys.Seeds()...); err != nil {
		return err
	}
	return createDB(filepath.Join(dir, DatabaseName), initial)
}

// EnsureOwnKey gives a replica of an earlier release its own key. The caller must have locked the folder.
func (f *Folder) EnsureOwnKey() error {
	if f.Replica == nil || len(f.Replica.OwnSeed) > 0 {
		return nil
	}
	f.Replica.NewOwnKey()
	return f.Replica.write(f.Dir)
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
