package store

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// masterVersion is that of the master key's file. Version 1 has no other seeds.
const masterVersion = 2

// A MasterSeed is what every secret of one authority derives from.
type MasterSeed [32]byte

// NewMasterSeed returns a random one.
func NewMasterSeed() (seed MasterSeed) {
	rand.Read(seed[:])
	return seed
}

// A masterFile does not say which seed is in force. The database does, so that one commit makes a rekey whole.
type masterFile struct {
	Version int      `json:"version"`
	Seed    []byte   `json:"seed"`
	Others  [][]byte `json:"other_seeds,omitempty"`
}

// writeSeeds replaces the file of the master key. There must be at least one seed.
func writeSeeds(dir string, seeds ...MasterSeed) error {
	file := masterFile{Version: masterVersion, Seed: seeds[0][:]}
	for _, seed := range seeds[1:] {
		file.Others = append(file.Others, seed[:])
	}
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return statefile.Write(filepath.Join(dir, MasterName), append(data, '\n'))
}

// ReadSeeds reads the file of a master key.
func ReadSeeds(path string) ([]MasterSeed, error) {
	data, err := statefile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Missing(path)
	} else if err != nil {
		return nil, err
	}
	var file masterFile
	err = json.Unmarshal(data, &file)
	if err == nil && file.Version > masterVersion {
		return nil, fault.WrongVersion(path, file.Version, masterVersion)
	}
	seeds, ok := SeedsFrom(append([][]byte{file.Seed}, file.Others...))
	if err != nil || !ok {
		// The decoder's error is left out, because it could quote a piece of the seed.
		return nil, fault.Damaged(path, errors.New("it does not hold a key"))
	}
	return seeds, nil
}

// SeedsFrom converts seeds, and reports whether each has the right length.
func SeedsFrom(encoded [][]byte) (seeds []MasterSeed, ok bool) {
	for _, seed := range encoded {
		if len(seed) != len(MasterSeed{}) {
			return nil, false
		}
		seeds = append(seeds, MasterSeed(seed))
	}
	return seeds, true
}

// Network returns the id of the network whose first seed this is.
func (m MasterSeed) Network() credentials.Network { return issuer.New(m).Authority().Network() }

// peerKey returns the libp2p identity of one of the network's key servers. It is not the key that signs certificates.
func (m MasterSeed) peerKey(identity string) (ed25519.PrivateKey, error) {
	seed, err := hkdf.Key(sha256.New, m[:], nil, "hedgerow/1/key server peer"+identity, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

// PeerID returns the peer id of the key server that has an identity. The first primary's identity is "".
func (m MasterSeed) PeerID(identity string) (peer.ID, error) {
	key, err := m.peerKey(identity)
	if err != nil {
		return "", err
	}
	return peerIDOf(key)
}

func peerIDOf(key ed25519.PrivateKey) (peer.ID, error) {
	private, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return "", err
	}
	return peer.IDFromPrivateKey(private)
}
