// Package audience wraps a secret to members' own keys, by HPKE (RFC 9180). The
// authority has no part in those keys, so it cannot unwrap.
package audience

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/cloudflare/circl/hpke"
	"github.com/cloudflare/circl/kem"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	kemID = hpke.KEM_X25519_HKDF_SHA256
	// pointSize is that of an X25519 key, public or private.
	pointSize       = 32
	fingerprintSize = 16
)

var suite = hpke.NewSuite(kemID, hpke.KDF_HKDF_SHA256, hpke.AEAD_AES256GCM)

// A Key is a member's own. It is safe for concurrent use.
type Key struct {
	opener kem.PrivateKey
	// finder finds the member's entry in a wrap. HPKE's key serves nothing else.
	finder *ecdh.PrivateKey
	signed *wire.Signed
}

// NewKey derives the key that an identity has in a network.
func NewKey(network credentials.Network, identity ed25519.PrivateKey) (*Key, error) {
	seeds, err := hkdf.Key(sha256.New, identity.Seed(), network[:], "hedgerow/1/audience key", 2*pointSize)
	if err != nil {
		return nil, err
	}
	public, opener := kemID.Scheme().DeriveKeyPair(seeds[:pointSize])
	body, err := public.MarshalBinary()
	if err != nil {
		return nil, err
	}
	finder, err := ecdh.X25519().NewPrivateKey(seeds[pointSize:])
	if err != nil {
		return nil, err
	}
	body = slices.Concat(body, finder.PublicKey().Bytes())
	return &Key{opener, finder, cert.NewSigner(network, identity).Sign(cert.AudienceKeyDomain, body)}, nil
}

// Signed returns the public half, signed by the identity.
func (k *Key) Signed() *wire.Signed { return k.signed }

// A PublicKey is one that its peer has signed.
type PublicKey struct {
	Peer   peer.ID
	Signed *wire.Signed

	opener kem.PublicKey
	finder *ecdh.PublicKey
}

// Verify checks that a key is the peer's own. Its errors wrap a drops.Reason.
func Verify(network credentials.Network, id peer.ID, signed *wire.Signed) (*PublicKey, error) {
	body := signed.GetBody()
	if len(body) != 2*pointSize {
		return nil, fmt.Errorf("%w: an audience key of %d bytes", drops.Malformed, len(body))
	}
	if err := cert.Verify(network, cert.AudienceKeyDomain, id, signed); err != nil {
		return nil, err
	}
	k := &PublicKey{Peer: id, Signed: signed}
	var err error
	k.opener, err = kemID.Scheme().UnmarshalBinaryPublicKey(body[:pointSize])
	if err == nil {
		k.finder, err = ecdh.X25519().NewPublicKey(body[pointSize:])
	}
	if err != nil {
		return nil, fmt.Errorf("%w: an audience key: %w", drops.Malformed, err)
	}
	return k, nil
}

// Fingerprint is what two people compare to know that they mean one peer and key.
func Fingerprint(id peer.ID, signed *wire.Signed) string {
	sum := sha256.Sum256(wire.Join([]byte("hedgerow/1/audience fingerprint"), []byte(id), signed.GetBody()))
	return spell(sum[:fingerprintSize])
}

// ParseFingerprint returns the usual spelling of one that a person has typed.
func ParseFingerprint(text string) (string, error) {
	sum, err := hex.DecodeString(strings.NewReplacer("-", "", ":", "", " ", "").Replace(text))
	if err != nil || len(sum) != fingerprintSize {
		return "", fmt.Errorf(`%.60q is not a fingerprint, which is %d hex digits; the member's "hedgerow status" shows it`, text, 2*fingerprintSize)
	}
	return spell(sum), nil
}

func spell(sum []byte) string {
	var groups []string
	for group := range slices.Chunk(sum, 2) {
		groups = append(groups, hex.EncodeToString(group))
	}
	return strings.Join(groups, "-")
}

// TagSize is short enough for a whole audience to fit in one request.
const TagSize = 12

// Tag stands for a peer in the registry. No key depends on it.
func Tag(id peer.ID) []byte {
	sum := sha256.Sum256([]byte(id))
	return sum[:TagSize]
}
