// Package recoverykey is the key that is kept off the server. It vouches for each new authority, and opens backups.
//
// Its file is one of age's identity files, so the only secret is an X25519 identity. The key that signs derives from that.
package recoverykey

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"filippo.io/age"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

const (
	versionPrefix = "# Hedgerow recovery key, version "
	version       = 1
	networkPrefix = "# network: "
	advice        = "# Keep this file off the key servers, and apart from backups. It cannot be made again.\n"
)

// A Key is the content of a recovery key's file.
type Key struct {
	// path is the file's, for messages.
	path string
	// network is in hexadecimal. It is empty if the file has lost its comments.
	network string
	// identities end with the key itself. Those before it are the keys that it has replaced, which open older backups.
	identities []*age.X25519Identity
}

// New returns a fresh key for a network, which is to be written to path. It replaces old, unless that is nil.
func New(path string, network credentials.Network, old *Key) (*Key, error) {
	k := &Key{path: path, network: network.String()}
	if old != nil {
		k.identities = slices.Clone(old.identities)
	}
	identity, err := age.GenerateX25519Identity()
	k.identities = append(k.identities, identity)
	return k, err
}

// Write puts the key in its file, which must not exist.
func (k *Key) Write() error {
	if _, err := os.Lstat(k.path); err == nil {
		return fault.Invalidf("%s already exists, and a recovery key never overwrites a file; choose another name", k.path)
	}
	lines := []string{fmt.Sprint(versionPrefix, version), networkPrefix + k.network, advice}
	text := strings.Join(lines, "\n")
	for _, identity := range k.identities {
		text += identity.String() + "\n"
	}
	return statefile.Write(k.path, []byte(text))
}

// Read reads a key's file. Its errors wrap fault.ErrInvalid, and quote nothing from the file.
func Read(path string) (*Key, error) {
	text, err := input.ReadFile(path)
	if err != nil {
		return nil, fault.Invalidf("the recovery key: %w", err)
	}
	k := &Key{path: path}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if err := k.readLine(strings.TrimSpace(line)); err != nil {
			return nil, fault.Invalidf("%s: line %d %w", path, i+1, err)
		}
	}
	if len(k.identities) == 0 {
		return nil, fault.Invalidf("%s holds no recovery key; give the file that `hedgerow keyserver recovery new` wrote", path)
	}
	return k, nil
}

func (k *Key) readLine(line string) error {
	if network, ok := strings.CutPrefix(line, networkPrefix); ok {
		k.network = network
	}
	if found, ok := strings.CutPrefix(line, versionPrefix); ok && found != strconv.Itoa(version) {
		return errors.New("names a version that this hedgerow does not read; use the hedgerow that wrote it")
	}
	if line == "" || strings.HasPrefix(line, "#") {
		return nil
	}
	identity, err := age.ParseX25519Identity(line)
	if err != nil {
		return errors.New("is damaged, or no recovery key; give a sound copy of the file that `hedgerow keyserver recovery new` wrote")
	}
	k.identities = append(k.identities, identity)
	return nil
}

// Identities returns what opens the backups that were encrypted to this key, or to one that it has replaced.
func (k *Key) Identities() (identities []age.Identity) {
	for _, identity := range k.identities {
		identities = append(identities, identity)
	}
	return identities
}

// Signer returns the key's signer in a network.
func (k *Key) Signer(network credentials.Network) *cert.Signer {
	return cert.NewSigner(network, signingKey(k.identities[len(k.identities)-1]))
}

func signingKey(identity *age.X25519Identity) ed25519.PrivateKey {
	// It fails only for a length that is too great.
	seed, _ := hkdf.Key(sha256.New, []byte(identity.String()), nil, "hedgerow/2/recovery signing key", ed25519.SeedSize)
	return ed25519.NewKeyFromSeed(seed)
}

func publicHalf(identity *age.X25519Identity) *wire.RecoveryKey {
	return &wire.RecoveryKey{SigningKey: signingKey(identity).Public().(ed25519.PublicKey), Recipient: identity.Recipient().String()}
}

// Extend returns the succession of some master keys with this key in force. It returns an error unless the key is in
// force already, or follows from the one that is. A state from a backup may be behind the key, and Ed25519 then gives
// the very signatures that members have pinned.
func (k *Key) Extend(keys store.MasterKeys) (*cert.Succession, error) {
	succession, network := keys.Succession, keys.Succession.Network()
	voucher, missing := keys.Issuer().Signer(), k.identities
	if inForce := succession.RecoveryKey(); inForce != nil {
		i := k.index(inForce)
		if i < 0 {
			return nil, k.mismatch(succession)
		}
		voucher, missing = cert.NewSigner(network, signingKey(k.identities[i])), k.identities[i+1:]
	} else if k.network != network.String() {
		return nil, k.mismatch(succession)
	}
	for _, identity := range missing {
		holder := cert.NewSigner(network, signingKey(identity))
		next, err := succession.WithRecoveryKey(publicHalf(identity), voucher, holder)
		if err != nil {
			return nil, fault.Invalid(err)
		}
		succession, voucher = next, holder
	}
	return succession, nil
}

// index returns which of the identities has a public half, or -1.
func (k *Key) index(public *wire.RecoveryKey) int {
	return slices.IndexFunc(k.identities, func(identity *age.X25519Identity) bool { return proto.Equal(publicHalf(identity), public) })
}

// ReplacedIn reports whether a succession has had this key, and has a later one now.
func (k *Key) ReplacedIn(succession *cert.Succession) bool {
	known := func(public *wire.RecoveryKey) bool { return k.index(public) >= 0 }
	return slices.ContainsFunc(succession.RecoveryKeys(), known) && !known(succession.RecoveryKey())
}

func (k *Key) mismatch(succession *cert.Succession) error {
	if k.ReplacedIn(succession) {
		return fault.Invalidf("the recovery key in %s has been replaced; give the latest one", k.path)
	}
	return fault.Invalidf("%s is not this network's recovery key; give the file that `hedgerow keyserver recovery new` wrote for it", k.path)
}
