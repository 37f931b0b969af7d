// Package keyserver is a network's authority. It enrols members, keeps their
// grants, issues each epoch's keys, and is the first bootstrap peer. It never
// carries an event.
//
// [Init] creates a network in a state folder and [Start] serves it. An [Admin]
// works on the same folder whether or not the server is running.
package keyserver

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// The files of a state folder.
const (
	masterName = "master.key"
	storeName  = "state.db"
	feedsName  = "feeds.log"
	lockName   = "run.lock"
)

const (
	// fileVersion is that of the JSON files.
	fileVersion = 1
	// storeVersion is that of the database, in whose version 2 a rule lists the partners that it reaches.
	storeVersion = 2
)

var errRunning = errors.New("a key server is already running")

// DefaultEpoch is how long keys last unless InitOptions says otherwise.
const DefaultEpoch = time.Hour

const (
	minEpoch = time.Second
	maxEpoch = 365 * 24 * time.Hour
	// maxPrefetch is in epochs. Each costs every subscription a set of keys.
	maxPrefetch = 168
)

// settings are what holds for the whole network.
type settings struct {
	Version       int                 `json:"version"`
	Network       credentials.Network `json:"network"`
	Peer          peer.ID             `json:"peer"`
	Schema        string              `json:"schema"`
	SchemaVersion uint32              `json:"schema_version"`
	SchemaHistory *wire.SchemaHistory `json:"schema_history,omitempty"`
	Epoch         time.Duration       `json:"epoch_ns"`
	Addresses     addresses           `json:"addresses"`
	// Reachable is what invites hold: where the server last ran, or will.
	Reachable []string      `json:"reachable"`
	Prefetch  time.Duration `json:"prefetch_ns,omitempty"`

	// Revision rises with each change that members should hear of.
	Revision  uint64         `json:"revision"`
	Rotations cert.Rotations `json:"rotations,omitempty"`
	Revoked   []revocation   `json:"revoked,omitempty"`
	Partners  []Partner      `json:"partners,omitempty"`
	Removed   []removal      `json:"removed,omitempty"`

	// Identity derives the primary's peer key. It is empty unless that was a replica.
	Identity string           `json:"identity,omitempty"`
	Replicas []*replicaRecord `json:"replicas,omitempty"`

	Rules []Grant `json:"rules,omitempty"`
	// NextExpiry is no later than the end of any grant or rule, or zero if none ends.
	NextExpiry time.Time `json:"next_expiry,omitzero"`

	// upgraded is set if what is stored is still of an earlier version.
	upgraded bool
}

// InitOptions describe a new network.
type InitOptions struct {
	// Schema is TOML.
	Schema string
	// Listen and Announce hold host:port or multiaddresses. Without Listen the
	// server stays on loopback, unless an announced address is elsewhere. Init
	// replaces port 0 with a free one.
	Listen, Announce []string
	// Epoch is how long keys last: at least a second, or zero for DefaultEpoch.
	Epoch time.Duration
	// Prefetch is how far ahead members fetch keys, and so how long the network
	// outlasts its key servers. It is rounded up to whole epochs, at least one.
	Prefetch time.Duration
	// Env is for Hedgerow's own simulations; see Config.Env.
	Env env.Env
}

// Init creates a network in dir. It never replaces one, whole or damaged.
func Init(dir string, options InitOptions) error {
	var seed masterSeed
	rand.Read(seed[:])
	initial, err := newSettings(seed, options)
	if err != nil {
		return err
	}

	if err := statefile.MakeDir(dir); err != nil {
		return err
	}
	if err := checkUnused(dir); err != nil {
		return err
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Another Init may have finished before the lock was ours.
	if err := checkUnused(dir); err != nil {
		return err
	}

	masterPath := filepath.Join(dir, masterName)
	if err := seed.write(masterPath); err != nil {
		return err
	}
	if err := createStore(filepath.Join(dir, storeName), initial); err != nil {
		return errors.Join(err, os.Remove(masterPath))
	}
	return nil
}

func newSettings(seed masterSeed, options InitOptions) (*settings, error) {
	if _, err := schema.Parse(options.Schema); err != nil {
		return nil, invalidError{err}
	}
	epoch := cmp.Or(options.Epoch, DefaultEpoch)
	if epoch < minEpoch || epoch > maxEpoch {
		return nil, invalidf("an epoch of %s is out of range; choose from a second to a year, such as 1h", epoch)
	}
	if options.Prefetch < 0 || options.Prefetch/maxPrefetch > epoch {
		return nil, invalidf("a prefetch of %s is out of range; choose up to %d epochs, or longer epochs", options.Prefetch, maxPrefetch)
	}
	addrs, err := fixAddresses(options.Env, options.Listen, options.Announce)
	if err != nil {
		return nil, err
	}
	reachable, err := addrs.reachable()
	if err != nil {
		return nil, err
	}
	id, err := peerID(seed, "")
	if err != nil {
		return nil, err
	}
	return &settings{
		Version:       storeVersion,
		Network:       issuer.New(seed).Authority().Network(),
		Peer:          id,
		Schema:        options.Schema,
		SchemaVersion: 1,
		Epoch:         epoch.Truncate(time.Millisecond), // as members are told it
		Prefetch:      options.Prefetch,
		Addresses:     addrs,
		Reachable:     reachable,
	}, nil
}

func peerID(seed masterSeed, identity string) (peer.ID, error) {
	key, err := seed.peerKey(identity)
	if err != nil {
		return "", err
	}
	private, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return "", err
	}
	return peer.IDFromPrivateKey(private)
}

func checkUnused(dir string) error {
	if path := findStateFile(dir); path != "" {
		return fmt.Errorf("%s already exists, and a network is never overwritten; choose another folder", path)
	}
	return nil
}

// findStateFile returns a file that shows dir to be a key server's, or "".
func findStateFile(dir string) string {
	for _, name := range []string{masterName, storeName} {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return ""
}

func lockFolder(dir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, lockName), flock.SetPermissions(0o600))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	if !locked {
		return nil, fmt.Errorf("%w in %s; stop it first", errRunning, dir)
	}
	return lock, nil
}

// state is a state folder that has been read and found consistent.
type state struct {
	store    *store
	seed     masterSeed
	settings *settings
	replica  *replicaFile // nil for the primary
}

func loadState(dir string) (*state, error) {
	if findStateFile(dir) == "" {
		return nil, fmt.Errorf("%s holds no key server; create one with `hedgerow keyserver init`", dir)
	}
	masterPath := filepath.Join(dir, masterName)
	seed, err := readMasterSeed(masterPath)
	if err != nil {
		return nil, err
	}
	s := &state{seed: seed, store: newStore(filepath.Join(dir, storeName))}
	if s.settings, err = s.readSettings(); err != nil {
		return nil, err
	}
	if s.settings.Version != storeVersion {
		return nil, wrongVersion(s.store.path, s.settings.Version, storeVersion)
	}
	if issuer.New(seed).Authority().Network() != s.settings.Network {
		return nil, fmt.Errorf("%s is not the key of the network in %s; restore both from the same backup",
			masterPath, s.store.path)
	}
	if err := s.readRole(dir); err != nil {
		return nil, err
	}
	if s.settings.Epoch < minEpoch {
		return nil, damaged(s.store.path, errors.New("it has no epoch length"))
	}
	if _, err := s.schemaOf(s.settings); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *state) readSettings() (current *settings, err error) {
	err = s.store.view(func(t transaction) error {
		current, err = t.settings()
		return err
	})
	return current, err
}

func (s *state) members() (members []Member, err error) {
	err = s.store.view(func(t transaction) error {
		members, err = t.members()
		return err
	})
	return members, err
}
