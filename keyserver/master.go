package keyserver

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
)

// A masterSeed is what every secret of a network derives from.
type masterSeed [32]byte

type masterFile struct {
	Version int    `json:"version"`
	Seed    []byte `json:"seed"`
}

func (m masterSeed) write(path string) error {
	data, err := json.Marshal(masterFile{Version: fileVersion, Seed: m[:]})
	if err != nil {
		return err
	}
	return statefile.Write(path, append(data, '\n'))
}

func readMasterSeed(path string) (masterSeed, error) {
	data, err := statefile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return masterSeed{}, missing(path)
	} else if err != nil {
		return masterSeed{}, err
	}
	var file masterFile
	err = json.Unmarshal(data, &file)
	if err == nil && file.Version > fileVersion {
		return masterSeed{}, wrongVersion(path, file.Version, fileVersion)
	}
	if err != nil || len(file.Seed) != len(masterSeed{}) {
		// The decoder's error could quote a piece of the seed.
		return masterSeed{}, damaged(path, errors.New("it does not hold a key"))
	}
	return masterSeed(file.Seed), nil
}

// peerKey returns one key server's libp2p identity, which is not the key that
// signs certificates.
func (m masterSeed) peerKey(identity string) (ed25519.PrivateKey, error) {
	seed, err := hkdf.Key(sha256.New, m[:], nil, "hedgerow/1/key server peer"+identity, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}
