// Package cert signs and verifies what members and their authority say.
package cert

import (
	"crypto/ed25519"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Domain keeps a signature of one kind from passing for another.
type Domain string

// The kinds of signature.
const (
	StatementDomain     Domain = "hedgerow/1/statement"
	AdvertisementDomain Domain = "hedgerow/1/advertisement"
	BulletinDomain      Domain = "hedgerow/1/bulletin"
	PatternsDomain      Domain = "hedgerow/2/patterns"
	ChangesDomain       Domain = "hedgerow/1/changes"
	PassportDomain      Domain = "hedgerow/1/passport"
	ErrandDomain        Domain = "hedgerow/1/errand"
	FeedDomain          Domain = "hedgerow/1/feed"
	BatchDomain         Domain = "hedgerow/1/batch"
	RecordDomain        Domain = "hedgerow/1/record"
	AudienceKeyDomain   Domain = "hedgerow/1/audience key"
	RecoveryKeyDomain   Domain = "hedgerow/2/recovery key"
	RekeysDomain        Domain = "hedgerow/2/rekeys"
	RekeyDomain         Domain = "hedgerow/2/rekey"
	ReplicaDomain       Domain = "hedgerow/2/replica"
	AdminLoginDomain    Domain = "hedgerow/2/admin login"
)

// A Signer signs for one network. It is safe for concurrent use.
type Signer struct {
	network credentials.Network
	key     ed25519.PrivateKey
}

// NewSigner returns a Signer whose signatures hold in no other network.
func NewSigner(network credentials.Network, key ed25519.PrivateKey) *Signer {
	return &Signer{network: network, key: key}
}

// Sign returns body, not a copy, with its signature.
func (s *Signer) Sign(domain Domain, body []byte) *wire.Signed {
	return &wire.Signed{Body: body, Signature: ed25519.Sign(s.key, message(s.network, domain, body))}
}

// Verify checks a signature by the Ed25519 key inside a peer id. Its errors
// wrap drops.Malformed or drops.Forged.
func Verify(network credentials.Network, domain Domain, signer peer.ID, signed *wire.Signed) error {
	public, err := signer.ExtractPublicKey()
	if err != nil || public.Type() != crypto.Ed25519 {
		return fmt.Errorf("%w: the signer's peer id holds no Ed25519 key", drops.Malformed)
	}
	key, err := public.Raw()
	if err != nil {
		return fmt.Errorf("%w: the signer's key: %w", drops.Malformed, err)
	}
	return verify(key, network, domain, signed)
}

func verify(key ed25519.PublicKey, network credentials.Network, domain Domain, signed *wire.Signed) error {
	if !ed25519.Verify(key, message(network, domain, signed.GetBody()), signed.GetSignature()) {
		return fmt.Errorf("%w: the %s signature does not verify", drops.Forged, domain)
	}
	return nil
}

// verifyInto is verify, and then decodes what was signed.
func verifyInto(key ed25519.PublicKey, network credentials.Network, domain Domain, signed *wire.Signed, body proto.Message) error {
	if err := verify(key, network, domain, signed); err != nil {
		return err
	}
	return wire.Unmarshal(signed.GetBody(), body)
}

func message(network credentials.Network, domain Domain, body []byte) []byte {
	return wire.Join([]byte(domain), network[:], body)
}
