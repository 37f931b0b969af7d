package store

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// A MasterSeed is what every secret of a network derives from.
type MasterSeed [32]byte

type masterFile struct {
	Version int    `json:"version"`
	Seed    []byte `json:"seed"`
}

func (m MasterSeed) write(path string) error {
	data, err := json.Marshal(masterFile{Version: FileVersion, Seed: m[:]})
	if err != nil {
		return err
	}
	return statefile.Write(path, append(data, '\n'))
}

// ReadMasterSeed reads the file of a master key.
func ReadMasterSeed(path string) (MasterSeed, error) {
	data, err := statefile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return MasterSeed{}, fault.Missing(path)
	} else if err != nil {
		return MasterSeed{}, err
	}
	var file masterFile
	err = json.Unmarshal(data, &file)
	if err == nil && file.Version > FileVersion {
		return MasterSeed{}, fault.WrongVersion(path, file.Version, FileVersion)
	}
	if err != nil || len(file.Seed) != len(MasterSeed{}) {
		// The decoder's error is left out, because it could quote a piece of the seed.
		return MasterSeed{}, fault.Damaged(path, errors.New("it does not hold a key"))
	}
	return MasterSeed(file.Seed), nil
}

// Network returns the id of the network whose seed this is.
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
	private, err := crypto.UnmarshalEd25519PrivateKey(key)
	if err != nil {
		return "", err
	}
	return peer.IDFromPrivateKey(private)
}
